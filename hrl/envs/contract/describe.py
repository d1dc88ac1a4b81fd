"""Working out an env's contract from its spaces and the `task` section of the config."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from hrl.core.errors import InputError, describe, unknown
from hrl.core.spaces import Actions, Layout, Leaf, Spec
from hrl.envs.config import TaskConfig
from hrl.envs.contract.actions import describe_actions, mask_source
from hrl.envs.contract.contract import WHOLE, Contract, GoalSource, Info, keys_of, reader
from hrl.envs.layers import package
from hrl.envs.make import Env
from hrl.envs.stacks import Path, parts_of


def describe_env(env: Env, task: TaskConfig, observation: Any, info: Info) -> Contract:
    """The contract of an env, from its spaces and one of its observations."""
    space = env.observation_space
    leaves = [leaf for path, part in parts_of(space) if (leaf := _leaf(path, part, task))]
    achieved, desired = _goal_sources(space, task, env.metadata.get("goals", {}))
    actions, units = describe_actions(env, task)
    mask = mask_source(task.action_mask, actions, leaves, info)
    for key in (*(task.inputs or ()), *keys_of(achieved), *keys_of(desired), *keys_of(mask)):
        if not any(leaf.is_under([key]) for leaf in leaves):
            known = {".".join(x.path[: n + 1]) for x in leaves for n in range(len(x.path))}
            raise InputError(f"task: {unknown('observation key', key, known)}")

    stored = []
    for leaf in leaves:
        if leaf.is_under(keys_of(desired)):
            continue  # it must follow relabelling, so it reaches the networks only as the goal
        is_goal = achieved == WHOLE or leaf.is_under(keys_of(achieved))
        named = leaf.is_under(task.inputs or ())
        visible = named or (task.inputs is None and not is_goal)
        if visible or task.reward is not None:
            stored.append(Leaf(**{**dict(leaf), "visible": visible}))
    images = tuple(leaf for leaf in stored if leaf.is_image)
    if task.frames > 1 and not images:
        raise InputError(
            "task.frames stacks images, which are uint8 arrays, and the observation has none. "
            "For numbers, use the wrapper FrameStackObservation, or agent.network.memory."
        )
    spec = Spec(
        state=Layout(leaves=tuple(leaf for leaf in stored if not leaf.is_image)),
        pixels=Layout(leaves=images * task.frames),
        goal=_goal_layout(leaves, achieved, desired, observation, info),
        actions=Actions(**{**dict(actions), "masked": mask is not None}),
        frames=task.frames,
        mask_size=actions.options * (mask is not None),
    )
    contract = Contract(
        spec=spec, units=units, achieved_goal=achieved, desired_goal=desired, action_mask=mask
    )
    try:
        contract.read([observation], [info])
    except InputError:
        raise
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise InputError(
            f"the env's observation does not fit its observation_space ({describe(error)}). "
            "Make their keys and shapes agree."
        ) from None
    return contract


def _leaf(path: Path, space: spaces.Space[Any], task: TaskConfig) -> Leaf | None:
    """None for a part that is no array and is left out, as MiniGrid's mission is by default."""
    if isinstance(space, spaces.Discrete):
        return Leaf(
            path=path, shape=(), dtype="int64", classes=int(space.n), start=int(space.start)
        )
    if isinstance(space, spaces.MultiDiscrete):
        start, end = int(space.start.min()), int((space.start + space.nvec).max())
        return Leaf(path=path, shape=space.shape, dtype="int64", classes=end - start, start=start)
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return Leaf(path=path, shape=space.shape, dtype=str(space.dtype))
    if task.inputs is None:
        left_out = package(space) == "minigrid"
    else:
        left_out = not Leaf(path=path, shape=()).is_under(task.inputs)
    if path and left_out:
        return None
    raise InputError(
        f"the observation {'.'.join(path)} is a {type(space).__name__} space, which cannot feed "
        "a network. Name the other keys in task.inputs, or turn it into a Box with a wrapper."
    )


def _goal_sources(
    space: spaces.Space[Any], task: TaskConfig, usual: Mapping[str, str]
) -> list[GoalSource | None]:
    keys = space.spaces if isinstance(space, spaces.Dict) else {}
    names = ("achieved_goal", "desired_goal")
    sources = [getattr(task, name) or (name if name in keys else usual.get(name)) for name in names]
    if sources.count(None) == 1 and (task.achieved_goal or task.desired_goal):
        missing = names[sources.index(None)]
        raise InputError(f"task: the env has no {missing} either. Set task.{missing} too.")
    if None in sources and task.radius is not None:
        raise InputError("task.radius needs goals. Set task.achieved_goal and task.desired_goal.")
    return [None, None] if None in sources else sources


def _goal_layout(
    leaves: list[Leaf],
    achieved: GoalSource | None,
    desired: GoalSource | None,
    observation: Any,
    info: Info,
) -> Layout:
    if achieved is None:
        return Layout()
    sides = []
    for source in (achieved, desired):
        if source == WHOLE:
            sides.append(leaves)
            continue
        if isinstance(source, str) and keys_of(source):
            under = [leaf for leaf in leaves if leaf.is_under([source])]
            depth = source.count(".") + 1
            sides.append([Leaf(**{**dict(leaf), "path": leaf.path[depth:]}) for leaf in under])
            continue
        try:
            value = reader(source)(observation, info)
            size = None if value is None else np.asarray(value, np.float64).size
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"task: {source} failed: {describe(error)}.") from error
        if size is None:
            raise InputError(f"task: {source} gives no goal after a reset.")
        sides.append([Leaf(shape=(size,), dtype="float64")])
    first, second = ({".".join(leaf.path): leaf.size for leaf in side} for side in sides)
    if first != second:
        raise InputError(
            f"the achieved and the desired goal must have the same keys and sizes, but have "
            f"{first.get('', first)} and {second.get('', second)}."
        )
    return Layout(leaves=tuple(sides[0]))
