"""Opening a run to play its policy. No code that is stored in its folder is ever executed."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from hrl.agent.agent import Agent
from hrl.core import code, yaml_io
from hrl.core.config import parse
from hrl.core.errors import InputError
from hrl.envs.task import EnvTask
from hrl.run.config import Settings
from hrl.run.evaluation import fitting_task
from hrl.run.folder import RunFolder
from hrl.run.policy import load_agent
from hrl.run.resolve import Overrides, override, read_overrides
from hrl.run.world import World


@dataclass(frozen=True)
class StoredRun:
    config: Settings
    agent: Agent
    world: World
    task: EnvTask


@contextlib.contextmanager
def open_run(path: str | Path, overrides: Overrides = ()) -> Iterator[StoredRun]:
    folder = RunFolder.existing(path)
    data = yaml_io.read_file(folder.config_file)
    data.pop("agent", None)
    for key, value in read_overrides(overrides):
        if key.partition(".")[0] == "agent":
            raise InputError(f"{key}: a trained agent cannot be changed. Override its env instead.")
        override(data, key, value)
    config = parse(Settings, data)
    with code.none_from(folder.path):
        agent, contract = load_agent(folder.path)
        world = World.for_evaluation(config)
        try:
            task = fitting_task(world, contract)
        except InputError:  # the user's files are needed only if one of them registers the env
            for source in config.imports:
                code.load(source)
            task = fitting_task(world, contract)
        yield StoredRun(config, agent, world, task)
