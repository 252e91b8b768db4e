"""What training is given, and what it reports back."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from star_dist.cluster.placement import Placement
from star_dist.config import Settings
from star_dist.run.folder import RunFolder
from star_dist.run.prepared import Prepared
from star_dist.training.footprint import Footprint


@dataclass(frozen=True)
class TrainingTask:
    settings: Settings
    prepared: Prepared
    texts: int  # That train: one for each slot
    labels: list[str]
    run: RunFolder
    placement: Placement
    is_trial: bool = False
    """A trial leaves its checkpoints and reports its scores. It saves no model."""
    footprint: Footprint | None = None
    """For a worker to check against its GPU, which the driver cannot see."""


class Event(NamedTuple):
    """
    stage, notice: a text for the user.
    step: the steps done and the run's total.
    pretraining: a text for the user, after a checkpoint of pre-training.
    epoch: every epoch's metrics so far.
    scores: a trial's final scores.
    tick: nothing has happened for a moment.
    """

    kind: Literal["stage", "notice", "step", "pretraining", "epoch", "scores", "tick"]
    value: Any = None
