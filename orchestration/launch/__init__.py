"""Where training runs: in this process, or through Ray Train and Ray Tune."""
