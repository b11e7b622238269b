"""The run folder, which is the record of an experiment."""
