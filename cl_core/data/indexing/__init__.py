"""Turns folders and columns of text into an image table. Sources and benchmarks both build on it."""
