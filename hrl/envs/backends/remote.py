"""Envs in workers. Each worker holds several envs, and is replaced if it dies or hangs."""

import abc
import contextlib
import logging
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from hrl.core import code, machine
from hrl.core.errors import InputError, RunError
from hrl.envs.adapters.checked import add_checks
from hrl.envs.adapters.text import TextInInfo, arrays_only, restore_text
from hrl.envs.backends.base import InProcess, Options, Results, SingleEnvs, cause_of
from hrl.envs.config import CollectConfig
from hrl.envs.make import Env, find_maker, make_tracked
from hrl.envs.stacks import Misfit

STARTUP_SECONDS = 120.0
"""The least time that a new worker gets for its imports and its first answer."""
WorkerRequest = dict[str, Any]
log = logging.getLogger("hrl")


class WorkerLost(Exception):
    """A worker gives no answer. The message says why."""


class EnvFault(RunError):
    """An env in a worker returned invalid values or called `sys.exit`. A restart would not help."""


class EnvGroup:
    """The envs inside one worker. Requests name them by slot, counting from 0."""

    def __init__(self, recipe: Mapping[str, Any], count: int) -> None:
        os.chdir(recipe["folder"])
        sys.path[:] = recipe["path"]
        for source in recipe["imports"]:
            code.load(source)
        if recipe["spec"] is not None:  # the user's script may have registered the id
            with contextlib.suppress(InputError):
                find_maker(recipe["env"][0])  # first, since its imports register ids too
            spec = EnvSpec.from_json(recipe["spec"])
            gymnasium.registry[spec.id] = spec
        envs = [make_tracked(*recipe["env"]) for _ in range(count)]
        if arrays_only(space := envs[0].observation_space) != space:
            envs = [TextInInfo(env) for env in envs]
        for env in envs:
            add_checks(env)
        self.backend = InProcess(envs, recipe["settings"])

    def handle(self, request: WorkerRequest) -> list[tuple[Any, ...]]:
        """Reset or step the envs in a request, and return their results."""
        slots, backend = request["slots"], self.backend
        try:
            if "seeds" in request:
                seeds = dict(zip(slots, request["seeds"], strict=True))
                return list(backend.reset_each(seeds, request["options"]).values())
            backend.send_each(dict(zip(slots, _with_tuples(request["actions"]), strict=True)))
            return list(backend.receive_each(wait_for_all=True).values())
        except (InputError, Misfit, SystemExit) as error:
            raise EnvFault(cause_of(error, "reset" if "seeds" in request else "step")) from None


def _with_tuples(action: Any) -> Any:
    """Restore the tuples of a nested action, which JSON has turned into lists."""
    if isinstance(action, dict):
        return {key: _with_tuples(item) for key, item in action.items()}
    return tuple(map(_with_tuples, action)) if isinstance(action, list) else action


class Worker(abc.ABC):
    """The training process's handle on a worker, which answers one request at a time."""

    @abc.abstractmethod
    def ask(self, request: WorkerRequest) -> None: ...

    @abc.abstractmethod
    def answer(self) -> Sequence[tuple[Any, ...]]:
        """Return the results of a worker that is ready, or raise `WorkerLost` or `EnvFault`."""

    @staticmethod
    @abc.abstractmethod
    def ready(workers: Sequence[Any], seconds: float) -> Sequence["Worker"]:
        """Wait up to `seconds` for any worker, and return all that have answered or died."""

    @abc.abstractmethod
    def stop(self, gently: bool) -> None: ...


