"""Writing report.html from a run folder."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from star_dist.categories.catalog import Catalog
from star_dist.naming.masking import MASKED, masked, masked_opening
from star_dist.naming.people import may_be_people
from star_dist.progress import Progress
from star_dist.report import figures
from star_dist.report.findings import Findings, percent
from star_dist.report.overview import Overview, shared_part
from star_dist.report.privacy import Privacy, read_privacy
from star_dist.run.embedded import EXAMPLE_CHARACTERS
from star_dist.trends.tables import EMPTY, OTHER

SHOWN_EXAMPLES = 8
EXAMPLE_BYTES = 4 * 2**20  # All categories share this, so that the page stays small.
LEAST_EXAMPLE_BYTES = 80
POINT_BYTES, QUOTED_BYTES = 400, 180
UNSURE_EXAMPLES = 2
UNSTABLE = 0.5  # Below this, other trials part most of a category's texts or mix them with others.
SET_APART = "Set apart"


def write_report(overview: Overview, progress: Progress) -> None:
    """Write report.html. The run's privacy says how much of the user's texts it may hold."""
    import jinja2
    from plotly.offline import get_plotlyjs

    run, record, results = overview.rows.run, overview.rows.record, overview.results
    texts = read_privacy(run)
    shown: Callable[[str], str] = str if texts == "full" else masked
    catalog, ignored = results.catalog, overview.ignored
    categories = [_as_shown(category, texts, shown) for category in overview.categories]
    _note_shared_names([c for c in overview.categories if c["id"] not in ignored], progress)

    def quoted(text: str, size: int = QUOTED_BYTES) -> str:
        return _cut(_shown_text(text, texts), size)

    sizes = {category["id"]: category["size"] for category in categories}
    ids = results.model.ids  # Merged ids are included.
    own_names = map(results.taxonomy.name, ids)
    curves, search = figures.curves(run.read_metrics()), None
    plots = dict(curves)
    if run.search.is_file():
        from star_dist.report.trials import search_content

        search, search_plots = search_content(run.search)
        plots |= {name: plot for name, plot in search_plots.items() if plot}
    if points := overview.points():
        points["texts"] = [quoted(text, POINT_BYTES) for text in points["texts"]]
        del points["rows"]
    trends, by_size = overview.drawn_trends, [category["id"] for category in overview.by_size]
    breakdowns = [
        {**own, "labels": _shown_values(own["column"], own["labels"], texts)}
        for own in overview.breakdowns()
    ]
    content = {
        "names": dict(zip(ids, catalog.names, strict=True)),
        "links": dict(zip(ids, catalog.ids, strict=True)),
        "by_size": by_size,
        "points": points,
        "plots": plots,
        "trends": trends,
        "themes": [{key: theme[key] for key in ("name", "ids")} for theme in overview.themes],
        "theme_trends": overview.theme_trends,
        "breakdowns": breakdowns,
    }
    tree = _tree(categories, ignored, {} if record.data.passages else record.data.coarse)

    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.loader = jinja2.FunctionLoader(shared_part)
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    environment.filters.update(count="{:,}".format, percent=percent, shown=shown, quoted=quoted)
    page = environment.from_string(shared_part("page.html")).render(
        **content,
        content=content,
        title=masked(run.root.name) if "@" in run.root.name and texts != "full" else run.root.name,
        texts=texts,
        masked=MASKED,
        record=record,
        noun=overview.noun,
        tree=tree,
        totals_differ=any(family["labelled"] not in (None, family["size"]) for family in tree),
        sizes=sizes,
        largest=max(sizes.values()),
        ignored=sum(sizes[id] for id in ignored),
        labels=len({category["coarse"] for category in overview.by_size} - {None}),
        cards=Findings(overview, breakdowns, shown, quoted).cards(),
        unsure=overview.unsure,
        unstable=UNSTABLE,
        has_stability=results.model.stability is not None,
        least_sure=overview.least_sure(UNSURE_EXAMPLES),
        rises={rise["id"]: rise for rise in trends["rises"]} if trends else {},
        nearest=nearest_categories(catalog, by_size),
        own_names=dict(zip(ids, own_names, strict=True)),
        changes=run.read_changes(),
        audit=overview.audit(),
        curves=curves,
        search=search,
        style=shared_part("look.css") + shared_part("page.css"),
        scripts=[get_plotlyjs(), shared_part("parts.js"), shared_part("page.js")],
    )
    run.report.write_bytes(page.encode())


def _shown_text(text: str, texts: Privacy) -> str:
    if texts == "masked":
        return masked_opening(text[:EXAMPLE_CHARACTERS], EXAMPLE_CHARACTERS)
    return text if texts == "full" else ""


def _shown_values(column: str, values: list[str], texts: Privacy) -> list[str]:
    """Return the headings of a breakdown. A page with no texts numbers those of people."""
    own = [value for value in values if value not in (OTHER, EMPTY)]
    if texts == "none" and may_be_people(column, own):
        return [f"Value {own.index(value) + 1}" if value in own else value for value in values]
    shown = values if texts == "full" else [masked(v[:EXAMPLE_CHARACTERS]) for v in values]
    return [_cut(value, LEAST_EXAMPLE_BYTES) for value in shown]


def _as_shown(
    category: dict[str, Any], texts: Privacy, shown: Callable[[str], str]
) -> dict[str, Any]:
    return {
        **category,
        "theme": category.get("theme"),
        "stability": category.get("stability"),
        "description": category["description"] or "",
        "keywords": list(map(shown, category.get("keywords", []))),
        "examples": [own for text in category["examples"] if (own := _shown_text(text, texts))],
    }


def _note_shared_names(categories: list[dict[str, Any]], progress: Progress) -> None:
    for (_, name), count in Counter((c["coarse"], c["name"]) for c in categories).most_common(1):
        if count > 1:
            progress.notice(
                f"{count:,} sibling categories are named {name!r}. They stay apart unless "
                "names.csv joins them with merge_into."
            )


def nearest_categories(catalog: Catalog, among: Collection[int]) -> dict[int, tuple[int, float]]:
    """Return for each id the other id with the closest centroid, and the cosine between them."""
    ids, nearest = np.array(catalog.ids), {}
    is_shown = np.isin(ids, list(among))
    for id in among:
        if (others := is_shown & (ids != id)).any():
            cosines = (catalog.centroids @ catalog.centroids[ids == id].T).max(axis=1)[others]
            nearest[id] = int(ids[others][cosines.argmax()]), float(cosines.max())
    return nearest


def _tree(
    categories: list[dict[str, Any]],
    ignored: Collection[int] = (),
    labelled: Mapping[str, int] = {},
) -> list[dict[str, Any]]:
    """Return the coarse labels and their categories by falling size, and the ignored ones last."""
    room = EXAMPLE_BYTES // sum(min(len(c["examples"]), SHOWN_EXAMPLES) or 1 for c in categories)
    families = defaultdict(list)
    for category in sorted(categories, key=lambda category: -category["size"]):
        shown = category["examples"][: max(SHOWN_EXAMPLES, 1 + len(category.get("merged", [])))]
        examples = [_cut(text, max(room, LEAST_EXAMPLE_BYTES)) for text in shown]
        key = (True, SET_APART) if category.get("id") in ignored else (False, category["coarse"])
        families[key].append({**category, "examples": examples})
    sizes = {key: sum(c["size"] for c in own) for key, own in families.items()}
    return [
        {
            "label": label,
            "size": sizes[is_apart, label],
            "labelled": None if is_apart else labelled.get(label),
            "categories": families[is_apart, label],
        }
        for is_apart, label in sorted(sizes, key=lambda key: (key[0], -sizes[key]))
    ]


def _cut(text: str, size: int) -> str:
    content = text.encode()
    return text if len(content) <= size else content[:size].decode(errors="ignore") + "…"
