"""A level's observations and actions, described without Gymnasium so that JSON can store them."""

import itertools
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import numpy.typing as npt
import pydantic

from hrl.core.config import Code, Config

Array = npt.NDArray[Any]


def _like(values: Array, rows: Any) -> Any:
    """`values` as a tensor if `rows` is one. Env workers import this module, and never PyTorch."""
    return values if isinstance(rows, np.ndarray) else rows.new_tensor(values)


def _namespace(rows: Any) -> Any:
    return np if isinstance(rows, np.ndarray) else sys.modules["torch"]


def nest(items: Iterable[tuple[Sequence[Any], Any]], into: dict[Any, Any] | None = None) -> Any:
    """Nested dicts from (path, value) pairs. A value whose path is empty is returned alone."""
    tree = {} if into is None else into
    for path, value in items:
        if not path:
            return value
        node = tree
        for key in path[:-1]:
            node = node.setdefault(key, {})
        node[path[-1]] = value
    return tree


def value_under(path: Iterable[str], tree: Any) -> Any:
    """Follow a path into nested dicts and tuples. A tuple's keys are its positions."""
    for key in path:
        tree = tree[key] if isinstance(tree, Mapping) else tree[int(key)]
    return tree


def split_columns(rows: Array, widths: Iterable[int]) -> list[Array]:
    """[N, sum(widths)] as one array [N, width] for each width."""
    ends = [0, *itertools.accumulate(widths)]
    return [rows[:, start:end] for start, end in itertools.pairwise(ends)]


class EncoderConfig(Config):
    """A frozen encoder. In a config, its `model` alone may stand for it."""

    model: Code
    """A model's name on Hugging Face or its folder, `file.py:name`, `words` or `table`."""
    revision: str | None = None
    """The model's branch, tag or commit on Hugging Face."""
    size: int | None = pydantic.Field(default=None, ge=8, le=4096)
    """Resize images to this side, in place of the model's own resizing and cropping."""
    grid: int | None = pydantic.Field(default=None, ge=1, le=64)
    """Keep the features of grid x grid regions of an image, which show where things are."""


class Leaf(Config):
    """One array in a nested observation."""

    path: tuple[str, ...] = ()
    shape: tuple[int, ...]
    dtype: str = "float32"
    classes: int = 0
    """The number of values that each entry can take, if it is discrete or a grid of ids, else 0."""
    start: int = 0
    """The least value of a discrete entry."""
    visible: bool = True
    """Whether the networks see this array."""
    precise: bool = False
    """Whether the array is stored in float64, because float32 would round its changes away."""
    image: bool = False
    """Whether the array is an image although its dtype is not uint8. It is stored in float32."""
    top: int | float = 255
    """The pixel value that the networks see as 1."""
    channels_last: bool = False
    """Whether an image's last axis holds its channels even if it is longer than 4."""
    encoder: EncoderConfig | None = None
    """The frozen encoder whose features this leaf holds, if it does."""
    raw: "Leaf | None" = None
    """What the env gives to that encoder. Text has the dtype `str`."""
    fingerprint: tuple[float, ...] = ()
    """That encoder's first features for a fixed input, by which it is recognised."""

    @property
    def name(self) -> str:
        return ".".join(self.path) or "observation"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def given(self) -> "Leaf":
        """This leaf as the env gives it, before any frozen encoder."""
        return self.raw or self

    @property
    def is_text(self) -> bool:
        """Whether it is a sentence, or the features of one."""
        return self.given.dtype == "str"

    @property
    def is_bytes(self) -> bool:
        """Whether it is an image or a grid of uint8."""
        return self.dtype == "uint8" and len(self.shape) >= 2

    @property
    def is_image(self) -> bool:
        return self.image or self.is_bytes

    @property
    def has_channels_last(self) -> bool:
        return len(self.shape) > 2 and (self.shape[-1] <= 4 or self.channels_last)

    @property
    def encoded_size(self) -> int:
        return self.visible * (self.classes or 1) * self.size

    def is_under(self, keys: Iterable[str]) -> bool:
        """Whether one of these dotted keys names this leaf or a dict that holds it."""
        return any(f"{'.'.join(self.path)}.".startswith(f"{key}.") for key in keys)

    def camera_among(self, observed: Sequence["Leaf"]) -> "Leaf | None":
        """The observed image that this goal image is like: of its name, or else the first."""
        alike = [x for x in observed if x.is_image and self.is_image and x.shape == self.shape]
        return next(iter([x for x in alike if x.path[-1:] == self.path[-1:]] + alike), None)

    def planes(self, rows: Array) -> Array:
        """An image's flat rows as [N, channels, height, width], scaled so that `top` becomes 255.

        A last axis of at most 4 holds colours. A grid of ids gets one channel for each id.
        """
        images = rows.reshape(rows.shape[0], *self.shape)
        if self.has_channels_last:
            images = images.swapaxes(-1, -2).swapaxes(-2, -3)
        channels, size = math.prod(images.shape[1:-2]), images.shape[-2:]
        if self.classes:
            ids = _like(np.arange(self.classes, dtype=np.uint8).reshape(-1, 1, 1), rows)
            images = (images[..., None, :, :] == ids) * _like(np.array([255], np.uint8), rows)
        elif self.top != 255:
            images = images * np.float32(255 / self.top)
        return images.reshape(rows.shape[0], channels * (self.classes or 1), *size)

    def pick(self, tree: Any) -> Any:
        """This leaf's part of a nested value."""
        return value_under(self.path, tree)


