"""The errors that are raised before the library is imported."""


class UsageError(Exception):
    """The command line is invalid. The exit status is 2."""
