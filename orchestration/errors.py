"""How a command ends other than by bad input."""


class TrainingFailed(Exception):
    """A run, or at least one trial of a sweep, failed. Everything else was finished and recorded."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped training. The same command goes on from there."""
