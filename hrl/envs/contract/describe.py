"""Building an env's contract from its spaces and the `task` section of the config."""

from typing import Any

import numpy as np
from gymnasium import spaces

from hrl.core.errors import InputError, describe, unknown
from hrl.core.spaces import Layout, Leaf, Spec
from hrl.envs.adapters import minigrid
from hrl.envs.config import TaskConfig
from hrl.envs.contract.actions import describe_actions, mask_source
from hrl.envs.contract.contract import WHOLE, Contract, GoalSource, Info, keys_of, reader
from hrl.envs.contract.encoders import Encoders
from hrl.envs.layers import package
from hrl.envs.make import Env
from hrl.envs.stacks import Path, parts_of

GOAL_KEYS = ("achieved_goal", "desired_goal")
TEXT = "text"
"""The source of a desired goal that stands for the observation's one sentence."""
MOST_IDS = 32
"""A uint8 grid whose values stay under this is taken to hold ids."""
MIN_IMAGE_SIDE = 16
"""A smaller array that is not uint8 is more likely a table than an image."""


def describe_env(
    env: Env, task: TaskConfig, observation: Any, info: Info, like: Contract | None = None
) -> Contract:
    """The contract of an env. With `like`, its images are those of that stored policy."""
    space = env.observation_space
    found = (_leaf(path, part, task, like) for path, part in parts_of(space))
    leaves, encoders = [leaf for leaf in found if leaf], Encoders(task)
    achieved, desired = _goal_sources(env, task, leaves, info)
    actions, units = describe_actions(env, task)
    mask = mask_source(task.action_mask, actions, leaves, info)
    sources = (task.inputs, task.images, achieved, desired, mask)
    for key in (key for source in sources for key in keys_of(source)):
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
        if leaf.is_text and not _is_wanted(leaf, space, task, like, encoders):
            continue
        if visible or (task.reward is not None and not leaf.is_text):
            leaf = leaf.model_copy(update={"visible": visible})
            stored.append(encoders.apply(leaf) if visible else leaf)
    goal = _goal_layout(leaves, (achieved, desired), observation, info, encoders)
    encoders.refuse_unused([*stored, *goal.leaves])
    images = tuple(leaf for leaf in stored if leaf.is_image)
    if task.frames > 1 and any(x.raw and x.raw.is_image for x in stored):
        raise InputError(
            "task.frames stacks images, and a frozen encoder sees them one by one. Remove it, and "
            "use agent.network.memory."
        )
    if task.frames > 1 and not images:
        raise InputError(
            "task.frames stacks images, and the observation has none. Name them in task.images. "
            "For numbers, use the wrapper FrameStackObservation, or agent.network.memory."
        )
    spec = Spec(
        state=Layout(leaves=tuple(leaf for leaf in stored if not leaf.is_image)),
        pixels=Layout(leaves=images * task.frames),
        goal=goal,
        actions=actions.model_copy(update={"masked": mask is not None}),
        frames=task.frames,
        mask_size=actions.options * (mask is not None),
        shares_encoder=like is None or like.spec.shares_encoder,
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


def _leaf(path: Path, space: Any, task: TaskConfig, like: Contract | None) -> Leaf | None:
    """The leaf for a space. None if it is neither an array nor text, and is left out."""
    if isinstance(space, spaces.Text) or package(space) == "minigrid":
        return Leaf(path=path, shape=(), dtype="str")
    if isinstance(space, spaces.Discrete):
        return Leaf(
            path=path, shape=(), dtype="int64", classes=int(space.n), start=int(space.start)
        )
    if isinstance(space, spaces.MultiDiscrete):
        start, end = int(space.start.min()), int((space.start + space.nvec).max())
        return Leaf(path=path, shape=space.shape, dtype="int64", classes=end - start, start=start)
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        leaf = Leaf(path=path, shape=space.shape, dtype=str(space.dtype))
        is_grid = isinstance(space, spaces.Box) and len(space.shape) >= 2
        return _as_image(leaf, space, task, like) if is_grid else leaf
    if path and task.inputs is not None and not Leaf(path=path, shape=()).is_under(task.inputs):
        return None
    raise InputError(
        f"the observation {'.'.join(path)} is a {type(space).__name__} space, which cannot feed "
        "a network. Name the other keys in task.inputs, or turn it into a Box with a wrapper."
    )


def _is_wanted(
    text: Leaf, space: Any, task: TaskConfig, like: Contract | None, encoders: Encoders
) -> bool:
    """Whether the networks see this text. MiniGrid's mission must be asked for."""
    is_named = encoders.named_for(text) is not None or text.is_under(task.inputs or ())
    if like is not None and not is_named:
        return any(leaf.path == text.path for leaf in like.spec.state.leaves)
    return is_named or package(dict(parts_of(space))[text.path]) != "minigrid"


def _as_image(leaf: Leaf, space: Any, task: TaskConfig, like: Contract | None) -> Leaf:
    """`leaf`, marked as an image if it is one. It has at least two axes."""
    *rest, width, last = leaf.shape
    # The channels are the axis that differs from a square's two sides, or else the shortest.
    is_last = bool(rest) and (4 < rest[-1] == width != last or last < min(rest[-1], width))
    if task.channels_last is not None:
        is_last = bool(rest) and task.channels_last
    if like is not None:
        stored = like.spec.state.leaves + like.spec.pixels.leaves + like.spec.goal.leaves
        stored = tuple(x.given.model_copy(update={"path": x.path}) for x in stored)
        is_image = any(x.is_image and x.shape == leaf.shape for x in stored) and not any(
            (x.path, x.is_image) == (leaf.path, False) for x in stored
        )
    elif task.images is not None:
        is_image = WHOLE in task.images or leaf.is_under(task.images)
    else:
        side = min(rest[-1], width) if rest and (is_last or last <= 4) else min(width, last)
        low, high = space.low.min(), space.high.max()
        is_uniform = (space.low == low).all() and (space.high == high).all()
        has_shades = space.dtype.kind == "f" or space.dtype == np.uint16 or high >= 255
        signs = bool(rest) + bool(low >= 0)  # a channel axis, and brightness that starts at 0
        is_image = is_uniform and has_shades and side * signs >= MIN_IMAGE_SIDE
    if not (is_image or leaf.is_bytes):
        return leaf
    return leaf.model_copy(update={"image": not leaf.is_bytes, "channels_last": is_last})


def _goal_sources(
    env: Env, task: TaskConfig, leaves: list[Leaf], info: Info
) -> list[GoalSource | None]:
    space, declared = env.observation_space, env.metadata.get("goals", {})
    keys = space.spaces if isinstance(space, spaces.Dict) else {}
    sources = [getattr(task, x) or (x if x in keys else declared.get(x)) for x in GOAL_KEYS]
    texts = [x.name for x in leaves if x.is_text and x.path and x.name != sources[0]]
    if sources[1] == TEXT and TEXT not in keys:
        if len(found := [x for x in texts if x == "desired_goal"] or texts) != 1:
            raise InputError(
                f"task.desired_goal: the observation has {len(found)} keys with text, and not one. "
                "Name the key that holds the instruction, or info.KEY."
            )
        sources[1] = found[0]
    is_text = sources[1] in texts or isinstance(info.get(str(sources[1])[len("info.") :]), str)
    if is_text and sources[0] is None:
        sources[0] = minigrid.describer(env) or "info.achieved_goal"
    if sources.count(None) == 1 and (task.achieved_goal or task.desired_goal):
        missing = GOAL_KEYS[sources.index(None)]
        raise InputError(f"task: the env has no {missing} either. Set task.{missing} too.")
    if None in sources and task.radius is not None:
        raise InputError("task.radius needs goals. Set task.achieved_goal and task.desired_goal.")
    return [None, None] if None in sources else sources


def _goal_layout(
    leaves: list[Leaf],
    sources: tuple[GoalSource | None, GoalSource | None],
    observation: Any,
    info: Info,
    encoders: Encoders,
) -> Layout:
    """A goal is encoded as is named for its own keys, or else as the observation that it shows."""
    if sources[0] is None:
        return Layout()
    desired = _goal_side(leaves, sources[1], observation, info)
    is_text = Layout(leaves=tuple(desired.values())).is_text
    achieved = _goal_side(leaves, sources[0], observation, info, is_text)
    first, second = (
        {".".join(path): "text" if x.is_text else x.size for path, x in side.items()}
        for side in (achieved, desired)
    )
    if first != second:
        raise InputError(
            f"the achieved and the desired goal must have the same keys and sizes, but have "
            f"{first.get('', first)} and {second.get('', second)}."
        )
    goal = []
    for path, leaf in achieved.items():
        others = [x for x in leaves if x not in (*achieved.values(), *desired.values())]
        shown = leaf.model_copy(update={"path": path}).camera_among(others)
        leaf = encoders.apply(leaf, desired[path], *filter(None, [shown]))
        goal.append(leaf.model_copy(update={"path": path}))
    return Layout(leaves=tuple(goal))


def _goal_side(
    leaves: list[Leaf], source: Any, observation: Any, info: Info, is_text: bool = False
) -> dict[Path, Leaf]:
    """The leaves of the achieved or the desired goal, by their path within that goal."""
    if source == WHOLE:
        return {x.path: x for x in leaves if not x.is_text}
    if isinstance(source, str) and keys_of(source):
        depth = source.count(".") + 1
        return {x.path[depth:]: x for x in leaves if x.is_under([source])}
    try:
        value = reader(source)(observation, info)
        if isinstance(value, str) or (is_text and value is None):
            return {(): Leaf(shape=(), dtype="str")}
        size = None if value is None else np.asarray(value, np.float64).size
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"task: {source} failed: {describe(error)}.") from error
    if size is None:
        raise InputError(f"task: {source} gives no goal after a reset.")
    return {(): Leaf(shape=(size,), dtype="float64")}
