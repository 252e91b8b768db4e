"""The embeddings of a rank's rows, for a corpus too large to hold them all."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from star_dist.corpus.shard import Shard
from star_dist.encoders.base import Encoder
from star_dist.encoders.shape import WORD_PLACES

ROWS_PER_BLOCK = 16_384


@dataclass(frozen=True)
class OnDemand:
    """Indexed as a tensor is, it runs the encoder's current weights on just those rows."""

    encoder: Encoder
    shard: Shard
    bf16: bool = False
    dtype: torch.dtype = torch.float32

    def __getitem__(self, rows: np.ndarray) -> Tensor:
        device = next(self.encoder.parameters()).device
        with torch.autocast(device.type, torch.bfloat16, enabled=self.bf16):
            return self.encoder.embed(self.shard.inputs, self.shard.lengths, rows, self.dtype)


@dataclass(frozen=True)
class SideBySide:
    """An adapter's features: each row's trained embedding, and after it the untrained one."""

    trained: "Embeddings"
    shard: Shard

    def __getitem__(self, rows: np.ndarray) -> Tensor:
        untrained = torch.from_numpy(frozen_vectors(self.shard)[rows])
        return torch.cat([self.trained[rows].cpu(), untrained], dim=1)


def frozen_vectors(shard: Shard) -> np.ndarray:
    """Return the vectors in the inputs of an adapter's shard, without the words."""
    return shard.inputs[:, :-WORD_PLACES]


Embeddings = Tensor | OnDemand | SideBySide


def in_blocks(
    embeddings: Embeddings, shard: Shard, rows: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield some of the rising `rows` at a time, with their embeddings on the host."""
    for block in np.split(rows, range(ROWS_PER_BLOCK, len(rows), ROWS_PER_BLOCK)):
        vectors = embeddings[block].cpu().numpy()
        shard.release_pages()
        yield block, vectors


def on_host(embeddings: Embeddings, shard: Shard, rows: np.ndarray) -> np.ndarray:
    """Return the embeddings of the rising `rows`."""
    return np.concatenate([vectors for _, vectors in in_blocks(embeddings, shard, rows)])
