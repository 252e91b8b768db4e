"""Blocks in this process. Those that are stored or sorted lie in a nameless temporary file."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from star_dist.stages.engine import Read, Transform
from star_dist.storage import needing_room
from star_dist.training.placement import Placement


class LocalBlocks:
    """`Blocks` of which one is in memory at a time. `tick` is called before each."""

    def __init__(self, read: Read, tick: Callable[[], None]) -> None:
        self._read = read
        self._tick = tick

    def tables(self) -> Iterator[pa.Table]:
        for table in self._read():
            self._tick()
            if len(table):
                yield table

    def map(self, transform: Transform) -> "LocalBlocks":
        return LocalBlocks(lambda: map(transform, self.tables()), self._tick)

    def map_on_workers(self, transform: Transform, placement: Placement) -> "LocalBlocks":
        from star_dist.training.threads import using_threads

        def read() -> Iterator[pa.Table]:
            with using_threads(placement.threads):
                yield from map(transform, self.tables())

        return LocalBlocks(read, self._tick)

    def stored(self) -> "LocalBlocks":
        return LocalBlocks(_Spill(enumerate(self.tables())).groups, self._tick)

    def release(self) -> None:
        self._read = list

    def sorted(self, column: str, boundaries: Sequence[int]) -> "LocalBlocks":
        """Deal the rows to their ranges on disk, and then sort one range at a time."""

        def pieces() -> Iterator[tuple[int, pa.Table]]:
            for table in self.tables():
                table = table.sort_by(column)
                cuts = [0, *np.searchsorted(table[column].to_numpy(), boundaries), len(table)]
                for number in np.flatnonzero(np.diff(cuts)):
                    yield int(number), table[cuts[number] : cuts[number + 1]]

        ranges = LocalBlocks(_Spill(pieces()).groups, self._tick)
        return ranges.map(lambda table: table.sort_by(column))


class _Spill:
    """Tables on disk, each under the number of its group. The file goes with this object."""

    def __init__(self, tables: Iterable[tuple[int, pa.Table]]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._offsets: dict[int, list[int]] = defaultdict(list)
        for group, table in tables:
            self._offsets[group].append(self._file.tell())
            with needing_room(tempfile.gettempdir()):
                with pa.ipc.new_stream(self._file, table.schema) as writer:
                    writer.write_table(table)
                self._file.flush()

    def __del__(self) -> None:
        self._file.raw.close()  # Closing the buffer would write to a full disk once more.

    def groups(self) -> Iterator[pa.Table]:
        for group in sorted(self._offsets):
            yield pa.concat_tables(map(self._read, self._offsets[group]), promote_options="default")

    def _read(self, offset: int) -> pa.Table:
        self._file.seek(offset)
        return pa.ipc.open_stream(self._file).read_all()
