"""Synthetic corpora, made from the training rows of a real one.

    python -m benchmarks.synthetic DATA OUT.parquet --rows 1000000

Each real row comes once as it is, and then again and again with a few random slips of the hand.
All the texts differ, so a large corpus is full of near-duplicates and has no exact ones.
"""

import argparse
import itertools
import random
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet as pq

FILLERS = ["please", "hey", "so", "um", "ok", "just", "now", "hi", "thanks", "well", "also", "oh"]
JITTER = 0.4  # The noise's length, which leaves a cosine of 0.93
AUTO_REPLIES = [
    "thank you for your message, we will get back to you shortly",
    "i am out of the office until monday with no access to email",
    "your request has been received and a ticket has been opened",
    "this is an automated reply, please do not answer it",
    "sent from my phone",
]


def slip(words: list[str], chance: random.Random) -> list[str]:
    """Add a filler, drop a word, swap two words, or drop a letter."""
    kind, at = chance.randrange(4), chance.randrange(len(words))
    before, word, after = words[:at], words[at], words[at + 1 :]
    if kind == 1 and len(words) > 5:
        return before + after
    if kind == 2 and after:
        return [*before, after[0], word, *after[1:]]
    if kind == 3 and len(word) > 3:
        letter = chance.randrange(1, len(word))
        return [*before, word[:letter] + word[letter + 1 :], *after]
    return [*before, chance.choice(FILLERS), word, *after]


def varied(real: pa.Table, rows: int) -> pa.Table:
    chance, texts = random.Random(0), {}
    for text in itertools.islice(itertools.cycle(real["text"].to_pylist()), rows):
        words = text.split()
        while (text := " ".join(words)) in texts:
            words = slip(words, chance)
        texts[text] = None
    table = real.take([row % len(real) for row in range(rows)])
    return table.set_column(table.column_names.index("text"), "text", pa.array(list(texts)))


def jittered(real: np.ndarray, rows: int) -> Iterator[np.ndarray]:
    """The `real` embeddings once as they are, and then again and again in noise."""
    chance = np.random.default_rng(0)
    for first in range(0, rows, len(real)):
        noise = chance.standard_normal(real.shape, np.float32) * (JITTER / real.shape[1] ** 0.5)
        yield (real + noise if first else real)[: rows - first]


def with_vectors(table: pa.Table, real: np.ndarray) -> pa.Table:
    blocks = jittered(real, len(table))
    lists = [pa.FixedSizeListArray.from_arrays(block.ravel(), real.shape[1]) for block in blocks]
    return table.append_column("vector", pa.chunked_array(lists))


def with_auto_replies(real: pa.Table) -> pa.Table:
    """As many rows again, made of five messages under random coarse labels."""
    chance = random.Random(0)
    replies = {
        "text": chance.choices(AUTO_REPLIES, k=len(real)),
        "coarse": chance.choices(real["coarse"].to_pylist(), k=len(real)),
    }
    real = real.select(list(replies))
    return pa.concat_tables([real, pa.table(replies, schema=real.schema)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--rows", type=int, required=True)
    options = parser.parse_args()
    pq.write_table(varied(pq.read_table(options.data / "train.parquet"), options.rows), options.out)
