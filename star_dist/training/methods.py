"""The methods of training, each as one object. Importing this does not import torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from star_dist.config import Settings
from star_dist.errors import InputError
from star_dist.sizes import Sizes

if TYPE_CHECKING:
    import torch

    from star_dist.corpus.shard import Shard
    from star_dist.encoders.base import Encoder
    from star_dist.neighbors.protocol import NeighborSearch
    from star_dist.training.loop import Training
    from star_dist.training.scoring import Labelled

Ranges = dict[str, dict[str, float | bool] | list[int]]
"""Settings and their ranges or choices, as the file of a search space gives them."""


@dataclass(frozen=True)
class Method(ABC):
    """What the rest of a run needs to know about the method that `settings` choose."""

    settings: Settings

    has_queue: ClassVar[bool]
    """Whether it trains against a queue of keys, and so needs a neighbour search."""
    batch_versions: ClassVar[int]
    """The most versions of a batch that one step encodes with gradients."""

    @abstractmethod
    def check(self) -> None:
        """Raise `InputError` for settings that are each valid, but do not suit the method."""

    @abstractmethod
    def default_space(self, sizes: Sizes) -> Ranges:
        """Return what a search varies by default, where its first trial has these `sizes`."""

    @abstractmethod
    def training(
        self,
        encoder: "Encoder",
        shard: "Shard",
        label_count: int,
        connect: Callable[[], "NeighborSearch"],
        device: "torch.device",
        labelled: "Labelled | None" = None,
    ) -> "Training":
        """Return this rank's part in training. Only a method with a queue calls `connect`."""


class Star(Method):
    """STAR, which contrasts each row with its neighbours in a queue."""

    has_queue = True
    batch_versions = 1

    def check(self) -> None:
        """STAR trains with any valid settings."""

    def default_space(self, sizes: Sizes) -> Ranges:
        """Vary B, γ, τ and k. For an adapter, also vary the epochs and words, unless set."""
        k, epochs, encoder = sizes.neighbors, sizes.epochs, self.settings.encoder
        most_neighbors = max(1, min(2 * k, sizes.rows - 1))
        space: Ranges = {
            "loss.base": {"low": 1.5, "high": 100.0, "log": True},
            "loss.gamma": {"low": 0.005, "high": 1.0, "log": True},
            "loss.temperature": {"low": 0.04, "high": 0.3, "log": True},
            "neighbors.k": {"low": max(1, k // 8), "high": most_neighbors, "log": True},
        }
        if encoder.train == "adapter" and self.settings.training.epochs is None:
            space["training.epochs"] = sorted({0, 1, *(epochs * n // 4 for n in (1, 2, 4, 6))})
        if encoder.train == "adapter" and encoder.words:
            space["encoder.words"] = [True, False]
        return space

    def training(
        self,
        encoder: "Encoder",
        shard: "Shard",
        label_count: int,
        connect: Callable[[], "NeighborSearch"],
        device: "torch.device",
        labelled: "Labelled | None" = None,
    ) -> "Training":
        from star_dist.training.star import StarTraining

        return StarTraining(self.settings, encoder, shard, label_count, connect(), device, labelled)


class Dec(Method):
    """Deep embedded clustering, which has no queue."""

    has_queue = False
    batch_versions = 3

    def check(self) -> None:
        settings = self.settings
        if settings.columns.coarse is not None:
            raise InputError("The method dec makes no use of coarse labels. Give --no-coarse.")
        if settings.loss.plugin:
            raise InputError(
                "loss.plugin replaces STAR's loss, so it cannot go with the method dec."
            )
        if settings.encoder.train == "adapter" and settings.dec.views == "words":
            raise InputError(
                "A frozen encoder reads each text once, so dec.views cannot be words. "
                "Use --set dec.views=dropout, or --set encoder.train=backbone."
            )

    def default_space(self, sizes: Sizes) -> Ranges:
        """Vary the three settings that its paper sweeps, the learning rate around the given one."""
        rate = self.settings.training.learning_rate
        return {
            "training.learning_rate": {"low": rate / 10, "high": rate * 10, "log": True},
            "dec.head_rate_scale": {"low": 10.0, "high": 500.0, "log": True},
            "loss.temperature": {"low": 0.2, "high": 0.9},
        }

    def training(
        self,
        encoder: "Encoder",
        shard: "Shard",
        label_count: int,
        connect: Callable[[], "NeighborSearch"],
        device: "torch.device",
        labelled: "Labelled | None" = None,
    ) -> "Training":
        from star_dist.training.dec import DecTraining

        return DecTraining(self.settings, encoder, shard, device, labelled)


def method_of(settings: Settings) -> Method:
    """Return the method that `settings.method` names."""
    methods: dict[str, Callable[[Settings], Method]] = {"star": Star, "dec": Dec}
    return methods[settings.method](settings)
