"""The weights in training, their optimiser, and the step that moves them."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from star_dist.config import Settings, TrainingSettings
from star_dist.encoders.momentum import MomentumEncoder
from star_dist.memory import collectives
from star_dist.memory.queue import QueueShard
from star_dist.training.objective import Objective, Step


def uses_bf16(precision: str, device: torch.device) -> bool:
    """Under "auto", only where the hardware multiplies bf16 itself: emulation is slower."""
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def rate_factor(step: int, total_steps: int, warmup: float) -> float:
    """The share of the peak learning rate at a step counted from 0."""
    rising = max(1, round(warmup * total_steps))
    return min((step + 1) / rising, (total_steps - step) / (total_steps - rising + 1))


class Learner:
    def __init__(self, objective: Objective, settings: Settings, device: torch.device) -> None:
        self.objective = objective.to(device).train()
        self.device = device
        self.settings = settings.training
        self.bf16 = uses_bf16(settings.training.precision, device)
        self.weights = {n: p for n, p in objective.named_parameters() if p.requires_grad}
        self._parallel: nn.Module = objective
        if collectives.world_size() > 1:
            # DDP regroups the gradients after its first step, unless it looks for unused ones.
            # From three ranks up that changes the order of the sums, so a resumed run would drift.
            fixed_order = device.type == "cpu" and collectives.world_size() > 2
            self._parallel = DistributedDataParallel(
                objective, gradient_as_bucket_view=True, find_unused_parameters=fixed_order
            )
        self.momentum = MomentumEncoder(objective.encoder, settings.encoder.momentum)
        self.optimizer = _adamw(self.weights, settings.training)
        if settings.runtime.compile:
            objective.compile_encoder()
            self.momentum.compile()

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)

    def backward(self, step: Step, queue: QueueShard, weights: Tensor) -> Tensor:
        """Leave the gradient of the global batch's mean loss on every rank.

        Returns this rank's summed losses, still on the device.
        """
        self.optimizer.zero_grad()
        with self.autocast():
            losses = self._parallel(step, queue, weights)
        # The queue's collectives sum gradients over ranks, and DDP then divides by their number.
        (losses[0] * (collectives.world_size() / step.global_real)).backward()
        return losses.detach()

    def update(self, step: Step, queue: QueueShard, rate: float) -> None:
        """Apply the gradient at `rate` times the peak learning rates, and renew the rows' keys."""
        nn.utils.clip_grad_norm_(self.weights.values(), self.settings.clip_norm, foreach=True)
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * rate
        self.optimizer.step()
        with self.autocast():
            keys = self.momentum.keys(step.inputs, step.lengths)
        queue.write(step.rows, keys[: len(step.rows)])
        self.momentum.update()

    def state(self) -> dict[str, Tensor]:
        """Everything that training changes, by name. Frozen weights are left out."""
        state: dict[str, Tensor] = {f"momentum/{n}": p for n, p in self.momentum.weights.items()}
        for name, weight in self.weights.items():
            state[f"weights/{name}"] = weight
            state.update({f"{key}/{name}": v for key, v in self.optimizer.state[weight].items()})
        return {name: tensor.detach().cpu().contiguous() for name, tensor in state.items()}

    @torch.no_grad()
    def restore(self, state: Mapping[str, Tensor]) -> None:
        for name, weight in self.momentum.weights.items():
            weight.copy_(state[f"momentum/{name}"])
        for name, weight in self.weights.items():
            weight.copy_(state[f"weights/{name}"])
            self.optimizer.state[weight] = {
                key: state[f"{key}/{name}"].to(self.device, copy=True)
                for key in ("step", "exp_avg", "exp_avg_sq")
            }


def _adamw(weights: Mapping[str, nn.Parameter], settings: TrainingSettings) -> torch.optim.AdamW:
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, weight in weights.items():
        is_star = name.startswith("star.")
        peak = settings.divergence_learning_rate if is_star else settings.learning_rate
        decay = settings.weight_decay if weight.ndim > 1 else 0.0  # Not biases, norms or B.
        groups.setdefault((peak, decay), []).append(weight)
    return torch.optim.AdamW(
        [
            {"params": group, "peak": peak, "weight_decay": decay}
            for (peak, decay), group in groups.items()
        ],
        fused=True,
    )
