"""The loop that learns a sequence of tasks, in one process or sharded over many."""
