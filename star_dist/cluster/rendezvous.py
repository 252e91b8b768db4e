"""How the workers find each other to form a process group."""

import ipaddress
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.train.torch import config as ray_torch

# The other ranks wait in a collective while rank 0 clusters. Ray itself notices a dead worker.
TIMEOUT_SECONDS = 12 * 3600


@contextmanager
def torch_config(gpu: bool) -> Iterator[ray_torch.TorchConfig]:
    """NCCL on GPUs, and gloo on CPUs.

    Torch's TCP rendezvous listens on every interface and asks for no token. So a cluster that
    listens on loopback, and is therefore on one machine, meets through a private file instead.
    """
    backend = "nccl" if gpu else "gloo"
    try:
        on_loopback = ipaddress.ip_address(ray.util.get_node_ip_address()).is_loopback
    except ValueError:  # A node may go by a host name.
        on_loopback = False
    if not on_loopback:
        yield ray_torch.TorchConfig(backend=backend, timeout_s=TIMEOUT_SECONDS)
        return
    with tempfile.TemporaryDirectory(prefix="star-dist-") as folder:
        meeting = f"file://{Path(folder) / 'rendezvous'}"
        yield _FileConfig(backend=backend, init_method=meeting, timeout_s=TIMEOUT_SECONDS)


class _FileBackend(ray_torch._TorchBackend):
    def on_start(self, worker_group: Any, backend_config: ray_torch.TorchConfig) -> None:
        worker_group.execute(ray_torch._set_torch_distributed_env_vars)
        joining = [
            worker_group.execute_single_async(
                rank,
                ray_torch._setup_torch_process_group,
                backend=backend_config.backend,
                world_rank=rank,
                world_size=len(worker_group),
                init_method=backend_config.init_method,
                timeout_s=backend_config.timeout_s,
            )
            for rank in range(len(worker_group))
        ]
        ray.get(joining)


@dataclass
class _FileConfig(ray_torch.TorchConfig):
    @property
    def backend_cls(self) -> type[_FileBackend]:
        return _FileBackend
