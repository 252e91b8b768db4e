"""The actor between a command and its Ray Train workers, which Ray gives the command no hold on.

`TorchTrainer.fit` cannot be stopped, and a run whose driver is killed keeps its placement group.
So each worker enrols its group here. Removing the group ends the workers, and then the run.
"""

from collections import defaultdict
from typing import Any

import ray
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy


class AttemptRegistry:
    """Holds each attempt's messages and placement group, by the attempt's name."""

    def __init__(self) -> None:
        self._messages: dict[str, list[tuple[str, Any]]] = defaultdict(list)
        self._groups: dict[str, PlacementGroup | None] = {}

    def open(self, name: str) -> None:
        self._groups[name] = None

    def enrol(self, name: str, group: PlacementGroup, node: str) -> bool:
        """Return whether the attempt is still wanted."""
        if name in self._groups:
            self._groups[name] = group
            self.post(name, "node", node)
        return name in self._groups

    def post(self, name: str, kind: str, value: Any) -> None:
        if name in self._groups:
            self._messages[name].append((kind, value))

    def collect(self, name: str) -> list[tuple[str, Any]]:
        return self._messages.pop(name, [])

    def dismiss(self, owner: str) -> None:
        """End the attempts whose names start with `owner`."""
        for name in [name for name in self._groups if name.startswith(owner)]:
            self._messages.pop(name, None)
            if group := self._groups.pop(name):
                ray.util.remove_placement_group(group)


def start_registry() -> Any:
    """Start it on the driver's node, which is not a spot one. It ends with its last handle."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    return ray.remote(AttemptRegistry).options(num_cpus=0, scheduling_strategy=here).remote()
