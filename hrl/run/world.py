"""The envs that a config describes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from hrl.core.errors import InputError
from hrl.envs.config import TaskConfig
from hrl.envs.make import Env, make_env
from hrl.envs.probe import Findings, probe
from hrl.run.config import Settings


@dataclass(frozen=True)
class World:
    name: str
    kwargs: Mapping[str, Any]
    wrappers: tuple[Mapping[str, Any], ...]
    options: Mapping[str, Any]
    task: TaskConfig

    @classmethod
    def for_training(cls, config: Settings) -> "World":
        if config.env is None:
            raise InputError("no env is named. Add --env, such as --env FetchReach-v4.")
        return cls(
            config.env, config.env_kwargs, config.wrappers, config.reset_options, config.task
        )

    @classmethod
    def for_evaluation(cls, config: Settings) -> "World":
        training, own = cls.for_training(config), config.eval
        if own.env is not None:
            return cls(own.env, own.env_kwargs, config.wrappers, {}, config.task)
        kwargs = {**training.kwargs, **own.env_kwargs}
        return cls(training.name, kwargs, config.wrappers, training.options, config.task)

    def make(self, render: bool = False) -> Env:
        return make_env(self.name, self.kwargs, self.wrappers, render)

    def probe(self) -> Findings:
        return probe(self.make(), self.task, self.options)


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"device: PyTorch finds no {name}. Use device=cpu or device=auto.")
    return device
