"""Sources become one image table, the table a scenario of tasks, and a task batches."""
