"""Which nodes a cluster's autoscaler may add. Ray has no call that tells, so the head must."""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Self

import yaml

from star_dist.errors import InputError

CONFIG_FILE = "ray_bootstrap_config.yaml"  # `ray up` leaves it in the head's home folder.
GROUPS_VARIABLE = "STAR_DIST_NODE_GROUPS"
UNLIMITED_NODES = 2**20


class Nodes(NamedTuple):
    """Some nodes of one shape."""

    cpus: float
    gpus: float
    number: int = 1
    memory: float = math.inf
    store: float = 0  # This is set aside for Ray's objects, and training leaves it nearly empty.

    @classmethod
    def of(cls, resources: Mapping[str, float], number: int = 1) -> Self:
        """Read Ray's resources of one such node."""
        cpus, gpus, store = (
            resources.get(name, 0) for name in ("CPU", "GPU", "object_store_memory")
        )
        memory = resources.get("memory", math.inf)
        return cls(float(cpus), float(gpus), int(number), float(memory), float(store))


def worker_groups() -> list[Nodes] | None:
    """Return the most worker nodes that may run, or None if this machine does not know."""
    if stated := os.environ.get(GROUPS_VARIABLE):
        try:
            return [Nodes.of(group, group["max_nodes"]) for group in json.loads(stated)]
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f'{GROUPS_VARIABLE} must be a JSON list such as [{{"CPU": 6, "GPU": 1, '
                f'"max_nodes": 16}}], or [] for a cluster that cannot grow. It is {stated!r}.'
            ) from None
    file = Path.home() / CONFIG_FILE
    config = (yaml.safe_load(file.read_bytes()) if file.is_file() else None) or {}
    most = config.get("max_workers", UNLIMITED_NODES)
    groups = []
    for name, kind in config.get("available_node_types", {}).items():
        is_head = name == config.get("head_node_type")
        if number := min(kind.get("max_workers", 0 if is_head else most), most):
            if not kind.get("resources"):  # Ray finds these out only when such a node starts.
                return None
            groups.append(Nodes.of(kind["resources"], number))
    return groups if "available_node_types" in config else None
