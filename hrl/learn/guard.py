"""Noticing, in a few microseconds, that some Python objects are no longer as they were."""

import itertools
import operator
from collections.abc import Collection
from contextvars import ContextVar
from typing import Any

from torch import Tensor

from hrl.core.module import ASSIGNMENTS

_REQUIRES_GRAD = operator.attrgetter("requires_grad")
_HOOKS = operator.attrgetter("_backward_hooks")
_OWN_CODE = ContextVar[object]("own code", default=None)


class OnlyOwnCode:
    """In and between `with` blocks of one such object, only hrl's own code may change an agent.

    That code changes what guards watch only by setting an attribute of a module. So in the blocks,
    a guard that has found no change does not look again until that happens.
    """

    def __enter__(self) -> None:
        self._token = _OWN_CODE.set(self)

    def __exit__(self, *error: object) -> None:
        _OWN_CODE.reset(self._token)


class Guard:
    """Remembers which objects some containers and attributes hold, and where some tensors live.

    Objects are compared by identity. The values inside a tensor may change freely. Each thing that
    is watched has a label, by which `change` names it.
    """

    def __init__(self) -> None:
        self._empty: list[Collection[Any]] = []
        self._containers: list[Collection[Any]] = []
        self._items: list[Any] = []
        self._owners: list[dict[str, Any]] = []
        self._names: list[str] = []
        self._values: list[Any] = []
        self._tensors: list[Tensor] = []
        self._addresses: list[int] = []
        self._requires_grad: list[bool] = []
        self._hooks: list[Any] = []
        self._unchanged_at: tuple[object, int] | None = None
        self._labels: dict[str, list[str]] = {"empty": [], "items": [], "values": [], "tensors": []}

    def watch_items(self, container: Collection[Any], label: str) -> None:
        """Watch the items of a list, or the values of a dict."""
        if not container:  # most are a layer's dicts of hooks, and one `any` checks them all
            self._empty.append(container)
            self._labels["empty"].append(label)
            return
        self._containers.append(container.values() if isinstance(container, dict) else container)
        self._items += self._containers[-1]
        self._labels["items"] += [label] * len(container)

    def watch_attribute(self, owner: object, name: str) -> None:
        self._owners.append(vars(owner))
        self._names.append(name)
        self._values.append(vars(owner).get(name))
        self._labels["values"].append(f"{type(owner).__name__}.{name}")

    def watch_tensor(self, tensor: Tensor, label: str) -> None:
        """Watch a tensor's address, whether it requires a gradient, and its hooks."""
        self._tensors.append(tensor)
        self._addresses.append(tensor.data_ptr())
        self._requires_grad.append(tensor.requires_grad)
        self._hooks.append(tensor._backward_hooks)
        self._labels["tensors"].append(label)
        if tensor._backward_hooks is not None:
            self.watch_items(tensor._backward_hooks, label)

    def change(self) -> str | None:
        """Return the label of something that has changed, or None if nothing has."""
        if (now := (_OWN_CODE.get(), ASSIGNMENTS[0])) == self._unchanged_at:
            return None
        if (changed := self._find_change()) is None and now[0] is not None:
            self._unchanged_at = now
        return changed

    def _find_change(self) -> str | None:
        if any(self._empty):
            return next(itertools.compress(self._labels["empty"], self._empty))
        items = list(itertools.chain.from_iterable(self._containers))
        for kind, differences in (
            ("items", map(operator.is_not, items, self._items)),
            (
                "values",
                map(operator.is_not, map(dict.get, self._owners, self._names), self._values),
            ),
            ("tensors", map(operator.ne, map(Tensor.data_ptr, self._tensors), self._addresses)),
            ("tensors", map(operator.ne, map(_REQUIRES_GRAD, self._tensors), self._requires_grad)),
            ("tensors", map(operator.is_not, map(_HOOKS, self._tensors), self._hooks)),
        ):
            for label in itertools.compress(self._labels[kind], differences):
                return label
        return None if len(items) == len(self._items) else self._labels["items"][-1]
