"""Decisions that follow from the epochs' metrics alone."""

from typing import Any

from star_dist.config import TrainingSettings

Metrics = dict[str, Any]


def best_epoch(history: list[Metrics], metric: str) -> int:
    """The first of those with the highest `metric`."""
    return max(history, key=lambda metrics: metrics[metric])["epoch"]


def kept_epoch(history: list[Metrics], settings: TrainingSettings) -> int:
    """The epoch that the model comes from: the last, or with early stopping the best."""
    if not history or settings.patience is None:
        return len(history)
    return best_epoch(history, settings.stop_on)


def is_done(history: list[Metrics], settings: TrainingSettings) -> bool:
    if len(history) >= settings.epochs:
        return True
    if not history or settings.patience is None:
        return False
    return len(history) - kept_epoch(history, settings) >= settings.patience
