"""The whole agent of a run's last checkpoint, for inspecting its networks, values and replay."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import optree
import torch
from torch import nn

from hrl.agent.agent import Agent
from hrl.config.resolve import Overrides, read_overrides
from hrl.core import code
from hrl.core.batch import Batch, Observation
from hrl.core.device import choose_device, working_on
from hrl.core.errors import InputError, RunError, describe
from hrl.core.module import Module
from hrl.core.spaces import Array
from hrl.data.replay import Replay
from hrl.envs.adapters.tensors import on_host
from hrl.envs.contract.contract import Contract
from hrl.evaluation.stored import run_config
from hrl.store import policy
from hrl.store.folder import RunFolder
from hrl.tools.diagnostics import probes
from hrl.tools.diagnostics.networks import networks_of
from hrl.training.step import Training


class LoadedAgent:
    """One level of a trained agent, and through `below` the rest, as `load_agent` returns it.

    An `observation` is one as the env gave it, a list of them, or a batch as a `VectorEnv` gives
    it. `goal` is one goal or N, each as a flat row. A single observation or goal is broadcast.
    The default is the observation's own goal or, at a lower level, the command that the level
    above would give. `info`, one or a list, is for an env that keeps its goal or mask there.
    """

    step: int
    """The run's step at the checkpoint."""
    modules: dict[str, Module]
    """This level's modules by slot, such as `learner`, `link` and `stages.0`."""
    networks: dict[str, nn.Module]
    """This level's networks by slot and attribute, such as `learner.actor`."""
    replay: Replay | None
    """All that this level has stored. An on-policy level keeps only its latest rows."""
    below: "LoadedAgent | None"
    """The level below."""

    def __init__(
        self, agent: Agent, contract: Contract, step: int, above: "LoadedAgent | None" = None
    ) -> None:
        self._agent, self._contract, self._above = agent, contract, above
        self.step, self.modules, self.replay = step, dict(agent.level.modules), agent.level.replay
        self.networks = {
            f"{slot}.{name}": network
            for slot, module in self.modules.items()
            for name, network in networks_of(module).items()
        }
        self.below = None if agent.below is None else LoadedAgent(agent.below, contract, step, self)

    def __repr__(self) -> str:
        networks = ", ".join(self.networks) or "no networks"
        return f"<{self._agent.level.path} at step {self.step:,}: {networks}>"

    @property
    def levels(self) -> "list[LoadedAgent]":
        """This level and all below it, from the top."""
        return [self, *(self.below.levels if self.below else ())]

    def value(self, observation: Any, goal: Any = None, info: Any = None) -> Array:
        """V(s, g) under the best action, [N], in the units of the rewards after any stages.

        With a memory, each observation counts as the first of an episode.
        """
        if not probes.has_values(self._agent):
            known = [x._agent.level.path for x in self.levels if probes.has_values(x._agent)]
            other = f" {known[0]} does: ask `below`." if known else ""
            raise InputError(f"{self._agent.level.policy} learns no values.{other}")
        with probes.undisturbed(self._agent):
            return probes.values(self._agent, *self._rows(observation, goal, info))

    def inputs(self, observation: Any, goal: Any = None, info: Any = None) -> torch.Tensor:
        """What this level's networks take, [N, size]: encoded, normalised and on their device."""
        with probes.undisturbed(self._agent):
            return self._agent.level.inputs(*self._rows(observation, goal, info))

    def transitions(self) -> Batch:
        """A copy of every transition in `replay`: each env's in order, and then a dataset's."""
        if not (replay := self.replay):
            raise InputError(f"{self._agent.level.path} has stored nothing. Ask another level.")
        rows = replay.between(np.zeros_like(replay.head), replay.head)
        return replay.gather(rows[replay.stackable(rows)] if replay.frames > 1 else rows)

    def _rows(self, observation: Any, goal: Any, info: Any) -> tuple[Observation, Array]:
        own: Array | None
        if (above := self._above) is None:
            seen, own = _read(self._contract, *on_host((observation, info)))
        else:
            link, upper = above._agent.level.link, above._rows(observation, None, info)
            assert link is not None
            seen = link.view(*upper)
            own = probes.decide(above._agent, *upper)[1] if goal is None else None
        goals = own if goal is None else self._goals(on_host(goal))
        assert goals is not None
        if 1 not in (len(seen), len(goals)) and len(seen) != len(goals):
            raise InputError(
                f"there are {len(seen)} observations and {len(goals)} goals. Give as many of "
                "each, or one of either."
            )
        first, second = np.broadcast_arrays(np.arange(len(seen)), np.arange(len(goals)))
        return seen[first], goals[second]

    def _goals(self, goal: Any) -> Array:
        path, layout = self._agent.level.path, self._agent.level.spec.goal
        if not layout.size:
            raise InputError(f"{path} has no goals. Leave `goal` out.")
        shapes = [(layout.size,), *[layout.leaves[0].shape] * (len(layout.leaves) == 1)]
        try:
            goals = np.asarray(goal, layout.dtype)
        except (TypeError, ValueError):
            raise InputError(f"a goal of {path} is a row of {layout.size} numbers.") from None
        if goals.shape not in shapes and goals.shape[1:] not in shapes:
            raise InputError(
                f"a goal of {path} has the shape {shapes[-1]}, and these have {goals.shape}."
            )
        return goals.reshape(-1, layout.size)


def load_agent(
    run: str | Path, device: str | torch.device = "cpu", *, overrides: Overrides = ()
) -> LoadedAgent:
    """Load the whole agent of a run's last checkpoint: every level's modules and replay.

    Unlike `load_policy`, it makes one env, reads any dataset, and imports the run's `imports`.
    It writes nothing.

    Args:
        run: A run folder.
        device: Where the networks go, wherever they were trained.
        overrides: Changes to the run's config outside `agent`, such as a `dataset` that has moved,
            or an `env` function that existed only in the process that trained.

    Raises:
        InputError: There is no checkpoint there, or the env or dataset no longer fits it.
    """
    folder, changes = RunFolder.open(run), dict(read_overrides(overrides))
    saved = folder.checkpoint()
    if "num_envs" in changes:
        raise InputError("num_envs: the checkpoint's replay depends on it, so it cannot change.")
    config = run_config(folder, {"device": str(device)} | changes)
    with code.none_from(folder.path), working_on(choose_device(config.device)):
        training = Training(config, like=policy.stored_contract(folder, changes), collects=False)
        training.restore_agent(saved)
    return LoadedAgent(training.agent, training.task.contract, training.step)


def _read(contract: Contract, observation: Any, info: Any) -> tuple[Observation, Array]:
    """Flatten `observation` as a single one if it fits the contract, or else as a batch."""
    errors = []
    for split in (lambda x: [x], _unbatch):
        try:
            rows = split(observation)
            infos = [info or {}] * len(rows) if isinstance(info, Mapping | None) else info
            return contract.read(rows, infos)
        except (LookupError, TypeError, ValueError, RunError) as error:
            errors.append(error)
    raise InputError(
        f"this observation is not like those of the agent's env ({describe(errors[0])}). Pass it "
        "as the env gave it, with the same wrappers."
    )


def _unbatch(batch: Any) -> list[Any]:
    if isinstance(batch, list):
        return batch
    leaves, structure = optree.tree_flatten(batch)
    return [structure.unflatten(row) for row in zip(*leaves, strict=True)]
