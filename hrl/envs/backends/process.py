"""Workers that are child processes. Observations come through shared memory, the rest as JSON."""

import contextlib
import json
import math
import mmap
import signal
import socket
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector.utils import create_empty_array

from hrl.core import machine
from hrl.core.errors import describe
from hrl.envs.backends.remote import EnvFault, EnvGroup, Worker, WorkerLost, WorkerRequest
from hrl.envs.stacks import copied, rows_of

IN_MEMORY = "/dev/shm" if Path("/dev/shm").is_dir() else None


class ProcessWorker(Worker):
    def __init__(self, recipe: Mapping[str, Any], space: gymnasium.Space[Any], count: int) -> None:
        machine.require_child_processes("collect.backend=process")
        ours, theirs = socket.socketpair()
        # A file with no name is freed by the system, however its processes end.
        with theirs, tempfile.TemporaryFile(dir=IN_MEMORY) as shared:
            shared.truncate(_shared_arrays(space, count, None)[1])
            self._observations = _shared_arrays(space, count, mmap.mmap(shared.fileno(), 0))[0]
            fds = [theirs.fileno(), shared.fileno()]
            self._process = subprocess.Popen(
                machine.child_command(__name__, recipe=recipe, count=count, fds=fds),
                pass_fds=fds,
                env=machine.one_thread_each(),
                stdin=subprocess.DEVNULL,
                start_new_session=True,
            )
        self.connection = Connection(ours.detach())

    def ask(self, request: WorkerRequest) -> None:
        self._request = request
        with contextlib.suppress(OSError):  # `answer` reports a dead worker
            self.connection.send_bytes(_encode(request))

    def answer(self) -> list[tuple[Any, ...]]:
        try:
            reply = _decode(self.connection.recv_bytes())
        except (EOFError, OSError):
            self.stop(gently=True)
            raise WorkerLost(f"died with exit status {self._process.returncode}") from None
        if isinstance(reply, str):
            raise WorkerLost(f"raised {reply}")
        if isinstance(reply, dict):
            raise EnvFault(reply["broken"])
        pairs = zip(self._request["slots"], reply, strict=True)
        return [(copied(rows_of(self._observations, slot)), *rest) for slot, rest in pairs]

    @staticmethod
    def ready(workers: Sequence["ProcessWorker"], seconds: float) -> list[Worker]:
        found = wait([worker.connection for worker in workers], seconds)
        return [worker for worker in workers if worker.connection in found]

    def stop(self, gently: bool) -> None:
        self.connection.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5 if gently else 0)
        self._process.kill()
        self._process.wait()


def serve(job: dict[str, Any]) -> None:
    """Run a worker. It ignores signals, because the training process stops it."""
    machine.follow_parent(job["parent"])
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    connection = Connection(job["fds"][0])
    try:
        group = EnvGroup(job["recipe"], job["count"])
        space = group.backend.envs[0].observation_space
        observations = _shared_arrays(space, job["count"], mmap.mmap(job["fds"][1], 0))[0]
        while True:
            try:
                request = _decode(connection.recv_bytes())
            except EOFError:
                return group.backend.close()
            results = group.handle(request)
            for slot, result in zip(request["slots"], results, strict=True):
                _put(observations, slot, result[0])
            connection.send_bytes(_encode([result[1:] for result in results]))
    except Exception as error:
        reply = {"broken": str(error)} if isinstance(error, EnvFault) else describe(error)
        with contextlib.suppress(OSError):
            connection.send_bytes(_encode(reply))


def _shared_arrays(
    space: gymnasium.Space[Any], count: int, memory: mmap.mmap | None
) -> tuple[Any, int]:
    """Lay out arrays for `count` observations in `memory`. Return them, and their total bytes."""
    used = 0

    def take(shape: tuple[int, ...], dtype: Any) -> Any:
        nonlocal used
        start, used = used, used + 8 * math.ceil(math.prod(shape) * np.dtype(dtype).itemsize / 8)
        return None if memory is None else np.ndarray(shape, dtype, memory, start)

    return create_empty_array(space, count, take), used


def _put(arrays: Any, slot: int, value: Any) -> None:
    if isinstance(arrays, np.ndarray):
        arrays[slot] = np.reshape(value, arrays.shape[1:])
        return
    for key in arrays if isinstance(arrays, dict) else range(len(arrays)):
        _put(arrays[key], slot, value[key])


def _encode(message: Any) -> bytes:
    """Encode a message as JSON. An entry of `info` that is not numbers or text becomes None."""

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
            return {"$numpy": value.dtype.str, "values": value.tolist()}
        return dict(value) if isinstance(value, Mapping) else None

    return json.dumps(message, default=plain, skipkeys=True).encode()


def _decode(message: bytes) -> Any:
    def arrays(node: dict[str, Any]) -> Any:
        return np.array(node["values"], node["$numpy"])[()] if "$numpy" in node else node

    return json.loads(message, object_hook=arrays)
