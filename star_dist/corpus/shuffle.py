"""A seeded shuffle of a whole corpus that any process can apply to any of its rows."""

import numpy as np

ROUNDS = 6


def shuffled_slots(positions: np.ndarray, rows: int, seed: int) -> np.ndarray:
    """Where `positions` go under one permutation of range(rows), which is never built.

    A Feistel network permutes the numbers below the next power of four. A result that is out of
    range goes through again until it is not.
    """
    half = ((rows - 1).bit_length() + 1) // 2
    mask = (1 << half) - 1
    keys = np.random.SeedSequence(seed).generate_state(ROUNDS, np.uint64)
    slots = positions.astype(np.uint64)
    pending = np.ones(len(slots), dtype=bool)
    while pending.any():
        left, right = slots[pending] >> half, slots[pending] & mask
        for key in keys:
            left, right = right, left ^ (_mix(right + key) & mask)
        slots[pending] = (left << half) | right
        pending = slots >= rows
    return slots.astype(np.int64)


def _mix(values: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser."""
    values = (values ^ (values >> 30)) * 0xBF58476D1CE4E5B9
    values = (values ^ (values >> 27)) * 0x94D049BB133111EB
    return values ^ (values >> 31)
