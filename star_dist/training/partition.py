"""Which of the trainable weights a rank updates.

Every rank holds all the weights, but updates only an equal part of them, and keeps the optimiser's
moments for that part alone. So a step sums each gradient once, on the rank that needs it, and then
shares the new weights. This is the first stage of ZeRO (Rajbhandari et al. 2020).
"""

import itertools
import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from star_dist import collectives

ALIGNMENT = 64  # Each weight starts at a multiple of this many numbers, as fast kernels need.


class Partition:
    """The partition of a single rank, which updates every weight."""

    def __init__(self, weights: Mapping[str, nn.Parameter]) -> None:
        self.own: dict[str, Tensor] = dict(weights)
        """The piece that this rank updates of each weight. It may be empty."""

    def piece(self, name: str, whole: Tensor) -> Tensor:
        """Return this rank's piece of a tensor that has the shape of the weight `name`."""
        return whole

    def join(self, pieces: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return whole tensors, given each rank's piece of them. Every rank must call this."""
        return dict(pieces)

    def sum_gradients(self) -> None:
        """Give each of this rank's pieces its gradient, summed over ranks."""

    def gradient_norm(self) -> Tensor:
        """Return the norm of the gradient of all weights."""
        gradients = [piece.grad for piece in self.own.values() if piece.grad is not None]
        return nn.utils.get_total_norm(gradients, foreach=True)

    def share_weights(self) -> None:
        """Give every rank the pieces that the others have updated."""

    def separate_weights(self) -> None:
        """End training, and give each weight memory of its own, as saving a model expects."""


class FlatPartition(Partition):
    """The weights become views of one flat tensor, which is cut into a part for each rank.

    Under `bf16` the gradients were computed in that precision, so they also travel in it.
    """

    def __init__(self, weights: Mapping[str, nn.Parameter], bf16: bool) -> None:
        self._weights, ranks = weights, collectives.world_size()
        sizes = [_aligned(weight.numel()) for weight in weights.values()]
        self._starts = dict(zip(weights, itertools.accumulate(sizes, initial=0), strict=False))
        part = _aligned(math.ceil(sum(sizes) / ranks))
        self._first = collectives.rank() * part
        self._flat = next(iter(weights.values())).new_zeros((ranks, part))
        self._sent = torch.zeros_like(self._flat, dtype=torch.bfloat16 if bf16 else None)
        # Buffers this large would be mapped anew in each step, at a page fault for every 4 KB.
        self._received, self._total = torch.empty_like(self._sent), torch.empty_like(self._sent[0])
        self._gradient = self._total.to(self._flat.dtype)
        for name, view in self._views(self._flat).items():
            weights[name].data = view.copy_(weights[name].detach())
        self.own = {name: self.piece(name, weight.detach()) for name, weight in weights.items()}
        self._sent_views = self._views(self._sent)

    def piece(self, name: str, whole: Tensor) -> Tensor:
        first = self._first - self._starts[name]
        return whole.view(-1)[max(0, first) : max(0, first + self._flat.shape[1])]

    def join(self, pieces: Mapping[str, Tensor]) -> dict[str, Tensor]:
        flat = torch.zeros_like(self._flat)
        wholes = self._views(flat)
        for name, piece in pieces.items():
            self.piece(name, wholes[name]).copy_(piece)
        collectives.share_parts(flat)
        return wholes

    def sum_gradients(self) -> None:
        for name, weight in self._weights.items():
            if weight.grad is None:
                self._sent_views[name].zero_()
            else:
                self._sent_views[name].copy_(weight.grad)
            weight.grad = None
        collectives.all_to_all(self._sent, out=self._received)
        self._gradient.copy_(torch.sum(self._received, dim=0, out=self._total))
        for name, piece in self.own.items():
            first = max(0, self._starts[name] - self._first)
            piece.grad = self._gradient[first : first + len(piece)]

    def gradient_norm(self) -> Tensor:
        return collectives.all_gather(super().gradient_norm()).norm()

    def share_weights(self) -> None:
        collectives.share_parts(self._flat)

    def separate_weights(self) -> None:
        for weight in self._weights.values():
            weight.data = weight.data.clone()

    def _views(self, flat: Tensor) -> dict[str, Tensor]:
        """Return the place of each weight in a tensor that is laid out as the flat one."""
        return {
            name: flat.view(-1).narrow(0, self._starts[name], weight.numel()).view(weight.shape)
            for name, weight in self._weights.items()
        }


def _aligned(size: int) -> int:
    return math.ceil(size / ALIGNMENT) * ALIGNMENT
