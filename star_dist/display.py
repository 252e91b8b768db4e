"""What the commands print about a finished run."""

import itertools
import textwrap
from collections.abc import Iterator

from star_dist.api import FitResult
from star_dist.training.history import kept_epoch

LINE_WIDTH = 100
DEMO_EXAMPLES = 3


def summary_lines(result: FitResult, out: str) -> Iterator[str]:
    settings, data = result.record.settings, result.record.data
    sizes = [category["size"] for category in result.categories]
    parents = {category["coarse"] for category in result.categories}
    under = f" under {len(parents):,} coarse labels" if data.coarse else ""
    yield f"Found {len(sizes):,} categories{under} in {data.texts:,} texts."
    if childless := data.coarse.keys() - parents:
        yield f"Coarse labels that are the majority of no category: {len(childless):,}."
    if len(sizes) < settings.category_count:
        yield f"Too few of the texts are distinct to make {settings.category_count:,} categories."
    yield f"Category sizes run from {min(sizes):,} to {max(sizes):,}."
    if data.skipped:
        yield f"Rows with no text, kept with a null category: {data.skipped:,}."
    if data.coarse and data.unlabelled:
        yield f"Rows with no coarse label, assigned like the rest: {data.unlabelled:,}."
    kept = result.history[kept_epoch(result.history, settings.training) - 1]
    yield (
        f"The model is from epoch {kept['epoch']} of {len(result.history)}, "
        f"with a label-free score of {kept['score']:.3f}."
    )
    yield f"The run is in {out}. Start with its categories.json."


def tree_lines(result: FitResult) -> Iterator[str]:
    """Each coarse label's categories, with their most typical texts."""
    for coarse, categories in itertools.groupby(result.categories, lambda c: c["coarse"]):
        yield coarse
        for category in categories:
            yield f"  {category['name']} ({category['size']} texts)"
            for example in category["examples"][:DEMO_EXAMPLES]:
                yield "      " + textwrap.shorten(example, LINE_WIDTH - 6, placeholder="...")
        yield ""


def score_line(scores: dict[str, float]) -> str:
    return "ACC {acc:.2f}  ARI {ari:.2f}  NMI {nmi:.2f}  ({rows:,} rows)".format(**scores)
