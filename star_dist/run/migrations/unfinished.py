"""Work that an earlier release left unfinished starts again.

Its stored rows were read and cleaned under other rules, and must not be mixed with today's.
"""

from star_dist.errors import InputError
from star_dist.progress import Progress
from star_dist.run.folder import MODEL_FILE, RunFolder

EARLIER_TRIALS = "trials-earlier.csv"


def require_no_model(search: RunFolder) -> None:
    """Refuse to start a search again that has already left a model."""
    if any((folder / MODEL_FILE).is_file() for folder in (search.model, search.previous_model)):
        raise InputError(
            f"An earlier release made the search in {search.root}, so new trials could not be "
            "compared with its own. Its trials and its model stay as they are. To search on, give "
            "another --out."
        )


def start_again(run: RunFolder, progress: Progress) -> None:
    """Delete what training wrote. The answers stay, and the caller then replaces the record."""
    progress.notice(f"An earlier release left {run.root} unfinished, so it starts again.")
    if run.trials_table.is_file():
        run.trials_table.copy_file_to(run.root / EARLIER_TRIALS)
        progress.notice(f"Its trials so far are listed in {EARLIER_TRIALS}.")
    if run.search.is_file():
        run.record_file.delete()  # It was that of a winner which never finished.
    work = [run.prepared, run.checkpoints, run.trials, run.study, run.embeddings, run.texts]
    for part in (*work, run.partitions, run.metrics, run.pretraining, run.estimates):
        part.delete()
