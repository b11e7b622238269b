"""A command's plan, the records that it leaves, the checks before training, and the session that trains."""
