"""What a command would read from a corpus, counted in one pass in this process."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from pyarrow import compute as pc

from star_dist.cleaning.cleaner import SAMPLE_TEXTS, Cleaner, sampled
from star_dist.cleaning.non_answers import set_apart
from star_dist.corpus.labels import merged_counts, merged_labels, note_padded
from star_dist.corpus.reader import Corpus
from star_dist.sections import TextSettings
from star_dist.trends.dates import count_days, read_dates

QUANTILES = {"min": 0, "median": 0.5, "p95": 0.95, "max": 1}


def inspect_corpus(corpus: Corpus, notice: Callable[[str], None]) -> dict[str, Any]:
    files: list[dict[str, Any]] = []
    padded, non_answers, late_notice = 0, 0, corpus.only_new(notice)
    labels: Counter[str] = Counter()
    lengths: Counter[int] = Counter()
    sample, step, settings = list[tuple[str, str | None]](), 1, TextSettings()
    extras = {name: Counter[str]() for name in corpus.extras}
    for number, file in enumerate(corpus.files):
        rows = skipped = 0
        for table in corpus.only(number).batches(late_notice):
            usable = table.filter(table["text"].is_valid())
            rows, skipped = rows + len(usable), skipped + len(table) - len(usable)
            non_answers += 0 if corpus.vector else set_apart(usable)["text"].null_count
            spaced = usable.select(["text", "label"])[-lengths.total() % step :: step].to_pylist()
            sample += [
                (sampled(r["text"], settings), r["label"]) for r in spaced if not corpus.vector
            ]
            while len(sample) > SAMPLE_TEXTS:
                sample, step = sample[::2], 2 * step
            labels.update(usable["label"].drop_null().to_pylist())
            lengths.update(pc.utf8_length(usable["text"]).to_pylist())
            for name, counts in extras.items():
                values = usable[name].drop_null().to_pylist()
                counts.update(count_days(values) if name == "date" else values)
            padded += int(table["padded"].to_numpy().sum()) if corpus.label else 0
        files.append({"path": str(file), "rows": rows, "skipped": skipped})
    note_padded(padded, notice)
    cleaner = Cleaner.learn([text for text, _ in sample], settings, [label for _, label in sample])
    dates = _dates(extras.pop("date"), corpus, notice) if "date" in extras else None
    characters = {}
    if lengths:
        shares, weights = list(QUANTILES.values()), list(lengths.values())
        found = np.quantile(list(lengths), shares, weights=weights, method="inverted_cdf")
        characters = dict(zip(QUANTILES, found.tolist(), strict=True))
    return {
        "rows": lengths.total(),
        "skipped": sum(file["skipped"] for file in files),
        "non_answers": non_answers,
        "unlabelled": lengths.total() - labels.total(),
        "coarse": merged_counts(labels, merged_labels(labels, corpus.label_names, notice)),
        "characters": characters,
        "files": files,
        "ignored": list(map(str, corpus.ignored)),
        "cleaning": cleaner.described(),
        "dates": dates,
        "by": {
            corpus.extras[name].name: merged_counts(counts, merged_labels(counts, {}, notice))
            for name, counts in extras.items()
        },
    }


def _dates(counts: Counter[str], corpus: Corpus, notice: Callable[[str], None]) -> dict[str, Any]:
    _, days, notes = read_dates(counts, corpus.extras["date"].name)
    for note in notes:
        notice(note)
    first, last = min(days.values()), max(days.values())
    return {"rows": sum(counts[value] for value in days), "first": str(first), "last": str(last)}
