"""Rebuilding the config, env and policy of a stored run, with the user's overrides."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hrl.agent.agent import Agent
from hrl.agent.builder import acting_part, build
from hrl.config.merging import as_list, override
from hrl.config.resolve import Overrides, read_overrides
from hrl.config.run import RunConfig, Settings
from hrl.core import code, secrets, state
from hrl.core.config import parse
from hrl.core.device import choose_device, working_on
from hrl.core.errors import InputError
from hrl.envs.adapters import gl, ogbench
from hrl.envs.config import CollectConfig
from hrl.envs.task.env_task import EnvTask
from hrl.evaluation.scoring import fitting_task
from hrl.store import checkpoints, policy, trust
from hrl.store.folder import RunFolder
from hrl.training.env_factory import EnvFactory


@dataclass(frozen=True)
class StoredRun:
    """A stored policy, ready to play in its env."""

    config: Settings
    agent: Agent
    factory: EnvFactory
    task: EnvTask
    task_options: dict[str, Any]
    """In a family of tasks, the reset options of the task that the policy was last trained on."""
    folder: RunFolder
    changes: dict[str, Any]
    """The overrides that the run was opened with."""

    def learning_agent(self) -> tuple[RunConfig, Agent] | None:
        """Load the last checkpoint's agent for a run with `phases`, whose evaluation trains."""
        if (
            not self.folder.config().get("agent", {}).get("phases")
            or (saved := checkpoints.load(self.folder.checkpoints)) is None
        ):
            return None
        config = run_config(self.folder, self.changes)
        spec, device = self.task.contract.spec, self.agent.level.device
        agent = build(config.agent, spec, self.task, 1, 0, device)
        state.load(agent, saved["training"]["training"]["agent"]["object"])
        for module in agent.modules():
            state.load(module, saved["training"]["modules"][module.path])
        # The policy that was opened may be the best one, which is older than the checkpoint.
        for module, acting in zip(acting_part(agent.level)[1], self.agent.modules(), strict=True):
            module.load_state_dict(acting.state_dict(acting.training_only))
        return config, agent


@contextlib.contextmanager
def open_run(
    path: str | Path, overrides: Overrides = (), filming: bool = False
) -> Iterator[StoredRun]:
    """Build a policy, alone or in a run, and its env. It imports only the code that those need."""
    folder, changes = RunFolder.open(path, policy_only=True), dict(read_overrides(overrides))
    description, data = policy.read(folder)[0], _overridden(folder, changes)
    data.pop("agent", None)
    if not folder.holds_run():
        data["imports"] = data["imports"] or description["imports"]
        if hidden := [key for key, text in trust.texts(data) if secrets.MASK in text]:
            raise InputError(
                f"{folder.name} does not keep the secret in {hidden[0]}. Give it, as in "
                f"{hidden[0]}=VALUE."
            )
    if isinstance(data.get("data"), dict):
        data["data"].pop("transform", None)
    everything = description | data  # so that one refusal lists all of it
    config = parse(Settings, data | {"imports": trust.usable_imports(folder, everything, changes)})
    if config.imports or ":" in f"{config.env}{config.eval.env}":
        # A worker would import every file, and from where it was when the policy was trained.
        config = config.model_copy(update={"collect": CollectConfig(workers=0)})
    with trust.importing(folder, changes), working_on(choose_device(config.device)):
        agent, contract = policy.load(folder, config.device, changes)
        factory = EnvFactory.for_evaluation(config)
        if filming and ogbench.is_id(factory.name):  # its renderer's back end is fixed on import
            gl.choose_backend()
        task = trust.build(folder, data, changes, lambda: fitting_task(factory, contract))
        yield StoredRun(config, agent, factory, task, description["task_options"], folder, changes)


def run_config(folder: RunFolder, changes: dict[str, Any]) -> RunConfig:
    """A run's whole config with `changes`, after importing all of the run's `imports`."""
    trust.require(folder, data := _overridden(folder, changes), changes)
    with code.none_from(folder.path):
        for source in data["imports"]:
            code.load(str(source))
    # Read it again: a migration for a module's class applies only once that is imported.
    return parse(RunConfig, data | {"agent": folder.config().get("agent")})


def _overridden(folder: RunFolder, changes: dict[str, Any]) -> dict[str, Any]:
    """A run's config with `changes`. Files that they name are imported, wherever they are."""
    data = folder.config() | {"device": "cpu", "precision": "float32"}  # there may be no GPU here
    data["imports"] = as_list(data.get("imports") or [])
    for key, value in changes.items():
        if key.partition(".")[0] == "agent":
            raise InputError(f"{key}: a trained agent cannot be changed. Override its env instead.")
        if key == "precision":
            raise InputError("precision: it applies to updates, and none are made here. Remove it.")
        if key == "imports":
            own = [_import_now(str(source)) for source in as_list(value or [])]
            names = {Path(source).name for source in own}  # each replaces its stored namesake
            value = [*(x for x in data["imports"] if Path(str(x)).name not in names), *own]
        elif isinstance(value, str) and ".py:" in value:
            value = code.anchor(value, Path.cwd())
            _import_now(value.rpartition(":")[0])
        override(data, key, value)
    return data


def _import_now(source: str) -> str:
    code.load(source := code.anchor(source, Path.cwd()))
    return source
