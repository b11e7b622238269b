"""The frozen backbone and the classifiers that read its features."""
