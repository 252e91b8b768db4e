"""Failures that the command line reports in a sentence, with no traceback."""


class StarDistError(Exception):
    """A failure whose message names the cause and the fix."""

    exit_status = 1


class InputError(StarDistError):
    """A mistake in the user's data, settings or arguments."""

    exit_status = 2


class DivergedError(StarDistError):
    """The loss or the embeddings stopped being finite."""
