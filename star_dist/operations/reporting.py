"""`report`: a run's results and its page, brought in line with its edits."""

from star_dist.operations.publishing import editing, finished_run, publish
from star_dist.progress import Progress
from star_dist.report.privacy import Privacy, save_privacy
from star_dist.storage import Location


def report(run: str, progress: Progress, texts: Privacy | None = None) -> Location:
    """Apply the edits to the run's results, and write its report again."""
    rows = finished_run(run)
    with editing(rows, progress) as edits:
        if texts:
            save_privacy(rows.run, texts)
        publish(rows, edits, progress)
    return rows.run.report
