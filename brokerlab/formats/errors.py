"""The failures that a user is told of in a sentence, with no traceback."""


class BrokerlabError(Exception):
    """Something that the message explains in full: what, where, and what to do next."""

    exit_code = 3


class BadInput(BrokerlabError):
    """A file, flag or argument is wrong. Nothing has started."""

    exit_code = 2


class CannotRun(BrokerlabError):
    """The input is fine, but this machine could not carry it out."""
