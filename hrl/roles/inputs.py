"""Turning raw observations and goals into the inputs of a level's networks."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import torch

from hrl.core.arrays import call, cast, device_of, hstack, namespace
from hrl.core.batch import Observation, as_tensor
from hrl.core.errors import InputError, unknown
from hrl.core.input_spec import EncoderSpec, ImageShape, InputSpec, NetworkConfig, Shot
from hrl.core.spaces import Array, Layout, Leaf, Spec
from hrl.core.state import Service
from hrl.roles import GoalSpace, Link, Normalizer
from hrl.roles.cameras import Cameras

GoalInput = Literal["achieved", "goal", "difference"]


class Features(Service):
    """Concatenates the visible observation and the goal inputs, before normalisation.

    With a `shared` encoder, each image gets features beside the numbers of its observation or goal.
    Without, images of the same height and width become the channels of one image.
    If the level's goal space has an embedding, the goal inputs are embedded. NumPy arrays give
    NumPy arrays, and tensors give tensors.
    """

    def __init__(
        self,
        spec: Spec,
        goal_inputs: Sequence[GoalInput],
        above: Link | None,
        network: NetworkConfig,
        path: str,
        space: GoalSpace | None = None,
        shared: bool = False,
    ) -> None:
        behaviour = above is not None and above.names_behaviour
        self.embedding = space if space is not None and space.embeds else None
        """The goal space that embeds the goal inputs, if one does."""
        if self.embedding is not None:
            points = Layout(leaves=(Leaf(shape=(self.embedding.size,)),))
            spec = Spec(**{**dict(spec), "goal": points})
        self._spec = spec
        self._goal_inputs = ("goal",) if behaviour else goal_inputs if spec.goal.size else ()
        self._above = above
        self._describer = above if above is not None and above.feature_size else None
        if self._describer is not None:
            self._goal_inputs = ("goal",)
        precise = np.float64 in (spec.state.dtype, spec.goal.dtype)
        self.dtype = "float64" if precise else "float32"
        """The features' dtype. Large coordinates stay in float64 until they are centred."""
        start, width = spec.state.without_images.encoded_size, spec.goal.without_images.encoded_size
        width = self._describer.feature_size if self._describer else width
        self.numbers = start + len(self._goal_inputs) * width
        """The number of entries outside images. Only these are normalised."""
        self.goal_blocks = [slice(x, x + width) for x in range(start, self.numbers, width or 1)]
        self.behaviour = self.goal_blocks.pop() if behaviour else None
        """The entries that encode the option or skill. They are never normalised."""

        cameras = Cameras(spec, bool(self._goal_inputs) and self._describer is None)
        cameras.check(network, path)
        self.has_images, is_shared = bool(cameras.cameras), shared and bool(cameras.cameras)
        nothing = Observation.zeros(spec, 0)
        images = tuple(x.shape[1:] for x in self.images(nothing, nothing.achieved_goal))
        self.pixels = sum(map(math.prod, images))
        """The number of entries in the images of one row."""
        places: list[tuple[int, Shot, Shot | None]] = []
        is_number = [] if is_shared else [False] * self.pixels

        def add(shots: Sequence[tuple[Shot, Shot | None]], numbers: int) -> slice:
            first = len(is_number)
            for shot, minus in shots if is_shared else ():
                places.append((len(is_number), shot, minus))
                is_number.extend([False] * network.image_features)
            is_number.extend([True] * numbers)
            return slice(first, len(is_number))

        add([(shot, None) for shot in cameras.observed], start)
        views = {str(x): add(cameras.of_goal_input(x), width) for x in self._goal_inputs}
        views = {name: span for name, span in views.items() if span.stop > span.start}
        self.size = len(is_number)
        """The width of the networks' input."""
        self.number_entries = np.flatnonzero(is_number)
        """Where the `numbers` lie in the networks' input."""
        film = None
        if network.film and is_shared:
            if not (width and "goal" in views):
                raise InputError(
                    f"{path}.network.film needs a goal of numbers or text among the `goal_inputs`."
                )
            film = slice(views["goal"].stop - width, views["goal"].stop)
        self.encoder = None
        """The description of the level's shared encoder, if it has one."""
        if is_shared:
            self.encoder = EncoderSpec(tuple(cameras.cameras), tuple(places), film, network, path)
        switch = slice(self.size - width, self.size) if above and above.separates else None
        private = tuple(self.number_entries[_critic_only(spec, network.critic_only, path)].tolist())
        mixes = film is not None or (not is_shared and bool(cameras.of_goal_input("goal")))
        self.input_spec = InputSpec(
            self.size, switch, () if is_shared else images, private, network, path, views, mixes
        )

    def __call__(self, observation: Observation, goal: Array) -> Array:
        """The features outside images, [N, `numbers`]: the state, and then each goal input."""
        state, goals = self._spec.state.without_images, self._spec.goal.without_images
        seen = observation.state
        if self._above is not None:
            seen = call(self._above.conceal, device_of(seen), seen)
        parts = [_encode(state, seen)]
        if self._describer is not None:
            parts.append(call(self._describer.features, device_of(goal), observation, goal))
        elif self._goal_inputs:
            embed = self.embedding.points if self.embedding else lambda x: _encode(goals, x)
            parts += self.of_goals(embed(observation.achieved_goal), embed(goal))
        return cast(hstack(parts), self.dtype)

    def images(self, observation: Observation, goal: Array) -> list[Array]:
        """The images of each size, [N, channels, height, width], with values from 0 to 255."""
        spec, by_size = self._spec, dict[ImageShape, list[Array]]()
        planes = spec.state.images(observation.state) + spec.pixels.images(observation.pixels)
        for pair in zip(*map(spec.goal.images, (observation.achieved_goal, goal)), strict=True):
            planes += self.of_goals(*(cast(image, "float32") for image in pair))
        for image in planes:
            by_size.setdefault(image.shape[2:], []).append(image)
        return [hstack(group) for group in by_size.values()]

    def entries_of(self, *names: GoalInput) -> Array:
        """A mask of the network inputs that hold these goal inputs, [size]."""
        marked = np.zeros(self.size, bool)
        for name, block in self.input_spec.goal_views.items():
            marked[block] = name in names and self.behaviour is None
        return marked

    def of_goals(self, achieved: Array, goal: Array) -> list[Array]:
        """The level's `goal_inputs`, from goals that are already encoded or embedded."""
        seen = {"achieved": achieved, "goal": goal}
        if "difference" in self._goal_inputs:
            if (space := self.embedding) is None:
                seen["difference"] = goal - achieved
            else:
                seen["difference"] = call(space.difference, device_of(goal), achieved, goal)
        return [seen[name] for name in self._goal_inputs]


