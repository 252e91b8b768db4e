"""`recut`: a finished run's embeddings, cut into another number of categories."""

from typing import TYPE_CHECKING

from star_dist.environment import persistent_location
from star_dist.errors import InputError
from star_dist.model.description import model_id
from star_dist.operations.fitting import FitResult, read_result
from star_dist.progress import Progress
from star_dist.run.folder import RunFolder
from star_dist.run.lock import locked
from star_dist.storage import Location
from star_dist.training.checks import check_labels

if TYPE_CHECKING:
    pass


def recut(run: str, out: str, count: int | str, progress: Progress) -> FitResult:
    """Make a new run from the encoder and the embeddings of `run`, with `count` categories."""
    source, target = RunFolder(Location.parse(run)), RunFolder(persistent_location(out))
    if f"{target.root}/".startswith(f"{source.root}/"):
        raise InputError(f"recut leaves {source.root} as it is. Give a folder outside it as --out.")
    model, record = source.finished_model(), source.record()
    if not (record and record.finished and source.embeddings.files()):
        raise InputError(
            f"{source.root} has no embeddings to cut. Only a whole, finished run has them, and "
            "only with runtime.keep_embeddings on. Fit again with a new --out."
        )
    settings = record.settings.updated({"categories.count": count})
    check_labels(record.data, settings)
    if not settings.estimates_count and settings.category_count > record.data.texts:
        raise InputError(f"Cannot find {count:,} categories in {record.data.texts:,} texts.")
    requested = record.requested.updated({"categories.count": count})
    changes = {
        "settings": settings,
        "requested": requested,
        "finished": False,
        "recut_of": model_id(model),
    }
    record = record.model_copy(update=changes)
    target.check_recut(record)
    with locked(target.root, progress):
        target.check_recut(record)  # Another command may have just let go of it.
        from star_dist.training.recut import write_recut

        write_recut(source, target, record, progress)
    return read_result(record, target)
