"""`name`: names and descriptions from a language model."""

from star_dist.endpoints import OutageError
from star_dist.errors import InputError, StarDistError
from star_dist.naming.chats import open_chat
from star_dist.operations.publishing import editing, finished_run, publish
from star_dist.progress import Progress
from star_dist.taxonomy.record import EditRecord
from star_dist.teaching.namer import Tally, name_categories


def name(run: str, llm: str | None, url: str | None, progress: Progress) -> Tally:
    """Have a language model name the categories that still have their first names."""
    rows = finished_run(run)
    with editing(rows, progress) as edits:
        try:
            tally = name_categories(rows, lambda: open_chat(llm, url, progress), progress)
        except (InputError, OutageError) as error:  # A key can expire half-way.
            if (saved := EditRecord(rows.run, rows=rows)).entries != edits.entries:
                publish(rows, saved, progress)
            if isinstance(error, InputError):
                raise
            raise StarDistError(
                f"{error} The names so far are saved, and the other categories keep their keyword "
                "names. Repeat the command to go on."
            ) from None
        publish(rows, EditRecord(rows.run, rows=rows), progress)
    if tally.failed and not tally.named:
        raise StarDistError(
            f"No reply could be used, so the categories that were asked about ({tally.failed:,}) "
            "keep their first names. The notices say why. Try another --llm."
        )
    return tally
