"""How the workers find each other to form a process group, and notice that they have lost it."""

import ipaddress
import os
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil
import ray.train
from ray.train.backend import Backend, BackendConfig
from ray.train.collective import broadcast_from_rank_zero

from star_dist.cluster.background import in_background

if TYPE_CHECKING:
    from torch.distributed import Store

# The other ranks wait in a collective while rank 0 clusters, so only the heartbeat can be strict.
COLLECTIVE_LIMIT, HEARTBEAT_LIMIT = timedelta(hours=12), timedelta(seconds=60)
SECONDS_BETWEEN_BEATS = 0.5
UNREACHABLE = (
    f"the workers could not reach each other for {HEARTBEAT_LIMIT.seconds} seconds. Their nodes "
    "need to reach each other on every TCP port."
)


class _NoProcessGroup(Backend):
    share_cuda_visible_devices = True


@dataclass
class JoinedByWorkers(BackendConfig):
    """Has Ray Train start the workers, and leaves their process group to `process_group`."""

    backend: str | None = None  # TorchTrainer reads and sets it.

    @property
    def backend_cls(self) -> type[Backend]:
        return _NoProcessGroup


@contextmanager
def process_group(gpu: bool, give_up: Callable[[str], None]) -> Iterator[None]:
    """Join the other ranks, with NCCL on GPUs or gloo on CPUs.

    A rank that is cut off from another would wait in silence. So a thread calls `give_up` with the
    cause, which has to end the process.
    """
    from torch import distributed

    context = ray.train.get_context()
    rank, ranks = context.get_world_rank(), context.get_world_size()
    if ranks == 1:
        yield
        return
    address = socket.gethostbyname(ray.util.get_node_ip_address())
    # Left alone, gloo announces the address of the host's name, which Debian sets to 127.0.1.1.
    for name, addresses in psutil.net_if_addrs().items():
        if any(own.address == address for own in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={name}")
    try:
        store = _store(address, rank, ranks)
        beats = distributed.PrefixStore("heartbeat", store)
        peers = distributed.ProcessGroupGloo(beats, rank, ranks, HEARTBEAT_LIMIT)
    except RuntimeError as error:
        raise ConnectionError(UNREACHABLE) from error
    is_done = threading.Event()
    beating = in_background(lambda: _beat(peers, is_done, give_up))
    try:
        store.set_timeout(COLLECTIVE_LIMIT)
        distributed.init_process_group(
            "nccl" if gpu else "gloo", None, COLLECTIVE_LIMIT, ranks, rank, store
        )
        yield
    finally:
        is_done.set()
        beating.result()


def _store(address: str, rank: int, ranks: int) -> "Store":
    """Return the store through which the ranks meet, which rank 0 opens at its `address`.

    Torch's TCP store listens on every interface and asks for no token. So a cluster that listens on
    loopback, and is therefore on one machine, meets through a private file instead.
    """
    from torch.distributed import FileStore, TCPStore

    if ipaddress.ip_address(address).is_loopback:
        # The file lies in Ray's session, and goes with it. A search's working folder is the user's.
        runtime = ray.get_runtime_context()
        session = Path(runtime.get_temp_dir(), runtime.get_session_name())
        folder = broadcast_from_rank_zero(tempfile.mkdtemp(dir=session) if rank == 0 else None)
        return FileStore(f"{folder}/rendezvous", ranks)
    if rank == 0:
        store = TCPStore(address, 0, ranks, True, HEARTBEAT_LIMIT, wait_for_workers=False)
        broadcast_from_rank_zero((address, store.port))
        return store
    host, port = broadcast_from_rank_zero(None)
    return TCPStore(host, port, ranks, False, HEARTBEAT_LIMIT / 2)  # It tries twice.


def _beat(peers: Any, is_done: threading.Event, give_up: Callable[[str], None]) -> None:
    """Exchange a number with every other rank again and again, until one of them is done."""
    import torch

    heard = torch.zeros(peers.size())
    while not heard.any():
        said = torch.full_like(heard, is_done.wait(SECONDS_BETWEEN_BEATS))
        started = time.monotonic()
        try:
            peers.alltoall_base(heard, said, [], []).wait()
        except RuntimeError:
            # A worker that has died closes its connections at once, and Ray tells what happened.
            if time.monotonic() - started > HEARTBEAT_LIMIT.seconds / 2:
                give_up(f"ConnectionError: {UNREACHABLE}")
            return
