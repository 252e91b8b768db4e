"""From Ray's nested errors to one that a user can act on."""

from star_dist.errors import StarDistError, WorkerError


def root_cause(error: BaseException) -> BaseException:
    """Unwrap Ray's errors. Of several workers' failures, ours explains the others."""
    inner = [
        *getattr(error, "worker_failures", {}).values(),
        *(getattr(error, name, None) for name in ("cause", "_base_exc", "controller_failure")),
    ]
    causes = [root_cause(cause) for cause in inner if isinstance(cause, BaseException)]
    return min(causes, key=lambda cause: not isinstance(cause, StarDistError), default=error)


def describe(error: BaseException) -> str:
    cause = root_cause(error)
    return f"{type(cause).__name__}: {(str(cause).strip().splitlines() or [''])[0]}"


def plain_error(error: BaseException) -> StarDistError:
    if isinstance(cause := root_cause(error), StarDistError):
        return cause
    return WorkerError(
        f"A Ray worker failed with {describe(error)}\n"
        "Repeat the command to resume from the last checkpoint, with --verbose for the details."
    )
