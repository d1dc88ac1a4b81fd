"""Learning from a dataset with no env, and running that policy in an env later.

`Playback` stands in for the env while the contract is inferred, so that a dataset's keys, goals,
images and masks are read exactly like an env's. No learner ever sees its steps.
"""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from hrl.core.batch import take
from hrl.core.errors import InputError, describe
from hrl.core.spaces import Actions, Array
from hrl.envs.config import TaskConfig
from hrl.envs.contract.actions import action_parts, counts_of, mask_source
from hrl.envs.contract.contract import Contract, Info, keys_of, reader
from hrl.envs.contract.units import ActionLeaf, ActionUnits, NestedUnits
from hrl.envs.make import Env
from hrl.envs.offline.data_spaces import DataSpaces


class Playback(gymnasium.Env[Any, Any]):
    """Replays the first episodes of a dataset and ignores actions. The seed picks the episode."""

    def __init__(self, found: DataSpaces, task: TaskConfig, stored: Contract | None = None) -> None:
        """`stored` is the contract of the run that is being resumed, if any."""
        self._data, self._task, self._found, self.stored = found.sample, task, found, stored
        self.observation_space, self.action_space = found.observation_space(), found.action_space()
        recorded, space, goal = self._data.observations, self.observation_space, task.desired_goal
        self._achieved = task.achieved_goal
        if isinstance(recorded, dict) and "achieved_goal" in recorded:
            self._achieved = self._achieved or "achieved_goal"
        if task.achieved_goal and not goal and "desired_goal" not in getattr(space, "spaces", ()):
            raise InputError(
                f"{found.name} has no desired_goal. Say where the policy will find its goal, as in "
                "task.desired_goal=info.goal. The data need not have it."
            )
        is_key = keys_of(goal) == [goal] and "." not in str(goal)
        has_keys = is_key and isinstance(space, spaces.Dict)
        if has_keys and goal not in recorded and self._achieved in recorded:  # hindsight fills it
            space[str(goal)] = space[str(self._achieved)]  # type: ignore[index]

    def refine(self, contract: Contract) -> Contract:
        """Mark a contract as inferred from data, and drop the action ids that the data lacks."""
        leaves = contract.action_leaves
        # A resumed run keeps the actions that its networks were built for.
        if self.stored is None or any(x.units.ids for x in self.stored.action_leaves):
            leaves = tuple(map(self._without_gaps, leaves))
        return _with_actions(contract, leaves, from_data=True)

    def _without_gaps(self, leaf: ActionLeaf) -> ActionLeaf:
        ids = self._found.action_ids.get(key := "/".join(["actions", *leaf.keys]), [])
        counts = tuple(map(len, ids))
        if not ids or counts == leaf.counts or self._found.mask_width(key):
            return leaf
        actions = Actions(size=sum(counts), discrete=True, parts=leaf.actions.parts and counts)
        units = ActionUnits.model_validate(dict(leaf.units) | {"ids": [x.tolist() for x in ids]})
        return ActionLeaf(path=leaf.path, actions=actions, units=units)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._episode, self._step = self._data.episode((seed or 0) % len(self._data.lengths)), 0
        return self._observe()

    def step(self, action: Any) -> Any:
        episode, self._step = self._episode, self._step + 1
        reward = 0.0 if episode.rewards is None else float(episode.rewards[self._step - 1])
        is_last, ends = self._step == len(episode), bool(episode.terminated[0])
        observation, info = self._observe()
        return observation, reward, is_last and ends, is_last and not ends, info

    def _observe(self) -> tuple[Any, dict[str, Any]]:
        """The current observation and info. If the data has no goal, the achieved one stands in."""
        observation = take(self._episode.observations, self._step)
        info, goal = take(self._episode.infos, self._step), self._task.desired_goal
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
    """The contract for running, in `env`, a policy that was trained with no env.

    The policy keeps the data's encoding and action range, since its networks depend on them. Only
    the shape and dtype of actions, and the source of the goal, come from the env and `task`.
    """
    parts = {tuple(map(str, path)): (path, x) for path, x in action_parts(env.action_space)}
    if parts.keys() != {leaf.keys for leaf in stored.action_leaves}:
        own = ", ".join(".".join(x.keys) or "one array" for x in stored.action_leaves)
        raise _mismatch(f"its actions are {env.action_space}, and the data's were {own}")
    leaves = tuple(_fit_to_space(leaf, *parts[leaf.keys]) for leaf in stored.action_leaves)
    goal = stored.desired_goal and (task.desired_goal or stored.desired_goal)
    contract = _with_actions(stored, leaves, desired_goal=goal)
    masks = dict(info) | (dict(observation) if isinstance(observation, Mapping) else {})
    if stored.action_mask is None and mask_source(task.action_mask, stored.spec.actions, [], masks):
        raise InputError(
            "the env has an action mask, and the policy's dataset had none, so it cannot obey "
            "one. To run it anyway, set task.action_mask=null."
        )
    try:
        contract.read([observation], [info])
        for leaf in stored.spec.pixels.leaves:
            if (shape := np.shape(leaf.pick(observation))) != leaf.shape:
                raise ValueError(f"an image has shape {shape}, not {leaf.shape}")
    except InputError:
        raise
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise _mismatch(str(error)) from None
    return contract


def _with_actions(contract: Contract, leaves: tuple[ActionLeaf, ...], **changes: Any) -> Contract:
    nested = NestedUnits(leaves=leaves) if leaves[0].path else None
    actions = (nested or leaves[0]).actions
    if (spec := contract.spec).actions.size != actions.size:
        spec = spec.model_copy(update={"actions": actions})
    return contract.replace(spec=spec, units=nested or leaves[0].units, **changes)


def _fit_to_space(leaf: ActionLeaf, path: tuple[int | str, ...], space: Any) -> ActionLeaf:
    """`leaf` with the shape and dtype of `space`, which must contain all of its values."""
    name, (low, high) = ".".join(("action", *leaf.keys)), leaf.bounds
    is_box = isinstance(space, spaces.Box)
    lowest, highest = _range_of(space)
    if len(lowest) != len(low) or not (is_box or leaf.counts):
        raise _mismatch(f"its {name} is {space}, and the data's was {leaf.actions}")
    slack = 1e-4 * (high - low) + 1e-6 * np.abs([low, high]).max(0) * (not leaf.counts)
    if (outside := (low < lowest - slack) | (high > highest + slack)).any():
        i = outside.argmax()
        raise _mismatch(
            f"its {name} goes from {lowest[i]:g} to {highest[i]:g}, and the policy's from "
            f"{low[i]:g} to {high[i]:g}"
        )
    first, last = (tuple(x.clip(lowest, highest).tolist()) for x in (low, high))
    form = {"shape": space.shape, "dtype": str(space.dtype), "ids": leaf.units.ids}
    units = ActionUnits(low=first, high=() if leaf.counts else last, **form)
    return ActionLeaf(path=path, actions=leaf.actions, units=units)


def _range_of(space: Any) -> tuple[Array, Array]:
    if isinstance(space, spaces.Box):
        return space.low.ravel().astype(float), space.high.ravel().astype(float)
    first, counts = counts_of(space)
    return first, first + counts - 1


def _mismatch(why: str) -> InputError:
    return InputError(
        f"this env does not fit the dataset that the policy learned from: {why}. Choose an env "
        "with the data's spaces."
    )
