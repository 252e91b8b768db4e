"""Failures that the command line reports in a sentence, with no traceback."""


class StarDistError(Exception):
    """A failure whose message names the cause and the fix."""

    exit_status = 1


class InputError(StarDistError):
    """A mistake in the user's data, settings or arguments."""

    exit_status = 2


class StorageError(StarDistError):
    """There is no room to write a file."""


class WorkerError(StarDistError):
    """Training kept failing, for a reason that is not one of ours."""


class DivergedError(StarDistError):
    """The loss or the embeddings stopped being finite."""
