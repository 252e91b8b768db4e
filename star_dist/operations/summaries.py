"""What the commands print about a finished run."""

import bisect
import itertools
import math
import shlex
import textwrap
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from star_dist.auditing.wording import accuracy_line
from star_dist.operations import FitResult
from star_dist.sections import Columns
from star_dist.storage import without_secrets
from star_dist.training.history import kept_epoch

if TYPE_CHECKING:
    from star_dist.operations.publishing import Outcome
    from star_dist.tuning.record import SearchRecord

LINE_WIDTH = 100
DEMO_EXAMPLES = 3
ALTERNATIVES = 7
LISTED = 30
SUMMARY_PASSAGES, INSPECTED_PASSAGES = 3, 10
COLLAPSED_SHARE, COLLAPSED_DIVISOR = 0.9, 4  # Nine texts in ten, in a quarter of the categories


def summary_lines(result: FitResult, out: str, with_score: bool = True) -> Iterator[str]:
    settings, data = result.record.settings, result.record.data
    sizes = [category["size"] for category in result.categories]
    parents = {category["coarse"] for category in result.categories} - {None}
    merged = sum(len(category.get("merged", [])) for category in result.categories)
    labels = "coarse label" if len(parents) == 1 else "coarse labels"
    under = f" under {len(parents):,} {labels}" if data.coarse else ""
    yield f"Found {len(sizes):,} categories{under} in {data.texts:,} texts."
    if themes := {category.get("theme") for category in result.categories} - {None}:
        yield f"Themes that they are grouped into: {len(themes):,}."
    if data.passages:
        yield f"They make {sum(sizes):,} mentions, which mentions/ lists. The sizes count mentions."
    if childless := data.coarse.keys() - parents:
        yield f"Coarse labels that are the majority of no category: {len(childless):,}."
    if settings.estimates_count:
        yield from _estimate_lines(result.estimates["trained"], without_secrets(out))
    elif len(sizes) + merged < settings.category_count and not (result.is_taught or result.changes):
        yield f"Too few of the texts are distinct to make {settings.category_count:,} categories."
    yield f"Category sizes run from {min(sizes):,} to {max(sizes):,}."
    if result.sizes and settings.categories.sizes == "auto":
        yield _sizes_line(result.sizes["assumed"])
    if not data.coarse and result.sizes.get("assumed") != "uneven":
        yield from _collapse_lines(sizes, data.copies > 0)
    yield from cleaning_lines(data.cleaning, SUMMARY_PASSAGES)
    if data.copies:
        copies = "Passages" if data.passages else "Rows"
        yield f"{copies} that repeat another, assigned but not trained on: {data.copies:,}."
    if data.non_answers:
        yield f"Non-answers such as 'n/a', set apart with a null category: {data.non_answers:,}."
    if empty := data.skipped - data.non_answers:
        content = "vector" if settings.columns.embedding else "text"
        yield f"Rows with no {content}, kept with a null category: {empty:,}."
    if data.coarse and data.unlabelled:
        yield f"Rows with no coarse label, assigned like the rest: {data.unlabelled:,}."
    if data.texts_cut:
        unit = "passage" if data.passages else "text"
        yield (
            f"The token limit cuts {data.texts_cut:.1%} of the {unit}s, and on average "
            f"{data.share_cut:.1%} of a {unit} is not read. encoder.max_tokens sets it."
        )
    if result.history:
        kept = result.history[kept_epoch(result.history, settings.training) - 1]
        score = f", with a label-free score of {kept['score']:.3f}" if with_score else ""
        yield f"The model is from epoch {kept['epoch']} of {len(result.history)}{score}."
    if result.record.engine and not result.record.recut_of:
        yield f"It ran on the {result.record.engine} engine."
    if result.changes:
        yield from _change_lines(result)
    yield f"The run is in {without_secrets(out)}. Start with its report.html."


def cleaning_lines(cleaning: dict[str, Any], most: int) -> Iterator[str]:
    """Yield what cleaning removes, with the commonest passages and templates."""
    if cleaning.get("shortened"):
        yield (
            f"Cleaning takes markup, headers, signatures or recurring passages out of "
            f"{cleaning['shortened']:,} of {cleaning['sampled']:,} sampled texts. "
            "texts.clean=false turns it off."
        )
        yield from _passage_lines(cleaning["wrappers"], most)
    if cleaning.get("templates"):
        yield (
            f"Templates, read without their ids and names: {len(cleaning['templates']):,}. "
            "texts.templates=false turns that off."
        )
        yield from _passage_lines(cleaning["templates"], most)


