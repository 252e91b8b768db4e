"""`serve`: a run's model behind HTTP."""

import threading
from collections.abc import Callable
from importlib import util

from star_dist.errors import InputError
from star_dist.model.description import read_description
from star_dist.model.results import read_edits
from star_dist.progress import Progress
from star_dist.run.folder import RunFolder
from star_dist.storage import Location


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
