"""Runs training jobs: in this process, or through Ray Train and Ray Tune."""
