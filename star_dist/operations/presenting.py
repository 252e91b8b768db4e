"""The operations that bring a finished run to other people and programs."""

import threading
from collections.abc import Callable
from importlib import util

from star_dist.environment import persistent_location
from star_dist.errors import InputError, StarDistError
from star_dist.model.description import read_description
from star_dist.model.results import read_edits
from star_dist.naming.chats import DEFAULT_MODEL, Chat, LocalChat, OutageError, ServedChat
from star_dist.naming.namer import Tally, name_categories
from star_dist.progress import Progress
from star_dist.report.page import publish
from star_dist.run.folder import RunFolder, RunRecord
from star_dist.run.lock import locked
from star_dist.storage import Location


def report(run: str, progress: Progress) -> Location:
    """Apply names.csv to the run's results, and write its report again."""
    folder, record = _finished(run)
    with locked(folder.root, progress):
        publish(folder, record, progress)
    return folder.report


def name(run: str, llm: str | None, url: str | None, progress: Progress) -> Tally:
    """Have a language model name the categories that still have their keyword names."""
    folder, record = _finished(run)

    def connect() -> Chat:
        if url is not None:
            return ServedChat(url, llm)
        progress.stage(f"Loading {llm or DEFAULT_MODEL}")
        return LocalChat(llm or DEFAULT_MODEL)

    with locked(folder.root, progress):
        before = read_edits(folder).rows
        try:
            tally = name_categories(folder, connect, progress)
        except InputError:  # A key can expire half-way.
            if read_edits(folder).rows != before:
                publish(folder, record, progress)
            raise
        except OutageError as error:
            publish(folder, record, progress)
            raise StarDistError(
                f"{error} The names so far are saved, and the other categories keep their keyword "
                "names. Repeat the command to go on."
            ) from None
        publish(folder, record, progress)
    if tally.failed and not tally.named:
        raise StarDistError(
            f"No reply could be used, so the categories that were asked about ({tally.failed:,}) "
            "keep their keyword names. Repeat the command, or try another --llm."
        )
    return tally


def export(run: str, out: str) -> None:
    folder, target = RunFolder(Location.parse(run)).finished_model(), persistent_location(out)
    from star_dist.model.export import export_encoder
    from star_dist.model.predictor import Predictor

    export_encoder(Predictor.load(folder), target)


def serve(
    run: str, host: str, port: int, progress: Progress, verbose: bool, ready: Callable[[], None]
) -> None:
    """Until it is interrupted."""
    folder = RunFolder(Location.parse(run))
    if read_description(folder.finished_model()).embedding_column:
        raise InputError("serve takes texts, and this run was trained on vectors. Use predict.")
    read_edits(folder)  # Ray would hide the error in a replica that fails to start.
    if not all(map(util.find_spec, ("fastapi", "uvicorn"))):
        raise InputError("serve needs an extra. In the clone, run: pip install '.[serve]'")
    progress.stage("Starting the server")
    from star_dist.cluster.serve import require_free, start_serving
    from star_dist.cluster.session import session

    require_free(host, port)
    with session(verbose, private=True):
        start_serving(folder, host, port)
        ready()
        threading.Event().wait()


def _finished(run: str) -> tuple[RunFolder, RunRecord]:
    folder = RunFolder(Location.parse(run))
    folder.finished_model()
    record = folder.record()
    if not (record and record.finished and folder.categories.is_file()):
        raise InputError(
            f"{folder.root} is not a whole, finished run. Give the folder that fit or tune wrote, "
            "or repeat that command to finish it."
        )
    return folder, record
