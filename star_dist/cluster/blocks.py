"""`Blocks` as a Ray dataset over our own readers.

Ray's readers would guess types, so that the label 1.10 became 1.1. Its `read_parquet` also lists
files in a task that needs a CPU, which never comes while workers hold them all.
"""

import gc
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self
from unittest.mock import patch

import pyarrow as pa
import ray.data
from ray.data.block import BlockMetadata
from ray.data.context import ShuffleStrategy

from star_dist.allocator import return_free_memory, tune_memory_management
from star_dist.cluster.demand import NodeWatch
from star_dist.sections import RuntimeSettings
from star_dist.stages.engine import Read, Transform
from star_dist.training.placement import Placement
from star_dist.training.task import Post

ANY_CPU = Placement(1, 1, gpu=False)
READS_FOR_EACH_WORKER = 2
SMALL_BLOCK_BYTES = 2**15  # Ray joins smaller tables, and would give them all to one actor.
PIECE_BYTES = 200_000  # The driver itself holds pieces under 100 KB, and 3 KB for each other one.


@dataclass
class RayBlocks:
    dataset: Any  # A Ray dataset, until it is released
    runtime: RuntimeSettings
    post: Post
    placement: Placement = ANY_CPU
    """A node has to have room for one of these workers, or the dataset makes no progress."""

    @classmethod
    def read(
        cls, reads: Sequence[Read], runtime: RuntimeSettings, post: Post, feeding: int = 0
    ) -> Self:
        options: dict[str, Any] = {"override_num_blocks": len(reads)}
        context = ray.data.DataContext.get_current()
        block_bytes = SMALL_BLOCK_BYTES if feeding else context.target_max_block_size
        if feeding:  # The actors may take every CPU, so these reads reserve none.
            pool = ray.data.TaskPoolStrategy(size=READS_FOR_EACH_WORKER * feeding)
            options |= {"num_cpus": 0, "compute": pool}
        with patch.object(context, "target_max_block_size", block_bytes):
            return cls(ray.data.read_datasource(_Reads(reads), **options), runtime, post)

    def map(self, transform: Transform) -> Self:
        def apply(table: pa.Table) -> pa.Table:  # Ray takes only a function that has a name.
            return transform(table)

        mapped = self.dataset.map_batches(apply, batch_size=None, batch_format="pyarrow")
        return replace(self, dataset=mapped)

    def map_on_workers(self, transform: Transform, placement: Placement) -> Self:
        mapped = self.dataset.map_batches(
            _Worker,
            batch_size=1 if placement.gpu else None,  # On GPUs, Ray refuses whole blocks.
            batch_format="pyarrow",
            fn_constructor_args=(transform, placement),
            # Every actor is asked for at once, so that an autoscaler starts their nodes together.
            compute=ray.data.ActorPoolStrategy(
                min_size=1, max_size=placement.workers, initial_size=placement.workers
            ),
            num_cpus=placement.cpus,
            num_gpus=int(placement.gpu),
            max_task_retries=self.runtime.max_failures,
        )
        return replace(self, dataset=mapped, placement=placement._replace(workers=1))

    def stored(self) -> Self:
        return replace(self, dataset=self._watch().during(self.dataset.materialize))

    def release(self) -> None:
        """Drop the blocks, or after a node's loss Ray would remake them on the workers' CPUs."""
        self.dataset = None
        gc.collect()  # The datasets that were derived from this one refer to themselves.

    def sorted(self, column: str, boundaries: Sequence[int]) -> Self:
        """Sort with reducers that start only once their inputs exist.

        Those of Ray's default wait for lost inputs while they hold the CPUs that would remake them.
        Every block is cut into a piece for each range, so small blocks are joined first.
        """
        dataset = self.stored().dataset
        dataset.context.shuffle_strategy = ShuffleStrategy.SORT_SHUFFLE_PULL_BASED
        most = math.ceil(dataset.size_bytes() / (PIECE_BYTES * len(boundaries)))
        if dataset.num_blocks() > most:
            dataset = dataset.repartition(most)
        return replace(self, dataset=dataset.sort(column, boundaries=list(boundaries)))

    def tables(self) -> Iterator[pa.Table]:
        watch = self._watch()
        tables = iter(self.dataset.iter_batches(batch_size=None, batch_format="pyarrow"))
        while (table := watch.during(lambda: next(tables, None))) is not None:
            yield table

    def _watch(self) -> NodeWatch:
        return NodeWatch(self.placement, self.runtime.wait_minutes, self.post)


class _Reads(ray.data.Datasource):
    """A task for each read."""

    def __init__(self, reads: Sequence[Read]) -> None:
        super().__init__()
        self._reads = reads

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[ray.data.ReadTask]:
        unknown = BlockMetadata(num_rows=None, size_bytes=None, input_files=None, exec_stats=None)
        return [ray.data.ReadTask(read, unknown) for read in self._reads]


class _Worker:
    """An actor that keeps a transform, and with it the model that the transform has loaded."""

    def __init__(self, transform: Transform, placement: Placement) -> None:
        self._transform = transform
        self._placement = placement
        tune_memory_management()

    def __call__(self, table: pa.Table) -> pa.Table:
        """Do all the work here, because Ray hides an error in a constructor."""
        from star_dist.cluster.worker import require_usable
        from star_dist.training.threads import using_threads

        require_usable(self._placement.gpu)
        return_free_memory()
        with using_threads(self._placement.threads):
            return self._transform(table)
