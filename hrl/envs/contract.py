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
from hrl.envs.make import Env

Source = tuple[float, ...] | tuple[str, ...] | str
Info = Mapping[str, Any]


class ActionUnits(Config):
    """The env's action space. A Discrete one has only a `low`, its first action."""

    low: tuple[float, ...]
    high: tuple[float, ...] = ()
    shape: tuple[int, ...] = ()
    dtype: str = "int64"

    @functools.cached_property
    def _limits(self) -> tuple[Array, Array]:
        return np.array(self.low), np.array(self.high)

    def convert(self, action: Array) -> Array:
        """From the agent's actions to the env's, with a batch axis in front."""
        if not self.high:
            return action + int(self.low[0])
        low, high = self._limits
        scaled = ((high + low) / 2 + (high - low) / 2 * action).clip(low, high)
        if np.dtype(self.dtype).kind != "f":
            scaled = scaled.round()
        return scaled.astype(self.dtype).reshape(len(action), *self.shape)


class Contract(Config):
    """All that is needed to act in an env without building it."""

    spec: Spec
    units: ActionUnits
    achieved_goal: Source | None = None
    desired_goal: Source | None = None

    @functools.cached_property
    def goal_readers(self) -> tuple[Callable[[Any, Info], Any], ...]:
        """Functions from (observation, info) to the achieved and the desired goal."""
        return _reader(self.achieved_goal), _reader(self.desired_goal)

    def read(
        self, observations: list[Any], infos: Sequence[Info], last_goal: Array | None = None
    ) -> tuple[Observation, Array]:
        """Flat copies of observations and their goals. A goal in `info` holds until the next."""
        spec = self.spec
        achieved, desired = (
            [reader(o, i) for o, i in zip(observations, infos, strict=True)]
            for reader in self.goal_readers
        )
        for row, goal in enumerate(desired if spec.goal.size else ()):
            if goal is None and last_goal is not None:
                desired[row] = last_goal[row]
            if desired[row] is None or achieved[row] is None:
                source = self.desired_goal if desired[row] is None else self.achieved_goal
                raise InputError(f"the goal should be in {source}, but that is missing.")
        state, pixels = spec.state.pack(observations), spec.pixels.pack(observations)
        return Observation(state, pixels, spec.goal.pack(achieved)), spec.goal.pack(desired)


def describe_env(env: Env, task: TaskConfig, observation: Any, info: Info) -> Contract:
    """The contract of an env, from its spaces and one of its observations."""
    space = env.observation_space
    leaves = list(_leaves(space))
    achieved, desired = _goal_sources(space, task)
    for key in (*(task.inputs or ()), *_keys(achieved), *_keys(desired)):
        if not any(_is_under(leaf, [key]) for leaf in leaves):
            known = {".".join(x.path[: n + 1]) for x in leaves for n in range(len(x.path))}
            raise InputError(f"task: {unknown('observation key', key, known)}")

    stored = []
    for leaf in leaves:
        if _is_under(leaf, _keys(desired)):
            continue  # it must follow relabelling, so it reaches the networks only as the goal
        named = _is_under(leaf, task.inputs or ())
        visible = named or (task.inputs is None and not _is_under(leaf, _keys(achieved)))
        if visible or task.reward is not None:
            stored.append(Leaf(**{**dict(leaf), "visible": visible}))
    actions, units = _actions(env.action_space)
    spec = Spec(
        state=Layout(leaves=tuple(leaf for leaf in stored if not leaf.is_image)),
        pixels=Layout(leaves=tuple(leaf for leaf in stored if leaf.is_image)),
        goal=_goal_layout(leaves, achieved, desired, observation, info),
        actions=actions,
    )
    contract = Contract(spec=spec, units=units, achieved_goal=achieved, desired_goal=desired)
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
    elif isinstance(space, spaces.Box | spaces.MultiBinary | spaces.MultiDiscrete):
        yield Leaf(path=path, shape=space.shape, dtype=str(space.dtype))
    else:
        raise InputError(
            f"the observation {'.'.join(path)} is a {type(space).__name__} space, which cannot "
            "feed a network. Drop it or turn it into a Box with a wrapper."
        )


def _actions(space: spaces.Space[Any]) -> tuple[Actions, ActionUnits]:
    if isinstance(space, spaces.Discrete):
        return Actions(size=int(space.n), discrete=True), ActionUnits(low=(int(space.start),))
    if not isinstance(space, spaces.Box):
        kind = type(space).__name__
        raise InputError(f"actions must be Box or Discrete, not {kind}. Convert them in a wrapper.")
    if not space.is_bounded():
        raise InputError("the action space has infinite bounds. Give its Box finite ones.")
    low, high = (tuple(bound.ravel().tolist()) for bound in (space.low, space.high))
    units = ActionUnits(low=low, high=high, shape=space.shape, dtype=str(space.dtype))
    return Actions(size=len(low)), units


def _goal_sources(space: spaces.Space[Any], task: TaskConfig) -> list[Source | None]:
    keys = space.spaces if isinstance(space, spaces.Dict) else {}
    names = ("achieved_goal", "desired_goal")
    sources = [getattr(task, name) or (name if name in keys else None) for name in names]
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
        if isinstance(source, str) and _keys(source):
            under = [leaf for leaf in leaves if _is_under(leaf, [source])]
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
    return [x for x in items if isinstance(x, str) and ":" not in x and not x.startswith("info.")]


def _is_under(leaf: Leaf, keys: Sequence[str]) -> bool:
    return any(f"{'.'.join(leaf.path)}.".startswith(f"{key}.") for key in keys)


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
    leaf = Leaf(path=tuple(source.split(".")), shape=())
    return lambda observation, info: leaf.pick(observation)
