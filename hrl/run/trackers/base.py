"""The interface of a tracker, and a group of trackers that survives the failure of any."""

import abc
import contextlib
import logging
from collections.abc import Callable
from pathlib import Path

from hrl.core.errors import describe

log = logging.getLogger("hrl")


class Tracker(abc.ABC):
    name: str

    @abc.abstractmethod
    def numbers(self, kind: str, step: int, values: dict[str, float]) -> None:
        """Log one row of `metrics.jsonl`. `kind` is `train` or `eval`."""

    @abc.abstractmethod
    def file(self, name: str, step: int, path: Path, caption: str | None = None) -> None:
        """Log a picture or a video."""

    @abc.abstractmethod
    def close(self, status: str) -> None:
        """End the run as `done`, `failed`, `preempted` (SIGTERM) or `stopped` (Ctrl-C)."""


class Trackers(Tracker):
    """Forwards each call to several trackers, and drops any tracker that fails."""

    def __init__(self) -> None:
        self._trackers: list[Tracker] = []

    def add(self, tracker: Tracker | None) -> None:
        self._trackers += filter(None, [tracker])

    def numbers(self, kind: str, step: int, values: dict[str, float]) -> None:
        self._forward(lambda tracker: tracker.numbers(kind, step, values))

    def file(self, name: str, step: int, path: Path, caption: str | None = None) -> None:
        self._forward(lambda tracker: tracker.file(name, step, path, caption))

    def close(self, status: str) -> None:
        self._forward(lambda tracker: tracker.close(status))

    def _forward(self, call: Callable[[Tracker], None]) -> None:
        for tracker in list(self._trackers):
            try:
                call(tracker)
            except Exception as error:
                warn_of_failure(tracker.name, "stopped taking data", error)
                self._trackers.remove(tracker)
                with contextlib.suppress(Exception):
                    tracker.close("failed")


def warn_of_failure(name: str, what: str, error: Exception) -> None:
    log.warning("%s %s (%s). The run folder still gets everything.", name, what, describe(error))
