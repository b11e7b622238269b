"""A model to keep: it predicts, and learns further tasks, without its run or its old images."""
