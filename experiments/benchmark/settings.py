"""What every row of the benchmark is given."""

import os
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    device: str
    peers: list[str]
    turns: int
    quick: bool
    folder: Path
    """An empty folder for the runs."""
    deadline: float
    """The deadline, on the clock of `time.monotonic`."""

    def seconds_left(self) -> float:
        return max(self.deadline - time.monotonic(), 0)

    def cores(self, number: int = 0) -> list[int]:
        """The cores for process `number`: one core, taken in turn, or all of them with a GPU."""
        allowed = sorted(os.sched_getaffinity(0))
        return allowed if self.device == "cuda" else [allowed[-1 - number % len(allowed)]]
