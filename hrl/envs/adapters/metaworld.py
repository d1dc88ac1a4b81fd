"""An adapter for Meta-World's multi-task benchmarks, such as `Meta-World/MT1` and `MT10`."""

import functools
import json
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from hrl.core import machine
from hrl.core.errors import InputError

Env = gymnasium.Env[Any, Any]
SINGLE, SEVERAL = "Meta-World/MT1", ("Meta-World/MT10", "Meta-World/MT25", "Meta-World/MT50")
GOALS = {"seed": 42, "num_goals": 50}
"""With no seed, each copy of an env has other goals. With no number, Meta-World keeps its last."""


def is_id(env_id: str) -> bool:
    return env_id.startswith("Meta-World/")


def maker(env_id: str) -> Callable[..., Env | VectorEnv[Any, Any, Any]]:
    if env_id not in (SINGLE, *SEVERAL):
        raise InputError(
            f"of Meta-World's ids, hrl takes {', '.join((SINGLE, *SEVERAL))}. Make {env_id} in a "
            "function of your own, and name that as file.py:function."
        )
    machine.extra("metaworld", "metaworld", env_id)
    return _single if env_id == SINGLE else functools.partial(_several, env_id)


class MetaWorld(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Makes `reset` follow its seed, and reports success by Meta-World's rule.

    An episode succeeds if the task is solved on any step, so `info["is_success"]` stays true.
    """

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            self.unwrapped.seed(seed)  # type: ignore[attr-defined]
        self._solved = False
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        *results, info = self.env.step(action)
        self._solved |= bool(info["success"])
        return *results, {**info, "is_success": self._solved}


def _single(env_name: str | None = None, **kwargs: Any) -> Env:
    if env_name is None:
        raise InputError(f"{SINGLE} needs a task. Add one, such as env_kwargs.env_name=reach-v3.")
    kwargs = GOALS | kwargs
    return MetaWorld(gymnasium.make(SINGLE, env_name=env_name, disable_env_checker=True, **kwargs))


def _several(env_id: str, vector_strategy: str = "sync", **kwargs: Any) -> VectorEnv[Any, Any, Any]:
    """A `VectorEnv` with one env for each task, and their names in its `metadata["env_names"]`."""
    if vector_strategy not in ("sync", "async"):
        raise InputError(
            f"env_kwargs.vector_strategy must be sync or async, not {vector_strategy}."
        )
    mode = kwargs.pop("autoreset_mode", AutoresetMode.SAME_STEP)
    shown = {"render_mode": kwargs.pop("render_mode", None)}
    tasks = _tasks(env_id, json.dumps(GOALS | kwargs, sort_keys=True))
    makers = [functools.partial(_adapted, make, **shown) for make in tasks.values()]
    kind = SyncVectorEnv if vector_strategy == "sync" else AsyncVectorEnv
    vector = kind(makers, autoreset_mode=mode)
    vector.metadata = {**vector.metadata, "env_names": list(tasks)}
    return vector


@functools.cache
def _tasks(env_id: str, kwargs: str) -> dict[str, Callable[..., Env]]:
    """The function that makes each task, by name. It is cached, as drawing goals is slow."""
    names = machine.extra("metaworld", "metaworld", env_id).ALL_V3_ENVIRONMENTS
    vector: Any = gymnasium.make_vec(env_id, **json.loads(kwargs))
    by_class = {kind: name for name, kind in names.items()}
    found = [by_class[type(env.unwrapped)] for env in vector.envs]
    vector.close()
    return dict(zip(found, vector.env_fns, strict=True))


def _adapted(make: Callable[..., Env], **kwargs: Any) -> Env:
    return MetaWorld(make(**kwargs))
