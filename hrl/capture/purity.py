"""Deciding whether replaying an update's tensor operations equals running its Python.

That is certain when three things hold. Every function that the update calls is hrl's, PyTorch's or
marked as pure by its author. The update changes no Python object. And the objects that it reads
are still the same, which a `Guard` checks before every replay.
"""

import contextlib
import gc
import sys
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from types import BuiltinMethodType, FrameType
from typing import Any

import torch
from torch import Tensor, nn

from hrl.core.module import Module
from hrl.learn.guard import Guard
from hrl.learn.optim import Adam, Polyak

_LIBRARIES = {"torch", "numpy", "optree", "pydantic", "typing_extensions", *sys.stdlib_module_names}
_WITH_WEIGHTS = (nn.Module, Adam, Polyak)


class Purity:
    """Watches the Python of one update, or one step of acting, of the modules `owners`.

    For `acting`, its guard covers only the networks that the Python has named. Whatever else
    changes in hrl's own modules, they read with `fresh`.
    """

    def __init__(self, owners: Sequence[Module], acting: bool = False) -> None:
        self._owners, self._acting = owners, acting
        self._names = {"config"}
        """Every name in the functions that ran, and so every attribute that they may have read."""
        self._is_pure: dict[str, bool] = {}
        """For each class of a module, as `module:Class`: whether its body says `pure = True`."""
        self._trusted: set[FrameType] = set()
        self.obstacle: str | None = None
        """Why the update cannot be replayed."""

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        before, tracer = self.guard(everything=True), sys.gettrace()
        with without_gc(), torch.autograd.set_multithreading_enabled(False):  # see backward hooks
            sys.settrace(self._on_call)
            try:
                yield
            finally:
                sys.settrace(tracer)
        self._trusted.clear()
        if self.obstacle is None and (changed := before.change()):
            self.obstacle = f"its update changes {changed} in Python"

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Ignore a block whose Python will be run again at each replay."""
        sys.settrace(None)
        yield
        sys.settrace(self._on_call)

    def guard(self, everything: bool = False) -> Guard:
        """Return a guard on all that the update has read, or on everything that it could."""
        guard, seen = Guard(), set()
        todo: list[tuple[Any, str]] = [(owner, "") for owner in self._owners]
        hooks = vars(nn.modules.module)
        todo += [(x, "a global hook") for name, x in hooks.items() if name.startswith("_global_")]
        while todo:
            value, label = todo.pop()
            if id(value) in seen:
                continue
            seen.add(id(value))
            if isinstance(value, Tensor):
                if value.layout is torch.strided and not nn.parameter.is_lazy(value):
                    guard.watch_tensor(value, label)
                todo.append((value._backward_hooks, "a hook"))
            elif isinstance(value, BuiltinMethodType):  # such as `grads.append`: it has no frame
                todo.append((value.__self__, label))
            elif isinstance(value, torch.optim.Optimizer):
                self.obstacle = f"{label} is a PyTorch optimizer, which keeps its state in Python"
            elif isinstance(value, dict | list | tuple | deque):
                guard.watch_items(value, label)
                todo += [(x, label) for x in (value.values() if isinstance(value, dict) else value)]
            elif isinstance(value, (Module, *_WITH_WEIGHTS)):
                names: Collection[str] = vars(value)
                if everything or not isinstance(value, Module):
                    guard.watch_items(vars(value), f"an attribute of {type(value).__name__}")
                else:
                    names = self._attributes_read(value)
                for name in names if isinstance(value, Module) else ():
                    guard.watch_attribute(value, name)
                todo += [(vars(value).get(x), f"{type(value).__name__}.{x}") for x in names]
                self._is_pure |= {
                    f"{cls.__module__}:{cls.__qualname__}": vars(cls).get("pure") is True
                    for cls in type(value).__mro__
                }
        return guard

    def _attributes_read(self, module: Module) -> set[str]:
        """Return the attributes that the update may have read. Others can change freely."""
        networks = {k for k, x in vars(module).items() if isinstance(x, (Tensor, *_WITH_WEIGHTS))}
        named = self._names & set(dir(module))
        if not self._acting:
            return networks | named
        return (
            named & {*networks, "config"} if type(module).__module__.startswith("hrl.") else named
        )

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> None:
        module, code = frame.f_globals.get("__name__") or "", frame.f_code
        package = module.partition(".")[0]
        if package in _LIBRARIES or module.startswith(("hrl.capture.", "hrl.learn.")):
            return
        if package != "hrl":
            name = f"{module}:{code.co_qualname}"
            marks = (x for cls, x in self._is_pure.items() if name.startswith(f"{cls}."))
            # Pure code vouches for what it calls, except the methods of another module's class.
            if next(marks, frame.f_back in self._trusted):
                self._trusted.add(frame)
            elif self.obstacle is None and not _is_importing(frame):
                self.obstacle = _not_marked(code.co_qualname)
        self._names.update(code.co_names, [code.co_name])


@contextlib.contextmanager
def without_gc() -> Iterator[None]:
    """Hold off the garbage collector, which could run any object's finalizer at any moment."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _is_importing(frame: FrameType | None) -> bool:
    """Return whether the frame belongs to an import inside the update, such as a lazy one."""
    while frame is not None and not frame.f_globals.get("__name__", "").startswith("hrl.learn."):
        if frame.f_code.co_name == "_find_and_load":
            return True
        frame = frame.f_back
    return False


def _not_marked(function: str) -> str:
    owner = function.rpartition(".")[0].rpartition(".")[2]
    if not owner or owner == "<locals>":
        return f"its update calls your function `{function}`"
    return (
        f"its update calls your `{function}`. If that only computes with tensors, add "
        f"`pure = True` to the class {owner}"
    )
