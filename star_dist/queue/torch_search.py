"""An exact neighbour search in torch, which needs neither Ray nor FAISS."""

import numpy as np
import torch

from star_dist import collectives
from star_dist.neighbors.protocol import Matches, merge_matches

# A tile's similarities take 128 MiB, whatever the size of the queue.
QUERIES_PER_TILE, KEYS_PER_TILE = 1024, 32_768


class TorchSearch:
    """A `NeighborSearch` whose ranks search each other's shards through collectives.

    It holds one copy of the keys, in their own precision, and compares them a tile at a time.
    Unlike the FAISS service it needs every rank to take part in every search.
    """

    recall: float | None = None

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.keys = torch.empty(0)
        self.start = 0

    def index(self, keys: np.ndarray, start: int) -> None:
        self.keys = torch.from_numpy(keys).to(self.device)
        self.start = start

    def nearest(self, queries: np.ndarray, k: int) -> np.ndarray:
        answers = [self._search(asked, k) for asked in collectives.all_gather_objects(queries)]
        mine = [answers[collectives.rank()] for answers in collectives.all_gather_objects(answers)]
        return merge_matches(mine, k)

    def release(self) -> None:
        self.keys = torch.empty(0)

    def _search(self, queries: np.ndarray, k: int) -> Matches:
        blocks = torch.from_numpy(queries).split(QUERIES_PER_TILE)
        found = [self._search_block(block.to(self.device), k) for block in blocks]
        return Matches(*map(np.concatenate, zip(*found, strict=True)))

    def _search_block(self, queries: torch.Tensor, k: int) -> Matches:
        queries = queries.to(torch.promote_types(queries.dtype, torch.float32))
        similarities = queries.new_empty((len(queries), 0))
        slots = torch.empty_like(similarities, dtype=torch.int64)
        for first in range(0, len(self.keys), KEYS_PER_TILE):
            keys = self.keys[first : first + KEYS_PER_TILE].to(queries.dtype)
            best = (queries @ keys.T).topk(min(k, len(keys)), dim=1)
            similarities = torch.cat([similarities, best.values], dim=1)
            slots = torch.cat([slots, best.indices + (self.start + first)], dim=1)
            if first:
                similarities, kept = similarities.topk(min(k, slots.shape[1]), dim=1)
                slots = slots.gather(1, kept)
        return Matches(similarities.cpu().numpy(), slots.cpu().numpy())
