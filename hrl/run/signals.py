"""Stopping on SIGTERM or Ctrl-C: after a checkpoint if one can be taken."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from types import FrameType
from typing import NoReturn, Self

from hrl.core.errors import Stopped
from hrl.run import watchdog

GRACE = 20.0
"""The seconds that the current step gets to finish after a signal. Saving has no time limit."""
DUPLICATE_WINDOW = 1.0
"""SIGTERMs within this many seconds count as one, since `timeout` and Slurm send two."""


class Aborted(Stopped):
    """A signal stopped the run at once, with no new checkpoint."""


class StopSignals:
    """Records a first signal for `check` to raise. A second one raises `Aborted` at once.

    `watchdog` sends that second signal after `GRACE`, and kills a run that cannot react to it.
    """

    def __init__(self) -> None:
        self._received: int | None = None
        self._received_at, self._waits = 0.0, True
        self._pipe: int | None = None
        self._undo = contextlib.ExitStack()

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            if os.name == "posix" and not hasattr(sys, "ps1"):  # never kill a prompt or a notebook
                self._start_watchdog()
            for number in (signal.SIGINT, signal.SIGTERM):
                self._undo.callback(signal.signal, number, signal.signal(number, self._note))
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def check(self) -> None:
        """Raise `Stopped` if a signal has come. Call it where a checkpoint can be taken."""
        if self._received is not None:
            self._raise(Stopped(self._received))

    @contextlib.contextmanager
    def at_once(self) -> Iterator[None]:
        """Let a first signal raise `Stopped` inside the block, which must not change any state."""
        self._waits = False
        try:
            self.check()
            yield
        finally:
            self._waits = True

    def _note(self, number: int, frame: FrameType | None) -> None:
        if self._received is None:
            self._received, self._received_at = number, time.monotonic()
            if not self._waits:
                self.check()
        elif number == signal.SIGINT or time.monotonic() - self._received_at > DUPLICATE_WINDOW:
            self._raise(Aborted(self._received))

    def _raise(self, stop: Stopped) -> NoReturn:
        if self._pipe is not None:
            with contextlib.suppress(OSError):
                os.write(self._pipe, bytes([watchdog.STOPPING]))
        raise stop

    def _start_watchdog(self) -> None:
        script = [watchdog.__file__, *map(str, (os.getpid(), GRACE, DUPLICATE_WINDOW))]
        child = subprocess.Popen(
            [sys.executable, "-I", "-S", *script],
            stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True,
        )  # fmt: skip
        self._undo.enter_context(child)
        self._undo.callback(child.kill)
        assert child.stdin is not None
        self._pipe = child.stdin.fileno()
        os.set_blocking(self._pipe, False)
        self._undo.callback(setattr, self, "_pipe", None)
        previous = signal.set_wakeup_fd(self._pipe, warn_on_full_buffer=False)
        self._undo.callback(signal.set_wakeup_fd, previous)


if os.name == "posix":  # signals to a process that an env has forked are not the run's
    os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))
