"""How the workers find each other to form a process group."""

import ipaddress
import tempfile
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import ray.train
from ray.train.backend import Backend, BackendConfig
from ray.train.collective import broadcast_from_rank_zero

# The other ranks wait in a collective while rank 0 clusters. Ray itself notices a dead worker.
TIMEOUT_SECONDS = 12 * 3600


class _NoProcessGroup(Backend):
    share_cuda_visible_devices = True


@dataclass
class _JoinedByWorkers(BackendConfig):
    """Has Ray Train start the workers, and leaves their process group to `join_ranks`."""

    backend: str

    @property
    def backend_cls(self) -> type[Backend]:
        return _NoProcessGroup


def torch_config(gpu: bool) -> BackendConfig:
    """Return the set-up of NCCL on GPUs, or of gloo on CPUs.

    Torch's TCP rendezvous listens on every interface and asks for no token. So a cluster that
    listens on loopback, and is therefore on one machine, meets through a private file instead.
    """
    backend = "nccl" if gpu else "gloo"
    try:
        on_loopback = ipaddress.ip_address(ray.util.get_node_ip_address()).is_loopback
    except ValueError:  # A node may go by a host name.
        on_loopback = False
    if on_loopback:
        return _JoinedByWorkers(backend)
    from ray.train.torch import TorchConfig

    return TorchConfig(backend=backend, timeout_s=TIMEOUT_SECONDS)


def join_ranks(gpu: bool) -> None:
    """Form the process group through a file, unless Ray Train has formed it."""
    from torch import distributed

    context = ray.train.get_context()
    rank, ranks = context.get_world_rank(), context.get_world_size()
    if distributed.is_initialized() or ranks == 1:
        return
    # The file lies in Ray's session, and goes with it. A search's working folder is the user's.
    runtime = ray.get_runtime_context()
    session = Path(runtime.get_temp_dir(), runtime.get_session_name())
    folder = broadcast_from_rank_zero(tempfile.mkdtemp(dir=session) if rank == 0 else None)
    distributed.init_process_group(
        "nccl" if gpu else "gloo",
        f"file://{folder}/rendezvous",
        timedelta(seconds=TIMEOUT_SECONDS),
        world_size=ranks,
        rank=rank,
    )
