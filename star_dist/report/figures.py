"""Plotly's descriptions of the map and the training curves."""

import html
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from star_dist.categories.catalog import Catalog
from star_dist.run.embedded import Embedded
from star_dist.training.history import Metrics

Figure = dict[str, Any]

FEWEST_POINTS, MOST_POINTS, POINTS_PER_CATEGORY = 1200, 5000, 10
HOVER_WIDTH = 60
PERPLEXITY = 30
# From principal components, t-SNE needs no phase of exaggeration, so the fewest iterations that
# scikit-learn allows are enough. The wider angle of Barnes-Hut makes each one cheaper.
TSNE_OPTIONS = {"early_exaggeration": 1, "max_iter": 250, "angle": 0.8, "random_state": 0}
CURVES = {"loss": "Loss", "score": "Label-free score", "acc": "ACC", "base": "B"}


def as_text(text: str) -> str:
    """Escape a label, because Plotly reads a few tags in it, links among them."""
    return html.escape(text, quote=False)


def text_map(embedded: Embedded, catalog: Catalog, texts: int) -> Figure | None:
    """Return a t-SNE of a random sample (STAR, section 5.7), if the run has kept its embeddings."""
    wanted = min(max(POINTS_PER_CATEGORY * len(catalog.ids), FEWEST_POINTS), MOST_POINTS, texts)
    if wanted < 4 or not embedded.folder.files():
        return None
    vectors, sample = embedded.first(wanted)
    x, y = map_places(vectors).astype(float).round(2).T.tolist()
    predicted = catalog.assign(vectors).to_pydict()
    labels = [
        "<br>".join([f"<b>{as_text(name[:HOVER_WIDTH])}</b>", *map(as_text, _lines(text))])
        for name, text in zip(predicted["name"], sample, strict=True)
    ]
    # The golden angle keeps the hues of a coarse label's categories, which lie close, far apart.
    hues = {id: round(place * 137.5) % 360 for place, id in enumerate(dict.fromkeys(catalog.ids))}
    colours = [f"hsl({hues[id]},65%,{38 + hues[id] % 3 * 9}%)" for id in predicted["category"]]
    points = {
        "mode": "markers",
        "x": x,
        "y": y,
        "text": labels,
        "customdata": predicted["category"],
        "hoverinfo": "text",
        "marker": {"color": colours, "size": 7 if wanted <= FEWEST_POINTS else 5},
        "unselected": {"marker": {"opacity": 0.12}},
    }
    layout = {
        "xaxis": {"visible": False},
        "yaxis": {"visible": False, "scaleanchor": "x"},
        "dragmode": "pan",
        "hovermode": "closest",
        "hoverlabel": {"bgcolor": "white", "align": "left"},
        "margin": dict.fromkeys("lrtb", 0),
    }
    return {"data": [points], "layout": layout}


def map_places(vectors: np.ndarray) -> np.ndarray:
    """Return the places [points, 2] of four or more vectors [points, D] on the map."""
    from sklearn.manifold import TSNE

    # The start by PCA divides by zero if all the vectors are the same.
    start = "pca" if vectors.std(axis=0).any() else "random"
    perplexity = min(PERPLEXITY, (len(vectors) - 1) / 3)
    return TSNE(perplexity=perplexity, init=start, **TSNE_OPTIONS).fit_transform(vectors)


def _lines(text: str | None) -> list[str]:
    return textwrap.wrap(text or "", HOVER_WIDTH, max_lines=3, placeholder="…")


def curves(history: Sequence[Metrics]) -> Figure | None:
    """Return the training curves side by side, each on its own axes."""
    if not history:
        return None
    shown = {key: title for key, title in CURVES.items() if key in history[0]}
    epochs, data = [metrics["epoch"] for metrics in history], []
    layout: Figure = {
        "grid": {"rows": 1, "columns": len(shown), "pattern": "independent", "xgap": 0.3},
        "showlegend": False,
        "margin": {"t": 10, "r": 10, "b": 45},
    }
    for number, (key, title) in enumerate(shown.items(), start=1):
        axis = str(number) if number > 1 else ""
        values = [metrics[key] for metrics in history]
        line = {"x": epochs, "y": values, "name": title, "mode": "lines+markers"}
        data.append({**line, "xaxis": f"x{axis}", "yaxis": f"y{axis}"})
        layout[f"xaxis{axis}"] = {"title": {"text": "Epoch"}, "dtick": 1 + len(epochs) // 8}
        layout[f"yaxis{axis}"] = {"title": {"text": title}}
    return {"data": data, "layout": layout}
