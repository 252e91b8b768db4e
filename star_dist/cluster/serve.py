"""The application of `star-dist serve` as a Ray Serve deployment."""

import os

import ray
from fastapi import FastAPI
from ray import serve

from star_dist.auditing.accepting import chosen_threshold
from star_dist.categories.thresholds import Thresholds
from star_dist.progress import Progress
from star_dist.run.folder import RunFolder
from star_dist.serving.application import load_app, require_servable
from star_dist.serving.batching import MAX_WAITING_REQUESTS
from star_dist.storage import Location


def hide_unreserved_gpus() -> None:
    """Keep this Ray worker off the GPUs if it reserved none. Call it before torch uses CUDA.

    Ray sets CUDA_VISIBLE_DEVICES only for a worker that reserved a GPU. The others see them all.
    """
    if not ray.get_gpu_ids():
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


@serve.ingress()
class Labeller:
    """One replica, with its own copy of the model."""

    def __init__(self, run: RunFolder, threshold: float | Thresholds | None = None) -> None:
        hide_unreserved_gpus()
        self._app = load_app(run, threshold)

    def __serve_build_asgi_app__(self) -> FastAPI:
        return self._app


deployment = serve.deployment(
    Labeller,
    # Ray counts a request from its first byte, so stalled ones need room beside those that wait.
    max_ongoing_requests=2 * MAX_WAITING_REQUESTS,
    max_queued_requests=MAX_WAITING_REQUESTS,
    logging_config={"enable_access_log": False, "log_level": "WARNING"},
)


def application(args: dict[str, str]) -> serve.Application:
    """Return the application for the run at `args["run"]`. jobs/serve.yaml imports this."""
    run = RunFolder(Location.parse(args["run"]))
    require_servable(run)
    precision, threshold = (
        float(args[key]) if key in args else None for key in ("precision", "threshold")
    )
    return deployment.bind(run, chosen_threshold(args["run"], precision, threshold, Progress()))
