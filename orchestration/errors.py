"""The errors of a command, besides `InputError`."""


class TrainingFailed(Exception):
    """A run, or at least one trial of a sweep, failed. Everything else was finished and recorded."""


class CheckFailed(TrainingFailed):
    """The new model was written, but fell beyond a margin on the images of `check`."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped training. The same command continues from there."""
