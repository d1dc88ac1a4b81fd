"""The envs that a config describes."""

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from hrl.core.errors import InputError
from hrl.envs.adapters.team import Team
from hrl.envs.adapters.vector import FirstOf
from hrl.envs.backends import actors, remote
from hrl.envs.backends.base import Backend
from hrl.envs.backends.process import ProcessWorker
from hrl.envs.backends.teams import in_process
from hrl.envs.backends.vector import Vectored
from hrl.envs.config import TaskConfig
from hrl.envs.contract.probe import Findings, probe
from hrl.envs.make import Env, make_env, make_vector
from hrl.run.config import Settings


@dataclass(frozen=True)
class EnvFactory:
    name: str
    kwargs: Mapping[str, Any]
    wrappers: tuple[Mapping[str, Any], ...]
    options: Mapping[str, Any]
    task: TaskConfig

    @classmethod
    def for_training(cls, config: Settings) -> "EnvFactory":
        if config.env is None:
            raise InputError("no env is named. Add --env, such as --env FetchReach-v4.")
        return cls(
            config.env, config.env_kwargs, config.wrappers, config.reset_options, config.task
        )

    @classmethod
    def for_evaluation(cls, config: Settings) -> "EnvFactory":
        training, own = cls.for_training(config), config.eval
        if own.env is not None:
            return cls(own.env, own.env_kwargs, config.wrappers, {}, config.task)
        kwargs = {**training.kwargs, **own.env_kwargs}
        return cls(training.name, kwargs, config.wrappers, training.options, config.task)

    def make(self, render: bool = False) -> Env:
        return make_env(self.name, self.kwargs, self.wrappers, render)

    def check_backend(self, config: Settings, probed: Env) -> None:
        if config.collect.has_workers and isinstance(probed, FirstOf):
            raise InputError(f"{self.name} is a VectorEnv already. Set collect.backend=vector.")
        if config.collect.backend != "local" and isinstance(probed, Team):
            raise InputError("PettingZoo envs run in this process. Set collect.backend=local.")
        if config.collect.backend == "ray":
            actors.require()

    def backend(self, config: Settings, probed: Env, stack: contextlib.ExitStack) -> Backend:
        """The envs to train in. `stack` closes them."""
        own, count, made = config.collect, config.num_envs, (self.name, self.kwargs, self.wrappers)
        self.check_backend(config, probed)
        backend: Backend
        if own.has_workers:
            recipe = remote.recipe(*made, config.imports)
            start: Any = functools.partial(ProcessWorker, recipe, probed.observation_space)
            if own.backend == "ray":
                stack.enter_context(actors.cluster(own.address))
                start = functools.partial(actors.ActorWorker, recipe)
            backend = remote.Remote(start, count, own)
        elif own.backend == "vector" or isinstance(probed, FirstOf):
            backend = Vectored(make_vector(*made, count))
        else:
            backend = in_process([self.make() for _ in range(count)])
        stack.callback(backend.close)
        return backend

    def probe(self) -> Findings:
        return probe(self.make(), self.task, self.options)


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"device: PyTorch finds no {name}. Use device=cpu or device=auto.")
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)  # graphs are captured on the current one
    return device
