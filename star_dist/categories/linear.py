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


def softmax(logits: np.ndarray) -> np.ndarray:
    """Return the chances of each row, of which at least one logit must be finite."""
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)
