"""A linear head, which scores a text for each category from its features."""

from typing import NamedTuple

import numpy as np


class Head(NamedTuple):
    """Scores are on the scale of cosines, so that one tolerance for ties serves both."""

    weights: np.ndarray  # [categories, F]
    biases: np.ndarray  # [categories]

    def scores(self, features: np.ndarray) -> np.ndarray:
        """Return each row's score for each category: [rows, categories]."""
        return features @ self.weights.T + self.biases
