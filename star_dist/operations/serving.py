"""`serve`: a run's model behind HTTP."""

from collections.abc import Callable

from star_dist.categories.thresholds import Thresholds
from star_dist.progress import Progress
from star_dist.run.folder import RunFolder
from star_dist.storage import Location


def serve(
    run: str,
    host: str,
    port: int,
    progress: Progress,
    verbose: bool,
    ready: Callable[[], None],
    threshold: float | Thresholds | None = None,
) -> None:
    """Answer requests until Ctrl-C or SIGTERM. `ready` is called once clients may connect."""
    from star_dist.serving.application import load_app, require_servable
    from star_dist.serving.server import Server, listen

    folder = RunFolder(Location.parse(run))
    require_servable(folder, progress)
    progress.stage("Starting the server")
    with listen(host, port) as listener:
        server = Server(load_app(folder, threshold), verbose)
        ready()
        server.run([listener])