def _passage_lines(passages: list[dict[str, Any]], most: int) -> Iterator[str]:
    for passage in passages[:most]:
        text = "".join(c if c.isprintable() else " " for c in passage["text"][:LINE_WIDTH])
        cut = LINE_WIDTH - 17
        yield f"  {passage['texts']:>10,}  {text[:cut]}{'...' * (len(text) > cut)}"
    if len(passages) > most:
        yield f"  ... and {len(passages) - most:,} more."


def _change_lines(result: FitResult) -> Iterator[str]:
    changes, names = result.changes, {c["id"]: c["name"] for c in result.categories}
    parts = ", each part of a merged one counted" if set(changes["kept"]) - names.keys() else ""
    yield f"Categories that kept their id{parts}: {len(changes['kept']):,}."
    for kind in ("appeared", "split", "vanished"):
        yield f"{kind.capitalize()}: {len(changes[kind]):,}."
        for entry in changes[kind][:LISTED]:
            origin = f" (from {entry['from_name']})" if kind == "split" else ""
            origin += f" (had your {', '.join(entry['edits'])})" if "edits" in entry else ""
            yield f"  {entry['id']:>5}  {entry.get('name') or names.get(entry['id'], '')}{origin}"
        if len(changes[kind]) > LISTED:
            yield f"  ... and {len(changes[kind]) - LISTED:,} more, which changes.json lists."
    if "audit" in changes:
        yield accuracy_line(changes["audit"])
        if not result.record.recut_of:
            yield "Those rows were drawn from earlier texts, and say nothing of the new ones."


def _sizes_line(assumed: str) -> str:
    kind, other = ("a", "even") if assumed == "uneven" else ("no", "uneven")
    return (
        f"The texts were taken to have {kind} long tail of rare categories. If you know otherwise, "
        f"use --set categories.sizes={other}."
    )


def _collapse_lines(sizes: list[int], has_copies: bool) -> Iterator[str]:
    """Without coarse labels, nothing keeps a few categories from taking nearly all the texts."""
    totals = list(itertools.accumulate(sorted(sizes, reverse=True)))
    few = len(sizes) // COLLAPSED_DIVISOR
    if few and totals[few - 1] >= COLLAPSED_SHARE * totals[-1]:
        count = bisect.bisect_left(totals, COLLAPSED_SHARE * totals[-1]) + 1
        yield (
            f"Warning: {totals[count - 1] / totals[-1]:.0%} of the texts are in {count:,} of the "
            f"{len(sizes):,} categories. Unless that is how the texts are"
            f"{', or comes from their copies' if has_copies else ''}, training has collapsed: "
            "try fewer training.epochs or a lower training.learning_rate."
        )


def _estimate_lines(estimate: dict[str, Any], out: str) -> Iterator[str]:
    """Yield the chosen K, among evenly spaced ones of those that were tried."""
    scores = {entry["count"]: entry["score"] for entry in estimate["considered"]}
    shown = {estimate["chosen"], *list(scores)[:: math.ceil(len(scores) / ALTERNATIVES)]}
    if len(plausible := estimate.get("plausible", [])) > 1:
        yield (
            f"From {plausible[0]:,} to {plausible[-1]:,} categories are plausible. If most texts "
            "are of a few kinds, the rare ones may be several times as many."
        )
    yield "That number is an estimate. Some that were considered, each with its score:"
    yield "  " + "  ".join(f"{count:,} ({scores[count]:.3f})" for count in sorted(shown))
    yield f"To try another: star-dist recut {shlex.quote(out)} --categories K --out NEW_RUN"


def search_lines(search: "SearchRecord") -> Iterator[str]:
    """Yield the winner's lead, beside how much the seed alone moves its score."""
    (winner, *others), defaults = search.ranked(), search.trials[0]
    name, digits = ("ACC", 2) if search.plan.labelled else ("label-free score", 4)
    best = winner.score or 0
    counts = Counter(trial.status for trial in search.trials)
    yield f"Trials: {', '.join(f'{count:,} {status}' for status, count in counts.items())}."
    yield f"Trial {winner.number} is the best, with {name} {best:.{digits}f}."
    yield f"  {winner.listed_values()}"
    rivals = {"the defaults": defaults} if defaults in others else {}
    if others and others[0] is not defaults:
        rivals[f"the runner-up, trial {others[0].number},"] = others[0]
    leads = {rival: best - (trial.score or 0) for rival, trial in rivals.items()}
    if winner is defaults:
        yield "Those are the defaults."
    elif defaults not in others:
        yield f"Trial 0, the defaults, did not complete ({defaults.status}), and may be better."
    if leads:
        yield f"It leads {' and '.join(f'{r} by {lead:.{digits}f}' for r, lead in leads.items())}."
    scores = [best, *(r.score for r in search.repeats_of(winner) if r.score is not None)]
    if len(scores) > 1:
        low, high = min(scores), max(scores)
        yield (
            f"Over {len(scores)} seeds it scores {low:.{digits}f} to {high:.{digits}f}, "
            f"a spread of {high - low:.{digits}f}."
        )
        if leads.get("the defaults", math.inf) <= high - low:
            yield "Its lead over the defaults is within that spread, and may be luck."


