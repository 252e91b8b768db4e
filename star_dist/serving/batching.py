"""Joining the requests that wait for the model into batches, so that short ones pass long ones."""

import asyncio
import itertools
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

MAX_WAITING_REQUESTS = 1024
# A batch cannot be interrupted, so its size bounds how long it keeps other requests waiting.
BATCH_TEXTS, BATCH_CHARACTERS = 256, 16_384
GATHER_ROUNDS, GATHER_SECONDS = 10, 0.002

Row = dict[str, Any]
Predict = Callable[[Sequence[str | None], Sequence[str | None]], pa.Table]


class OverloadedError(Exception):
    """Too many requests are already waiting."""


@dataclass(eq=False)
class _Request:
    """A request's texts that are in no batch yet, with their labels, and its rows so far."""

    unsent: deque[tuple[str | None, str | None]]
    unsent_characters: int
    answer: asyncio.Future[list[Row]]
    rows: list[Row] = field(default_factory=list)


class Batcher:
    """Calls the model on one thread, with the texts that arrived while it was busy.

    Batches take turns: one starts with the oldest request, and the next with the shortest. A short
    request therefore waits for at most two batches of longer ones, and a long one is never starved.
    """

    def __init__(self, predict: Predict) -> None:
        self._predict = predict
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="model")
        self._waiting: list[_Request] = []
        self._worker: asyncio.Task[None] | None = None

    async def predict(
        self, texts: Sequence[str | None], labels: Sequence[str | None] | None = None
    ) -> list[Row]:
        """Return a row for each text, with a category within its coarse label if it has one.

        Raises:
            OverloadedError: If MAX_WAITING_REQUESTS requests are already waiting.
        """
        if not texts:
            return []
        if len(self._waiting) >= MAX_WAITING_REQUESTS:
            raise OverloadedError(f"{MAX_WAITING_REQUESTS:,} requests are waiting. Try again soon.")
        request = _Request(
            deque(zip(texts, labels or [None] * len(texts), strict=True)),
            sum(len(text or "") for text in texts),
            asyncio.get_running_loop().create_future(),
        )
        self._waiting.append(request)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._answer_all())
        return await request.answer

    async def _answer_all(self) -> None:
        for shortest_first in itertools.cycle((False, True)):
            self._forget_answered()
            if not self._waiting:
                return
            order = self._waiting
            if shortest_first:
                order = sorted(order, key=lambda request: request.unsent_characters)
            await self._answer(_take_batch(order))
            has_company = len(self._waiting) > 1
            self._forget_answered()
            if has_company:
                await self._gather()

    def _forget_answered(self) -> None:
        # An answer is also done if it failed, or if the server cancelled its request.
        self._waiting = [request for request in self._waiting if not request.answer.done()]

    async def _gather(self) -> None:
        """Pause while requests keep arriving, as they do from clients that were just answered.

        Without this, clients split into groups that take turns, and every batch is half empty.
        """
        await asyncio.sleep(0)  # The answers go out first.
        for _ in range(GATHER_ROUNDS):
            before = len(self._waiting)
            await asyncio.sleep(GATHER_SECONDS)
            if len(self._waiting) == before or before >= BATCH_TEXTS:
                return

    async def _answer(self, batch: list[tuple[_Request, str | None, str | None]]) -> None:
        owners, texts, labels = zip(*batch, strict=True)
        try:
            rows = await asyncio.wrap_future(
                self._thread.submit(lambda: self._predict(texts, labels).to_pylist())
            )
        except Exception as error:  # The requests outside this batch must still be answered.
            for request in owners:
                if not request.answer.done():
                    request.answer.set_exception(error)
            return
        for request, row in zip(owners, rows, strict=True):
            request.rows.append(row)
        for request in owners:
            if not request.unsent and not request.answer.done():
                request.answer.set_result(request.rows)


def _take_batch(requests: list[_Request]) -> list[tuple[_Request, str | None, str | None]]:
    """Take texts from the requests in order until the batch is full. The first always fits."""
    batch: list[tuple[_Request, str | None, str | None]] = []
    characters = 0
    for request in requests:
        while request.unsent:
            length = len(request.unsent[0][0] or "")
            characters += length
            if batch and (len(batch) == BATCH_TEXTS or characters > BATCH_CHARACTERS):
                return batch
            batch.append((request, *request.unsent.popleft()))
            request.unsent_characters -= length
    return batch
