"""The exported policy: what acting needs, and nothing else."""

import contextlib
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pydantic
import torch

import hrl.modules  # noqa: F401  (registers the built-in modules)
from hrl.agent.agent import Agent
from hrl.agent.builder import acting_part
from hrl.agent.config import AgentConfig
from hrl.agent.level import Level
from hrl.core import code, state, state_file
from hrl.core.batch import Batch, Observation
from hrl.core.carry import Carry
from hrl.core.config import parse
from hrl.core.device import choose_device
from hrl.core.errors import InputError, describe
from hrl.core.spaces import Array, Leaf
from hrl.envs.adapters.tensors import on_host
from hrl.envs.contract.contract import Contract
from hrl.envs.stacks import parts_of
from hrl.roles import Task
from hrl.store import checkpoints, files, formats
from hrl.training.step import Training

log = logging.getLogger("hrl")


class TrainedPolicy:
    """A trained policy. Call it with an observation as the env gave it, or a batch of them.

    It returns the best action, in the env's own units. Call `reset` before each episode.
    """

    def __init__(self, agent: Agent, contract: Contract) -> None:
        self._agent, self._contract = agent, contract
        memory = agent.level.config.network.memory
        self._remembers = agent.below is not None or memory is not None or contract.spec.frames > 1
        self.reset()

    def reset(self, skill: Any = None) -> None:
        """Begin a new episode: forget subgoals, options, memory, frames and any goal from `info`.

        With `skill`, an index or a vector, the top level keeps to that option or skill.
        """
        self._skill = None if skill is None else self._checked(skill)
        self._carry = Carry(0)
        self._last: tuple[Observation, Array] | None = None

    def __call__(self, observation: Any, info: Mapping[str, Any] | None = None) -> Any:
        """The best action, in the env's own units."""
        observation, info = on_host((observation, info))
        try:
            count = self._batch_size(observation)
            rows, infos = [observation], [info or {}]
            if count is not None:
                rows = [_row(observation, i) for i in range(count)]
                infos = [_entries(info or {}, i) for i in range(count)]
            if len(rows) != self._carry.lanes:
                if self._carry.lanes and self._remembers:
                    log.warning(
                        "the batch has changed its size, so every row's episode begins anew."
                    )
                self.reset(self._skill)
            seen, goal = self._last = self._contract.read(rows, infos, self._last)
        except InputError:
            raise
        except (KeyError, IndexError, TypeError, ValueError) as error:
            if not isinstance(info, Mapping | None):
                raise InputError(
                    "the second argument must be the env's `info`, a dict. To pursue another goal, "
                    'put it where the env puts its own: `observation | {"desired_goal": goal}`.'
                ) from None
            raise InputError(
                f"this observation is not like those of the policy's env ({describe(error)}). "
                "Pass it as the env gave it, with the same wrappers."
            ) from None
        lanes = np.arange(len(rows))
        if self._carry.lanes:
            self._agent.advance(seen, goal, self._carry, lanes)
        else:
            self._carry = Carry(len(rows))
            if self._skill is not None:
                self._agent.pin(self._carry, lanes, np.stack([self._skill] * len(rows)))
        action = self._agent.act(seen, goal, self._carry, lanes, np.zeros(len(rows), bool))
        action = self._contract.units.convert(action)
        return _row(action, 0) if count is None else action

    def _checked(self, skill: Any) -> Array:
        link, value = self._agent.level.link, np.asarray(skill)
        if link is None or not link.names_behaviour:
            raise InputError("this policy has no options or skills. Call reset() with nothing.")
        size = link.actions.size
        if not link.actions.discrete:
            if value.shape != (size,) or value.dtype.kind not in "iuf":
                raise InputError(f"the skill must be a vector of {size} numbers, not {skill!r}.")
            return value.astype(np.float32)
        if value.shape or value.dtype.kind not in "iu" or not 0 <= value < size:
            raise InputError(f"the skill must be an index from 0 to {size - 1}, not {skill!r}.")
        return value

    def _batch_size(self, observation: Any) -> int | None:
        spec, source = self._contract.spec, self._contract.achieved_goal
        if leaves := spec.state.leaves + spec.pixels.leaves:
            leaf, tree = leaves[0], observation
        else:
            leaf = spec.goal.leaves[0]
            key = source[0] if isinstance(source, tuple) else source
            path = tuple(filter(None, str(key).split(".")))
            tree = type(leaf)(path=path, shape=()).pick(observation)
        shape = np.shape(leaf.pick(tree))
        return shape[0] if len(shape) > len(leaf.shape) else None


def load_policy(run: str | Path, device: str | torch.device = "cpu") -> TrainedPolicy:
    """Load the policy of a run folder, of `RUN/best`, or of a `policy` folder alone.

    It builds no env. A file of your own is imported only if the policy acts with it: a network
    class, a module such as a normalizer, or a function that reads the goal. Its networks run
    on `device`, which may be `cuda` or `auto`, wherever they were trained.

    Raises:
        InputError: There is no whole policy there, or such a file is missing.
    """
    return TrainedPolicy(*load_agent(Path(run).expanduser(), str(device)))


