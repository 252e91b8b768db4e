"""Progress on standard error: a bar on a terminal, and plain lines everywhere."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, Self

from rich import progress as bars
from rich.console import Console

SECONDS_BETWEEN_LINES = 60  # In a log, which has no bar to show that a long stage is alive.


class Progress:
    """Shows how the work is going. Each report is also a point at which the work can be stopped."""

    def __init__(self, quiet: bool = False) -> None:
        self._console = Console(
            stderr=True,
            markup=False,
            highlight=False,
            emoji=False,
            quiet=quiet,
            force_jupyter=False,
        )
        self._bar = bars.Progress(
            bars.SpinnerColumn(),
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TextColumn("{task.fields[left]}"),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            disable=not self._console.is_terminal,
        )
        self._task: bars.TaskID | None = None
        self._name = ""
        self._first: tuple[float, int] | None = None
        self._left = ""
        self._last_line = self._began = time.monotonic()
        self._ended = threading.Event()
        self._checks: list[Callable[[], None]] = []

    def __enter__(self) -> Self:
        if self._bar.disable:
            threading.Thread(target=self._break_silences, daemon=True).start()
        else:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        if not self._bar.disable:
            self._bar.stop()

    def _break_silences(self) -> None:
        """Log the age of a stage that reports nothing, as a terminal's spinner would turn."""
        while not self._ended.wait(SECONDS_BETWEEN_LINES):
            now = time.monotonic()
            if self._name and now - self._last_line > SECONDS_BETWEEN_LINES:
                age = timedelta(seconds=round(now - self._began))
                self._console.print(f"{self._name}: {age} so far", soft_wrap=True)

    @contextmanager
    def checking(self, check: Callable[[], None]) -> Iterator[None]:
        """Call `check` before every report. It raises to stop the thread that does the work."""
        self._checks.append(check)
        try:
            yield
        finally:
            self._checks.remove(check)

    def tick(self) -> None:
        """Run the checks, and show nothing. A loop with nothing to report calls this."""
        for check in self._checks:
            check()

    def notice(self, text: str) -> None:
        self.tick()
        self._console.print(text, soft_wrap=True)
        self._last_line = time.monotonic()

    def stage(self, name: str) -> None:
        self.tick()
        if self._task is not None:
            self._bar.remove_task(self._task)
        self._task = self._bar.add_task(name, total=None, left="")
        self._name, self._first, self._left, self._began = name, None, "", time.monotonic()
        if self._bar.disable:
            self.notice(f"{name}...")

    def advance(self, done: int, total: int) -> None:
        """The estimate runs from the stage's first report, so it holds for a resumed run too."""
        self.tick()
        now = time.monotonic()
        self._first = self._first or (now, done)
        since, start = self._first
        if done > start:
            seconds = (now - since) / (done - start) * (total - done)
            self._left = f"ETA {timedelta(seconds=round(seconds))}"
        if self._task is not None:
            self._bar.update(self._task, completed=done, total=total, left=self._left)
        if self._bar.disable and now - self._last_line > SECONDS_BETWEEN_LINES:
            self.notice(f"{self._name}: {done / total:.0%}  {self._left}")

    def epoch(self, metrics: dict[str, Any], epochs: int) -> None:
        recall = f"recall {metrics['recall']:.2f}  " if "recall" in metrics else ""
        base = f"B {metrics['base']:.2f}  " if "base" in metrics else ""
        moved = metrics.get("moved_centres")
        repair = f"empty clusters refilled {moved}  " if moved else ""
        self.notice(
            f"Epoch {metrics['epoch']}/{epochs}  loss {metrics['loss']:.3f}  "
            f"score {metrics['score']:.3f}  {base}{recall}{repair}"
            f"{metrics['rows_per_second']:,.0f} rows/s  {self._left}"
        )
