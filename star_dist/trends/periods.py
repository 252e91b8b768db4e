"""Days, weeks, months, quarters or years, whichever suit the span of the dates."""

from typing import NamedTuple, Self

import numpy as np

LONGEST_SPANS = {"day": 35, "week": 190, "month": 4 * 366, "quarter": 12 * 366}  # In days
MONTHS = {"month": 1, "quarter": 3, "year": 12}
STRAY_SHARE = 0.01  # So few dates, far from the others, are mistakes and do not set the span.
PART_SHARE = 0.85  # A period is a part period if the dates cover less of it than this.
DAY = np.timedelta64(1, "D")


class Periods(NamedTuple):
    unit: str
    starts: np.ndarray  # The first day of each period from the earliest date to the latest
    is_part: np.ndarray  # Whether the dates begin or end well inside it

    @classmethod
    def covering(cls, days: np.ndarray) -> Self:
        """Return the periods of some dates, less a few that lie far from the others."""
        low, high = np.quantile(
            days.astype(np.int64), [STRAY_SHARE, 1 - STRAY_SHARE], method="nearest"
        )
        margin = max(high - low, LONGEST_SPANS["day"]) // 2
        usual = days[
            (days.astype(np.int64) >= low - margin) & (days.astype(np.int64) <= high + margin)
        ]
        first, last = usual.min(), usual.max()
        span = (last - first) / DAY
        unit = next((unit for unit, most in LONGEST_SPANS.items() if span <= most), "year")
        if (period_starts(usual, "month") == usual).all():  # The dates are months.
            unit = unit if unit in MONTHS else "month"
            last = (last.astype("datetime64[M]") + 1).astype("datetime64[D]") - DAY
        starts = np.unique(period_starts(np.arange(first, last + DAY), unit))
        later = period_starts(np.arange(last, last + 368 * DAY), unit)
        ends = np.append(starts[1:], later[later > last][0])
        covered = np.minimum(ends, last + DAY) - np.maximum(starts, first)
        return cls(unit, starts, covered / (ends - starts) < PART_SHARE)

    def names(self) -> list[str]:
        """Return each period as a reader would call it. A week goes by its Monday."""
        forms = {"month": "{0:%b %Y}", "quarter": "Q{1} {0:%Y}", "year": "{0:%Y}"}
        form = forms.get(self.unit, "{0.day} {0:%b %Y}")
        return [form.format(day, (day.month + 2) // 3) for day in self.starts.tolist()]


def period_starts(days: np.ndarray, unit: str) -> np.ndarray:
    """Return the first day of each date's period. A week starts on Monday."""
    if unit in MONTHS:
        months = days.astype("datetime64[M]").astype(np.int64)
        return (months - months % MONTHS[unit]).astype("datetime64[M]").astype("datetime64[D]")
    return days - (days.astype(np.int64) + 3) % 7 * DAY if unit == "week" else days
