"""Runs, sweeps, comparisons and reproductions. Each is a `Study`: it is checked, launched and summarised."""