class Layout(Config):
    """How the leaves of a nested value lie side by side in one flat row."""

    leaves: tuple[Leaf, ...] = ()

    @cached_property
    def size(self) -> int:
        return sum(leaf.size for leaf in self.leaves)

    @cached_property
    def dtype(self) -> type[np.generic]:
        is_bytes = bool(self.leaves) and all(leaf.is_bytes for leaf in self.leaves)
        precise = any(leaf.precise for leaf in self.leaves)
        return np.uint8 if is_bytes else np.float64 if precise else np.float32

    @cached_property
    def spans(self) -> list[tuple[Leaf, slice]]:
        ends = np.cumsum([leaf.size for leaf in self.leaves], dtype=int).tolist()
        return [(x, slice(end - x.size, end)) for x, end in zip(self.leaves, ends, strict=True)]

    @cached_property
    def encoded_size(self) -> int:
        return sum(leaf.encoded_size for leaf in self.leaves)

    @cached_property
    def without_images(self) -> "Layout":
        """This layout with its images hidden from the networks."""
        hidden = (x.model_copy(update={"visible": False}) if x.is_image else x for x in self.leaves)
        return Layout(leaves=tuple(hidden))

    @cached_property
    def is_text(self) -> bool:
        """Whether a row is one sentence."""
        return len(self.leaves) == 1 and self.leaves[0].is_text

    @cached_property
    def is_plain(self) -> bool:
        """Whether rows feed the networks as they are."""
        return all(x.visible and not x.classes and not x.is_image for x in self.leaves)

    def pack(self, trees: list[Any]) -> Array:
        """Copy N nested values into rows, [N, size]."""
        stacked = nest((x.path, [x.pick(tree) for tree in trees]) for x in self.leaves)
        return self.pack_batch(stacked, len(trees))

    def pack_batch(self, tree: Any, count: int) -> Array:
        """Copy one nested value, whose leaves have a batch axis, into rows, [count, size]."""
        rows = np.empty((count, self.size), self.dtype)
        for leaf, span in self.spans:
            rows[:, span] = np.reshape(leaf.pick(tree), (count, leaf.size))
        return rows

    def unpack(self, rows: Array, into: dict[str, Any] | None = None) -> Any:
        """The nested value of `rows`, each leaf in its own dtype with a batch axis in front."""
        count, spans = len(rows), self.spans
        items = ((x.path, rows[:, s].reshape(count, *x.shape).astype(x.dtype)) for x, s in spans)
        return nest(items, into)

    def encode(self, rows: Array) -> Array:
        """The visible leaves as floats, [N, encoded_size]: classes one-hot, images in [0, 1]."""
        if self.is_plain:
            return rows
        parts: list[Array] = [np.empty((len(rows), 0), np.float32)]
        for leaf, span in self.spans:
            if not leaf.visible:
                continue
            part = rows[:, span]
            if leaf.classes:
                hits = part[..., None] == np.arange(leaf.start, leaf.start + leaf.classes)
                part = hits.reshape(len(rows), leaf.encoded_size)
            elif leaf.is_image:
                part = part / np.float32(leaf.top)
            parts.append(part)
        return np.concatenate(parts, axis=1, dtype=np.result_type(self.dtype, np.float32))

    def images(self, rows: Array) -> list[Array]:
        """The visible images, each [N, channels, height, width], from 0 to 255."""
        return [x.planes(rows[:, span]) for x, span in self.spans if x.visible and x.is_image]


