"""`name`: names and descriptions from a language model."""

from star_dist.errors import InputError, StarDistError
from star_dist.model.namer import Tally, name_categories
from star_dist.model.results import read_edits
from star_dist.naming.chats import DEFAULT_MODEL, Chat, LocalChat, OutageError, ServedChat
from star_dist.operations.reporting import finished_run, publish
from star_dist.progress import Progress
from star_dist.run.lock import locked


def name(run: str, llm: str | None, url: str | None, progress: Progress) -> Tally:
    """Have a language model name the categories that still have their keyword names."""
    folder, record = finished_run(run)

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
            "keep their keyword names. The notices say why. Try another --llm."
        )
    return tally
