"""What this process may use of its machine, and child processes that do not outlive it."""

import contextlib
import ctypes
import importlib
import json
import math
import os
import signal
import sys
import threading
import time
from pathlib import Path
from types import ModuleType
from typing import Any

from hrl.core.errors import InputError

_SET_PARENT_DEATH_SIGNAL = 1
_KILL = getattr(signal, "SIGKILL", signal.SIGTERM)
_CHILD = (
    "import importlib, json, sys; job = json.loads(sys.argv[2]); sys.path[:] = job['path']; "
    "importlib.import_module(sys.argv[1]).serve(job)"
)


def cores() -> int:
    """Those that this process may run on, within its container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for text in _limits("cpu.max"):
        with contextlib.suppress(ValueError):
            quota, period = map(int, text.split())
            count = min(count or 1, quota // period)
    return max(count or 1, 1)


def memory() -> float:
    """In bytes, within the limit of its container or cluster job."""
    limits = [math.inf, *(int(text) for text in _limits("memory.max") if text.isdecimal())]
    with contextlib.suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    return min(limits)


def extra(name: str, module: str, use: str) -> ModuleType:
    """Import what an optional feature needs."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f"{use} needs the `{name}` extra. In a clone of hrl, run: pip install '.[{name}]'"
        ) from None


def import_path() -> tuple[str, ...]:
    return tuple(str(Path(entry).absolute()) for entry in sys.path)


def child_command(module: str, **job: Any) -> list[str]:
    """Starts a Python that imports as this one does, and calls the module's `serve(job)`."""
    job = {"path": import_path(), "parent": os.getpid(), **job}
    return [sys.executable, "-P", "-c", _CHILD, module, json.dumps(job)]


def one_thread_each(threads: int = 1) -> dict[str, str]:
    """An environment in which numerical libraries do not each take every core."""
    names = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    return {**os.environ, **dict.fromkeys(names, str(threads))}


def follow_parent(parent: int, last_signal: int = _KILL) -> None:
    """Have this process get a signal when its parent is gone, however that went."""
    by_kernel = sys.platform == "linux"  # which works even if an env hangs and holds the GIL
    if by_kernel:
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(last_signal))

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os.kill(os.getpid(), last_signal)

    if not by_kernel or os.getppid() != parent:
        threading.Thread(target=watch, daemon=True).start()


def _limits(name: str) -> list[str]:
    """One limit of this process's control group, and of each group above it."""
    found = []
    with contextlib.suppress(OSError):
        own = Path(Path("/proc/self/cgroup").read_text().rpartition("::")[2].strip().lstrip("/"))
        for group in (own, *own.parents):
            with contextlib.suppress(OSError):
                found.append(Path("/sys/fs/cgroup", group, name).read_text().strip())
    return found