class Inputs(Service):
    """The networks' input tensor: the normalised numbers, and the features or pixels of images."""

    def __init__(
        self,
        features: Features,
        normalizer: Normalizer | None,
        device: torch.device,
        encoder: Callable[[], Any] = lambda: None,
    ) -> None:
        """`encoder` gives the level's shared encoder, which its learner holds."""
        self._features = features
        self._normalizer = normalizer
        self._device = device
        self._encoder = encoder
        self.size = features.size
        self.row_entries = features.numbers + features.pixels
        """The number of entries that a sample holds for one observation and goal."""

    def __call__(self, observation: Observation, goal: Array) -> torch.Tensor:
        inputs = self.unencoded(observation, goal)
        if self._features.encoder is None:
            return inputs
        with torch.no_grad():
            images = self.images({"now": observation, "goal": goal})
            return self._encoder()(images, [(inputs, "now", "goal")])[0]

    def unencoded(self, observation: Observation, goal: Array) -> torch.Tensor:
        """The inputs with zeros in the entries that a shared encoder fills in."""
        features = self._features(observation, goal)
        if self._normalizer is not None:
            plain = features
            features = call(self._normalizer.normalize, device_of(plain), plain)
            if (span := self._features.behaviour) is not None:
                features[:, span] = plain[:, span]
        numbers = as_tensor(cast(features, "float32"), self._device)
        if not self._features.has_images:
            return numbers
        if (encoder := self._features.encoder) is not None:
            blank = numbers.new_zeros(numbers.shape[0], encoder.config.image_features)
            for start, *_ in encoder.places:
                numbers = torch.cat([numbers[:, :start], blank, numbers[:, start:]], 1)
            return numbers
        images = self._features.images(observation, goal)
        flat = [torch.as_tensor(x, device=self._device).flatten(1) / 255 for x in images]
        return torch.cat([*flat, numbers], 1)

    def images(self, named: Mapping[str, Observation | Array]) -> dict[str, torch.Tensor]:
        """The raw rows of these observations and goals, as the shared encoder takes them."""
        rows: dict[str, torch.Tensor] = {}
        for name, value in named.items():
            is_goal = not isinstance(value, Observation)
            parts = {name: value} if is_goal else {f"{name}/{k}": x for k, x in vars(value).items()}
            rows |= {key: torch.as_tensor(x, device=self._device) for key, x in parts.items()}
        return rows


def _encode(layout: Layout, rows: Array) -> Array:
    """The visible leaves of a layout without images: classes one-hot, numbers as they are."""
    if layout.is_plain:
        return rows
    parts = [cast(rows[:, :0], "float32")]
    for leaf, span in layout.spans:
        if leaf.visible and leaf.classes:
            ids = namespace(rows).arange(leaf.start, leaf.start + leaf.classes, device=rows.device)
            parts.append((rows[:, span, None] == ids).reshape(-1, leaf.encoded_size))
        elif leaf.visible:
            parts.append(rows[:, span])
    return hstack(parts)


def _critic_only(spec: Spec, keys: Sequence[str], path: str) -> list[int]:
    """The indices of the state's features that lie under these keys."""
    leaves = spec.state.without_images.leaves
    for key in keys:
        if any(leaf.is_image and leaf.is_under([key]) for leaf in spec.pixels.leaves):
            raise InputError(f"{path}.network.critic_only: {key} holds an image. Name numbers.")
        if not any(leaf.visible and leaf.is_under([key]) for leaf in leaves):
            known = [".".join(leaf.path) for leaf in leaves if leaf.visible and leaf.path]
            raise InputError(f"{path}.network.critic_only: {unknown('input key', key, known)}")
    hidden = np.repeat([x.is_under(keys) for x in leaves], [x.encoded_size for x in leaves] or 0)
    return np.flatnonzero(hidden).tolist()
