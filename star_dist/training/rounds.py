"""An epoch's rounds. A round has its own queue and neighbours, made of the rows it trains on.

In a large corpus, a row's 250 nearest neighbours are its near-duplicates, and say nothing about
its category. In a random subset of 250 rows a category they span one again. Rounds also bound the
queue's size and the search's cost, and renew the neighbours many times an epoch.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from star_dist.training.batches import Batch


class Round(NamedTuple):
    steps: range  # Counted from the epoch's start
    rows: np.ndarray  # The positions in the shard of every row in those steps, rising


def epoch_rounds(batches: Sequence[Batch], count: int) -> Iterator[Round]:
    """Yield `count` runs of consecutive steps.

    The steps are in random order, so each is a sample.
    """
    for first, stop in itertools.pairwise(n * len(batches) // count for n in range(count + 1)):
        rows = np.unique(np.concatenate([batch.rows for batch in batches[first:stop]]))
        yield Round(range(first, stop), rows)
