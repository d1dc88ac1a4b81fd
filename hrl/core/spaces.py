"""What a level sees and does, described without Gymnasium so that it can be stored as JSON."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import numpy.typing as npt

from hrl.core.config import Config

Array = npt.NDArray[Any]


class Leaf(Config):
    """One array in a nested observation."""

    path: tuple[str, ...] = ()
    shape: tuple[int, ...]
    dtype: str = "float32"
    classes: int = 0
    """The number of values of a Discrete leaf, or 0."""
    start: int = 0
    """The least value of a Discrete leaf."""
    visible: bool = True
    """Whether the networks see it."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_image(self) -> bool:
        return self.dtype == "uint8" and len(self.shape) >= 2

    def pick(self, tree: Any) -> Any:
        for key in self.path:
            tree = tree[key] if isinstance(tree, Mapping) else tree[int(key)]
        return tree


class Layout(Config):
    """How the leaves of a nested value lie side by side in one flat row."""

    leaves: tuple[Leaf, ...] = ()

    @cached_property
    def size(self) -> int:
        return sum(leaf.size for leaf in self.leaves)

    @cached_property
    def dtype(self) -> type[np.generic]:
        images = bool(self.leaves) and all(leaf.is_image for leaf in self.leaves)
        return np.uint8 if images else np.float32

    @cached_property
    def spans(self) -> list[tuple[Leaf, slice]]:
        ends = np.cumsum([leaf.size for leaf in self.leaves], dtype=int).tolist()
        return [(x, slice(end - x.size, end)) for x, end in zip(self.leaves, ends, strict=True)]

    @cached_property
    def encoded_size(self) -> int:
        return sum(leaf.classes or leaf.size for leaf in self.leaves if leaf.visible)

    @cached_property
    def is_plain(self) -> bool:
        """Whether rows feed the networks as they are."""
        return all(x.visible and not x.classes and not x.is_image for x in self.leaves)

    def pack(self, trees: list[Any]) -> Array:
        """Copy nested values into rows, (len(trees), size)."""
        rows = np.empty((len(trees), self.size), self.dtype)
        for leaf, span in self.spans:
            rows[:, span] = np.reshape([leaf.pick(tree) for tree in trees], (len(trees), leaf.size))
        return rows

    def unpack(self, rows: Array, into: dict[str, Any] | None = None) -> Any:
        """The nested value of `rows`, each leaf in its own dtype with a batch axis in front."""
        tree = {} if into is None else into
        for leaf, span in self.spans:
            value = rows[:, span].reshape(len(rows), *leaf.shape).astype(leaf.dtype)
            if not leaf.path:
                return value
            node = tree
            for key in leaf.path[:-1]:
                node = node.setdefault(key, {})
            node[leaf.path[-1]] = value
        return tree

    def encode(self, rows: Array) -> Array:
        """The visible leaves as float32: Discrete ones one-hot, images in [0, 1]."""
        if self.is_plain:
            return rows
        parts: list[Array] = [np.empty((len(rows), 0), np.float32)]
        for leaf, span in self.spans:
            if not leaf.visible:
                continue
            part = rows[:, span]
            if leaf.classes:
                part = part == np.arange(leaf.start, leaf.start + leaf.classes)
            parts.append(part / np.float32(255) if leaf.is_image else part)
        return np.concatenate(parts, axis=1, dtype=np.float32)


class Actions(Config):
    """Actions as modules see them: one of `size` choices, or `size` numbers in [-1, 1]."""

    size: int
    discrete: bool = False

    def random(self, count: int, rng: np.random.Generator) -> Array:
        if self.discrete:
            return rng.integers(self.size, size=count)
        return rng.uniform(-1, 1, (count, self.size)).astype(np.float32)


class Spec(Config):
    """The spaces of one level."""

    state: Layout
    pixels: Layout = Layout()
    goal: Layout = Layout()
    """Has size 0 where there are no goals."""
    actions: Actions