def export(training: Training, folder: Path) -> None:
    config, modules = acting_part(training.agent.level)
    task = {"radius": training.task.radius, "time_limit": training.task.time_limit}

    def readable(keys: list[str]) -> str:
        """As in `agent.below.learner.actor.layers.0.weight`."""
        is_module = keys[0] == "modules"
        return ".".join([modules[int(keys[1])].path, *keys[2:]] if is_module else keys)

    folder.mkdir(exist_ok=True)
    with files.replacing(folder / "weights.safetensors") as partial:
        states = [state.save(module, module.training_only) for module in modules]
        state_file.write({"modules": states, "task": task}, partial, readable)
    description = {
        "format": formats.VERSIONS["policy"],
        "imports": training.config.imports,
        "task_options": dict(training.phase.options),
        "agent": config.model_dump(mode="json"),
        "task_facts": training.task.facts.model_dump(mode="json", exclude_none=True),
        "contract": training.task.contract.model_dump(mode="json"),
        "observation": [
            {"path": path, "shape": [*map(int, space.shape)], "dtype": space.dtype.name}
            for path, space in parts_of(training.task.env.observation_space)
            if space.shape is not None and space.dtype is not None and space.dtype.kind in "biuf"
        ],
    }
    files.write_json(folder / "policy.json", description)


def task_options(folder: Path) -> dict[str, Any]:
    """In a family of tasks, the reset options of the one that the exported policy was on."""
    return _describe(folder)["task_options"]


def observed(run: Path) -> list[Leaf]:
    """The arrays in the observation space of a policy's env. Older policies list none."""
    return [parse(Leaf, x) for x in _describe(_folder_of(run))["observation"]]


def stored_contract(folder: Path) -> Contract | None:
    """How the exported policy reads its env, or None if that cannot be told."""
    with contextlib.suppress(InputError):
        return parse(Contract, _describe(folder)["contract"])
    return None


def is_whole(folder: Path) -> bool:
    try:
        _read(folder)
    except files.Damaged:
        return False
    return True


class _Description(pydantic.BaseModel):
    imports: list[str]
    agent: dict[str, Any]
    contract: dict[str, Any]
    observation: list[dict[str, Any]]


def _folder_of(run: Path) -> Path:
    is_policy = (run / "policy.json").is_file() or (run.name == "policy" and not run.exists())
    return run if is_policy or (run / "weights.safetensors").is_file() else run / "policy"


def _describe(folder: Path) -> dict[str, Any]:
    return formats.open_json(folder / "policy.json", "policy", _Description)


def _read(folder: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    description = _describe(folder)
    try:
        weights = state_file.read(folder / "weights.safetensors")
    except InputError as error:
        raise files.Damaged(str(error)) from None
    formats.migrate_states(weights["modules"], description["format"])
    return description, weights


def load_agent(run: Path, device: str = "cpu") -> tuple[Agent, Contract]:
    """The acting part of an agent, from a run folder or a policy folder."""
    folder = _folder_of(run)
    try:
        description, weights = _read(folder)
    except files.Damaged as error:
        if folder.name == "policy" and checkpoints.exist(folder.parent / "checkpoints"):
            raise InputError(
                f"{error} Repeat the run's train command, which makes it again from a checkpoint."
            ) from None
        if folder.exists():
            raise
        raise InputError(
            f"{run} holds no policy. Name a run folder that has been checkpointed."
        ) from None
    is_in_run = any((folder.parent / name).exists() for name in ("run.json", "checkpoints"))
    with code.none_from(folder.parent if is_in_run else folder):
        contract, task = parse(Contract, description["contract"]), _NoEnv(**weights["task"])

        def build() -> Agent:
            _ = contract.goal_readers  # may import the user's functions
            # Read again, since migrations can only now see the classes that were imported.
            config = parse(AgentConfig, _describe(folder)["agent"])
            return Agent(Level(config, contract.spec, task, 1, 0, choose_device(device)))

        try:
            agent = code.importing_if_needed(description["imports"], build)
        except code.Missing as error:
            copies = f" The run keeps a copy under {folder.parent / 'code'}."
            raise InputError(
                "this policy acts with a network, a module or a goal function of your own, and "
                f"needs its file: {error}{copies * (folder.parent / 'code').is_dir()}"
            ) from None
    for module, saved in zip(agent.modules(), weights["modules"], strict=True):
        state.load(module, saved, module.training_only)
    return agent, contract


class _NoEnv(Task):
    """What is left of the task where there is no env to score with."""

    def __init__(self, radius: float | None, time_limit: int | None) -> None:
        self._radius, self.time_limit = radius, time_limit

    @property
    def radius(self) -> float | None:
        return self._radius

    def reward(self, batch: Batch) -> Array:
        raise InputError("a loaded policy has no env, so its modules cannot score while acting.")

    ends = reward


def _row(tree: Any, index: int) -> Any:
    if isinstance(tree, Mapping):
        return {key: _row(item, index) for key, item in tree.items()}
    return tuple(_row(item, index) for item in tree) if isinstance(tree, tuple) else tree[index]


def _entries(info: Any, index: int) -> Any:
    """One row of a batch's `info`. What is no array holds for every row."""
    if isinstance(info, Mapping):
        return {key: _entries(item, index) for key, item in info.items()}
    if isinstance(info, tuple):
        return tuple(_entries(item, index) for item in info)
    return info[index] if isinstance(info, np.ndarray) else info
