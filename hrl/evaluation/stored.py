"""Opening a run to play its policy. Code in its folder runs only if an override names it."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hrl.agent.agent import Agent
from hrl.agent.builder import acting_part, build
from hrl.config.merging import override
from hrl.config.resolve import Overrides, read_overrides
from hrl.config.run import RunConfig, Settings
from hrl.core import code, state
from hrl.core.config import parse
from hrl.core.device import choose_device, working_on
from hrl.core.errors import InputError
from hrl.envs.adapters import gl, ogbench
from hrl.envs.task.env_task import EnvTask
from hrl.evaluation.scoring import fitting_task
from hrl.store import checkpoints
from hrl.store.folder import RunFolder
from hrl.store.policy import load_agent, task_options
from hrl.training.env_factory import EnvFactory


@dataclass(frozen=True)
class StoredRun:
    config: Settings
    agent: Agent
    factory: EnvFactory
    task: EnvTask
    task_options: dict[str, Any]
    """The reset options of the task that the policy was on, in a family."""
    folder: RunFolder

    def learning_agent(self) -> tuple[RunConfig, Agent] | None:
        """The agent of the last checkpoint, where evaluation needs one that can adapt."""
        written = self.folder.config()["agent"]
        if (
            not written.get("phases")
            or (saved := checkpoints.load(self.folder.checkpoints)) is None
        ):
            return None
        for source in self.config.imports:
            code.load(source)
        config = parse(RunConfig, {**self.config.model_dump(mode="json"), "agent": written})
        spec, device = self.task.contract.spec, self.agent.level.device
        agent = build(config.agent, spec, self.task, 1, 0, device)
        state.load(agent, saved["training"]["training"]["agent"]["object"])
        for module in agent.modules():
            state.load(module, saved["training"]["modules"][module.path])
        for module, acting in zip(acting_part(agent.level)[1], self.agent.modules(), strict=True):
            module.load_state_dict(acting.state_dict(acting.training_only))  # it may be the best's
        return config, agent


@contextlib.contextmanager
def open_run(
    path: str | Path, overrides: Overrides = (), filming: bool = False
) -> Iterator[StoredRun]:
    folder, policy = RunFolder.with_policy(path)
    data = folder.config()
    data.pop("agent", None)
    data |= {"device": "cpu", "precision": "float32"}  # those of training may not be to hand
    for key, value in read_overrides(overrides):
        if key.partition(".")[0] == "agent":
            raise InputError(f"{key}: a trained agent cannot be changed. Override its env instead.")
        if key == "precision":
            raise InputError("precision: it is that of updates, and none are made here. Remove it.")
        if key == "imports":
            value = value if isinstance(value, list | tuple) else [value] * (value is not None)
            value = [*(data.get("imports") or ()), *map(_import_now, map(str, value))]
        elif isinstance(value, str) and ".py:" in value:
            value = code.anchor(value, Path.cwd())
            _import_now(value.rpartition(":")[0])
        override(data, key, value)
    config = parse(Settings, data)
    with code.none_from(folder.path), working_on(choose_device(config.device)):
        agent, contract = load_agent(policy, config.device)
        factory = EnvFactory.for_evaluation(config)
        if filming and ogbench.is_id(factory.name):  # its renderer's back end is fixed on import
            gl.choose_backend()
        task = code.importing_if_needed(config.imports, lambda: fitting_task(factory, contract))
        yield StoredRun(config, agent, factory, task, task_options(policy), folder)


def _import_now(source: str) -> str:
    """The user has pointed to it, so it may lie anywhere, even among the run's own copies."""
    code.load(source := code.anchor(source, Path.cwd()))
    return source