class Remote(SingleEnvs):
    """Runs `count` envs with observations in `space`. `start(n)` returns a worker with n envs."""

    def __init__(
        self,
        start: Callable[[int], Worker],
        count: int,
        config: CollectConfig,
        space: gymnasium.Space[Any],
    ) -> None:
        self.count, self._start, self._config, self._space = count, start, config, space
        self._lanes = [x.tolist() for x in np.array_split(range(count), config.worker_count(count))]
        self._workers = [start(len(lanes)) for lanes in self._lanes]
        self._new = set(range(len(self._workers)))
        self._open: dict[int, tuple[list[int], float]] = {}
        """For each worker with an open request: the lanes in it, and the deadline."""
        self._broken: set[int] = set()
        self._restarts = 0

    def reset_each(self, seeds: Mapping[int, int], options: Options) -> Results:
        started: Results = {}
        while left := {lane: seed for lane, seed in seeds.items() if lane not in started}:
            asked = self._ask("seeds", left, options=options and dict(options))
            while pending := asked & self._open.keys():
                started |= self._collect(pending, np.inf)
        self._broken -= set(seeds)
        return started

    def send_each(self, actions: Mapping[int, Any]) -> None:
        self._ask("actions", actions)

    def receive_each(self, wait_for_all: bool) -> Results:
        config, arrived = self._config, Results()
        enough = self.count if wait_for_all else config.wait_for or self.count
        until = time.monotonic() + (np.inf if wait_for_all else config.wait_seconds or np.inf)
        while self._open and len(arrived) < enough and not (arrived and time.monotonic() >= until):
            arrived |= self._collect(set(self._open), until if arrived else np.inf)
        return arrived | (self._collect(set(self._open), 0) if self._open else {})

    def take_broken(self) -> list[int]:
        broken, self._broken = self._broken, set()
        return sorted(broken)

    def close(self) -> None:
        for index, worker in enumerate(self._workers):
            worker.stop(gently=index not in self._open)

    def _ask(self, name: str, values: Mapping[int, Any], **more: Any) -> set[int]:
        asked = set()
        for index, own in enumerate(self._lanes):
            if lanes := [lane for lane in own if lane in values]:
                slots = [lane - own[0] for lane in lanes]
                self._workers[index].ask({"slots": slots, name: [values[x] for x in lanes], **more})
                allowed = max(self._config.hang_after, STARTUP_SECONDS * (index in self._new))
                self._open[index] = lanes, time.monotonic() + allowed
                asked.add(index)
        return asked

    def _collect(self, pending: set[int], until: float) -> Results:
        """Wait for the first answer or deadline, and return all results that have arrived."""
        workers = [self._workers[index] for index in pending]
        until = min(until, *(self._open[index][1] for index in pending))
        ready = workers[0].ready(workers, max(until - time.monotonic(), 0))
        arrived: Results = {}
        for index, worker in zip(pending, workers, strict=True):
            try:
                if worker in ready:
                    results = [restore_text(self._space, result) for result in worker.answer()]
                    arrived |= zip(self._open.pop(index)[0], results, strict=True)
                    self._new.discard(index)
                elif time.monotonic() >= self._open[index][1]:
                    raise WorkerLost(
                        f"gave no answer within collect.hang_after={self._config.hang_after:g}"
                    )
            except WorkerLost as error:
                self._replace(index, str(error))
        return arrived

    def _replace(self, index: int, why: str) -> None:
        self._open.pop(index, None)
        self._workers[index].stop(gently=False)
        if self._restarts >= self._config.restarts:
            raise RunError(
                f"env worker {index} {why}, after {self._restarts} restart(s). Fix the env, or "
                "raise collect.restarts."
            )
        log.warning("env worker %d %s. It is restarted, and its episodes are cut.", index, why)
        self._restarts += 1
        self._workers[index] = self._start(len(self._lanes[index]))
        self._new.add(index)
        self._broken.update(self._lanes[index])


def registration(env: Env) -> str | None:
    """Return the entry of the env's id in Gymnasium's registry as JSON, if JSON can hold it."""
    with contextlib.suppress(AttributeError, KeyError, TypeError, ValueError):
        spec = gymnasium.registry[env.spec.id]  # type: ignore[union-attr]
        if EnvSpec.from_json(text := spec.to_json()) == spec:
            return text
    return None


def recipe(
    env: Env, name: str, kwargs: Any, wrappers: Any, imports: Any, settings: Any
) -> dict[str, Any]:
    """Return everything that a worker needs to make the env, as JSON values."""
    code.require_importable([name, wrappers], "env worker")
    return {
        "env": [name, kwargs, wrappers],
        "spec": registration(env),
        "imports": imports,
        "settings": settings,
        "path": machine.import_path(),
        "folder": str(Path.cwd()),
    }
