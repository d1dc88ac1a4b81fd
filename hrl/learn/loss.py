"""Declaring that a method of a learner is a loss."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from torch import Tensor

from hrl.core.errors import InputError

Scalars = Mapping[str, Tensor]
LossValue = Tensor | tuple[Tensor | None, Scalars]
F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Loss:
    """What `loss` was told about one method."""

    method: str
    trains: tuple[str, ...]
    every: int | str
    optimizer: str
    names: tuple[str, ...]
    """Those by which a term can join it."""


def loss(
    trains: str | Sequence[str],
    *,
    every: int | str = 1,
    optimizer: str | None = None,
    parts: Sequence[str] = (),
) -> Callable[[F], F]:
    """Declare a method of a `Learner`, `(self, batch) -> scalar`, as one of its losses.

    It may also return `(scalar, {name: scalar to log})`, with None as the scalar to skip its step.
    In each update, every loss is computed and then descended by one step of Adam, in the order of
    their definition. A subclass that overrides the method keeps the declaration.

    Args:
        trains: The attributes that it trains: networks, or tensors that require a gradient.
        every: Updates for each step of this loss, or the name of the config key that says so.
        optimizer: The attribute that gets its Adam. For `actor_loss` it is `actor_optimizer`.
        parts: The names by which a `LossTerm` joins it. For `actor_loss` it is `actor`.
    """
    if callable(trains):
        raise InputError("loss needs to know what it trains: @hrl.loss(trains='actor').")

    def declare(method: F) -> F:
        name = method.__name__.removesuffix("loss").rstrip("_")
        vars(method)["declared_loss"] = Loss(
            method.__name__,
            (trains,) if isinstance(trains, str) else tuple(trains),
            every,
            optimizer or f"{name}_optimizer".lstrip("_"),
            tuple(parts) or (name or method.__name__,),
        )
        return method

    return declare


@functools.cache
def losses_of(learner: type) -> tuple[Loss, ...]:
    """Those of parent classes first."""
    found = {
        name: vars(value)["declared_loss"]
        for cls in reversed(learner.__mro__)
        for name, value in vars(cls).items()
        if "declared_loss" in getattr(value, "__dict__", ())
    }
    return tuple(found.values())
