"""Building C++ into a library with Clang, from the `ziglang` wheel, and keeping it on disk.

The compiler runs in a child process, so a run holds none of its memory.
"""

import contextlib
import ctypes
import functools
import hashlib
import importlib.metadata
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

import platformdirs
import torch

from hrl.core.errors import describe

_FLAGS = (
    "-std=c++20 -O2 -g0 -shared -fPIC -nostdlib -fno-exceptions -fno-stack-protector "
    "-fno-math-errno -ffp-contract=fast -fwrapv -w"
)
_CPUS = {"AVX512": "-mcpu=x86_64_v4 -mprefer-vector-width=512", "AVX2": "-mcpu=x86_64_v3"}
"""Code is built for a class of CPU, so that a run keeps its rounding on a similar machine."""


class Unavailable(Exception):
    """This machine cannot compile or load a library, for the reason in the message."""


@functools.cache
def load(program: str) -> ctypes.CDLL:
    """Return the library of `kernels.h` followed by `program`, from the cache if it is there."""
    source = Path(__file__).with_name("kernels.h").read_text() + program
    cpu = _CPUS.get(torch.backends.cpu.get_cpu_capability(), "-mcpu=baseline")
    try:
        library = _cached_or_built(source, f"{_FLAGS} {cpu}")
    except (OSError, ImportError) as error:
        raise Unavailable(describe(error)) from error
    with contextlib.suppress(AttributeError):  # a PyTorch without OpenMP leaves it one thread
        openmp = ctypes.CDLL(torch._C.__file__)
        for ours, theirs in (("threads", "omp_get_max_threads"), ("parallel", "GOMP_parallel")):
            pointer = ctypes.cast(openmp[theirs], ctypes.c_void_p)
            ctypes.c_void_p.in_dll(library, ours).value = pointer.value
    return library


def _cached_or_built(source: str, flags: str) -> ctypes.CDLL:
    """Load or build a library. A cached file ends with its hash, as a damaged one would crash."""
    recipe = importlib.metadata.version("ziglang"), sys.platform, platform.machine(), flags, source
    name = hashlib.sha256(repr(recipe).encode()).hexdigest()[:32] + ".so"
    cached = platformdirs.user_cache_path("hrl") / "kernels" / name
    with contextlib.suppress(OSError):
        content = cached.read_bytes()
        if content == _signed(content[:-32]):
            return ctypes.CDLL(str(cached))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        built = _build(source, flags, Path(folder) / name)
        with contextlib.suppress(OSError):  # without a cache, each run compiles for itself
            cached.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=cached.parent, delete=False) as file:
                file.write(_signed(built.read_bytes()))
            Path(file.name).replace(cached)
            return ctypes.CDLL(str(cached))
        return ctypes.CDLL(str(built))


def _signed(content: bytes) -> bytes:
    return content + hashlib.sha256(content).digest()


def _build(source: str, flags: str, out: Path) -> Path:
    out.with_suffix(".cpp").write_text(source)
    command = [sys.executable, "-P", "-m", "ziglang", "cc", *flags.split()]
    command += [str(out.with_suffix(".cpp")), "-o", str(out)]
    scratch = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(out.parent))
    # In a session of its own, it outlives a Ctrl-C, after which the run still ends its update.
    done = subprocess.run(
        command, env=os.environ | scratch, capture_output=True, text=True, start_new_session=True
    )
    if done.returncode:
        errors = [line for line in done.stderr.splitlines() if "error" in line]
        raise Unavailable(f"the compiler failed: {(errors or [done.stderr.strip()])[0]}")
    return out
