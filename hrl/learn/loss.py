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
    """One method that was declared with `loss`, and the arguments of that declaration."""

    method: str
    trains: tuple[str, ...]
    every: int | str
    optimizer: str
    names: tuple[str, ...]
    """The names by which a loss term can join it."""


def loss(
    trains: str | Sequence[str],
    *,
    every: int | str = 1,
    optimizer: str | None = None,
    parts: Sequence[str] = (),
) -> Callable[[F], F]:
    """Declare a method of a `Learner`, `(self, batch) -> scalar`, as one of its losses.

    It may also return `(scalar, {name: scalar to log})`, with None as the scalar to skip its step.
    In each update, the losses run in their order of definition, and each takes one step of Adam.
    A subclass that overrides the method keeps the declaration.

    Args:
        trains: The attributes that it trains: networks, or tensors that require a gradient.
        every: Step this loss once in this many updates. It may also name a config key.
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
    """Return the declared losses of a learner class, starting with its parents' losses."""
    found = {
        name: vars(value)["declared_loss"]
        for cls in reversed(learner.__mro__)
        for name, value in vars(cls).items()
        if "declared_loss" in getattr(value, "__dict__", ())
    }
    return tuple(found.values())
