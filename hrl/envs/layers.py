"""Looking inside an env: its wrappers, and the attributes that each of them holds."""

import dataclasses
import types
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium
from gymnasium.vector import SyncVectorEnv, VectorWrapper

from hrl.envs.adapters.vector import FirstOf

Address = Sequence[Any]
"""Where a value lies: the index of a layer, and then attribute names or keys."""
SETTINGS = "<settings>"
"""The entry of `info` in which a back end reports the numbers that the reward depends on."""
_KNOWN = ("gymnasium", "gymnasium_robotics", "hrl", "minigrid", "ogbench")


def layers(env: Any) -> list[Any]:
    """The env and all that it wraps, outermost first. A `VectorEnv` leads to its first env."""
    found = [env]
    while True:
        if isinstance(env, gymnasium.Wrapper | VectorWrapper):
            env = env.env
        elif isinstance(env, FirstOf | SyncVectorEnv):
            env = env.vector if isinstance(env, FirstOf) else env.envs[0]
        else:
            return found
        found.append(env)


def package(layer: Any) -> str:
    return type(layer).__module__.partition(".")[0]


def is_own(layer: Any) -> bool:
    """Whether it runs the user's code: as its class, or as the function of a `Transform...`."""
    return package(layer) not in _KNOWN or type(layer).__name__.startswith("Transform")


def is_well_known(env: Any) -> bool:
    """Whether it runs none of the user's code, and so needs none of the slower checks."""
    return not any(is_own(x) or "func" in vars(x) for x in layers(env))


def attributes(env: Any) -> Iterator[tuple[Address, Any]]:
    """The plain attributes of every layer, and those of the objects and dicts that they hold."""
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
