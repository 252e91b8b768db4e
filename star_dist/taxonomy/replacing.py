"""What becomes of a run's edits when a continued search puts a better model in its folder."""

import itertools

from star_dist.corpus.reader import Notice
from star_dist.errors import InputError
from star_dist.model.description import model_id
from star_dist.run.folder import RunFolder
from star_dist.taxonomy.carrying import Predecessor
from star_dist.taxonomy.record import EditRecord


def keep_superseded(run: RunFolder, notice: Notice) -> Predecessor | None:
    """Copy an edited run aside, so that the next model inherits from it even after a kill."""
    aside = RunFolder(run.superseded)
    if not aside.record_file.is_file():
        if not (run.edits.is_file() and run.embeddings.files()):
            return None
        if not Predecessor.read(run, notice).is_edited:
            return None
        for name in ("model", "embeddings", "texts", "derived"):
            getattr(run, name).copy_to(getattr(aside, name))
        for name in ("edits", "names", "answers", "record_file"):  # The last marks it as whole.
            if getattr(run, name).is_file():
                getattr(run, name).copy_file_to(getattr(aside, name))
    return Predecessor.read(aside, lambda _: None)


def drop_superseded(run: RunFolder) -> None:
    RunFolder(run.superseded).record_file.delete()
    run.superseded.delete()


def clear_edits(run: RunFolder) -> None:
    """Make way for another model, and keep a copy of a names.csv that holds anyone's work."""
    if run.names.is_file():
        try:
            name, taxonomy = model_id(run.finished_model()), EditRecord(run).taxonomy
            is_work = any([taxonomy.title, taxonomy.theme_names, *taxonomy.fields.values()])
        except InputError:  # What cannot be read may still be someone's work.
            name, is_work = "earlier", True
        if is_work:
            suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
            copies = (run.root / f"names-{name}{suffix}.csv" for suffix in suffixes)
            run.names.copy_file_to(next(copy for copy in copies if not copy.is_file()))
    for part in (run.derived, run.edits, run.names, run.asked, run.replies, run.drawn, run.changes):
        part.delete()
