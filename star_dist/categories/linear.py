"""Linear heads, which score a text for each category from its features."""

from typing import NamedTuple

import numpy as np

SHARPNESS = 20.0  # The softmax of this many times the scores gives chances.


class Head(NamedTuple):
    """Scores are on the scale of cosines, so that one tolerance for ties serves both."""

    weights: np.ndarray  # [categories, F]
    biases: np.ndarray  # [categories]

    def scores(self, features: np.ndarray) -> np.ndarray:
        """Return each row's score for each category, from its first F features."""
        return features[:, : self.weights.shape[1]] @ self.weights.T + self.biases


class Calibration(NamedTuple):
    """Turns scores into chances that leave room for a text to be in none of the categories."""

    sharpness: float
    none: float  # The logit of being in none
    ceiling: float  # No chance is higher.

    def chances(self, scores: np.ndarray) -> np.ndarray:
        logits = np.pad(self.sharpness * scores, [(0, 0), (0, 1)], constant_values=self.none)
        return (self.ceiling * softmax(logits)[:, :-1]).astype(np.float32)


def softmax(logits: np.ndarray) -> np.ndarray:
    """Return the chances of each row, of which at least one logit must be finite."""
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)
