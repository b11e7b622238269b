"""CPG, the consistent mixture-of-experts prompt generator (Lu et al., AAAI 2025)."""
