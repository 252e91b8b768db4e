"""From Ray's nested errors to one that a user can act on."""

import ray.exceptions
import ray.train

from star_dist.errors import StarDistError, WorkerError


def root_cause(error: BaseException) -> BaseException:
    """Return the error that Ray has wrapped in its own."""
    if isinstance(error, ray.exceptions.RayTaskError):
        return root_cause(error.cause)
    if isinstance(error, ray.train.ControllerError):
        return root_cause(error.controller_failure)
    if isinstance(error, ray.train.WorkerGroupError):
        return next(map(root_cause, error.worker_failures.values()), error)
    return error


def describe(error: BaseException) -> str:
    cause = root_cause(error)
    return f"{type(cause).__name__}: {(str(cause).strip().splitlines() or [''])[0]}"


def plain_error(error: BaseException) -> StarDistError:
    cause = root_cause(error)
    return cause if isinstance(cause, StarDistError) else worker_error(describe(error))


def worker_error(description: str) -> WorkerError:
    return WorkerError(
        f"A Ray worker failed with {description}\n"
        "Repeat the command to resume from the last checkpoint, with --verbose for the details."
    )
