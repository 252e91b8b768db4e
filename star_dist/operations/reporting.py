"""`report`: a run's results and its page, brought in line with names.csv."""

from star_dist.errors import InputError
from star_dist.model.results import apply_edits
from star_dist.model.rows import RunRows
from star_dist.progress import Progress
from star_dist.report.overview import Overview
from star_dist.report.page import Privacy, earlier_privacy, write_report
from star_dist.run.folder import RunFolder
from star_dist.run.lock import locked
from star_dist.run.records import RunRecord
from star_dist.storage import Location


def report(run: str, progress: Progress, texts: Privacy = "masked") -> Location:
    """Apply names.csv to the run's results, and write its report again."""
    folder, record = finished_run(run)
    with locked(folder.root, progress):
        publish(folder, record, progress, texts)
    return folder.report


def publish(
    run: RunFolder, record: RunRecord, progress: Progress, texts: Privacy | None = None
) -> None:
    """Apply names.csv to the run's assignments and categories, and write its trends and report."""
    progress.stage("Writing the report")
    overview = Overview(RunRows(run, record), apply_edits(run, progress))
    if overview.trends:
        overview.trends.write(run.trends, {c["id"]: c["name"] for c in overview.categories})
    write_report(overview, texts or earlier_privacy(run.report), progress)


def finished_run(run: str) -> tuple[RunFolder, RunRecord]:
    """Open `run`, or refuse a folder that is not a whole, finished run."""
    folder = RunFolder(Location.parse(run))
    folder.finished_model()
    record = folder.record()
    if not (record and record.finished and folder.categories.is_file()):
        raise InputError(
            f"{folder.root} is not a whole, finished run. Give the folder that fit or tune wrote, "
            "or repeat that command to finish it."
        )
    return folder, record
