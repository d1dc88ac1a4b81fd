"""The TensorBoard tracker. It logs metrics and pictures, but no videos and no config."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from hrl.core import machine
from hrl.run.trackers.base import Tracker, warn_of_failure


def require() -> Any:
    return machine.extra("tensorboard", "torch.utils.tensorboard", "log.tensorboard")


def start(folder: Path, step: int) -> Tracker | None:
    try:
        return TensorBoard(folder, step)
    except OSError as error:
        warn_of_failure(TensorBoard.name, "cannot start", error)
        return None


class TensorBoard(Tracker):
    name = "TensorBoard"

    def __init__(self, folder: Path, step: int) -> None:
        """Open the log, and hide what it holds after `step`, which a resumed run logs again."""
        self._writer = require().SummaryWriter(str(folder), purge_step=step + 1, flush_secs=10)

    def numbers(self, kind: str, step: int, values: dict[str, float]) -> None:
        for name, value in values.items():
            self._writer.add_scalar(name, value, step)

    def file(self, name: str, step: int, path: Path, caption: str | None = None) -> None:
        if path.suffix == ".png":
            with Image.open(path) as picture:
                self._writer.add_image(name, np.asarray(picture), step, dataformats="HWC")

    def close(self, status: str) -> None:
        self._writer.close()
