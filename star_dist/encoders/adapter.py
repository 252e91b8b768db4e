"""A small trainable network over a frozen backbone's embeddings and the corpus's own words."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from star_dist.encoders.base import Encoder, Fill
from star_dist.encoders.linear import use_onednn
from star_dist.encoders.words import WordTable

EMBED_BATCH_ROWS = 2048
# This share of the queries keep only so much of their vector, so that the words must carry them.
FAINT_SHARE, FAINTNESS = 0.3, 0.1


class Projection(nn.Module):
    """Centres vectors, and takes their leading principal components."""

    mean: Tensor
    axes: Tensor  # [D, dimension]
    scale: Tensor  # It gives the centred vectors' components a mean variance of 1.

    def __init__(self, vector_size: int, dimension: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(vector_size))
        self.register_buffer("axes", torch.zeros(vector_size, dimension))
        self.register_buffer("scale", torch.ones(()))

    @classmethod
    def of(cls, vectors: np.ndarray, dimension: int) -> Self:
        """Return the projection that keeps most of a sample, in at most so many dimensions."""
        sample = torch.from_numpy(vectors).double()
        # Copies of one vector would all be centred to zero, which has no direction.
        mean = sample.mean(dim=0) * (len(sample) / (len(sample) + 1))
        variances, axes = torch.linalg.eigh((sample - mean).T @ (sample - mean) / len(sample))
        projection = cls(len(mean), min(dimension, len(mean)))
        projection.mean.copy_(mean)
        projection.axes.copy_(axes.flip(1)[:, :dimension])
        projection.scale.copy_(variances.mean().rsqrt())
        return projection


class Adapter(Encoder):
    """z = PCA(x) + MLP(x) + Σ idf(w)·E[w], for a text's frozen vector x and its words w.

    An input row is x, and then the hashes of the words. The MLP and E start at zero, so training
    starts from the backbone's space. Without a `projection`, x itself stands for PCA(x).
    """

    def __init__(
        self,
        vector_size: int,
        width: int,
        dropout: float = 0.0,
        projection: Projection | None = None,
        words: WordTable | None = None,
    ) -> None:
        super().__init__()
        self.vector_size = vector_size
        self.dimension = projection.axes.shape[1] if projection else vector_size
        self.width = width
        self.dropout = dropout
        self.projection = projection
        self.words = words
        self.hidden = nn.Linear(vector_size, width)
        self.activation = nn.GELU()
        self.output = nn.Linear(width, self.dimension)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)
        use_onednn(self)

    @classmethod
    def restored(cls, weights: Mapping[str, Tensor]) -> Self:
        """Return the adapter whose `state_dict` is `weights`, without noise."""
        width, vector_size = weights["hidden.weight"].shape
        axes, vectors = weights.get("projection.axes"), weights.get("words.vectors")
        projection = None if axes is None else Projection(*axes.shape)
        words = None if vectors is None else WordTable(*vectors.shape)
        adapter = cls(vector_size, width, 0.0, projection, words)
        adapter.load_state_dict(weights)
        return adapter.eval()

    def take_over(self, old: "Adapter") -> None:
        """Start from what `old` has learned, unless its layers have other sizes."""
        own, theirs = (
            {n: t for n, t in adapter.state_dict().items() if not n.startswith("words.")}
            for adapter in (self, old)
        )
        if {n: t.shape for n, t in own.items()} == {n: t.shape for n, t in theirs.items()}:
            self.load_state_dict(theirs, strict=False)
            if self.words and old.words:
                self.words.take_over(old.words)

    def features(self, inputs: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Return each row's trained embedding, and after it the frozen vector."""
        return np.hstack([super().features(inputs, lengths), inputs[:, : self.vector_size]])

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        vectors, hashes = inputs[:, : self.vector_size], inputs[:, self.vector_size :]
        dropout = self.dropout * self.training
        # The layers' initialisation assumes components of unit variance.
        if projection := self.projection:
            scaled = (vectors - projection.mean) * projection.scale
        else:
            scaled = vectors * self.vector_size**0.5
        if dropout:  # This is several times faster on a CPU than torch's own dropout.
            scaled = scaled * (torch.rand_like(scaled) >= dropout) / (1 - dropout)
        learned = self.output(self.activation(self.hidden(scaled))).to(scaled.dtype)
        embeddings = (scaled @ projection.axes if projection else scaled) + learned
        if self.words is None:
            return embeddings
        bags = self.words(hashes, dropout)
        if dropout:
            is_faint = (torch.rand_like(scaled[:, 0]) < FAINT_SHARE) & bags.weights.any(dim=1)
            embeddings = embeddings * torch.where(is_faint, FAINTNESS, 1.0)[:, None]
        return embeddings + bags.sums

    def _in_batches(self, fill: Fill, rising: np.ndarray, device: torch.device) -> None:
        for first in range(0, len(rising), EMBED_BATCH_ROWS):
            fill(slice(first, first + EMBED_BATCH_ROWS))
