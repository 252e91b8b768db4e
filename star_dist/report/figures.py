"""The places of a sample of texts on the map, and Plotly's descriptions of the training curves."""

import html
from collections.abc import Sequence
from typing import Any

import numpy as np

from star_dist.categories.catalog import Catalog
from star_dist.model.rows import RunRows
from star_dist.run.folder import read_part
from star_dist.training.history import Metrics

Figure = dict[str, Any]

FEWEST_POINTS, MOST_POINTS, POINTS_PER_CATEGORY = 1200, 5000, 10
LEAST_POINTS_PER_CATEGORY = 2
PERPLEXITY = 30
# From principal components, t-SNE needs no phase of exaggeration, so the fewest iterations that
# scikit-learn allows are enough. The wider angle of Barnes-Hut makes each one cheaper.
TSNE_OPTIONS = {"early_exaggeration": 1, "max_iter": 250, "angle": 0.8, "random_state": 0}
CURVES = {"loss": "Loss", "score": "Score after the epoch", "acc": "ACC", "base": "B"}


def as_text(text: str) -> str:
    """Escape a label, because Plotly reads a few tags in it, links among them."""
    return html.escape(text, quote=False)


def map_points(rows: RunRows, places: np.ndarray, model: Catalog) -> dict[str, Any] | None:
    """Return the `slots`, `x` and `y` of a t-SNE of a random sample (STAR, section 5.7).

    `places` has each slot's category, or −1. One that the sample misses gets points beside its
    nearest texts. The sample's places are kept with the embeddings, since t-SNE is slow.
    """
    wanted = min(
        max(POINTS_PER_CATEGORY * model.found, FEWEST_POINTS), MOST_POINTS, rows.record.data.trained
    )
    if wanted < 4:
        return None
    vectors = rows.embedded.first(wanted)[:, : model.centroids.shape[1]]
    kept = rows.run.embeddings / f"map-{wanted}.json"
    if not kept.is_file():
        kept.write_json(map_places(vectors).astype(float).round(2).tolist())
    points, rare = np.array(read_part(kept)), np.setdiff1d(places, places[:wanted])
    extra = np.array(
        [n for own in rare for n in np.flatnonzero(places == own)[:LEAST_POINTS_PER_CATEGORY]],
        int,
    )
    nearest = (rows.features(extra)[0][:, : vectors.shape[1]] @ vectors.T).argmax(axis=1)
    slots = np.append(np.arange(wanted), extra)
    x, y = np.concatenate([points, points[nearest] + 0.3])[places[slots] >= 0].round(2).T.tolist()
    return {"slots": slots[places[slots] >= 0], "x": x, "y": y}


def map_places(vectors: np.ndarray) -> np.ndarray:
    """Return the places [points, 2] of four or more vectors [points, D] on the map."""
    from sklearn.manifold import TSNE

    # The start by PCA divides by zero if all the vectors are the same.
    start = "pca" if vectors.std(axis=0).any() else "random"
    perplexity = min(PERPLEXITY, (len(vectors) - 1) / 3)
    return TSNE(perplexity=perplexity, init=start, **TSNE_OPTIONS).fit_transform(vectors)


def curves(history: Sequence[Metrics]) -> dict[str, Figure]:
    """Return a chart for each training curve, by the id of its element."""
    epochs = [metrics["epoch"] for metrics in history]
    across = {"title": {"text": "Epoch"}, "dtick": 1 + len(epochs) // 8, "fixedrange": True}
    return {
        f"curve-{key}": {
            "data": [{"x": epochs, "y": [own[key] for own in history], "mode": "lines+markers"}],
            "layout": {"xaxis": across, "yaxis": {"title": {"text": title}, "fixedrange": True}},
        }
        for key, title in CURVES.items()
        if history and key in history[0]
    }
