"""The two failures that are reported by their message alone, and never retried."""


class InputError(Exception):
    """The settings or the data cannot be used. The message says what is wrong, where, and what to do."""


class Diverged(Exception):
    """Training produced a number that is not finite."""
