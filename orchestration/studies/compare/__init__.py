"""Comparisons: several recipes on the same data, backbone, class order and seeds."""
