"""A stored policy as a function from an env's raw observations to its actions."""

import contextlib
import copy
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hrl.agent.agent import Agent
from hrl.capture.acting import COMPILE_FROM
from hrl.core.batch import Observation
from hrl.core.carry import Carry
from hrl.core.errors import InputError, describe
from hrl.core.spaces import Array, value_under
from hrl.envs.adapters.tensors import on_host
from hrl.envs.contract.contract import Contract
from hrl.envs.stacks import Listed, Stack, VectorStack, rows_of
from hrl.learn.guard import OnlyOwnCode
from hrl.store import policy
from hrl.store.explanations import Explanation
from hrl.store.folder import RunFolder

log = logging.getLogger("hrl")


class TrainedPolicy:
    """A trained policy. Call it with an observation as the env gave it, or a batch of them.

    It returns the best action, in the env's own units. Call `reset` before each episode.
    """

    def __init__(self, agent: Agent, contract: Contract) -> None:
        self._agent, self._contract = agent, contract
        memory = agent.level.config.network.memory
        self._remembers = agent.below is not None or memory is not None or contract.spec.frames > 1
        self._carry, self._compiles = Carry(0), True
        self._private = OnlyOwnCode() if agent.is_built_in() else contextlib.nullcontext()
        self.reset()

    def reset(self, skill: Any = None) -> None:
        """Begin a new episode: forget subgoals, options, memory, frames and any goal from `info`.

        With `skill`, an index or a vector, the top level keeps to that option or skill.
        """
        if (skill is None) == (self._agent.actor.pinned in self._carry.groups):
            self._carry = Carry(0)  # it acts in another way now
        self._skill = None if skill is None else self._checked(skill)
        self._carry.reset(slice(None))
        self._last: tuple[Observation, Array] | None = None

    def __call__(self, observation: Any, info: Mapping[str, Any] | None = None) -> Any:
        """The best action, in the env's own units."""
        if (
            (info is not None and (type(info) is not dict or info))
            or type(observation) is not dict
            or {*map(type, observation.values())} != {np.ndarray}
        ):
            observation, info = on_host((observation, info))
        try:
            count = self._batch_size(observation)
            rows, infos = self._stacks(observation, info or {}, count)
            if len(rows) != self._carry.lanes:
                self._resize(len(rows), is_single=count is None)
            is_first = self._last is None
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
        with self._private:
            if not is_first:
                self._agent.advance(seen, goal, self._carry, self._every, self._none)
            elif self._skill is not None:
                self._agent.pin(self._carry, self._every, np.stack([self._skill] * len(rows)))
            action = self._agent.act(seen, goal, self._carry, self._every)
        action = self._contract.units.convert(action)
        return rows_of(action, 0) if count is None else action

    def probabilities(self, observation: Any, info: Mapping[str, Any] | None = None) -> Array:
        """The probability of each discrete action, [actions] or for a batch [N, actions].

        The options of several choices lie side by side. This method, `log_prob`, `action_values`
        and `value` answer for the next call, and change nothing that the policy remembers. In a
        hierarchy they are those of the lowest level, under the command that it would then have.
        """
        return self._explained(observation, info, Explanation.probabilities)

    def log_prob(
        self, observation: Any, action: Any, info: Mapping[str, Any] | None = None
    ) -> Array:
        """The log-probability, or log-density, of an action in the env's own units."""
        return self._explained(
            observation, info, lambda x: x.log_prob(self._contract, on_host(action))
        )

    def action_values(self, observation: Any, info: Mapping[str, Any] | None = None) -> Array:
        """The Q-value of each discrete action. It is -inf for one that the policy may not take."""
        return self._explained(observation, info, Explanation.action_values)

    def value(self, observation: Any, info: Mapping[str, Any] | None = None) -> Array:
        """The value of the state, if the policy keeps its critic, as DQN and PPO do."""
        return self._explained(observation, info, Explanation.value)

    def _explained(
        self, observation: Any, info: Any, read: Callable[[Explanation], Array]
    ) -> Array:
        """Act with a copy of this policy's memory, and `read` what the lowest level computed."""
        trial, before = copy.copy(self), self._carry
        trial._carry, trial._compiles = Carry(before.lanes), False
        trial._carry.groups = copy.deepcopy(before.groups)
        trial(observation, info)
        assert trial._last is not None
        before = before if before.lanes == trial._carry.lanes else Carry(trial._carry.lanes)
        found = read(Explanation(self._agent, *trial._last, before, trial._carry))
        return found[0] if self._batch_size(on_host(observation)) is None else found

    def _stacks(self, observation: Any, info: Any, count: int | None) -> tuple[Stack, Stack]:
        if count is None:
            return Listed([observation]), Listed([info])
        infos = Listed([_entries(info, i) for i in range(count)] if info else [info] * count)
        if self._contract.action_mask is None:
            return VectorStack(observation, np.arange(count), count), infos
        return Listed([rows_of(observation, i) for i in range(count)]), infos

    def _resize(self, count: int, is_single: bool) -> None:
        if self._last is not None and self._remembers:
            log.warning("the batch has changed its size, so every row's episode begins anew.")
        self._carry, self._last = Carry(count), None
        self._every, self._none = np.ones(count, bool), np.zeros(count, bool)
        if is_single and self._compiles:  # a controller must not stall later, or round otherwise
            self._carry.steps = COMPILE_FROM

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
            tree = value_under(filter(None, str(key).split(".")), observation)
        shape = np.shape(leaf.pick(tree))
        return shape[0] if len(shape) > len(leaf.given.shape) else None


def load_policy(run: str | Path, device: str | torch.device = "cpu") -> TrainedPolicy:
    """Load the policy of a run folder, of `RUN/best`, of a folder alone, or at `hf://OWNER/NAME`.

    It builds no env. A file of your own is imported only if the policy acts with it: a network
    class, a module such as a normalizer, or a function that reads the goal. Its networks run
    on `device`, which may be `cuda` or `auto`, wherever they were trained.

    Raises:
        InputError: There is no usable policy there, or such a file is missing or not trusted.
    """
    return TrainedPolicy(*policy.load(RunFolder.open(run, policy_only=True), str(device)))


def _entries(info: Any, index: int) -> Any:
    """One row of a batch's `info`. A value that is not an array applies to every row."""
    if isinstance(info, Mapping):
        return {key: _entries(item, index) for key, item in info.items()}
    if isinstance(info, tuple):
        return tuple(_entries(item, index) for item in info)
    return info[index] if isinstance(info, np.ndarray) else info
