"""The exported model, which predicts and learns further tasks without its run or its old images."""
