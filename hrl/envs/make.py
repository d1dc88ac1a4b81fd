"""Making an env from its id or function, with adapters and wrappers."""

import contextlib
import functools
import importlib.metadata
import inspect
import io
import os
import sys
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import find_highest_version, parse_env_id
from gymnasium.vector import SyncVectorEnv, VectorEnv
from packaging.version import Version

from hrl.core import code, machine, secrets
from hrl.core.errors import InputError, describe, unknown, warn_once
from hrl.envs.adapters import (
    gl,
    joints,
    kitchen,
    metaworld,
    minigrid,
    ogbench,
    ogbench_names,
    panda,
)
from hrl.envs.adapters.checked import add_checks
from hrl.envs.adapters.team import Team, as_team
from hrl.envs.adapters.vector import FirstOf
from hrl.envs.layers import layers, parts
from hrl.envs.own_reward import may_change_reward, track_own_reward, track_own_rewards

Env = gymnasium.Env[Any, Any]
MUJOCO_FIX = (
    "MuJoCo 3.12 and later break the Fetch, Hand and Kitchen envs. "
    "Run: pip install 'mujoco>=3.3,<3.12'"
)


def make_env(
    name: str,
    kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[Mapping[str, Any]] = (),
    render: bool = False,
) -> Env:
    """Make one env. `name` is a Gymnasium id, with an optional `module:`, or names a function."""
    kwargs = dict(kwargs or {})
    if os.environ.get("MUJOCO_GL") or "render_mode" in kwargs:
        gl.choose_backend()  # a back end that does not work would stop MuJoCo from importing
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    maker = find_maker(name)
    if _takes_count(maker):
        kwargs.setdefault("num_envs", 1)
    env = None
    if ogbench.is_id(name):
        ogbench.hide_warnings()
        if "visual-" in name:
            gl.choose_backend()
        elif render and "maze" in name:
            kwargs = {"width": ogbench.VIDEO_SIZE, "height": ogbench.VIDEO_SIZE, **kwargs}
    if render:
        with contextlib.suppress(InputError):  # many envs and functions take no render mode
            env = _call(maker, name, {**kwargs, "render_mode": "rgb_array"})
    if env is None:
        env = _call(maker, name, kwargs)
    if render and "rgb_array" in env.metadata.get("render_modes", ()):
        for part in parts(env):
            part.render_mode = "rgb_array"
    return _wrap_all(env, wrappers)


def make_tracked(
    name: str,
    kwargs: Mapping[str, Any],
    wrappers: Sequence[Mapping[str, Any]],
    render: bool = False,
    score_wrapped: bool = False,
) -> Env:
    """Make an env that also reports its own reward, which is the one without `wrappers`.

    With `score_wrapped`, changes that `wrappers` make to the reward count as the env's own.
    """
    base = make_env(name, kwargs, (), render)
    env = _wrap_all(base, wrappers)
    added = layers(env)[: -len(layers(base))]
    if isinstance(env, FirstOf):
        track_own_rewards(env.vector)
    elif not (score_wrapped and any(map(may_change_reward, added))):
        track_own_reward(env, base)
    return env


def make_vector(
    name: str, kwargs: Mapping[str, Any], wrappers: Sequence[Any], count: int
) -> FirstOf:
    """Make a `VectorEnv`. It has `count` envs, unless it comes from a function that takes none."""
    maker = find_maker(name)
    if is_registered(name):
        env_id = _newest(maker.args[0], unversioned_only=True) or maker.args[0]
        if gymnasium.spec(env_id).vector_entry_point is None:
            envs = SyncVectorEnv([lambda: make_tracked(name, kwargs, wrappers)] * count)
            return _checked(FirstOf(envs))
        maker = functools.partial(gymnasium.make_vec, env_id)
    env = _call(maker, name, {**kwargs, **({"num_envs": count} if _takes_count(maker) else {})})
    if not isinstance(env, FirstOf):
        raise InputError(f"{name} makes one env, not a VectorEnv. Set collect.backend=local.")
    track_own_rewards(env.vector)
    _wrap_all(env, wrappers)
    return _checked(env)


