"""Workers that are Ray actors, and joining or starting a Ray cluster."""

import contextlib
import importlib
import logging
import os
import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hrl.core import machine
from hrl.core.errors import InputError, describe
from hrl.envs.backends.remote import EnvFault, EnvGroup, Worker, WorkerLost, WorkerRequest
from hrl.envs.stacks import copied

BEYOND_LOOPBACK = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
"""With 0, Ray listens only on loopback. Despite its name, the variable applies on Linux too."""
NO_HTTP = {"http_proxy": "http://", "no_proxy": "localhost,127.0.0.1"}


def require() -> Any:
    return machine.extra("ray", "ray", "Ray")


@contextlib.contextmanager
def cluster(address: str | None) -> Iterator[Any]:
    """Yield Ray, using its open connection, the cluster at `address`, or a new one on loopback."""
    address = address or os.environ.get("RAY_ADDRESS")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if address is None:
        os.environ.setdefault(BEYOND_LOOPBACK, "0")
    ray = require()
    if ray.is_initialized():
        yield ray
        return
    handler = signal.getsignal(signal.SIGTERM)
    try:
        if address is None:
            _start(ray)
        else:
            ray.init(address, logging_level=logging.ERROR)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"cannot reach Ray at {address}: {describe(error)}") from None
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)  # Ray's own would exit with no checkpoint
    try:
        yield ray
    finally:
        ray.shutdown()


def _start(ray: Any) -> None:
    """Start a local cluster that contacts no cloud metadata server.

    Ray asks those servers where it runs, even with usage statistics off. An invalid proxy makes the
    requests fail before they connect. Workers get the real proxy settings.
    """
    before = {name: os.environ.get(name) for name in NO_HTTP}
    os.environ.update(NO_HTTP)
    # Ray reads this switch when it is imported, which may have been earlier.
    constants = importlib.import_module("ray._private.ray_constants")
    constants.ENABLE_RAY_CLUSTER = constants.env_bool(BEYOND_LOOPBACK, False)  # type: ignore[attr-defined]
    try:
        ray.init(
            "local",
            num_cpus=machine.cores(),
            include_dashboard=False,
            logging_level=logging.ERROR,
            runtime_env={"env_vars": {name: value or "" for name, value in before.items()}},
        )
    finally:
        for name, value in before.items():
            del os.environ[name]
            os.environ.update({} if value is None else {name: value})


class ActorWorker(Worker):
    """A worker that Ray ends when the process that made it is gone."""

    def __init__(self, recipe: Mapping[str, Any], count: int) -> None:
        actor = require().remote(num_cpus=0, scheduling_strategy="SPREAD")(EnvGroup)
        self._actor = actor.remote(recipe, count)

    def ask(self, request: WorkerRequest) -> None:
        self.pending = self._actor.handle.remote(request)

    def answer(self) -> list[tuple[Any, ...]]:
        try:
            results = require().get(self.pending)
        except require().exceptions.RayError as error:
            cause = getattr(error, "cause", None)
            if isinstance(cause, EnvFault):
                raise cause from None
            raise WorkerLost("died" if cause is None else f"raised {describe(cause)}") from None
        return [(copied(result[0]), *result[1:]) for result in results]

    @staticmethod
    def ready(workers: Sequence["ActorWorker"], seconds: float) -> list[Worker]:
        pending = [worker.pending for worker in workers]
        require().wait(pending, timeout=seconds)
        found, _ = require().wait(pending, num_returns=len(pending), timeout=0)
        return [worker for worker in workers if worker.pending in found]

    def stop(self, gently: bool) -> None:
        require().kill(self._actor)