class Actions(Config):
    """Actions as modules see them: one of `size` choices, or `size` numbers in [-1, 1].

    A *mixed* action has both choices and numbers. It is not `discrete`, and has `parts`. Its
    `size` floats are each choice as a one-hot vector, followed by the numbers: with `parts` (3,),
    [0, 0, 1, 0.5] is the last option and the number 0.5.
    """

    size: int
    discrete: bool = False
    parts: tuple[int, ...] = ()
    """The number of options of each choice, if an action is several choices at once."""
    masked: bool = False
    """Whether observations say which of the options are allowed."""

    def __str__(self) -> str:
        counts = " x ".join(map(str, self.parts))
        if self.is_mixed:
            return f"{counts} discrete and {self.numbers} continuous"
        return f"{counts or self.size} {self.kind}"

    @property
    def kind(self) -> str:
        if self.discrete:
            return "multi-discrete" if self.parts else "discrete"
        return "mixed" if self.parts else "continuous"

    @property
    def is_mixed(self) -> bool:
        return not self.discrete and bool(self.parts)

    @property
    def options(self) -> int:
        """The total number of options of all choices, which is the width of a mask."""
        return self.size if self.discrete else sum(self.parts)

    @property
    def numbers(self) -> int:
        """The number of continuous entries."""
        return self.size - self.options

    @property
    def choices(self) -> "Actions":
        """The discrete part of a mixed action, as indices [N, choices]."""
        return Actions(size=self.options, discrete=True, parts=self.parts)

    @property
    def shape(self) -> tuple[int, ...]:
        if self.discrete:
            return (len(self.parts),) if self.parts else ()
        return (self.size,)

    def random(self, count: int, rng: np.random.Generator, mask: Array | None = None) -> Array:
        """`count` uniformly random actions, among those that `mask`, [count, options], allows."""
        if not self.discrete:
            numbers = rng.uniform(-1, 1, (count, self.numbers)).astype(np.float32)
            if not self.parts:
                return numbers
            return np.hstack([self.choices.encode(self.choices.random(count, rng, mask)), numbers])
        if mask is None:
            return rng.integers(self.parts or self.size, size=(count, *self.shape))
        return self.best(np.where(mask, rng.random((count, self.size)), -1))

    def best(self, scores: Array) -> Array:
        """The discrete actions whose options have the highest `scores`, [N, size]."""
        if not self.parts:
            return scores.argmax(1)
        return _namespace(scores).stack([part.argmax(1) for part in self.split(scores)], 1)

    def separate(self, action: Array) -> tuple[Array, Array]:
        """Split actions of any kind into indices, [N, choices], and numbers, [N, numbers]."""
        if self.discrete:
            indices = action if self.parts else action[:, None]
            return indices, indices[:, :0]
        return self.best(action) if self.parts else action[:, :0], action[:, self.options :]

    def split(self, options: Array) -> list[Array]:
        """Split [N, size] into the columns of each choice."""
        return split_columns(options, self.parts or [self.size])

    def allows(self, action: Array, mask: Array) -> Array:
        """Whether `mask`, [N, options], allows every choice of each action, [N]."""
        chosen = self.choices.encode(self.best(action)) if self.is_mixed else self.encode(action)
        return ((chosen == 0) | mask).all(1)

    def encode(self, action: Array) -> Array:
        """Actions as inputs of a network, [N, size]. Discrete actions become one-hot."""
        if not self.discrete:
            return action
        xp, indices = _namespace(action), self.separate(action)[0]
        counts = enumerate(self.parts or [self.size])
        hits = [indices[:, i, None] == xp.arange(n, device=action.device) for i, n in counts]
        return xp.concatenate(hits, 1) * xp.ones((), dtype=xp.float32, device=action.device)

    def from_uniform(self, uniform: Array, mask: Array | None = None) -> Array:
        """Turn uniform numbers in [0, 1), [N, size], into actions that `mask` allows."""
        xp, numbers = _namespace(uniform), 2 * uniform[:, self.options :] - 1
        if not self.options:
            return numbers
        scores = uniform[:, : self.options]
        best = self.best(scores if mask is None else xp.where(mask, scores, -1))
        return best if self.discrete else xp.concatenate([self.choices.encode(best), numbers], 1)


class Spec(Config):
    """The spaces of one level."""

    state: Layout
    pixels: Layout = Layout()
    goal: Layout = Layout()
    """The layout of a goal. Its size is 0 if there are no goals."""
    actions: Actions
    frames: int = 1
    """How many env steps `pixels` shows, oldest first."""
    mask_size: int = 0
    """The width of the mask on the env's own actions, which every level passes on."""
    shares_encoder: bool = True
    """The default of `network.shared`. It is stored here so that a run keeps it when it resumes."""

    @property
    def encoded(self) -> list[Leaf]:
        """The leaves of the observation and the goal that hold a frozen encoder's features."""
        return [x for x in (*self.state.leaves, *self.goal.leaves) if x.encoder]
