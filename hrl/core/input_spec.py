"""The description of a level's inputs from which its networks are built."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import pydantic

from hrl.core.config import Code, Config, Keys
from hrl.core.limits import Count, Width
from hrl.core.spaces import Leaf
from hrl.core.state import Service

ImageShape = tuple[int, ...]


class NetworkConfig(Config):
    """The layers in front of a learner's hidden layers, in the order in which they are applied."""

    critic_only: Keys = ()
    """Keys of the observation that the critic sees and the actor does not."""
    conv: tuple[tuple[Count, Count, Count], ...] | None = None
    """The channels, kernel and stride of each layer on images. By default, set by image size."""
    image_encoder: Code | None = None
    """A `torch.nn.Module` class that replaces `conv`. It gets (channels, height, width)."""
    encoders: dict[str, Code] = {}  # noqa: RUF012
    """A class like `image_encoder` for each of these image keys alone."""
    shared: bool | None = None
    """Whether one image encoder serves all networks of the level. By default it does, if the
    learner declares its losses. If not, each has its own, and same-sized images are merged."""
    image_features: Width = 64
    """The number of features that the shared encoder gives for each image."""
    film: bool = False
    """Let the goal scale and shift the channels of the shared encoder's convolutions, if any."""
    octaves: int = pydantic.Field(default=0, ge=0, le=16)
    """Add sin(kx) and cos(kx) of each goal input x, for k = 2, 4, ... up to 2 to this power."""
    torso: Code | None = None
    """A `torch.nn.Module` class that maps one vector to another. It gets the input's width."""
    memory: Literal["gru", "lstm"] | None = None
    """A recurrent layer, whose state lasts for an episode."""
    memory_size: int = pydantic.Field(default=64, gt=0, le=4096)
    """The width of the recurrent layer."""


@dataclass(frozen=True)
class Camera:
    """An image key, which has a network of its own in the shared encoder."""

    name: str
    shape: ImageShape
    """The channels of all its frames, and its height and width."""
    frames: int
    ids: bool
    """Whether it shows a grid of ids."""

    def has_name(self, key: str) -> bool:
        """Whether a dotted key names it. Either may leave out the dicts around the image."""
        return f".{key}".endswith(f".{self.name}") or self.name.endswith(f".{key}")


@dataclass(frozen=True)
class Shot:
    """One image, or one stack of frames, in the raw rows of an observation or a goal."""

    camera: int
    part: str
    """The field of `Observation` that holds it, or `goal`."""
    leaf: Leaf
    starts: tuple[int, ...]
    """The first column of each frame."""


@dataclass(frozen=True)
class EncoderSpec(Service):
    """What a level's shared encoder sees, and which of the networks' inputs it fills in."""

    cameras: tuple[Camera, ...]
    places: tuple[tuple[int, Shot, Shot | None], ...]
    """The first input entry of each image's features, that image, and one to subtract, if any."""
    film: slice | None
    """The entries of the goal that conditions the convolutions."""
    config: NetworkConfig
    path: str

    @property
    def shots(self) -> list[Shot]:
        return [shot for _, *shots in self.places for shot in shots if shot is not None]


@dataclass(frozen=True)
class InputSpec(Service):
    """The layout of a network's input vector. Images that it encodes itself come first, flat."""

    size: int
    switch: slice | None = None
    """The last entries, an option's one-hot index, if each option has its own networks."""
    images: tuple[ImageShape, ...] = ()
    private: tuple[int, ...] = ()
    """The entries that the actor must not see."""
    config: NetworkConfig = NetworkConfig()  # noqa: RUF009
    path: str = "agent"
    goal_views: Mapping[str, slice] = field(default_factory=dict)
    """Where each of the level's `goal_inputs` lies. They are the last entries."""
    mixes_goals: bool = False
    """Whether goals reach the network's own layers only mixed with the state, as by `film`."""

    def of_goal(self, size: int) -> "InputSpec":
        """The inputs of a network that sees only a goal. Of `config`, only `octaves` applies."""
        if not self.config.octaves:
            return InputSpec(size)
        config, views = NetworkConfig(octaves=self.config.octaves), {"achieved": slice(0, size)}
        return InputSpec(size, config=config, path=self.path, goal_views=views)
