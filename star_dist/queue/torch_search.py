"""An exact neighbour search in torch, for training where there is neither Ray nor FAISS."""

import numpy as np
import torch

from star_dist import collectives
from star_dist.neighbors.protocol import Matches, merge_matches


class TorchSearch:
    """A `NeighborSearch` whose ranks search each other's shards through collectives.

    Unlike the FAISS service it needs every rank to take part in every search.
    """

    recall: float | None = None

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.keys = torch.empty(0)
        self.start = 0

    def index(self, keys: np.ndarray, start: int) -> None:
        self.keys = self._tensor(keys)
        self.start = start

    def nearest(self, queries: np.ndarray, k: int) -> np.ndarray:
        answers = [self._search(asked, k) for asked in collectives.all_gather_objects(queries)]
        mine = [answers[collectives.rank()] for answers in collectives.all_gather_objects(answers)]
        return merge_matches(mine, k)

    def release(self) -> None:
        self.keys = torch.empty(0)

    def _tensor(self, vectors: np.ndarray) -> torch.Tensor:
        tensor = torch.from_numpy(vectors).to(self.device)
        return tensor.to(torch.promote_types(tensor.dtype, torch.float32))

    def _search(self, queries: np.ndarray, k: int) -> Matches:
        similarities = self._tensor(queries) @ self.keys.T
        best = similarities.topk(min(k, len(self.keys)), dim=1)
        return Matches(best.values.cpu().numpy(), best.indices.cpu().numpy() + self.start)
