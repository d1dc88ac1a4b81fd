"""Looking inside an env: its wrappers, and the attributes that each of them holds."""

import dataclasses
import types
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium
from gymnasium.vector import SyncVectorEnv, VectorEnv, VectorWrapper

Address = Sequence[Any]
"""The location of a value: the index of a layer, followed by attribute names or keys."""
SETTINGS = "<settings>"
"""The key of `info` under which back ends report the attributes that the reward depends on."""
_KNOWN_PACKAGES = ("gymnasium", "gymnasium_robotics", "hrl", "minigrid", "ogbench")


def layers(env: Any) -> list[Any]:
    """List the env and all that it wraps, outermost first. Of many envs, follow the first."""
    found = [env]
    while True:
        if isinstance(env, gymnasium.Wrapper | VectorWrapper):
            env = env.env
        elif isinstance(env, SyncVectorEnv):
            env = env.envs[0]
        elif isinstance(getattr(env, "vector", None), VectorEnv):  # see adapters/vector.py
            env = env.vector
        else:
            return found
        found.append(env)


def parts(env: Any) -> list[Any]:
    """List the unwrapped env and, for a maze, the simulation inside it."""
    inner = [getattr(env.unwrapped, name, None) for name in ("point_env", "ant_env")]
    return [env.unwrapped, *(part for part in inner if part is not None)]


def package(layer: Any) -> str:
    return type(layer).__module__.partition(".")[0]


def is_own(layer: Any) -> bool:
    """Whether a layer runs the user's code, as its class or as a `Transform...`'s function."""
    return package(layer) not in _KNOWN_PACKAGES or type(layer).__name__.startswith("Transform")


def is_well_known(env: Any) -> bool:
    """Whether an env runs none of the user's code, so that the slower checks can be skipped."""
    return not any(is_own(x) or "func" in vars(x) for x in layers(env))


def attributes(env: Any) -> Iterator[tuple[Address, Any]]:
    """Yield every layer's attributes, and the members of the objects and dicts among them."""
    chain = layers(env)
    for index, layer in enumerate(chain):
        for name, value in _members(layer).items():
            yield (index - len(chain), name), value
            if not any(value is other for other in chain):
                for key, inner in _members(value).items():
                    yield (index - len(chain), name, key), inner


def get(env: Any, address: Address) -> Any:
    node = layers(env)[address[0]]
    for key in address[1:]:
        node = node[key] if isinstance(node, Mapping) else getattr(node, key)
    return node


def put(env: Any, address: Address, value: Any) -> None:
    holder = get(env, address[:-1])
    if isinstance(holder, dict):
        holder[address[-1]] = value
    elif dataclasses.is_dataclass(holder):  # it may be frozen
        object.__setattr__(holder, address[-1], value)
    else:
        setattr(holder, address[-1], value)


def read_settings(env: Any, addresses: Sequence[Address]) -> list[float]:
    return [float(get(env, address)) for address in addresses]


def _members(holder: Any) -> dict[str, Any]:
    if isinstance(holder, dict):
        return {key: value for key, value in holder.items() if isinstance(key, str)}
    skipped = types.ModuleType | type | gymnasium.Space | gymnasium.envs.registration.EnvSpec
    if isinstance(holder, skipped) or not hasattr(holder, "__dict__"):
        return {}
    merged: dict[str, Any] = {}
    for scope in (*reversed(type(holder).__mro__), holder):
        merged |= vars(scope)
    return {k: x for k, x in merged.items() if not k.startswith("__") and not hasattr(x, "__get__")}
