"""Ray datasets over our own readers.

Ray's readers would guess types, so that the label 1.10 became 1.1. Its `read_parquet` also lists
files in a task that needs a CPU, which never comes while the training workers hold them all.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import ray.data
from pyarrow import parquet as pq
from ray.data.block import BlockMetadata

from star_dist.corpus.reader import Corpus
from star_dist.storage import Location

CONCURRENT_FREE_READS = 2


class _Reads(ray.data.Datasource):
    def __init__(self, reads: Sequence[Callable[[], Iterable[pa.Table]]]) -> None:
        super().__init__()
        self._reads = reads

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[ray.data.ReadTask]:
        unknown = BlockMetadata(num_rows=None, size_bytes=None, input_files=None, exec_stats=None)
        return [ray.data.ReadTask(read, unknown) for read in self._reads]


def from_reads(
    reads: Sequence[Callable[[], Iterable[pa.Table]]], **options: Any
) -> ray.data.Dataset:
    """A dataset with a task for each of `reads`."""
    return ray.data.read_datasource(_Reads(reads), override_num_blocks=len(reads), **options)


def read_corpus(corpus: Corpus) -> ray.data.Dataset:
    """The reader's columns, and each row's place in the input.

    That is `file`, `file_row`, and `file_text`, which counts only the rows that have a text.
    """
    reads = [functools.partial(_numbered, corpus.only(n), n) for n in range(len(corpus.files))]
    return from_reads(reads)


def _numbered(corpus: Corpus, file: int) -> Iterator[pa.Table]:
    rows = texts = 0
    for table in corpus.batches():
        with_text = np.cumsum(table["text"].is_valid().to_numpy())
        table = table.append_column("file", pa.array(np.full(len(table), file)))
        table = table.append_column("file_row", pa.array(rows + np.arange(len(table))))
        yield table.append_column("file_text", pa.array(texts + with_text - 1))
        rows, texts = rows + len(table), texts + int(with_text[-1])


def read_parts(files: Sequence[Location], columns: list[str] | None = None) -> ray.data.Dataset:
    """Parquet files that we wrote, read by tasks that reserve no CPU."""
    return from_reads(
        [functools.partial(_row_groups, file, columns) for file in files],
        num_cpus=0,
        compute=ray.data.TaskPoolStrategy(size=CONCURRENT_FREE_READS),
    )


def _row_groups(file: Location, columns: list[str] | None) -> Iterator[pa.Table]:
    with file.filesystem.open_input_file(file.path) as source:
        reader = pq.ParquetFile(source)
        yield from (reader.read_row_group(n, columns) for n in range(reader.num_row_groups))
