"""What the user reads: the terminal, the progress bar, and formats of values and tables."""
