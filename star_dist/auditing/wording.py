"""An audit's figures in words, for the commands and the review page."""

from collections.abc import Iterator, Mapping
from typing import Any

from star_dist.auditing.judging import FEWEST_ROWS

LISTED = 30
MANY_TAKEN = 0.05  # This share of hard texts moves the accuracy by about a point.


def accuracy_line(figures: Mapping[str, Any]) -> str:
    """Return the accuracy with its interval, and the one `before` if the figures have it."""
    change = "" if figures.get("before") is None else f"{figures['before']:.1%} before, and now "
    return (
        f"Accuracy on {figures['rows']:,} audited rows: {change}{figures['accuracy']:.1%} "
        f"(95% interval: {figures['low']:.1%} to {figures['high']:.1%})."
    )


def taken_lines(share: float) -> Iterator[str]:
    """Warn that the texts which can be drawn no longer stand for all."""
    if share >= MANY_TAKEN:
        yield (
            f"{share:.0%} of the rows in this random sample have answers, and are left out. If "
            "those are the hard ones, the model looks better than it is on new texts. To measure "
            "that, audit fewer rows, or a random sample of new texts."
        )


def summary_lines(figures: Mapping[str, Any]) -> Iterator[str]:
    yield accuracy_line(figures)
    if count := figures["unknown_names"]:
        yield f"Rows that count as wrong because no category has the name they got: {count:,}."
    yield from taken_lines(figures["taken"])
    if "precision" not in figures:
        return
    wanted = f"a precision of {100 * figures['precision']:g}%"
    if figures["threshold"] is not None:
        yield (
            f"The sample vouches for {wanted} at a confidence of {figures['threshold']:g} or "
            f"more, which {figures['coverage']:.1%} of the texts have."
        )
    elif more := figures["more_rows"]:
        yield f"The sample cannot vouch for {wanted} yet. That needs about {more:,} more rows."
    else:
        yield (
            f"The sample cannot vouch for {wanted}, and more rows like these would not either: "
            "even the surest are wrong too often. Teach the run more, or ask for less."
        )
    if (unlabelled := figures["threshold_without_labels"]) == figures["threshold"]:
        return
    if unlabelled is None:
        yield "For texts that come without their coarse label, it cannot vouch for that."
    else:
        yield f"Texts that come without their coarse label need {unlabelled:g} or more."


def all_lines(figures: Mapping[str, Any]) -> Iterator[str]:
    if not figures:
        yield "The run now has no audited rows."
        return
    yield from summary_lines(figures)
    if not (categories := figures["categories"]):
        yield f"No category has the {FEWEST_ROWS} audited rows that figures of its own need."
        return
    yield f"{'Id':>7}  {'Audited':>7}  {'Precision':<19}  {'Texts':>9}  {'Corrected':<26}  Name"
    for own in categories[:LISTED]:
        precision = "{precision:.0%} ({precision_low:.0%} to {precision_high:.0%})".format(**own)
        count = "{count:,} ({count_low:,} to {count_high:,})".format(**own)
        cells = f"{own['rows']:>7,}  {precision:<19}  {own['size']:>9,}  {count:<26}"
        yield f"{own['id']:>7}  {cells}  {own['name']}"
    if len(categories) > LISTED:
        yield f"  ... and {len(categories) - LISTED:,} more, which the report lists."
