"""Real processes for the tests of several ranks. They share one import of the libraries."""

import multiprocessing
import tempfile
from datetime import timedelta

import torch
from torch import distributed as dist

from star_dist import collectives

TIME_LIMIT = timedelta(seconds=120)
_PRELOADED = ["torch._dynamo", "tests.helpers", "transformers.models.bert.modeling_bert"]


def on_ranks(world_size, function, *arguments):
    """Return each rank's `function(rank, world_size, *arguments)`, run in a process group.

    The ranks are forked from one server, which has imported the libraries and run nothing.
    """
    multiprocessing.set_forkserver_preload(_PRELOADED)
    with tempfile.TemporaryDirectory() as folder:
        work = (world_size, folder, function, arguments)
        torch.multiprocessing.start_processes(_rank, work, world_size, start_method="forkserver")
        return [torch.load(f"{folder}/{r}.pt", weights_only=False) for r in range(world_size)]


def _rank(rank, world_size, folder, function, arguments):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", TIME_LIMIT, world_size, rank)
    collectives.stop_gloo_preempting()
    torch.save(function(rank, world_size, *arguments), f"{folder}/{rank}.pt")
    dist.destroy_process_group()


def whole_gradients(learner):
    return {name: weight.grad.clone() for name, weight in learner.weights.items()}