def _checked(env: FirstOf) -> FirstOf:
    if isinstance(inner := env.vector.unwrapped, SyncVectorEnv):
        for each in inner.envs:
            add_checks(each)
    return env


def is_registered(name: str) -> bool:
    """Whether `name` is a Gymnasium id, and not a function."""
    return getattr(find_maker(name), "func", None) is gymnasium.make


def _takes_count(maker: Any) -> bool:
    with contextlib.suppress(TypeError, ValueError):
        return "num_envs" in inspect.signature(maker).parameters
    return False


def mujoco_is_too_new() -> bool:
    return Version(importlib.metadata.version("mujoco")) >= Version("3.12")


@functools.cache
def import_robotics() -> None:
    """Register Gymnasium-Robotics' ids, without the notice that its import prints."""
    with contextlib.redirect_stderr(io.StringIO()), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import gymnasium_robotics  # noqa: F401


def find_maker(name: str) -> Any:
    """Return the function that makes the env `name`, importing its package if needed."""
    if code.is_in_memory(name):
        return code.resolve(name)
    if (dataset := ogbench_names.read(name)) is not None:
        oracle = {"use_oracle_rep": True} if dataset.oracle_goals else {}
        return functools.partial(find_maker(dataset.env), **oracle)
    source, _, env_id = name.rpartition(":")
    if (package := source.partition(".")[0]) in ("pettingzoo", "mpe2"):
        machine.extra("pettingzoo", package, name)
    if ogbench.is_id(name) and _is_unknown(env_id):
        machine.extra("ogbench", "ogbench", env_id)
    if metaworld.is_id(env_id) and source in ("", "metaworld"):
        return metaworld.maker(env_id)
    if source:
        module = code.load(source)
        if callable(getattr(module, env_id.split(".")[0], None)):
            if _is_unknown(env_id):
                return code.resolve(name)
            if newest := _newest(env_id, unversioned_only=True):
                warn_once(
                    f"{name} could mean the class or function {env_id}, or the id {newest}. The id "
                    f"is used, with its registered arguments: write {source}:{newest} to say so. "
                    "For the other, give it a second name in that file, and use that."
                )
                env_id = newest
    if env_id.startswith(("MiniGrid-", "BabyAI-")) and _is_unknown(env_id):
        machine.extra("minigrid", "minigrid", env_id)
    if panda.is_id(env_id) and _is_unknown(env_id):
        machine.extra("panda", "panda_gym", env_id)
    if env_id.startswith("gym_pusht/") and _is_unknown(env_id):
        _import_pusht(env_id)
    if _is_unknown(env_id):
        import_robotics()
    if _is_unknown(env_id):
        hint = "Name an env of your own as 'my_module:MyEnv-v0'."
        known = [*gymnasium.registry, *(ogbench_names.DATASETS if ogbench.is_id(name) else ())]
        raise InputError(f"{unknown('env', env_id, known)} {hint}")
    return functools.partial(gymnasium.make, env_id, disable_env_checker=True)


def _import_pusht(env_id: str) -> None:
    """Its package asks for pygame and OpenCV builds that would overwrite the files of hrl's."""
    try:
        importlib.import_module("gym_pusht.envs")
    except ImportError as error:
        raise InputError(
            f"{env_id} needs the `pusht` extra and its own package ({error}). In a clone of hrl, "
            "run: pip install '.[pusht]' && pip install --no-deps gym-pusht"
        ) from None


def _is_unknown(env_id: str) -> bool:
    return env_id not in gymnasium.registry and _newest(env_id, unversioned_only=True) is None


