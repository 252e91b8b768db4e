"""Which of the labels in a corpus are one label, and what each is called."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress

import pyarrow as pa

from star_dist.corpus.columns import column_key

SHOWN = 3
NO_CLASS = "-1"  # In a ClassLabel, this marks a row that has no label.


def class_names(schema: pa.Schema, column: str) -> dict[str, str]:
    """Return the names of a ClassLabel's numbers, which Hugging Face keeps in the schema."""
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        feature = {column_key(name): value for name, value in features.items()}[column_key(column)]
        kinds = {column_key(field.name): field.type for field in schema}
        if pa.types.is_integer(kinds[column_key(column)]):
            return {str(number): name.strip() for number, name in enumerate(feature["names"])}
    return {}


def merged_labels(
    counts: Mapping[str, int], names: Mapping[str, str], notice: Callable[[str], None]
) -> dict[str, str]:
    """Map each value to its label. Values that differ only in case take the commonest spelling."""
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    named = {value: names.get(value) or value for value in counts}
    for value, name in sorted(named.items()):
        spellings[column_key(name)][name] += counts[value]
    if merged := [" = ".join(map(repr, own)) for own in spellings.values() if len(own) > 1]:
        notice(
            f"Labels that differ only in case count as one: {', '.join(merged[:SHOWN])}"
            f"{f', and {len(merged) - SHOWN:,} more' if len(merged) > SHOWN else ''}."
        )
    return {
        value: spellings[column_key(name)].most_common(1)[0][0] for value, name in named.items()
    }


def merged_counts(counts: Mapping[str, int], labels: Mapping[str, str]) -> dict[str, int]:
    """Return the number of rows that have each label, sorted by label."""
    merged: Counter[str] = Counter()
    for value, count in counts.items():
        merged[labels[value]] += count
    return dict(sorted(merged.items()))


def merged_values(values: list[str], notice: Callable[[str], None]) -> list[str]:
    labels = merged_labels(Counter(values), {}, notice)
    return [labels[value] for value in values]


def note_padded(count: int, notice: Callable[[str], None]) -> None:
    if count:
        notice(f"Rows whose label had outer spaces, which are ignored: {count:,}.")
