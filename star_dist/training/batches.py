"""Which of a rank's rows make up each step of an epoch."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

# Rows are sorted by length within this many steps' worth. More would pad less, but would put
# the same rows together in every epoch.
STEPS_PER_POOL = 32


class Batch(NamedTuple):
    rows: np.ndarray  # Positions in the shard: the real ones, then padding
    real: int  # How many of `rows` are real
    global_real: int  # How many real rows the step has, over all ranks


def steps_per_epoch(corpus_rows: int, batch_size: int) -> int:
    return math.ceil(corpus_rows / batch_size)


def epoch_batches(
    lengths: np.ndarray,
    *,
    corpus_rows: int,
    batch_size: int,
    rank: int,
    world_size: int,
    seed: int,
    epoch: int,
) -> Iterator[Batch]:
    """Yield each of the rank's rows once, in batches of similar length.

    Picture the epoch's places dealt to the ranks in turn, and cut every `batch_size` places.
    A step then has exactly `batch_size` real rows, bar one short step, whatever the number of
    ranks. Padding makes every rank's part of a step equally long.
    """
    steps = steps_per_epoch(corpus_rows, batch_size)
    global_cuts = np.minimum(np.arange(steps + 1) * batch_size, corpus_rows)
    cuts = (global_cuts + world_size - 1 - rank) // world_size

    shuffled = np.random.default_rng([seed, epoch, 1, rank]).permutation(len(lengths))
    pools = np.repeat(np.arange(steps) // STEPS_PER_POOL, np.diff(cuts))
    ordered = shuffled[np.lexsort((lengths[shuffled], pools))]

    # The ranks share the order of steps, so none waits for another's longer texts.
    for step in np.random.default_rng([seed, epoch, 0]).permutation(steps):
        real = ordered[cuts[step] : cuts[step + 1]]
        global_real = int(global_cuts[step + 1] - global_cuts[step])
        padded = np.resize(real if len(real) else ordered[:1], math.ceil(global_real / world_size))
        yield Batch(padded, len(real), global_real)
