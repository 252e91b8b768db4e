"""The step of STAR, which moves the weights, the queue and the momentum encoder."""

from collections.abc import Mapping

import torch
from torch import Tensor

from star_dist.config import Settings
from star_dist.encoders.momentum import MomentumEncoder
from star_dist.queue.exact import QueueShard
from star_dist.training.objective import Objective, Step
from star_dist.training.optimizer import Optimizer


class Learner(Optimizer):
    def __init__(self, objective: Objective, settings: Settings, device: torch.device) -> None:
        learning_rates = {"star.": settings.training.divergence_learning_rate}
        super().__init__(objective, settings.training, device, learning_rates)
        self.objective = objective
        self.momentum = MomentumEncoder(objective.encoder, settings.encoder.momentum)
        if settings.runtime.compile:
            objective.compile_encoder()
            self.momentum.compile()

    def backward(self, step: Step, queue: QueueShard, weights: Tensor) -> Tensor:
        """Take the gradient of the global batch's mean loss, and return this rank's losses."""
        return self.backward_mean(step.global_real, step, queue, weights)

    def update(self, step: Step, queue: QueueShard, rate: float) -> None:
        """Apply the gradient, and renew the rows' keys."""
        self.step(rate)
        with self.autocast():
            keys = self.momentum.keys(step.inputs, step.lengths)
        queue.write(step.rows, keys[: len(step.rows)])
        self.momentum.update()

    def state(self) -> dict[str, Tensor]:
        momentum = {f"momentum/{n}": p.cpu().contiguous() for n, p in self.momentum.weights.items()}
        return momentum | super().state()

    @torch.no_grad()
    def restore(self, state: Mapping[str, Tensor]) -> None:
        super().restore(state)
        for name, weight in self.momentum.weights.items():
            weight.copy_(state[f"momentum/{name}"])
