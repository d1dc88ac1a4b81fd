"""Learning from a dataset with no env, and playing that policy in an env later.

`Playback` stands in for the env while the contract is worked out, so that a dataset's keys, goals,
images and masks are read exactly as an env's are. No learner ever sees one of its steps.
"""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from hrl.core.batch import take
from hrl.core.errors import InputError, describe
from hrl.core.spaces import Array
from hrl.envs.config import TaskConfig
from hrl.envs.contract.actions import action_parts, counts_of, mask_source
from hrl.envs.contract.contract import Contract, Info, keys_of, reader
from hrl.envs.contract.units import ActionLeaf, ActionUnits, NestedUnits
from hrl.envs.make import Env
from hrl.envs.offline.data_spaces import DataSpaces


class Playback(gymnasium.Env[Any, Any]):
    """Shows the first episodes of a dataset, whatever actions it is given. A seed picks one."""

    def __init__(self, found: DataSpaces, task: TaskConfig) -> None:
        self._data, self._task = found.sample, task
        self.observation_space, self.action_space = found.observation_space(), found.action_space()
        seen, space, goal = self._data.observations, self.observation_space, task.desired_goal
        self._achieved = task.achieved_goal
        if isinstance(seen, dict) and "achieved_goal" in seen:
            self._achieved = self._achieved or "achieved_goal"
        if task.achieved_goal and not goal and "desired_goal" not in getattr(space, "spaces", ()):
            raise InputError(
                f"{found.name} has no desired_goal. Say where the policy will find its goal, as in "
                "task.desired_goal=info.goal. The data need not have it."
            )
        is_key = keys_of(goal) == [goal] and "." not in str(goal)
        if (
            is_key
            and isinstance(space, spaces.Dict)
            and goal not in seen
            and self._achieved in seen
        ):
            space[str(goal)] = space[str(self._achieved)]  # in hindsight, the data needs none

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._episode, self._taken = self._data.episode((seed or 0) % len(self._data.lengths)), 0
        return self._shown()

    def step(self, action: Any) -> Any:
        episode, self._taken = self._episode, self._taken + 1
        reward = 0.0 if episode.rewards is None else float(episode.rewards[self._taken - 1])
        is_last, ends = self._taken == len(episode), bool(episode.terminated[0])
        observation, info = self._shown()
        return observation, reward, is_last and ends, is_last and not ends, info

    def _shown(self) -> tuple[Any, dict[str, Any]]:
        """Where the data has no goal, the one that is achieved stands in."""
        observation = take(self._episode.observations, self._taken)
        info, goal = take(self._episode.infos, self._taken), self._task.desired_goal
        for key in getattr(self.observation_space, "spaces", ()):
            if key not in observation:
                observation[key] = observation[self._achieved]
        if isinstance(goal, str) and goal.startswith("info.") and goal[5:] not in info:
            try:
                info[goal[5:]] = reader(self._achieved)(observation, info)
            except (KeyError, IndexError, TypeError, ValueError) as error:
                raise InputError(
                    f"task.achieved_goal: {self._achieved} cannot be read from the dataset's "
                    f"observations ({describe(error)}). `hrl data info` shows their keys."
                ) from None
        return observation, info


def adopted(stored: Contract, env: Env, task: TaskConfig, observation: Any, info: Info) -> Contract:
    """The contract by which a policy that learned with no env plays in `env`, if it fits.

    The policy keeps the data's encoding and range of actions, on which its networks rest. Only the
    form of the actions, and where `task` says that the goal is, are the env's.
    """
    parts = {tuple(map(str, path)): (path, x) for path, x in action_parts(env.action_space)}
    if parts.keys() != {leaf.keys for leaf in stored.action_leaves}:
        own = ", ".join(".".join(x.keys) or "one array" for x in stored.action_leaves)
        raise _misfit(f"its actions are {env.action_space}, and the data's were {own}")
    leaves = tuple(_in_space(leaf, *parts[leaf.keys]) for leaf in stored.action_leaves)
    fields = {name: getattr(stored, name) for name in Contract.model_fields}
    fields["units"] = NestedUnits(leaves=leaves) if leaves[0].path else leaves[0].units
    if stored.desired_goal is not None:
        fields["desired_goal"] = task.desired_goal or stored.desired_goal
    contract = Contract(**fields)
    masks = dict(info) | (dict(observation) if isinstance(observation, Mapping) else {})
    if stored.action_mask is None and mask_source(task.action_mask, stored.spec.actions, [], masks):
        raise InputError(
            "the env has an action mask, and the policy's dataset had none, so it cannot heed "
            "one. To play it all the same, set task.action_mask=null."
        )
    try:
        contract.read([observation], [info])
        for leaf in stored.spec.pixels.leaves:
            if (shape := np.shape(leaf.pick(observation))) != leaf.shape:
                raise ValueError(f"an image has shape {shape}, not {leaf.shape}")
    except InputError:
        raise
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise _misfit(str(error)) from None
    return contract


def _in_space(leaf: ActionLeaf, path: tuple[int | str, ...], space: Any) -> ActionLeaf:
    """`leaf` with the shape and dtype of `space`, which must hold all of its values."""
    name, (low, high) = ".".join(("action", *leaf.keys)), leaf.bounds
    is_box = isinstance(space, spaces.Box)
    least, most = _range_of(space)
    if len(least) != len(low) or not (is_box or leaf.counts):
        raise _misfit(f"its {name} is {space}, and the data's was {leaf.actions}")
    slack = 1e-4 * (high - low) + 1e-6 * np.abs([low, high]).max(0) * (not leaf.counts)
    if (outside := (low < least - slack) | (high > most + slack)).any():
        i = outside.argmax()
        raise _misfit(
            f"its {name} goes from {least[i]:g} to {most[i]:g}, and the policy's from {low[i]:g} "
            f"to {high[i]:g}"
        )
    first, last = (tuple(x.clip(least, most).tolist()) for x in (low, high))
    units = ActionUnits(
        low=first, high=() if leaf.counts else last, shape=space.shape, dtype=str(space.dtype)
    )
    return ActionLeaf(path=path, actions=leaf.actions, units=units)


def _range_of(space: Any) -> tuple[Array, Array]:
    if isinstance(space, spaces.Box):
        return space.low.ravel().astype(float), space.high.ravel().astype(float)
    first, counts = counts_of(space)
    return first, first + counts - 1


def _misfit(why: str) -> InputError:
    return InputError(
        f"this env does not fit the dataset that the policy learned from: {why}. Choose an env "
        "with the data's spaces."
    )
