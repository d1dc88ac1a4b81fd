"""The translation between an env's own observations and actions, and the agent's flat ones."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from hrl.core import code
from hrl.core.batch import Observation
from hrl.core.config import Config
from hrl.core.errors import InputError, describe, unknown
from hrl.core.spaces import Actions, Array, Layout, Leaf, Spec
from hrl.envs.config import TaskConfig
from hrl.envs.contract.actions import ActionUnits, describe_actions, mask_source, pack_masks
from hrl.envs.make import Env

Source = tuple[float, ...] | tuple[str, ...] | str
Info = Mapping[str, Any]
WHOLE = "."
"""As a goal's source: the whole observation."""


class Contract(Config):
    """All that is needed to act in an env without building it."""

    spec: Spec
    units: ActionUnits
    achieved_goal: Source | None = None
    desired_goal: Source | None = None
    action_mask: str | None = None

    @functools.cached_property
    def goal_readers(self) -> tuple[Callable[[Any, Info], Any], ...]:
        """Functions from (observation, info) to the achieved and the desired goal."""
        return _reader(self.achieved_goal), _reader(self.desired_goal)

    def read(
        self,
        observations: list[Any],
        infos: Sequence[Info],
        last: tuple[Observation, Array] | None = None,
    ) -> tuple[Observation, Array]:
        """Flat copies of observations and their goals, given the `last` in their episodes.

        A goal in `info` holds until the next, and images join the stack of those before.
        """
        spec = self.spec
        achieved, desired = (
            list(map(reader, observations, infos)) if spec.goal.size else observations
            for reader in self.goal_readers
        )
        for row, goal in enumerate(desired if spec.goal.size else ()):
            if goal is None and last is not None:
                desired[row] = last[1][row]
            if desired[row] is None or achieved[row] is None:
                source = self.desired_goal if desired[row] is None else self.achieved_goal
                raise InputError(f"the goal should be in {source}, but that is missing.")
        state, pixels = spec.state.pack(observations), spec.pixels.pack(observations)
        if last is not None and (frame := spec.pixels.size // spec.frames) < spec.pixels.size:
            pixels[:, :-frame] = last[0].pixels[:, frame:]
        masks = np.ones((len(observations), 0), bool)
        if self.action_mask is not None:
            given = list(map(_reader(self.action_mask), observations, infos))
            masks = pack_masks(given, spec.actions, self.action_mask)
        return Observation(state, pixels, spec.goal.pack(achieved), masks), spec.goal.pack(desired)


def describe_env(env: Env, task: TaskConfig, observation: Any, info: Info) -> Contract:
    """The contract of an env, from its spaces and one of its observations."""
    space = env.observation_space
    leaves = list(_leaves(space))
    achieved, desired = _goal_sources(space, task, env.metadata.get("goals", {}))
    actions, units = describe_actions(env.action_space, task.action_scale)
    mask = mask_source(task.action_mask, actions, leaves, info)
    for key in (*(task.inputs or ()), *_keys(achieved), *_keys(desired), *_keys(mask)):
        if not any(leaf.is_under([key]) for leaf in leaves):
            known = {".".join(x.path[: n + 1]) for x in leaves for n in range(len(x.path))}
            raise InputError(f"task: {unknown('observation key', key, known)}")

    stored = []
    for leaf in leaves:
        if leaf.is_under(_keys(desired)):
            continue  # it must follow relabelling, so it reaches the networks only as the goal
        is_goal = achieved == WHOLE or leaf.is_under(_keys(achieved))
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
        mask_size=actions.size * (mask is not None),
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


def _leaves(space: spaces.Space[Any], path: tuple[str, ...] = ()) -> Iterator[Leaf]:
    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces):
            yield from _leaves(space[key], (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, item in enumerate(space.spaces):
            yield from _leaves(item, (*path, str(index)))
    elif isinstance(space, spaces.Discrete):
        yield Leaf(path=path, shape=(), dtype="int64", classes=int(space.n), start=int(space.start))
    elif isinstance(space, spaces.MultiDiscrete):
        start, end = int(space.start.min()), int((space.start + space.nvec).max())
        yield Leaf(path=path, shape=space.shape, dtype="int64", classes=end - start, start=start)
    elif isinstance(space, spaces.Box | spaces.MultiBinary):
        yield Leaf(path=path, shape=space.shape, dtype=str(space.dtype))
    else:
        raise InputError(
            f"the observation {'.'.join(path)} is a {type(space).__name__} space, which cannot "
            "feed a network. Drop it or turn it into a Box with a wrapper."
        )


def _goal_sources(
    space: spaces.Space[Any], task: TaskConfig, usual: Mapping[str, str]
) -> list[Source | None]:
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
    achieved: Source | None,
    desired: Source | None,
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
        if isinstance(source, str) and _keys(source):
            under = [leaf for leaf in leaves if leaf.is_under([source])]
            depth = source.count(".") + 1
            sides.append([Leaf(**{**dict(leaf), "path": leaf.path[depth:]}) for leaf in under])
            continue
        try:
            value = _reader(source)(observation, info)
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


def _keys(source: Source | None) -> list[str]:
    """The observation keys that a goal source reads directly."""
    items = source if isinstance(source, tuple) else [source]
    texts = [x for x in items if isinstance(x, str) and x != WHOLE]
    return [x for x in texts if ":" not in x and not x.startswith("info.")]


def _reader(source: Source | None) -> Callable[[Any, Info], Any]:
    if source is None:
        return lambda observation, info: None
    if isinstance(source, tuple):
        if not _keys(source) and not isinstance(source[0], str):
            return lambda observation, info: np.array(source)
        readers = [_reader(key) for key in source if isinstance(key, str)]
        return lambda o, info: np.concatenate([np.ravel(read(o, info)) for read in readers])
    if ":" in source:
        function = code.resolve(source)
        return lambda observation, info: function(observation)
    if source.startswith("info."):
        return lambda observation, info: info.get(source.removeprefix("info."))
    leaf = Leaf(path=() if source == WHOLE else tuple(source.split(".")), shape=())
    return lambda observation, info: leaf.pick(observation)
