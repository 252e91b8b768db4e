"""The only uses of Ray's private names: two switches that have no public form.

tests/cluster/test_session.py checks the effect of each, and fails if a release of Ray changes it.
"""

from contextlib import AbstractContextManager
from unittest.mock import patch

from ray._private import ray_constants, worker


def on_loopback() -> AbstractContextManager[object]:
    """Make this process take 127.0.0.1 for its address.

    Ray's variable for this is read once, on import. The calling program may have imported Ray
    already, and may join a real cluster afterwards.
    """
    return patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False)


def without_raylet_messages() -> AbstractContextManager[object]:
    """Keep the raylet's warnings off standard output, which `log_to_driver=False` does not."""
    return patch.object(worker, "_worker_logs_enabled", False)