def teaching_lines(outcome: "Outcome") -> Iterator[str]:
    yield f"Answers in answers.csv: {outcome.answers:,}. New ones: {outcome.new_answers:,}."
    if outcome.compared:
        yield (
            f"Of the {outcome.compared:,} new ones that name a category it had, the model already "
            f"had {outcome.foreseen:,} right ({outcome.foreseen / outcome.compared:.0%}). "
            "Questions from ask are the hard ones. Stop when this share no longer rises."
        )
    elif outcome.new_answers:
        yield "The new ones bring new names or new texts, so there is nothing to compare yet."
    yield from move_lines(outcome)


def move_lines(outcome: "Outcome") -> Iterator[str]:
    yield f"Texts that moved: {outcome.moved:,}."
    for title, categories in (("appeared", outcome.appeared), ("emptied", outcome.emptied)):
        yield f"Categories that {title}: {len(categories):,}."
        for entry in categories[:LISTED]:
            had = "had " * (title == "emptied")
            size = f"{entry['size']:,} text{'s' * (entry['size'] != 1)}"
            yield f"  {entry['id']:>5}  {entry['name']} ({had}{size})"
        if len(categories) > LISTED:
            yield f"  ... and {len(categories) - LISTED:,} more, which names.csv lists."
    if outcome.audit:
        yield accuracy_line(outcome.audit)


def tree_lines(result: FitResult) -> Iterator[str]:
    """Yield each coarse label's categories, with their most typical texts."""
    for coarse, categories in itertools.groupby(result.categories, lambda c: c["coarse"]):
        yield coarse
        for category in categories:
            yield f"  {category['name']} ({category['size']} texts)"
            for example in category["examples"][:DEMO_EXAMPLES]:
                yield "      " + textwrap.shorten(example, LINE_WIDTH - 6, placeholder="...")
        yield ""


def inspection_lines(found: dict[str, Any], columns: Columns) -> Iterator[str]:
    files, labels = found["files"], Counter(found["coarse"])
    sources = f"{len(files):,} file{'s' * (len(files) > 1)}"
    yield f"Rows that can be used: {found['rows']:,}, from {sources}."
    for file in files[:LISTED]:
        yield f"  {file['rows']:>10,}  {file['path']}"
    if len(files) > LISTED:
        yield f"  ... and {len(files) - LISTED:,} more, which --json lists."
    content = "vector" if columns.embedding else "text"
    yield f"Rows skipped for having no {content}: {found['skipped']:,}."
    if found["non_answers"]:
        yield f"Non-answers such as 'n/a', which fit sets apart: {found['non_answers']:,}."
    if found["characters"]:
        lengths = "{min:,} to {max:,}, with a median of {median:,} and 95% within {p95:,}"
        yield f"Characters in a text: {lengths.format(**found['characters'])}."
    if columns.coarse is not None:
        yield f"Rows with no coarse label: {found['unlabelled']:,}."
        yield f"Coarse labels: {len(labels):,}."
        for label, count in labels.most_common(LISTED):
            yield f"  {count:>10,}  {label if label.isprintable() else repr(label)}"
        if len(labels) > LISTED:
            yield f"  ... and {len(labels) - LISTED:,} more, which --json lists."
    if found["dates"]:
        yield "Rows with a date: {rows:,}, from {first} to {last}.".format(**found["dates"])
    for name, values in found["by"].items():
        yield f"Values of {name!r}: {len(values):,}, in {sum(values.values()):,} rows."
    yield from cleaning_lines(found["cleaning"], INSPECTED_PASSAGES)


def score_line(scores: dict[str, float]) -> str:
    line = "ACC {acc:.2f}  ARI {ari:.2f}  NMI {nmi:.2f}  ({rows:,} rows)"
    line = "Right names {right_names:.2f}  " * ("right_names" in scores) + line
    return f"{line}  found {{found:,}} of {{true_categories:,}}".format(**scores)
