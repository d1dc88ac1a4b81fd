"""The machine's resources, optional packages, and child processes that end with their parent."""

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
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from hrl.core.errors import InputError

_SYSTEM = os.name
_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_SET_PARENT_DEATH_SIGNAL = 1
_KILL = getattr(signal, "SIGKILL", signal.SIGTERM)
_CHILD = (
    "import importlib, json, sys; job = json.loads(sys.argv[2]); sys.path[:] = job['path']; "
    "importlib.import_module(sys.argv[1]).serve(job)"
)


def cores() -> int:
    """Return the number of usable cores, within the quota of a container or cluster job.

    The variable `HRL_CORES` takes its place. A sweep sets it for each of its runs.
    """
    if (given := os.environ.get("HRL_CORES", "").strip()) and not given.isdecimal():
        raise InputError(f"HRL_CORES is {given!r}. Set it to a number of cores, or unset it.")
    if given:
        return max(int(given), 1)
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = _limits("", "cpu.max") + _limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return max(min([count or 1, *(quota // period for quota, period in quotas)]), 1)


def memory() -> float:
    """Return the usable memory in bytes, within the limit of a container or cluster job."""
    found = _limits("", "memory.max") + _limits("memory", "memory.limit_in_bytes")
    limits = [math.inf, *(limit for (limit,) in found)]
    with contextlib.suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    return min(limits)


def has_child_processes() -> bool:
    """Return whether hrl can start and stop its child processes here. They need POSIX signals."""
    return _SYSTEM != "nt"


def require_child_processes(use: str) -> None:
    if not has_child_processes():
        raise InputError(f"{use} needs Linux or macOS. On Windows, run hrl under WSL.")


def extra(name: str, module: str, use: str) -> ModuleType:
    """Import `module` for the feature `use`, or tell the user to install the extra `name`."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f"{use} needs the `{name}` extra. In a clone of hrl, run: pip install '.[{name}]'. "
            f"Elsewhere, put [{name}] after the wheel's path, or install 'hrl[{name}] @ git+URL'."
        ) from None


@contextlib.contextmanager
def stdout_to(descriptor: int) -> Iterator[None]:
    """Send what Python and C write to standard output in the block to another open file."""

    def flush() -> None:
        sys.stdout.flush()
        if os.name == "posix":  # C has a buffer of its own
            ctypes.CDLL(None).fflush(None)

    flush()
    kept = os.dup(1)
    os.dup2(descriptor, 1)
    try:
        yield
    finally:
        flush()
        os.dup2(kept, 1)
        os.close(kept)


def import_path() -> tuple[str, ...]:
    return tuple(str(Path(entry).absolute()) for entry in sys.path)


def child_command(module: str, **job: Any) -> list[str]:
    """Return a command that calls `module.serve(job)` in a Python with the same import path."""
    job = {"path": import_path(), "parent": os.getpid(), **job}
    return [sys.executable, "-P", "-c", _CHILD, module, json.dumps(job)]


def one_thread_each(threads: int = 1) -> dict[str, str]:
    """Return environment variables that limit a child's numerical libraries to `threads`."""
    names = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    return {**os.environ, **dict.fromkeys(names, str(threads))}


def follow_parent(parent: int, last_signal: int = _KILL) -> None:
    """Send `last_signal` to this process when the process `parent` ends, even by a kill."""
    by_kernel = sys.platform == "linux"  # which works even if an env hangs and holds the GIL
    if by_kernel:
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(last_signal))

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os.kill(os.getpid(), last_signal)

    if not by_kernel or os.getppid() != parent:
        threading.Thread(target=watch, daemon=True).start()


def _limits(controller: str, *names: str) -> list[list[int]]:
    """Read the numbers in the files `names` of this process's control group and its parents.

    `controller` is empty for cgroup v2, and `cpu` or `memory` for v1. A group that sets no limit
    (`max` or `-1`) is left out.
    """
    found = []
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.is_file() else ():
        _, controllers, path = line.split(":", 2)
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents) if controller in controllers.split(",") else ():
            with contextlib.suppress(OSError):
                texts = [(_GROUPS / controller / group / name).read_text() for name in names]
                if all(word.isdecimal() for word in " ".join(texts).split()) and all(texts):
                    found.append([int(word) for word in " ".join(texts).split()])
    return found
