"""Graft, Perennial's own method."""
