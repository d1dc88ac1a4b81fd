"""The description of a level's inputs from which its networks are built."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import pydantic

from hrl.core.config import Code, Config, Keys
from hrl.core.limits import Count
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
    octaves: int = pydantic.Field(default=0, ge=0, le=16)
    """Add sin(kx) and cos(kx) of each goal input x, for k = 2, 4, ... up to 2 to this power."""
    torso: Code | None = None
    """A `torch.nn.Module` class that maps one vector to another. It gets the input's width."""
    memory: Literal["gru", "lstm"] | None = None
    """A recurrent layer, whose state lasts for an episode."""
    memory_size: int = pydantic.Field(default=64, gt=0, le=4096)
    """The width of the recurrent layer."""


@dataclass(frozen=True)
class InputSpec(Service):
    """The layout of a network's input vector, which has flat images first and then numbers."""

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
    """Whether goals reach the network's own layers only mixed with the state, as images do."""

    def of_goal(self, size: int) -> "InputSpec":
        """The inputs of a network that sees only a goal. Of `config`, only `octaves` applies."""
        if not self.config.octaves:
            return InputSpec(size)
        config, views = NetworkConfig(octaves=self.config.octaves), {"achieved": slice(0, size)}
        return InputSpec(size, config=config, path=self.path, goal_views=views)
