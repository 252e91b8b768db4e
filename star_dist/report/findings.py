"""What both pages tell a reader first: what is largest, growing, standing out and unsure."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from star_dist.model.totals import UNSURE
from star_dist.report.overview import Overview

SHOWN = 3
Change = dict[str, Any]


class Finding(NamedTuple):
    """A sentence that begins with the name of a category or a theme, and a text that shows it."""

    kind: str  # "category" or "theme"
    id: int  # A theme's is its place in `Overview.themes`.
    label: str  # Where the subject belongs
    rest: str
    example: str


def percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.095 else f"{share:.0%}"


@dataclass(frozen=True)
class Findings:
    overview: Overview
    breakdowns: list[dict[str, Any]]  # With their values as the page shows them
    label: Callable[[str], str] = str
    example: Callable[[str], str] = str
    _quoted: set[str] = field(default_factory=set)

    def cards(self) -> list[dict[str, Any]]:
        """Return each card's `id`, `title`, `findings`, and a `note` that ends it."""
        cards = [("largest", "Largest", list(self._largest()), ""), self._growing()]
        cards += [self._standing_out(number) for number in range(len(self.breakdowns))]
        cards.append(self._unsure())
        return [
            {"id": id, "title": title, "findings": [f._asdict() for f in findings], "note": note}
            for id, title, findings, note in cards
        ]

    def _largest(self) -> Iterator[Finding]:
        overview, trends = self.overview, self.overview.drawn_trends
        shifts = {shift["id"]: shift for shift in trends["shifts"]} if trends else {}
        for theme in overview.themes[:1]:
            rest = f"is the largest theme, with {self._size(theme)}."
            yield self._about("theme", 0, rest)
        for rank, category in enumerate(overview.by_size[: SHOWN - bool(overview.themes)]):
            rest = "follows" if rank else "is the largest category"
            rest += f", with {self._size(category)}."
            if shift := shifts.get(category["id"]):
                rest += f" Its share has gone {_course(shift, overview.noun)}."
            yield self._about("category", category["id"], rest)

    def _growing(self) -> tuple[str, str, list[Finding], str]:
        overview = self.overview
        if not (overview.trends and (trends := overview.drawn_trends)):
            note = "The texts have no dates, so nothing is known of this. fit --date adds them."
            return "rises", "Growing", [], note
        grown = (own for own in trends["shifts"] if own["share"] > own["earlier_share"])
        rises = {own["id"]: own for own in (*grown, *trends["rises"])}
        of_themes = overview.theme_trends["rises"][:1] if overview.theme_trends else []
        changes = [("theme", own) for own in of_themes] + [("category", r) for r in rises.values()]
        findings = [
            self._about(
                kind,
                own["id"],
                f"{'is new. It has' if own['is_new'] else 'has'} grown "
                f"{_course(own, overview.noun)}, which is {own['texts']:,} {overview.noun}.",
                overview.trends.days[overview.counted.rows] >= np.datetime64(own["since"]),
                causes=rises,
            )
            for kind, own in changes[:SHOWN]
        ]
        note = "" if changes else "No category is growing by more than chance would explain."
        return "rises", "Growing", findings, note or _more(changes, "the list of categories")

    def _standing_out(self, number: int) -> tuple[str, str, list[Finding], str]:
        table, values = self.breakdowns[number], self.overview.by_values[number].of_rows
        column, standouts = table["column"], table["standouts"]
        findings = [
            self._about(
                "category",
                own["id"],
                f"stands out where {column} is {table['labels'][own['value']]}. It has "
                f"{percent(own['share'])} of those {table['noun']} ({own['texts']:,}), against "
                f"{percent(own['other_share'])} of the others.",
                values[self.overview.counted.rows] == own["value"],
            )
            for own in standouts[:SHOWN]
        ]
        note = _more(standouts, "the table")
        if not standouts:
            note = f"No category differs by {column} more than chance would explain."
        return f"standouts-{number}", f"Standing out by {column}", findings, note

    def _unsure(self) -> tuple[str, str, list[Finding], str]:
        overview = self.overview
        if overview.confidences is None:
            note = "The run has no confidences, and no embeddings/ to work them out from."
            return "unsure", "Unsure", [], note
        most = max(overview.by_size, key=lambda own: overview.unsure[own["id"]], default=None)
        findings, count, noun = [], overview.unsure.total(), overview.noun
        if most and (own := overview.unsure[most["id"]]):
            rest = (
                f"has the most {noun} that the model is unsure of: {own:,} of its {most['size']:,}."
            )
            findings = [self._about("category", most["id"], rest, overview.confidences < UNSURE)]
        note = (
            f"In all, {percent(count / len(overview.counted.rows))} of the {noun} ({count:,}) "
            f"have a confidence under {percent(UNSURE)}, by the model's own estimate."
        )
        return "unsure", "Unsure", findings, note

    def _size(self, own: dict[str, Any]) -> str:
        share = own["size"] / len(self.overview.counted.rows)
        return f"{percent(share)} of the {self.overview.noun} ({own['size']:,})"

    def _about(
        self,
        kind: str,
        id: int,
        rest: str,
        among: np.ndarray | bool = True,
        causes: Collection[int] = (),
    ) -> Finding:
        """Add the subject's coarse label, and a text `among` some entries, not yet quoted.

        A theme's text comes from one of the categories that are the `causes`, if it has any.
        """
        overview = self.overview
        subject = overview.themes[id] if kind == "theme" else overview.by_id[id]
        ids = subject.get("ids", [id])
        texts = overview.typical_texts([own for own in ids if own in causes] or ids, among)
        self._quoted.add(text := min(texts, key=self._quoted.__contains__, default=""))
        label = self.label(subject["coarse"] or "")
        if kind == "theme":
            label = f"A theme under {label}" if label not in ("", subject["name"]) else "A theme"
        return Finding(kind, id, label, rest, self.example(text))


def _course(change: Change, noun: str) -> str:
    earlier, share = percent(change["earlier_share"]), percent(change["share"])
    return f"from {earlier} of the {noun} before {change['period']} to {share} of those since"


def _more(findings: list[Any], where: str) -> str:
    return f"More are marked in {where}." if findings[SHOWN:] else ""
