"""The confidence from which `predict` and `serve` accept a text's category."""

from star_dist.auditing.judging import Audit, require_precision
from star_dist.categories.catalog import require_threshold
from star_dist.categories.thresholds import NEVER, Thresholds
from star_dist.errors import InputError
from star_dist.model.rows import RunRows
from star_dist.progress import Progress
from star_dist.run.folder import RunFolder
from star_dist.storage import Location
from star_dist.taxonomy.record import read_edits
from star_dist.taxonomy.results import Results


def chosen_threshold(
    run: str, precision: float | None, threshold: float | None, progress: Progress
) -> float | Thresholds | None:
    """Return the `threshold`, or those that the audit gives the run's present model."""
    require_threshold(threshold)
    if precision is None:
        return threshold
    if threshold is not None:
        raise InputError("Give either --precision or --threshold.")
    require_precision(precision)
    folder = RunFolder(Location.parse(run))
    edits, record = read_edits(folder), folder.record()
    audit = record and Audit.of(Results(RunRows(folder, record), edits.model, edits.taxonomy))
    if not audit:
        raise InputError(
            f"--precision needs a whole run with audited rows, which {folder.root} is not. Run "
            "audit first, or give --threshold."
        )
    vouched = audit.threshold(precision), audit.threshold_without_labels(precision)
    thresholds = Thresholds(*(NEVER if own is None else own for own in vouched))
    if min(thresholds) == NEVER:
        raise InputError(
            f"The audited rows cannot vouch for a precision of {precision:g}. audit --precision "
            f"{precision:g} says how many more that needs."
        )
    labelled, unlabelled = map(_accepted, thresholds)
    progress.notice(
        f"Accepting {labelled}."
        if labelled == unlabelled
        else f"With a coarse label, accepting {labelled}. Without one, accepting {unlabelled}."
    )
    return thresholds


def _accepted(threshold: float) -> str:
    if threshold == NEVER:
        return "no text, since the audited rows cannot vouch for any"
    return f"the texts with a confidence of {threshold:g} or more"
