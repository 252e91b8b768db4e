"""What training is given, and what it reports back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from star_dist.config import ResolvedSettings
from star_dist.run.folder import RunFolder
from star_dist.run.partitions import Partitions
from star_dist.run.prepared import Prepared
from star_dist.taxonomy.carrying import Predecessor
from star_dist.training.footprint import Footprint
from star_dist.training.placement import Placement


@dataclass(frozen=True)
class TrainingTask:
    settings: ResolvedSettings
    prepared: Prepared
    texts: int
    """How many texts train. Each has a slot."""
    labels: list[str]
    run: RunFolder
    placement: Placement
    is_trial: bool = False
    """A trial leaves its checkpoints and its partition. It saves no model."""
    partitions: Partitions | None = None
    """Those of the search that this is a trial of, or the winner of."""
    rivals: Sequence[str] = ()
    """The trials whose agreement with the winner gives its categories their stability."""
    footprint: Footprint | None = None
    """A worker checks this against its own GPU, which may have joined the cluster late."""
    start_from: RunFolder | None = None
    """The old run of `fit --from`, opened with any key that its URI holds."""
    predecessor: Predecessor | None = None
    """The found categories inherit from those of this run."""


class Event(NamedTuple):
    """Something that rank 0 or an engine tells the command.

    stage, notice: the value is a text for the user.
    step: the value is the number of steps done, and the run's total.
    pretraining: the value is a text for the user, after a checkpoint of pre-training.
    epoch: the value is every epoch's metrics so far.
    complete: a trial has left its partition. The value is its ACC, if the search has labels.
    tick: nothing has happened for a moment.
    waiting: the same, while there is no room for the workers.
    """

    kind: Literal["stage", "notice", "step", "pretraining", "epoch", "complete", "tick", "waiting"]
    value: Any = None


Post = Callable[[Event], None]
"""Takes an event. It stops the training by raising."""
