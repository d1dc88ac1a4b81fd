"""Making one env from its id or function, with its wrappers."""

import contextlib
import functools
import importlib.metadata
import inspect
import io
import os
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
from hrl.envs.adapters import gl, joints, kitchen, minigrid, ogbench, ogbench_names
from hrl.envs.adapters.checked import add_checks
from hrl.envs.adapters.team import Team, as_team
from hrl.envs.adapters.vector import FirstOf

Env = gymnasium.Env[Any, Any]
MUJOCO_FIX = (
    "MuJoCo 3.12 and later break the Fetch, Hand and Kitchen envs. "
    "Run: pip install 'mujoco>=3.3.7,<3.12'"
)
_NO_WRAPPERS = "`wrappers` are for single envs. Wrap a VectorEnv in the function that makes it."


def make_env(
    name: str,
    kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[Mapping[str, Any]] = (),
    render: bool = False,
) -> Env:
    """`name` is a Gymnasium id, perhaps after `module:`, or names a function that makes an env."""
    kwargs = dict(kwargs or {})
    if os.environ.get("MUJOCO_GL") or "render_mode" in kwargs:
        gl.choose_backend()  # a back end that does not work would stop MuJoCo from importing
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    maker = find_maker(name)
    if _takes_count(maker):
        kwargs.setdefault("num_envs", 1)
    env = None
    if ogbench.is_id(name):
        ogbench.quieten()
        if "visual-" in name:
            gl.choose_backend()
        elif render and "maze" in name:
            kwargs = {"width": ogbench.FILM_SIZE, "height": ogbench.FILM_SIZE, **kwargs}
    if render:
        with contextlib.suppress(InputError):  # many envs and functions take no render mode
            env = _call(maker, name, {**kwargs, "render_mode": "rgb_array"})
    if env is None:
        env = _call(maker, name, kwargs)
    if render and "rgb_array" in env.metadata.get("render_modes", ()):
        for part in parts(env):
            part.render_mode = "rgb_array"
    if wrappers and isinstance(env, FirstOf):
        raise InputError(_NO_WRAPPERS)
    if wrappers and isinstance(env, Team):
        raise InputError("`wrappers` are for single agents. Wrap this env where it is made.")
    for wrapper in wrappers:
        env = _wrap(env, wrapper)
    return env


def make_vector(
    name: str, kwargs: Mapping[str, Any], wrappers: Sequence[Any], count: int
) -> VectorEnv[Any, Any, Any]:
    """That which a function makes, or that which Gymnasium has for an id."""
    if wrappers:
        raise InputError(_NO_WRAPPERS)
    maker = find_maker(name)
    if is_registered(name):
        maker = functools.partial(gymnasium.make_vec, *maker.args)
    env = _call(maker, name, {**kwargs, **({"num_envs": count} if _takes_count(maker) else {})})
    if not isinstance(env, FirstOf):
        raise InputError(f"{name} makes one env, not a VectorEnv. Set collect.backend=local.")
    if (made := env.vector.num_envs) != count:
        raise InputError(
            f"{name} makes {made} envs, but num_envs is {count}. Set num_envs={made}, or give the "
            "function a parameter `num_envs`."
        )
    if isinstance(inner := env.vector.unwrapped, SyncVectorEnv):
        for each in inner.envs:
            add_checks(each)
    return env.vector


def is_registered(name: str) -> bool:
    """Whether it is an id, and not a function of the user's."""
    return getattr(find_maker(name), "func", None) is gymnasium.make


def _takes_count(maker: Any) -> bool:
    with contextlib.suppress(TypeError, ValueError):
        return "num_envs" in inspect.signature(maker).parameters
    return False


def parts(env: Env) -> list[Any]:
    """The innermost env, and the simulation that a maze keeps inside it."""
    inner = [getattr(env.unwrapped, name, None) for name in ("point_env", "ant_env")]
    return [env.unwrapped, *(part for part in inner if part is not None)]


def mujoco_is_too_new() -> bool:
    return Version(importlib.metadata.version("mujoco")) >= Version("3.12")


@functools.cache
def import_robotics() -> None:
    """Register Gymnasium-Robotics' ids, without the notice that its import prints."""
    with contextlib.redirect_stderr(io.StringIO()), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import gymnasium_robotics  # noqa: F401


def find_maker(name: str) -> Any:
    if code.is_in_memory(name):
        return code.resolve(name)
    if (dataset := ogbench_names.read(name)) is not None:
        name = dataset.env
    source, _, env_id = name.rpartition(":")
    if (package := source.partition(".")[0]) in ("pettingzoo", "mpe2"):
        machine.extra("pettingzoo", package, name)
    if ogbench.is_id(name) and _is_unknown(env_id):
        machine.extra("ogbench", "ogbench", env_id)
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
    if _is_unknown(env_id):
        import_robotics()
    if _is_unknown(env_id):
        hint = "Name an env of your own as 'my_module:MyEnv-v0'."
        known = [*gymnasium.registry, *(ogbench_names.DATASETS if ogbench.is_id(name) else ())]
        raise InputError(f"{unknown('env', env_id, known)} {hint}")
    return functools.partial(gymnasium.make, env_id, disable_env_checker=True)


def _is_unknown(env_id: str) -> bool:
    return env_id not in gymnasium.registry and _newest(env_id, unversioned_only=True) is None


def _newest(env_id: str, unversioned_only: bool = False) -> str | None:
    with contextlib.suppress(gymnasium.error.Error):
        namespace, name, version = parse_env_id(env_id)
        newest = find_highest_version(namespace, name)
        if newest is not None and (version is None or not unversioned_only):
            return f"{namespace}/{name}-v{newest}" if namespace else f"{name}-v{newest}"
    return None


def _call(maker: Any, name: str, kwargs: dict[str, Any]) -> Env:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*(render_mode|out of date).*")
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
    leftover = getattr(env.unwrapped, "tmp_xml_file_path", None)  # every maze leaves one behind
    if leftover and Path(leftover).parent == Path(tempfile.gettempdir()):
        Path(leftover).unlink(missing_ok=True)
    joints.remember_joints(env)
    if kitchen.is_kitchen(env):
        return kitchen.Kitchen(env)
    if minigrid.is_plain_minigrid(env):
        return minigrid.MiniGrid(env)
    return ogbench.OGBench(env) if ogbench.is_ogbench(env) else env


def _explain(name: str, kwargs: dict[str, Any], error: Exception) -> str:
    newest = _newest(name.rpartition(":")[2])
    if "mujoco_py" in str(error) or "mujoco-py" in str(error):
        return f"this version needs the retired mujoco_py. Use {newest}."
    if isinstance(error, AssertionError) and mujoco_is_too_new():
        return MUJOCO_FIX
    reason = describe(error).partition(" was raised from the environment creator")[0].rstrip(".")
    return f"{reason}. Check env_kwargs." if kwargs else f"{reason}."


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
