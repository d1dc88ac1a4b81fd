"""Where a run's time goes."""

import time
from collections import defaultdict

from hrl.core.state import Service


class Stopwatch(Service):
    def __init__(self) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self._last = time.perf_counter()

    def lap(self, name: str) -> None:
        """Count the time since the last lap as spent on `name`."""
        before, self._last = self._last, time.perf_counter()
        self.seconds[name] += self._last - before
