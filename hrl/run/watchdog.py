"""A small process that ends a run which cannot answer a signal.

Python runs a signal's handler only between bytecodes, so never while an env hangs in compiled
code, and no thread runs either if that code holds the GIL. But each signal's number is still
written to the wake-up file, which is this script's standard input.

Usage: `python watchdog.py PID GRACE DUPLICATE_WINDOW`. See `signals.py` for the last two.
"""

import os
import select
import signal
import sys
import time

STOPPING = 0
"""The run writes this byte when it raises `Stopped`."""
REACT_SECONDS, EXIT_SECONDS = 3.0, 15.0
"""After a second signal, the time that a run has to react, and then to exit."""


def _wait(wanted: tuple[int, ...], seconds: float | None = None) -> int | None:
    """Return the next `wanted` byte, or None if time runs out. Exit if the run has ended."""
    end = time.monotonic() + (seconds or 0)
    while select.select([0], [], [], seconds and max(end - time.monotonic(), 0))[0]:
        if not (byte := os.read(0, 1)):
            sys.exit()
        if byte[0] in wanted:
            return byte[0]
    return None


def _watch(run: int, grace: float, duplicate_window: float) -> None:
    def send(number: int) -> None:
        if os.getppid() == run:
            os.kill(run, number)

    stops = (signal.SIGINT, signal.SIGTERM)
    for number in stops:  # a scheduler may signal every process of the job
        signal.signal(number, signal.SIG_IGN)
    first, began, is_saving = _wait(stops) or 0, time.monotonic(), False
    while True:
        byte = _wait((*stops, STOPPING), None if is_saving else grace)
        if byte == STOPPING:
            is_saving = True
        elif byte is None:
            send(first)
            break
        elif byte == signal.SIGINT or time.monotonic() - began > duplicate_window:
            break
    if _wait((STOPPING,), REACT_SECONDS) == STOPPING:
        _wait((), EXIT_SECONDS)
    try:
        print(
            f"hrl: stopped by force after signal {first}: the run does not respond. Perhaps "
            "its env hangs. The same command resumes from the last checkpoint.",
            file=sys.stderr, flush=True,
        )  # fmt: skip
    finally:
        send(signal.SIGKILL)


if __name__ == "__main__":
    _watch(int(sys.argv[1]), float(sys.argv[2]), float(sys.argv[3]))
