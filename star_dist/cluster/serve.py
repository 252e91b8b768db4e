"""A model behind Ray Serve, which joins the requests that are waiting into one batch."""

import asyncio
import itertools
import os
import socket
from typing import Any

import ray
from fastapi import FastAPI
from ray import serve
from ray.serve._private import replica

from star_dist.corpus.reader import as_read
from star_dist.errors import InputError
from star_dist.model.results import edited_id, read_edits
from star_dist.run.folder import RunFolder
from star_dist.serving.routes import MAX_TEXTS, Texts, build_app
from star_dist.storage import Location

REQUESTS_AT_A_REPLICA, REQUESTS_IN_LINE = 128, 1024
QUIET = {"enable_access_log": False, "log_level": "WARNING"}


def _text_count(requests: list[Texts]) -> int:
    return sum(len(request.texts) for request in requests)


@serve.ingress()
class Labeller:
    def __init__(self, run: RunFolder, is_private: bool = False) -> None:
        from star_dist.model.predictor import Predictor

        if is_private:  # A replica opens a port for other replicas, and has no setting for where.
            bind = replica.add_port_to_grpc_server
            replica.add_port_to_grpc_server = lambda server, _: bind(server, "127.0.0.1:0")
        edits = read_edits(run)
        self._model = Predictor.load(run.finished_model(), edits.applied())
        self._model_id = edited_id(run, edits)

    def __serve_build_asgi_app__(self) -> FastAPI:
        return build_app(self._predict, self._model_id)

    # A lone request does not wait for company. The next batch gathers while this one runs.
    @serve.batch(max_batch_size=MAX_TEXTS, batch_wait_timeout_s=0, batch_size_fn=_text_count)
    async def _predict(self, requests: list[Texts]) -> list[list[dict[str, Any]]]:
        texts = as_read([text for request in requests for text in request.texts])
        within = [label for r in requests for label in r.coarse or [None] * len(r.texts)]
        rows = iter((await asyncio.to_thread(self._model.predict, texts, within)).to_pylist())
        return [list(itertools.islice(rows, len(request.texts))) for request in requests]


deployment = serve.deployment(
    Labeller,
    max_ongoing_requests=REQUESTS_AT_A_REPLICA,
    max_queued_requests=REQUESTS_IN_LINE,
    logging_config=QUIET,
)


def application(args: dict[str, str]) -> serve.Application:
    """The import path of jobs/serve.yaml."""
    return deployment.bind(RunFolder(Location.parse(args["run"])))


def require_free(host: str, port: int) -> None:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise InputError(
            f"Cannot listen on {host}:{port}: {cause}. Try --port or --host."
        ) from None


def start_serving(run: RunFolder, host: str, port: int) -> None:
    """On the private Ray of a session, with one replica."""
    options = {"host": host, "port": port}
    serve.start(proxy_location="HeadOnly", http_options=options, logging_config=QUIET)
    cpus = max(1, int(ray.cluster_resources()["CPU"]) - 1)  # The proxy needs one.
    resources = {"num_cpus": cpus, "num_gpus": min(1, ray.cluster_resources().get("GPU", 0))}
    serve.run(deployment.options(ray_actor_options=resources).bind(run, True), name="star-dist")
