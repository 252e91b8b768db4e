"""Decisions that follow from the epochs' metrics alone."""

from typing import Any, NamedTuple, Self

from star_dist.sections import TrainingSettings

Metrics = dict[str, Any]


class Stopping(NamedTuple):
    """A run ends after `epochs`, or after `patience` epochs without a higher `metric`."""

    epochs: int
    patience: int | None
    metric: str

    @classmethod
    def of(cls, settings: TrainingSettings) -> Self:
        return cls(settings.epoch_count, settings.patience, settings.stop_on)

    def kept_epoch(self, history: list[Metrics]) -> int:
        """Return the epoch that the model comes from: the last, or with patience the first best."""
        if not history or self.patience is None:
            return len(history)
        return max(history, key=lambda metrics: metrics[self.metric])["epoch"]

    def is_done(self, history: list[Metrics]) -> bool:
        if len(history) >= self.epochs:
            return True
        return (
            self.patience is not None and len(history) - self.kept_epoch(history) >= self.patience
        )


def kept_epoch(history: list[Metrics], settings: TrainingSettings) -> int:
    """Return the epoch of a training that its model comes from."""
    return Stopping.of(settings).kept_epoch(history)
