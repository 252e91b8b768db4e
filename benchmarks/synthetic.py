"""A large synthetic corpus of vectors, made from those of a real one."""

from collections.abc import Iterator

import numpy as np

JITTER = 0.4  # The noise's length, which leaves a cosine of 0.93


def jittered(real: np.ndarray, rows: int) -> Iterator[np.ndarray]:
    """The `real` embeddings once as they are, and then again and again in noise."""
    chance = np.random.default_rng(0)
    for first in range(0, rows, len(real)):
        noise = chance.standard_normal(real.shape, np.float32) * (JITTER / real.shape[1] ** 0.5)
        yield (real + noise if first else real)[: rows - first]
