"""Noticing that a user's loss depends on Python values, which a captured update would freeze."""

import contextlib
from collections.abc import Iterable, Iterator, Sized
from typing import Any

import numpy as np
from torch import Tensor

from hrl.core.config import Config


def is_users(value: object) -> bool:
    return type(value).__module__.partition(".")[0] not in ("hrl", "torch")


class Watch:
    """Learns which attributes of some objects a loss reads, and tells when one has changed."""

    def __init__(self, objects: Iterable[Any]) -> None:
        self._objects = list(objects)
        self._read: dict[tuple[int, str], tuple[Any, str, Any]] = {}
        self._written: str | None = None

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        classes = [type(x) for x in self._objects]
        for owner, cls in zip(self._objects, classes, strict=True):
            object.__setattr__(owner, "__class__", self._spy(cls))
        try:
            yield
        finally:
            for owner, cls in zip(self._objects, classes, strict=True):
                object.__setattr__(owner, "__class__", cls)

    def changed(self) -> str | None:
        """An attribute, as `Class.name`, that a loss set, or read with another value."""
        for owner, name, then in self._read.values():
            if _fingerprint(vars(owner).get(name)) != then:
                return f"{type(owner).__name__}.{name}"
        return self._written

    def _spy(self, cls: Any) -> type:
        def read(owner: Any, name: str) -> Any:
            own = object.__getattribute__(owner, "__dict__")
            if name in own and not isinstance(own[name], Config):
                self._read.setdefault((id(owner), name), (owner, name, _fingerprint(own[name])))
            return cls.__getattribute__(owner, name)

        def write(owner: Any, name: str, value: Any) -> None:
            if not isinstance(value, Tensor) or value is not getattr(owner, name, None):
                self._written = f"{cls.__name__}.{name}"  # `+=` on a tensor stays in place
            cls.__setattr__(owner, name, value)

        hooks = {"__getattribute__": read, "__setattr__": write, "__module__": cls.__module__}
        return type(cls.__name__, (cls,), hooks)


def _fingerprint(value: Any) -> Any:
    """A captured update sees the contents of a tensor change, and nothing else."""
    if isinstance(value, int | float | str | np.generic | None):
        return value
    if isinstance(value, np.ndarray):
        return value.flat[:: value.size // 256 + 1].tobytes()
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    return id(value), isinstance(value, Sized) and not isinstance(value, Tensor) and len(value)
