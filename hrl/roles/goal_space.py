"""The role that measures distances between goals."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, Literal

import numpy as np
import scipy  # which loads its parts only when they are used
import torch

from hrl.core.arrays import call, cast, device_of, is_traced, like, move, namespace, takes_tensors
from hrl.core.batch import Observation
from hrl.core.errors import RunError
from hrl.core.module import Context, Module
from hrl.core.spaces import Array, Layout
from hrl.roles.task import Task, euclidean

MIN_PAIRS_FOR_TREE = 200_000
"""With this many pairs or more, a k-d tree finds neighbours faster than a distance matrix."""
PAIRS_PER_BATCH = 2**18


class GoalSpace(Module):
    """Embeds goals, measures the distance between them, and tests whether one is reached.

    A *goal* is raw, as the env gives it and replay stores it. A *point* is an embedded goal. Only
    goals are stored, and they are embedded each time that they are used, so the embedding may
    change during training. To learn it, subclass `Learner` as well.

    Override any of `embed`, `distance` and `reached`. By default the distance is Euclidean, in the
    goals' own coordinates.
    """

    unsaved: ClassVar[tuple[str, ...]] = ("size", "_listeners")

    source: Literal["achieved_goal", "state", "pixels"] | None = None
    """The part of an observation that serves as a goal. By default, the first that the env has."""
    radius: float | None = None
    """The `distance` within which a goal is reached. By default, the task's or the link's."""

    def __init__(self, config: Any, context: Context) -> None:
        self._listeners: dict[str, Callable[[], None]] = {}
        super().__init__(config, context)

    @takes_tensors
    def embed(self, goals: Array) -> Any:
        """Map goals [N, layout.size] to points [N, size], as an array or a tensor."""
        return goals

    @takes_tensors
    def distance(self, points: Array, targets: Array) -> Any:
        """The distance [N] from each point to its target, both [N, size]. It may be asymmetric."""
        return euclidean(points, targets)

    @takes_tensors
    def reached(self, points: Array, targets: Array, radius: float) -> Any:
        """Whether each point has reached its target, [N]."""
        return self.between(points, targets) <= radius

    @takes_tensors
    def difference(self, points: Array, targets: Array) -> Any:
        """The goal input `difference` that networks see when goals are embedded, [N, size]."""
        return targets - points

    def connect(self) -> None:
        """Ask for other modules here. `setup` runs before networks and the level below exist."""

    @property
    def part(self) -> str:
        """The field of `Observation` that holds this space's goals."""
        if self.source is not None:
            return self.source
        spec = self.spec
        task: Task = self.need(Task)
        if spec.goal.size and not getattr(task, "names_behaviour", False):
            return "achieved_goal"
        return "state" if spec.state.size else "pixels"

    @property
    def layout(self) -> Layout:
        """The layout of a goal. `layout.encode` and `layout.images` prepare one for a network."""
        return getattr(self.spec, self.part.removeprefix("achieved_"))

    @functools.cached_property
    def size(self) -> int:
        """The number of entries in a point."""
        return self.points(np.zeros((1, self.layout.size), self.layout.dtype)).shape[1]

    @property
    def embeds(self) -> bool:
        """Whether `embed` is overridden, so that points differ from goals."""
        return type(self).embed is not GoalSpace.embed

    @property
    def is_plain(self) -> bool:
        """Whether this is the default: raw coordinates, Euclidean distance and no own radius."""
        same_test = type(self).reached is GoalSpace.reached and self.radius is None
        return self.is_euclidean and same_test and not self.embeds and self.source is None

    def achieved(self, observation: Observation) -> Array:
        """The goal that each observation achieves, [N, layout.size]."""
        return getattr(observation, self.part)

    @takes_tensors
    def points(self, goals: Array) -> Array:
        """Call `embed` without gradients, check the result, and return it as float32."""
        return cast(self._checked("embed", 2, goals), "float32") if self.embeds else goals

    @takes_tensors
    def between(self, points: Array, targets: Array) -> Array:
        """Call `distance` without gradients, and check the result, [N]."""
        if self.is_euclidean:
            return euclidean(points, targets)
        return self._checked("distance", 1, points, targets)

    @takes_tensors
    def gap(self, achieved: Array, goals: Array) -> Array:
        """The distance from each achieved goal to its goal, [N]. It embeds both first."""
        return self.between(self.points(achieved), self.points(goals))

    @takes_tensors
    def within(self, achieved: Array, goals: Array, radius: float) -> Array:
        """Whether each achieved goal has `reached` its goal, [N]. It embeds both first."""
        if type(self).reached is GoalSpace.reached:
            return self.gap(achieved, goals) <= radius
        return self._checked("reached", 1, self.points(achieved), self.points(goals), radius) != 0

    @takes_tensors
    def near(self, achieved: Array, goals: Array, task: Task, share: float = 1.0) -> Array:
        """Whether each achieved goal is within `share` of a radius of its goal in `task`, [N].

        A task's radius is in the task's coordinates, so an embedding is used only if the space has
        a radius of its own.
        """
        radius = task.radius if task.goal_space is self else self.radius
        if radius is None and self.embeds:
            return euclidean(achieved, goals) <= share * (task.radius or 0.0)
        return self.within(achieved, goals, share * (radius or task.radius or 0.0))

    def encode(self, goals: Array) -> Array:
        """Goals as inputs for a model: points or, with no embedding, with classes one-hot."""
        return self.points(goals) if self.embeds else self.spec.goal.encode(goals)

    @property
    def draws_raw(self) -> bool:
        """Whether pictures show raw goals, as they do with no embedding or up to 3 entries."""
        return not self.embeds or (self.layout.is_plain and self.layout.size <= 3)

    def drawn(self, goals: Array) -> Array:
        """The coordinates at which pictures and videos show these goals."""
        return goals if self.draws_raw else self.points(goals)

    def pairwise(self, points: Array, targets: Array) -> Array:
        """The distance from each of N points to each of M targets, [N, M]."""
        if self.is_euclidean:
            return scipy.spatial.distance.cdist(points, targets)
        table, step = np.empty((len(points), len(targets))), PAIRS_PER_BATCH // len(targets) + 1
        for first in range(0, len(points), step):
            some = points[first : first + step]
            pairs = some.repeat(len(targets), 0), np.tile(targets, (len(some), 1))
            table[first : first + step] = self.between(*pairs).reshape(len(some), -1)
        return table

    def nearest(self, points: Array, targets: Array) -> tuple[Array, Array]:
        """For each of N points, the index of the nearest target, and its distance. Both are [N]."""
        if (
            self.is_euclidean
            and len(points) * len(targets) >= MIN_PAIRS_FOR_TREE
            and points.shape[1] <= 8
        ):
            return scipy.spatial.KDTree(targets).query(points)[::-1]
        table = self.pairwise(points, targets)
        index = table.argmin(1)
        return index, table[np.arange(len(points)), index]

    def on_change(self, module: Module, listener: Callable[[], None]) -> None:
        """Register `listener` to be called each time that the space has learned."""
        self._listeners[module.path] = listener

    def changed(self) -> None:
        """Call the listeners. The agent does this after each round of this module's updates."""
        for listener in self._listeners.values():
            listener()

    @property
    def is_euclidean(self) -> bool:
        """Whether the distance between points is Euclidean."""
        return type(self).distance is GoalSpace.distance

    def _checked(self, name: str, axes: int, rows: Array, *more: Any) -> Array:
        if not rows.shape[0] and name == "embed":  # a user's network may not take an empty batch
            return like(np.zeros((0, self.size), np.float32), rows)
        with torch.no_grad():
            result = call(getattr(self, name), device_of(rows), rows, *more)
            result = like(result, rows) if device_of(rows) else np.asarray(move(result, None))
        if result.ndim != axes or result.shape[0] != rows.shape[0]:
            wanted = f"({len(rows)}, size)" if axes == 2 else f"({len(rows)},)"
            raise self.refuse(f"gave the shape {tuple(result.shape)} from `{name}`, not {wanted}.")
        if not is_traced() and not namespace(result).isfinite(result).all():
            raise RunError(f"{self} gave NaN or infinity from `{name}`.")
        return result
