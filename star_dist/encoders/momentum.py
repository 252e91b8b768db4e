"""The momentum encoder (STAR, section 4.2), which makes the queue's keys."""

import copy

import torch
from torch import Tensor
from torch.nn import functional as F

from star_dist.encoders.base import Encoder


class MomentumEncoder:
    """A moving average of an encoder's trainable weights. The others are shared, not copied.

    So keys read an adapter's words as they are now: averaging them would take a pass over the whole
    table in each step.
    """

    def __init__(self, online: Encoder, momentum: float) -> None:
        self.momentum = momentum
        tensors = (*online.parameters(), *online.buffers())
        self._encoder = copy.deepcopy(online, {id(t): t for t in tensors if not t.requires_grad})
        self._encoder.eval()
        self._online = [p for p in online.parameters() if p.requires_grad]
        self.weights = {n: p for n, p in self._encoder.named_parameters() if p.requires_grad}
        self._encoder.requires_grad_(False)

    def compile(self) -> None:
        self._encoder.compile(dynamic=True)

    @torch.no_grad()
    def keys(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        return F.normalize(self._encoder(inputs, lengths).to(self._online[0].dtype), dim=1)

    @torch.no_grad()
    def update(self) -> None:
        """θ_k ← m·θ_k + (1−m)·θ, in one fused call."""
        torch._foreach_lerp_([*self.weights.values()], [*self._online], 1 - self.momentum)
