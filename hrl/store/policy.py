"""The policy folder: `policy.json` and `weights.safetensors`, which hold only what acting needs."""

import contextlib
from pathlib import Path
from typing import Any

import pydantic

from hrl.agent.agent import Agent
from hrl.agent.builder import acting_part
from hrl.agent.config import AgentConfig
from hrl.agent.level import Level
from hrl.core import code, state, state_file
from hrl.core.batch import Batch
from hrl.core.config import parse
from hrl.core.device import choose_device
from hrl.core.errors import InputError
from hrl.core.spaces import Array, Leaf
from hrl.envs.contract.contract import Contract
from hrl.envs.stacks import parts_of
from hrl.envs.task.env_task import EnvTask
from hrl.nets import frozen
from hrl.roles import Task
from hrl.store import checkpoints, files, formats, trust
from hrl.store.folder import RunFolder


class _Description(pydantic.BaseModel):
    """The entries that `policy.json` must have."""

    imports: list[str]
    agent: dict[str, Any]
    contract: dict[str, Any]
    observation: list[dict[str, Any]]


def save(folder: Path, agent: Agent, task: EnvTask, **entries: Any) -> None:
    """Store the modules of `agent` that act.

    `entries` go into `policy.json`: the id of the `run`, its `imports`, the names of the `copies`
    of its files, and the `task_options` that select the current task of a family.
    """
    config, modules = acting_part(agent.level)

    def array_name(keys: list[str]) -> str:
        """Return a name such as `agent.below.learner.actor.layers.0.weight`."""
        is_module = keys[0] == "modules"
        return ".".join([modules[int(keys[1])].path, *keys[2:]] if is_module else keys)

    folder.mkdir(exist_ok=True)
    weights = {
        "modules": [state.save(module, module.training_only) for module in modules],
        "task": {"radius": task.radius, "time_limit": task.time_limit},
    }
    with files.replacing(folder / "weights.safetensors") as partial:
        state_file.write(weights, partial, array_name)
    description = {
        "format": formats.VERSIONS["policy"],
        **entries,
        "agent": config.model_dump(mode="json"),
        "task_facts": task.facts.model_dump(mode="json", exclude_none=True),
        "contract": task.contract.model_dump(mode="json"),
        "observation": [
            {"path": path, "shape": [*map(int, space.shape)], "dtype": space.dtype.name}
            for path, space in parts_of(task.env.observation_space)
            if space.shape is not None and space.dtype is not None and space.dtype.kind in "biuf"
        ],
    }
    files.write_json(folder / "policy.json", description)


def load(run: RunFolder, device: str = "cpu", named: Any = ()) -> tuple[Agent, Contract]:
    """Build the agent of `run.chosen_policy`, with no env. `named` is as for `trust.require`."""
    description, weights = read(run)
    contract, task = parse(Contract, description["contract"]), _NoEnv(**weights["task"])

    def build() -> Agent:
        _ = contract.goal_readers  # may import the user's functions
        for leaf in contract.spec.encoded:
            frozen.check(leaf)
        # Read it again: a migration for a module's class applies only once that is imported.
        config = parse(AgentConfig, describe(run.chosen_policy)["agent"])
        return Agent(Level(config, contract.spec, task, 1, 0, choose_device(device)))

    try:
        agent = trust.build(run, description, named, build)
    except code.Missing as error:
        copies = f" The run keeps a copy under {run.path / 'code'}."
        raise InputError(
            "this policy acts with a network, a module or a goal function of your own, and "
            f"needs its file: {error}{copies * (run.path / 'code').is_dir()}"
        ) from None
    for module, saved in zip(agent.modules(), weights["modules"], strict=True):
        state.load(module, saved, module.training_only)
    return agent, contract


def read(run: RunFolder) -> tuple[dict[str, Any], dict[str, Any]]:
    """The description and the weights of `run.chosen_policy`."""
    try:
        return _read(run.chosen_policy)
    except files.Damaged as error:
        if run.chosen_policy == run.policy and checkpoints.exist(run.checkpoints):
            raise InputError(
                f"{error} Repeat the run's train command, which makes it again from a checkpoint."
            ) from None
        if run.chosen_policy.exists():
            raise
        raise InputError(
            f"{run.path} holds no policy. Name a run folder that has been checkpointed."
        ) from None


def describe(folder: Path) -> dict[str, Any]:
    """The contents of a policy's `policy.json`."""
    return formats.open_json(folder / "policy.json", "policy", _Description)


def observed(run: RunFolder) -> list[Leaf]:
    """The arrays in the observation space of the policy's env, if they were recorded."""
    return [parse(Leaf, x) for x in describe(run.chosen_policy)["observation"]]


def stored_contract(run: RunFolder, named: Any = ()) -> Contract | None:
    """How the run's latest policy reads its env, or None if it has no usable policy."""
    contract = None
    with contextlib.suppress(InputError):
        contract = parse(Contract, describe(run.policy)["contract"])
    if contract is not None and contract.from_data:  # only then are its goal functions called
        trust.require(run, {"contract": contract.model_dump(mode="json")}, named)
    return contract


def is_whole(folder: Path) -> bool:
    """Whether both files of a policy can be read."""
    try:
        _read(folder)
    except files.Damaged:
        return False
    return True


def _read(folder: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    description = describe(folder)
    try:
        weights = state_file.read(folder / "weights.safetensors")
    except InputError as error:
        raise files.Damaged(str(error)) from None
    formats.migrate_states(weights["modules"], description["format"])
    return description, weights


class _NoEnv(Task):
    """The task of a loaded policy, which has no env to compute rewards with."""

    def __init__(self, radius: float | None, time_limit: int | None) -> None:
        self._radius, self.time_limit = radius, time_limit

    @property
    def radius(self) -> float | None:
        return self._radius

    def reward(self, batch: Batch) -> Array:
        raise InputError("a loaded policy has no env, so its modules cannot score while acting.")

    ends = reward
