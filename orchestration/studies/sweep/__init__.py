"""Sweeps: which trials there are, what they share, and which one wins."""
