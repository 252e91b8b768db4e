"""A long operation that runs beside the server, while the page asks how it is going."""

import threading
import traceback
from collections.abc import Callable
from typing import Any

from star_dist.errors import InputError, StarDistError
from star_dist.operations.publishing import Outcome
from star_dist.progress import Progress
from star_dist.storage import without_secrets

FAILED = "That failed. The terminal of the review shows why."


class _Kept(Progress):
    """Keeps the stage and the notices for the page."""

    def __init__(self) -> None:
        super().__init__(quiet=True)
        self.current, self.notices = "Starting", list[str]()

    def stage(self, name: str) -> None:
        self.tick()
        self.current = name

    def notice(self, text: str) -> None:
        self.tick()
        self.notices.append(text)


class Jobs:
    """Runs one operation at a time, which holds `turn` for as long as it takes."""

    def __init__(self, turn: threading.RLock) -> None:
        self._turn, self._progress = turn, _Kept()
        self._result: dict[str, Any] | None = {}

    def start(self, work: Callable[[Progress], Outcome]) -> None:
        """The caller holds the turn."""
        if self._result is None:
            raise InputError("Changes are being applied already. Wait for that to end.")
        self._progress, self._result = _Kept(), None
        threading.Thread(target=self._run, args=(work,), daemon=True).start()

    def status(self) -> dict[str, Any]:
        result, progress = self._result, self._progress
        running = {"is_running": result is None, "stage": progress.current}
        return {**running, "notices": progress.notices, **(result or {})}

    def _run(self, work: Callable[[Progress], Outcome]) -> None:
        with self._turn:
            try:
                self._result = {"outcome": work(self._progress)._asdict()}
            except (StarDistError, OSError) as error:
                self._result = {"error": without_secrets(str(error))}
            except Exception:  # The page would otherwise wait for ever.
                traceback.print_exc()
                self._result = {"error": FAILED}
