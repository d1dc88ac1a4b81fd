"""Saving the pictures, videos and maps of a run. A failure here only gives a warning."""

import logging
from collections.abc import Callable

from hrl.core.errors import describe
from hrl.evaluation.scoring import Evaluation
from hrl.run.trackers.base import Tracker
from hrl.store import files
from hrl.store.folder import RunFolder
from hrl.tools.diagnostics.folder import PAIR, PREFIX, DiagnosticsFolder
from hrl.tools.video import pictures, recording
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


def save_videos(
    training: Training, folder: RunFolder, tracker: Tracker, check: Callable[[], None]
) -> None:
    """Record the exported policy. `run.json` keeps the captions, for a later upload."""
    step = training.step
    wants_pair = training.config.video.failed_and_solved and not _solved_all_or_none(
        training, folder
    )
    video = folder.videos / f"step-{step:09d}.mp4"
    pair = DiagnosticsFolder(folder.path).file(PAIR, step, ".mp4")
    try:
        captions = recording.record(folder.policy, video, {}, check, pair if wants_pair else None)
    except Exception as error:
        log.warning("no video at step %d: %s", step, error)
        return
    folder.note(captions=folder.record.get("captions", {}) | captions)
    for name, path in (("video", video), (PREFIX + PAIR, pair)):
        if path.name in captions:
            tracker.file(name, step, path, captions[path.name])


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
