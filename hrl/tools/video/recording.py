"""Making a video in a child process, where no renderer can abort or disturb training."""

import dataclasses
import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from hrl.core import machine
from hrl.core.errors import RunError, describe
from hrl.tools.video.film import Captions, VideoRequest, write_videos

NOT_READY = 3
"""The child's exit status when it could not rebuild the policy and the env."""
TIME_LIMIT = 1800.0
log = logging.getLogger("hrl")


class NeedsMainThread(Exception):
    """No child process can make the video, and a thread would disturb training."""


def record(
    policy: Path,
    out: Path,
    changes: dict[str, Any],
    check: Callable[[], None] = lambda: None,
    pair: Path | None = None,
    in_thread: bool = False,
    goal: Sequence[str] = (),
) -> Captions:
    """Write a video of a stored policy to `out`. Returns how its episodes ended, by file name.

    Args:
        policy: A policy's folder in a run.
        out: An `.mp4`, `.gif` or `.npy` file.
        changes: Overrides of the run's config, by dotted key.
        check: Called while waiting. It may raise to stop the recording.
        pair: A file for a failed episode beside a solved one. It is written if there are both.
        in_thread: Raise `NeedsMainThread` where the video would be made in this process.
        goal: The parts of a goal in place of the env's, as `VideoRequest` takes them.
    """
    out.parent.mkdir(parents=True, exist_ok=True)
    request = VideoRequest(
        str(policy.resolve()),
        str(out.resolve()),
        changes,
        pair=str(pair.resolve()) if pair else None,
        goal=goal,
    )
    status, messages, captions = _in_child(request, check)
    if status == NOT_READY:  # perhaps the env or a module exists only in this process
        if in_thread:
            raise NeedsMainThread
        return write_videos(request, check)
    if status != 0:
        cause = messages[-1] if messages else f"exit status {status}"
        log.warning("recording a drawn view of goal space, since rendering failed (%s).", cause)
        status, messages, captions = _in_child(dataclasses.replace(request, drawn=True), check)
    if status != 0:
        raise RunError(f"cannot record {out}: {messages[-1] if messages else status}")
    for message in messages:
        log.warning("%s", message)
    return captions


def serve(job: dict) -> None:
    """Make the video in the child process. Warnings go to the file `job['messages']`."""
    import torch

    machine.follow_parent(job["parent"])
    torch.set_num_threads(1)
    log.addHandler(logging.FileHandler(job["messages"], encoding="utf-8"))
    started: list[bool] = []
    try:
        captions = write_videos(VideoRequest(**job["request"]), lambda: started.append(True))
        Path(job["messages"]).with_name("captions").write_text(json.dumps(captions))
    except Exception as error:
        log.error("%s", describe(error))
        sys.exit(1 if started else NOT_READY)


def _in_child(request: VideoRequest, check: Callable[[], None]) -> tuple[int, list[str], Captions]:
    """Return the child's exit status, messages and captions. It imports nothing from the run."""
    if not machine.has_child_processes():
        return NOT_READY, [], {}
    inside = Path(request.run).parent
    path = [p for p in sys.path if Path(p).resolve() != inside]
    with tempfile.TemporaryDirectory() as scratch:
        messages = Path(scratch) / "messages"
        messages.touch()
        job = {"request": dataclasses.asdict(request), "path": path, "messages": str(messages)}
        try:
            command = machine.child_command(__name__, **job)
        except TypeError:  # an override holds a function
            return NOT_READY, [], {}
        with subprocess.Popen(
            command,
            env={"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy", **os.environ},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # the parent handles Ctrl-C
        ) as child:
            deadline = time.monotonic() + TIME_LIMIT
            try:
                while child.poll() is None and time.monotonic() < deadline:
                    check()
                    time.sleep(0.05)
            finally:
                child.kill()
        lines = messages.read_text(encoding="utf-8").splitlines()
        captions = messages.with_name("captions")
        return (
            child.returncode,
            lines,
            json.loads(captions.read_text()) if captions.exists() else {},
        )
