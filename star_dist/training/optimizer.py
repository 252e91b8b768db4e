"""A module's trainable weights under AdamW, and their state in a checkpoint."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

from star_dist import collectives
from star_dist.encoders.adapter import Adapter
from star_dist.encoders.words import WordTable
from star_dist.sections import TrainingSettings
from star_dist.training.word_optimizer import WordOptimizer

ADAMW_STATE = ("step", "exp_avg", "exp_avg_sq")


def has_bf16(device: torch.device) -> bool:
    """Say whether the hardware multiplies bf16 itself. Emulating it is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def uses_bf16(precision: str, device: torch.device) -> bool:
    """Say whether training runs in bf16. Every rank must call this.

    Under "auto" it does only if all ranks have it, so that they round alike.
    """
    if precision != "auto":
        return precision == "bf16"
    return all(collectives.all_gather_objects(has_bf16(device)))


def rate_factor(step: int, total_steps: int, warmup: float) -> float:
    """Return the share of the peak learning rate at a step counted from 0."""
    rising = max(1, round(warmup * total_steps))
    return min((step + 1) / rising, (total_steps - step) / (total_steps - rising + 1))


class Optimizer:
    """Trains a module on all ranks at once. Every rank must make each call."""

    def __init__(
        self,
        module: nn.Module,
        settings: TrainingSettings,
        device: torch.device,
        learning_rates: Mapping[str, float] | None = None,
    ) -> None:
        """`learning_rates` has the peak rates of the weights whose names start with its keys."""
        self.module = module.to(device).train()
        self.device = device
        self.settings = settings
        self.bf16 = uses_bf16(settings.precision, device)
        self.weights = {n: p for n, p in module.named_parameters() if p.requires_grad}
        self.adamw = _adamw(self.weights, settings, learning_rates or {})
        self._parallel = collectives.data_parallel(module)
        tables = (own for own in module.modules() if isinstance(own, WordTable))
        self.words = next((WordOptimizer(t, settings.word_learning_rate) for t in tables), None)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)

    def backward_mean(self, global_real: int, *arguments: object) -> Tensor:
        """Call the module, whose first output is the loss summed over this rank's real rows.

        Takes the gradient of the mean over all ranks' `global_real` rows, and returns the outputs.
        """
        return self.backward_sum(lambda losses: losses[0] / global_real, *arguments)

    def backward_sum(self, own_loss: Callable[[Tensor], Tensor], *arguments: object) -> Tensor:
        """Call the module, and take the gradient of `own_loss` of its outputs, summed over ranks.

        Returns the outputs, which are still on the device.
        """
        self.adamw.zero_grad()
        with self.autocast():
            losses = self._parallel(*arguments)
        own_loss(losses).backward()
        return losses.detach()

    def step(self, rate: float) -> None:
        """Apply the gradient at `rate` times the peak learning rates."""
        nn.utils.clip_grad_norm_(self.weights.values(), self.settings.clip_norm, foreach=True)
        for group in self.adamw.param_groups:
            group["lr"] = group["peak"] * rate
        self.adamw.step()
        self.adamw.zero_grad()
        if self.words:
            self.words.step(rate)

    def state(self) -> dict[str, Tensor]:
        """Return all that training changes, by name, in the same form for any number of ranks."""
        state = self._others()
        for name, weight in self.weights.items():
            state[f"weights/{name}"] = weight
            state |= {f"{key}/{name}": kept for key, kept in self.adamw.state[weight].items()}
        return {name: tensor.detach().cpu().contiguous() for name, tensor in state.items()}

    @torch.no_grad()
    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Take the weights and the optimiser's moments from a checkpoint's `state`."""
        for name, tensor in self._others().items():
            tensor.copy_(state[name])
        for name, weight in self.weights.items():
            weight.copy_(state[f"weights/{name}"])
            self.adamw.state[weight] = {
                key: state[f"{key}/{name}"].to(self.device, copy=True) for key in ADAMW_STATE
            }

    def _others(self) -> dict[str, Tensor]:
        """Return what an adapter has drawn from the corpus, which AdamW does not move."""
        others = {
            f"buffers/{name}": buffer
            for own in self.module.modules()
            if isinstance(own, Adapter)
            for name, buffer in own.named_buffers()
        }
        return others | ({"squares/words": self.words.squares} if self.words else {})


def _adamw(
    weights: Mapping[str, nn.Parameter],
    settings: TrainingSettings,
    learning_rates: Mapping[str, float],
) -> torch.optim.AdamW:
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for name, weight in weights.items():
        peak = next(
            (learning_rates[key] for key in learning_rates if name.startswith(key)),
            settings.learning_rate,
        )
        decay = settings.weight_decay if weight.ndim > 1 else 0.0  # Biases, norms and B have none.
        groups.setdefault((peak, decay), []).append(weight)
    return torch.optim.AdamW(
        [
            {"params": group, "peak": peak, "weight_decay": decay}
            for (peak, decay), group in groups.items()
        ],
        fused=True,
    )
