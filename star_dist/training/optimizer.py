"""A module's trainable weights under DDP and AdamW, and their state in a checkpoint."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from star_dist import collectives
from star_dist.config import TrainingSettings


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


class Optimizer:
    def __init__(
        self,
        module: nn.Module,
        settings: TrainingSettings,
        device: torch.device,
        learning_rates: Mapping[str, float] | None = None,
    ) -> None:
        """`learning_rates` has the peak rates of the weights whose names start with its keys."""
        self.parallel = module.to(device).train()
        self.device = device
        self.settings = settings
        self.bf16 = uses_bf16(settings.precision, device)
        self.weights = {n: p for n, p in module.named_parameters() if p.requires_grad}
        if collectives.world_size() > 1:
            # DDP regroups the gradients after its first step, unless it looks for unused ones.
            # From three ranks up that changes the order of the sums, so a resumed run would drift.
            fixed_order = device.type == "cpu" and collectives.world_size() > 2
            self.parallel = DistributedDataParallel(
                module, gradient_as_bucket_view=True, find_unused_parameters=fixed_order
            )
        self.adamw = _adamw(self.weights, settings, learning_rates or {})

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)

    def backward_mean(self, global_real: int, *arguments: object) -> Tensor:
        """Call the module, whose first output is the loss summed over this rank's real rows.

        Leaves on every rank the gradient of the mean over all ranks' `global_real` rows. Returns
        the outputs, still on the device.
        """
        self.adamw.zero_grad()
        with self.autocast():
            losses = self.parallel(*arguments)
        # The collectives sum gradients over ranks, and DDP then divides by their number.
        (losses[0] * (collectives.world_size() / global_real)).backward()
        return losses.detach()

    def step(self, rate: float) -> None:
        """Apply the gradient at `rate` times the peak learning rates."""
        nn.utils.clip_grad_norm_(self.weights.values(), self.settings.clip_norm, foreach=True)
        for group in self.adamw.param_groups:
            group["lr"] = group["peak"] * rate
        self.adamw.step()

    def state(self) -> dict[str, Tensor]:
        """Everything that training changes, by name. Frozen weights are left out."""
        state: dict[str, Tensor] = {}
        for name, weight in self.weights.items():
            state[f"weights/{name}"] = weight
            state.update({f"{key}/{name}": v for key, v in self.adamw.state[weight].items()})
        return {name: tensor.detach().cpu().contiguous() for name, tensor in state.items()}

    @torch.no_grad()
    def restore(self, state: Mapping[str, Tensor]) -> None:
        for name, weight in self.weights.items():
            weight.copy_(state[f"weights/{name}"])
            self.adamw.state[weight] = {
                key: state[f"{key}/{name}"].to(self.device, copy=True)
                for key in ("step", "exp_avg", "exp_avg_sq")
            }


def _adamw(
    weights: Mapping[str, nn.Parameter],
    settings: TrainingSettings,
    learning_rates: Mapping[str, float],
) -> torch.optim.AdamW:
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, weight in weights.items():
        peak = next(
            (learning_rates[key] for key in learning_rates if name.startswith(key)),
            settings.learning_rate,
        )
        decay = settings.weight_decay if weight.ndim > 1 else 0.0  # Not biases, norms or B.
        groups.setdefault((peak, decay), []).append(weight)
    return torch.optim.AdamW(
        [
            {"params": group, "peak": peak, "weight_decay": decay}
            for (peak, decay), group in groups.items()
        ],
        fused=True,
    )
