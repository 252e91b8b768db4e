"""Writing report.html from a run folder."""

from collections import Counter, defaultdict
from importlib import resources
from typing import Any

import numpy as np

from star_dist.categories.catalog import Catalog
from star_dist.model.names_file import Edits
from star_dist.model.results import unedited_categories
from star_dist.progress import Progress
from star_dist.report import figures
from star_dist.run.embedded import Embedded
from star_dist.run.folder import RunFolder
from star_dist.run.records import RunRecord

SHOWN_EXAMPLES = 8
EXAMPLE_BYTES = 4 * 2**20  # All categories share this, so that the page stays small.
LEAST_EXAMPLE_BYTES = 80


def write_report(run: RunFolder, record: RunRecord, edits: Edits, progress: Progress) -> None:
    """Write report.html, with the categories as `edits` have them."""
    import jinja2
    from plotly.offline import get_plotlyjs

    catalog, categories = edits.applied(), edits.described(unedited_categories(run))
    _note_shared_names(categories, progress)
    names = dict(zip(edits.catalog.ids, catalog.names, strict=True))  # Merged ids are included.
    links = dict(zip(edits.catalog.ids, catalog.ids, strict=True))
    plots = {
        "map": figures.text_map(Embedded(run.embeddings), catalog, record.data.trained),
        "curves": figures.curves(run.read_metrics()),
    }
    search = None
    if run.search.is_file():
        from star_dist.report.trials import search_content

        search, search_plots = search_content(run.search)
        plots |= search_plots
    folder = resources.files(__package__)
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    environment.filters["count"] = "{:,}".format
    page = environment.from_string((folder / "page.html").read_text("utf-8")).render(
        title=run.root.name,
        record=record,
        tree=_tree(categories),
        total=len(categories),
        largest=max(category["size"] for category in categories),
        nearest=nearest_categories(catalog),
        names=names,
        links=links,
        changes=run.read_changes(),
        search=search,
        plots={name: plot for name, plot in plots.items() if plot},
        style=(folder / "page.css").read_text("utf-8"),
        scripts=[get_plotlyjs(), (folder / "page.js").read_text("utf-8")],
    )
    run.report.write_bytes(page.encode())


def _note_shared_names(categories: list[dict[str, Any]], progress: Progress) -> None:
    (_, name), count = Counter((c["coarse"], c["name"]) for c in categories).most_common(1)[0]
    if count > 1:
        progress.notice(
            f"{count:,} sibling categories are named {name!r}. They stay apart unless names.csv "
            "joins them with merge_into."
        )


def nearest_categories(catalog: Catalog) -> dict[int, tuple[int, float]]:
    """Return for each id the other id with the closest centroid, and the cosine between them."""
    ids, nearest = np.array(catalog.ids), {}
    for id in set(catalog.ids):
        if (others := ids != id).any():
            cosines = (catalog.centroids @ catalog.centroids[~others].T).max(axis=1)[others]
            nearest[id] = int(ids[others][cosines.argmax()]), float(cosines.max())
    return nearest


def _tree(categories: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the coarse labels and their categories, each by falling size."""
    room = EXAMPLE_BYTES // sum(min(len(c["examples"]), SHOWN_EXAMPLES) or 1 for c in categories)
    families = defaultdict(list)
    for category in sorted(categories, key=lambda category: -category["size"]):
        shown = category["examples"][:SHOWN_EXAMPLES]
        examples = [_cut(text, max(room, LEAST_EXAMPLE_BYTES)) for text in shown]
        families[category["coarse"]].append({**category, "examples": examples})
    sizes = {label: sum(c["size"] for c in own) for label, own in families.items()}
    return [
        {"label": label, "size": sizes[label], "categories": families[label]}
        for label in sorted(sizes, key=lambda label: -sizes[label])
    ]


def _cut(text: str, size: int) -> str:
    content = text.encode()
    return text if len(content) <= size else content[:size].decode(errors="ignore") + "…"
