"""Placement groups by name. Ray keeps one until its job ends, even if its maker has died."""

import uuid

import ray
from ray.util.placement_group import PlacementGroup


def new_owner() -> str:
    """A prefix for the names of everything that one run or trial reserves."""
    return f"star-dist-{uuid.uuid4().hex[:12]}-"


def release(prefix: str) -> None:
    """Remove the groups whose names start with `prefix`, which also ends their workers."""
    for key, group in ray.util.placement_group_table().items():
        if group["name"].startswith(prefix) and group["state"] != "REMOVED":
            ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID.from_hex(key)))
