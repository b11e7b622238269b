"""EvoPrompt, the evolving parameterised prompt memory (Kurniawan et al., AAAI 2024)."""
