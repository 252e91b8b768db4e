"""`report`: a run's results and its page, brought in line with its edits."""

from star_dist.operations.publishing import editing, finished_run, publish
from star_dist.progress import Progress
from star_dist.report.page import Privacy
from star_dist.storage import Location


def report(run: str, progress: Progress, texts: Privacy = "masked") -> Location:
    """Apply the edits to the run's results, and write its report again."""
    rows = finished_run(run)
    with editing(rows, progress) as edits:
        publish(rows, edits, progress, texts)
    return rows.run.report
