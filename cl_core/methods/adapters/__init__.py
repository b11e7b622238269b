"""Methods that learn adapters or low-rank updates."""