def _newest(env_id: str, unversioned_only: bool = False) -> str | None:
    """Return the id of the env's newest registered version, or None."""
    with contextlib.suppress(gymnasium.error.Error):
        namespace, name, version = parse_env_id(env_id)
        newest = find_highest_version(namespace, name)
        if newest is not None and (version is None or not unversioned_only):
            return f"{namespace}/{name}-v{newest}" if namespace else f"{name}-v{newest}"
    return None


def _call(maker: Any, name: str, kwargs: dict[str, Any]) -> Env:
    try:
        quiet = panda.quietly() if panda.is_id(name) else contextlib.nullcontext()
        with warnings.catch_warnings(), quiet:
            warnings.filterwarnings(
                "ignore", message=".*(render_mode|out of date|precision lowered).*"
            )
            env = maker(**secrets.expand(kwargs))
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"cannot make {name}: {_explain(name, kwargs, error)}") from error
    if isinstance(env, VectorEnv):
        return FirstOf(env)
    env = as_team(env, name) or env
    if not isinstance(env, gymnasium.Env):
        raise InputError(f"{name} must give a gymnasium.Env, not a {type(env).__name__}.")
    leftover = getattr(env.unwrapped, "tmp_xml_file_path", None)  # mazes leave this file behind
    if leftover and Path(leftover).parent == Path(tempfile.gettempdir()):
        Path(leftover).unlink(missing_ok=True)
    _release_import_frames()
    joints.remember_joints(env)
    if kitchen.is_kitchen(env):
        return kitchen.Kitchen(env)
    if minigrid.is_plain_minigrid(env):
        return minigrid.MiniGrid(env)
    return ogbench.OGBench(env) if ogbench.is_ogbench(env) else env


def _release_import_frames() -> None:
    """Drop the traceback that Gymnasium-Robotics keeps, which would hold the whole first run."""
    for name in ("robot_env", "mujoco.mujoco_py_env"):
        module = sys.modules.get(f"gymnasium_robotics.envs.{name}")
        if error := getattr(module, "MUJOCO_PY_IMPORT_ERROR", None):
            error.__traceback__ = None


def _explain(name: str, kwargs: dict[str, Any], error: Exception) -> str:
    newest = _newest(name.rpartition(":")[2])
    if "mujoco_py" in str(error) or "mujoco-py" in str(error):
        return f"this version needs the retired mujoco_py. Use {newest}."
    if isinstance(error, AssertionError) and mujoco_is_too_new():
        return MUJOCO_FIX
    reason = describe(error).partition(" was raised from the environment creator")[0].rstrip(".")
    return f"{reason}. Check env_kwargs." if kwargs else f"{reason}."


def _wrap_all(env: Env, wrappers: Sequence[Mapping[str, Any]]) -> Env:
    if wrappers and isinstance(env, FirstOf | Team):
        kind = "single agents" if isinstance(env, Team) else "single envs"
        raise InputError(f"`wrappers` are for {kind}. Wrap this env in the function that makes it.")
    return functools.reduce(_wrap, wrappers, env)


def _wrap(env: Env, wrapper: Mapping[str, Any]) -> Env:
    name = wrapper["type"]
    if ":" not in name and name not in gymnasium.wrappers.__all__:
        raise InputError(f"wrappers: {unknown('wrapper', name, gymnasium.wrappers.__all__)}")
    cls = code.resolve(name) if ":" in name else getattr(gymnasium.wrappers, name)
    if not (inspect.isclass(cls) and issubclass(cls, gymnasium.Wrapper)):
        raise InputError(f"wrappers: {name} must be a subclass of gymnasium.Wrapper.")
    if cls is gymnasium.wrappers.ResizeObservation:
        machine.extra("pixels", "cv2", f"wrappers: {name}")
    arguments = {key: value for key, value in wrapper.items() if key != "type"}
    if ":" not in name and isinstance(arguments.get("shape"), list):  # YAML has no tuples
        arguments["shape"] = tuple(arguments["shape"])
    try:
        return cls(env, **secrets.expand(arguments))
    except Exception as error:
        raise InputError(f"wrappers: cannot apply {name}: {describe(error)}.") from error
