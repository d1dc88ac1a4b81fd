"""Saved state: from objects to a tree of arrays and JSON values, to a file, and back."""

import json
from collections import deque
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import safetensors
import safetensors.numpy
import torch

from hrl.core.config import Config
from hrl.core.errors import InputError

_SEQUENCES: dict[str, Any] = {"tuple": tuple, "set": set}


class Stateful:
    """An object whose attributes are all saved, so that none can be forgotten.

    They may be numbers, text, arrays, tensors, networks, optimizers, random generators, other
    `Stateful` objects, and lists, tuples, sets, deques and dicts of these. Configs, functions and
    services are not state. Anything else is an error, unless it is named in `unsaved`.
    """

    unsaved: ClassVar[tuple[str, ...]] = ()

    def state_dict(self, without: Collection[str] = ()) -> dict[str, Any]:
        skipped = {name for cls in type(self).__mro__ for name in vars(cls).get("unsaved", ())}
        state = {}
        for name, value in vars(self).items():
            if name not in skipped and name not in without and _is_state(value):
                try:
                    state[name] = capture(value)
                except TypeError as error:
                    raise InputError(
                        f"{type(self).__name__}.{name} cannot be saved: {error}. Keep it as "
                        f"arrays or tensors, or add `unsaved = ({name!r},)` to the class."
                    ) from None
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, tree in state.items():
            setattr(self, name, restore(getattr(self, name, None), tree))


class Service:
    """Something that modules may refer to, and whose state is not theirs to save."""


def _is_state(value: Any) -> bool:
    if isinstance(value, list | tuple) and value:
        return any(_is_state(item) for item in value)
    if isinstance(value, Service | Config | torch.device):
        return False
    return isinstance(value, torch.nn.Module | Stateful) or not callable(value)


def capture(value: Any) -> Any:
    """`value` as JSON values and arrays. All but lists become `{kind: content}`."""
    if isinstance(value, np.generic):
        return {"scalar": np.asarray(value)}
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return {"array": value}
    if isinstance(value, torch.Tensor):
        return {"tensor": value.detach().cpu().numpy()}
    if isinstance(value, np.random.Generator):
        return {"generator": value.bit_generator.state}
    if isinstance(value, torch.Generator):
        return {"torch_generator": value.get_state().numpy()}
    if isinstance(value, Stateful):
        return {"object": value.state_dict()}
    if isinstance(value, torch.nn.Module | torch.optim.Optimizer):
        return {"torch": capture(dict(value.state_dict()))}
    if isinstance(value, dict):
        return {"dict": [[capture(key), capture(item)] for key, item in value.items()]}
    if isinstance(value, list):
        return [capture(item) for item in value]
    if isinstance(value, deque):
        return {"deque": [value.maxlen, capture(list(value))]}
    if type(value) in _SEQUENCES.values():
        return {type(value).__name__: capture(list(value))}
    raise TypeError(f"it holds a {type(value).__name__}")


def restore(old: Any, tree: Any) -> Any:
    """The value that `tree` was captured from. Networks and the like are loaded into `old`."""
    if isinstance(tree, list):
        olds = list(old) if isinstance(old, list | tuple) else []
        return [restore(olds[i] if i < len(olds) else None, item) for i, item in enumerate(tree)]
    if not isinstance(tree, dict):
        return tree
    ((kind, content),) = tree.items()
    match kind:
        case "scalar":
            return content[()]
        case "array":
            return content.copy()
        case "tensor":
            tensor = torch.from_numpy(content.copy())
            if not isinstance(old, torch.Tensor):
                return tensor
            if old.shape != tensor.shape or old.dtype != tensor.dtype:
                return tensor.to(old.device)
            old.data.copy_(tensor)  # in place: an optimizer may refer to it
        case "generator":
            old.bit_generator.state = content
        case "torch_generator":
            state = torch.from_numpy(content.copy())
            if len(state) == len(old.get_state()):  # else it comes from another kind of device
                old.set_state(state)
        case "object":
            old.load_state_dict(content)
        case "torch":
            old.load_state_dict(restore(None, content))
        case "dict":
            pairs = [(restore(None, key), item) for key, item in content]
            new = {k: restore(old.get(k) if isinstance(old, dict) else None, v) for k, v in pairs}
            if not isinstance(old, dict):
                return new
            old.clear()  # in place: it may be a defaultdict or a Counter
            dict.update(old, new)
        case "deque":
            return deque(restore(None, content[1]), content[0])
        case _:
            return _SEQUENCES[kind](restore(old, content))
    return old


def tensors_in(tree: Any) -> Iterator[np.ndarray]:
    """Every array in a captured tree that came from a tensor."""
    if isinstance(tree, dict) and isinstance(tree.get("tensor"), np.ndarray):
        yield tree["tensor"]
    elif isinstance(tree, dict | list):
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from tensors_in(item)


def write(tree: Any, path: Path) -> None:
    """Store a captured tree in one safetensors file, whose header holds the JSON part."""
    arrays: dict[str, np.ndarray] = {}

    def set_aside(array: np.ndarray) -> dict[str, str]:
        key = str(len(arrays))
        arrays[key] = np.require(array, requirements="C")
        return {"$": key}

    text = json.dumps(tree, default=set_aside)
    try:
        safetensors.numpy.save_file(arrays, path, metadata={"tree": text})
    except safetensors.SafetensorError as error:
        raise OSError(str(error)) from error


def read(path: Path) -> Any:
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            return json.loads(
                file.metadata()["tree"],
                object_hook=lambda node: file.get_tensor(node["$"]) if "$" in node else node,
            )
    except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is missing or damaged ({error}).") from None
