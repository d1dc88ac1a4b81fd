"""Saving the pictures, videos and maps of a run. A failure here only gives a warning."""

import functools
import logging
from collections.abc import Callable
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from hrl.core import machine
from hrl.core.errors import describe
from hrl.evaluation.scoring import Evaluation
from hrl.run.trackers.base import Tracker
from hrl.store import files
from hrl.store.folder import RunFolder
from hrl.tools.diagnostics.folder import PAIR, PREFIX, DiagnosticsFolder
from hrl.tools.video import pictures, recording
from hrl.tools.video.film import Captions
from hrl.training.step import Training

log = logging.getLogger("hrl")


def save_pictures(
    training: Training, evaluation: Evaluation, folder: RunFolder, tracker: Tracker
) -> None:
    step = training.step
    try:
        for name, picture in pictures.draw(training.agent, evaluation, training.phase.options):
            tracker.file(f"pictures/{name}", step, folder.save(picture, name, step))
    except Exception as error:
        log.warning("no picture at step %d: %s", step, describe(error))


class Videos:
    """Records the exported policy. With a spare core, training goes on meanwhile.

    The policy's folder must stay as it is from `start` until `finish`.
    """

    def __init__(self, training: Training, folder: RunFolder, check: Callable[[], None]) -> None:
        self._training, self._folder, self._check = training, folder, check
        self._thread, self._is_closed = ThreadPoolExecutor(1), False
        self._open: tuple[int, Callable[..., Captions], Future[Captions] | None] | None = None

    @property
    def is_open(self) -> bool:
        return self._open is not None

    def start(self, tracker: Tracker) -> None:
        training, folder, self._tracker = self._training, self._folder, tracker
        step, wants_pair = training.step, training.config.video.failed_and_solved
        video, pair = self._paths(step)
        wanted = pair if wants_pair and not _solved_all_or_none(training, folder) else None
        record = functools.partial(recording.record, folder.policy, video, {}, pair=wanted)
        if machine.cores() > training.config.threads:
            self._open = step, record, self._thread.submit(record, self._go_on, in_thread=True)
        else:
            self._open = step, record, None
            self.finish()

    def finish(self, wait: bool = True) -> None:
        """Log the video that was started, if any. `run.json` keeps its caption for an upload."""
        if self._open is None:
            return
        step, record, future = self._open
        while future is not None and not futures.wait([future], 0.05 * wait).done:
            if not wait:
                return
            self._check()
        self._open = None
        try:
            is_made = future and not isinstance(future.exception(), recording.NeedsMainThread)
            captions = future.result() if future and is_made else record(self._check)
        except Exception as error:
            log.warning("no video at step %d: %s", step, error)
            return
        self._folder.note(captions=self._folder.record.get("captions", {}) | captions)
        for name, path in zip(("video", PREFIX + PAIR), self._paths(step), strict=True):
            if path.name in captions:
                self._tracker.file(name, step, path, captions[path.name])

    def close(self) -> None:
        """Give up a video that is not finished."""
        self._open, self._is_closed = None, True
        self._thread.shutdown()

    def _go_on(self) -> None:
        if self._is_closed:
            raise futures.CancelledError

    def _paths(self, step: int) -> tuple[Path, Path]:
        pair = DiagnosticsFolder(self._folder.path).file(PAIR, step, ".mp4")
        return self._folder.videos / f"step-{step:09d}.mp4", pair


def _solved_all_or_none(training: Training, folder: RunFolder) -> bool:
    """Whether an evaluation has just played the video's episodes, and solved all or none."""
    scenario = training.config.video.scenario
    name = f"eval/{scenario}/success" if scenario else "eval/success"
    return any(row["step"] == training.step and row.get(name) in (0, 1) for row in folder.rows())


def save_maps(
    training: Training, evaluation: Evaluation, folder: RunFolder, tracker: Tracker
) -> None:
    step, home = training.step, DiagnosticsFolder(folder.path)
    if not any(agent.level.spec.goal.size for agent in training.agent.levels()):
        return
    try:
        from hrl.tools.diagnostics import maps  # Matplotlib is slow to import

        for name, figure in maps.draw(training.agent, evaluation.walls, step):
            home.path.mkdir(exist_ok=True)
            with files.replacing(path := home.file(name, step, ".png")) as partial:
                figure.savefig(partial, format="png")
            tracker.file(PREFIX + name, step, path)
    except Exception as error:
        log.warning("no map at step %d: %s", step, describe(error))
