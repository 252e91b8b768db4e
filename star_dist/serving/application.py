"""A run's model behind the routes. uvicorn and Ray Serve both run this application."""

from dataclasses import replace

from fastapi import FastAPI

from star_dist.categories.thresholds import Thresholds
from star_dist.errors import InputError
from star_dist.model.description import hosted_encoder, read_description
from star_dist.progress import Progress
from star_dist.run.folder import RunFolder
from star_dist.serving.routes import build_app
from star_dist.taxonomy.record import read_edits


def require_servable(run: RunFolder, progress: Progress | None = None) -> None:
    """Refuse a run that cannot be served, without the cost of loading its model."""
    if read_description(run.finished_model()).embedding_column:
        raise InputError("serve takes texts, and this run was trained on vectors. Use predict.")
    read_edits(run, progress)


def load_app(run: RunFolder, threshold: float | Thresholds | None = None) -> FastAPI:
    """Load the run's model with the edits in names.csv, and return its application."""
    from star_dist.model.predictor import Predictor

    edits, folder = read_edits(run), run.finished_model()
    catalog = replace(edits.catalog, least_confidence=threshold)
    model = Predictor.load(folder, catalog, hosted=hosted_encoder(folder))
    return build_app(model.predict, edits.version())
