"""Converting objects to a tree of arrays and JSON values for saving, and back."""

import copy
from collections import deque
from collections.abc import Collection, Iterator
from typing import Any, ClassVar

import numpy as np
import torch
from torch.optim.lr_scheduler import LRScheduler

from hrl.core.config import Config
from hrl.core.errors import InputError, describe

HEADER = "#"
_SEQUENCES: dict[str, Any] = {"tuple": tuple, "set": set}
State = dict[str, Any]


class Stateful:
    """An object whose attributes are all saved, so that none can be forgotten.

    They may be numbers, text, arrays, tensors, networks, optimizers and their schedulers, random
    generators, other `Stateful` objects, and lists, tuples, sets, deques and dicts of these.
    Configs, functions and services are not state. Anything else is an error, unless it is named in
    `unsaved`.

    Loading refuses state whose names differ from the object's. After renaming, adding or removing
    an attribute, raise the class's `state_version` and give it a `migrate`.
    """

    unsaved: ClassVar[tuple[str, ...]] = ("_declared",)
    """Attributes that are not saved. Each class lists its own."""
    state_version: ClassVar[int] = 1
    """The version of the attributes that this class adds. Each class counts its own."""
    optional_state: ClassVar[tuple[str, ...]] = ()
    """Attributes that only some configs have, and that `load_state_dict` handles itself."""
    _declared: tuple[str, ...] | None = None
    """The attributes that the object had after its setup, if more may appear later."""

    def migrate(self, state: State, version: int) -> State:
        """Bring `state`, which was saved at this class's earlier `version`, up to date.

        It maps attribute names to values in their stored form. Rename with
        `state["new"] = state.pop("old")`, and add with `state | self.initial("new")`. Parent
        classes have migrated it already, so do not call `super()`.
        """
        return state

    def initial(self, *names: str) -> State:
        """Return the current values of these attributes in their stored form, for `migrate`."""
        return {name: capture(getattr(self, name)) for name in names}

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

    def load_state_dict(self, state: State) -> None:
        for name, tree in state.items():
            try:
                setattr(self, name, restore(getattr(self, name, None), tree))
            except (RuntimeError, AttributeError) as error:
                raise Mismatch(
                    f"{_name(self)}: the saved `{name}` does not fit ({describe(error):.300}). "
                    "Undo the change to its code or sizes, or train anew in another folder."
                ) from error


class Mismatch(InputError):
    """Saved state does not fit the object that it is loaded into."""


def save(owner: Stateful, without: Collection[str] = ()) -> State:
    """Return the state of `owner`, with a header that lets `load` check it.

    The header has the `versions` of its classes, the attributes that were added after setup
    (`late`), and those that are left out on purpose (`gone`).
    """
    state = owner.state_dict(without=without) if without else owner.state_dict()
    versions = {key: cls.state_version for key, cls in versioned_classes(owner).items()}
    declared = state if owner._declared is None else owner._declared
    late = sorted(state.keys() - set(declared))
    services = [name for name, value in vars(owner).items() if isinstance(value, Service | list)]
    gone = sorted({*declared, *services} - {*state, *without})
    header = {"versions": versions, "late": late, "gone": gone}
    return {HEADER: {key: value for key, value in header.items() if value}, **state}


def load(owner: Stateful, saved: State, without: Collection[str] = ()) -> None:
    """Load what `save` returned into `owner`, except the attributes in `without`.

    Raises:
        Mismatch: After any migration, its attributes differ from those of `owner`.
    """
    state = saved | {HEADER: copy.deepcopy(saved[HEADER] | {"pending": None})}
    if pending := saved[HEADER].get("pending"):  # put there by `formats.migrate_states`
        pending(owner, state)
    header = state.pop(HEADER)
    state = _migrate(owner, state, header.get("versions", {}))
    state = {name: value for name, value in state.items() if name not in without}
    declared = set(owner.state_dict() if owner._declared is None else owner._declared)
    missing = declared - {*state, *without, *owner.optional_state, *header.get("gone", ())}
    expected = {*declared, *vars(owner), *owner.optional_state, *header.get("late", ())}
    if (unknown := state.keys() - expected) or missing:
        faults = [f"lacks {', '.join(sorted(missing))}"] * bool(missing)
        faults += [f"has the unknown {', '.join(sorted(unknown))}"] * bool(unknown)
        raise Mismatch(
            f"{_name(owner)}: the saved state {' and '.join(faults)}. If {type(owner).__name__} "
            "has changed, undo that, or raise its `state_version` and give it a `migrate`."
        )
    owner.load_state_dict(state)


def versioned_classes(owner: Stateful) -> dict[str, type[Stateful]]:
    """Return the classes of `owner` whose `state_version` is above 1, parents first.

    The key is the name that a class is registered under, so that the class can be renamed. A class
    that is not registered has no name but its own.
    """
    classes = [x for x in reversed(type(owner).__mro__) if vars(x).get("state_version", 1) > 1]
    return {vars(vars(x).get("Config", x)).get("type_name") or x.__name__: x for x in classes}


def _migrate(owner: Stateful, state: State, versions: dict[str, int]) -> State:
    """Call the `migrate` of each class of `owner` that is newer than the saved `versions`."""
    classes = versioned_classes(owner)
    for key, version in versions.items():
        if key not in classes or version > classes[key].state_version:
            raise Mismatch(
                f"{_name(owner)} was saved by version {version} of {key}, which this code does "
                "not know. Use the module's file as it was then."
            )
    for key, cls in classes.items():
        if (version := versions.get(key, 1)) < cls.state_version:
            if "migrate" not in vars(cls):
                raise Mismatch(
                    f"{_name(owner)} was saved at state version {version}, and {cls.__name__} "
                    f"is at {cls.state_version}. Give that class a `migrate(state, version)`."
                )
            state = cls.migrate(owner, state, version)
    return state


def _name(owner: Stateful) -> str:
    return type(owner).__name__ if owner._declared is None else str(owner)


class Service:
    """Something that modules may refer to, and whose state is not theirs to save."""


def _is_state(value: Any) -> bool:
    if isinstance(value, list | tuple) and value:
        return any(_is_state(item) for item in value)
    if isinstance(value, Service | Config | torch.device):
        return False
    return isinstance(value, torch.nn.Module | Stateful) or not callable(value)


def capture(value: Any) -> Any:
    """Convert `value` to JSON values and arrays. All but lists become `{kind: content}`."""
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
        return {"object": save(value)}
    if isinstance(value, torch.nn.Module | torch.optim.Optimizer | LRScheduler):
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
    """Rebuild the value that `tree` was captured from. Networks are loaded into `old`."""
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
            load(old, content)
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
    """Yield every array in a captured tree that came from a tensor."""
    if isinstance(tree, dict) and isinstance(tree.get("tensor"), np.ndarray):
        yield tree["tensor"]
    elif isinstance(tree, dict | list):
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from tensors_in(item)
