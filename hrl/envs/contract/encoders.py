"""Choosing the frozen encoder of each key, from `task.encoders`."""

from collections.abc import Sequence

from hrl.core.errors import InputError, unknown
from hrl.core.spaces import EncoderConfig, Leaf
from hrl.envs.config import TaskConfig
from hrl.nets import frozen

DEFAULT_FOR_TEXT = EncoderConfig(model="words")


class Encoders:
    """Gives each key the encoder that is named for its path, its last part or a dict around it."""

    def __init__(self, task: TaskConfig) -> None:
        self._named, self._used = task.encoders, set[str]()

    def named_for(self, *leaves: Leaf) -> EncoderConfig | None:
        """The encoder that is named for the first of these leaves, or else for their type."""
        kind = "text" if leaves[0].is_text else "images" if leaves[0].is_image else None
        keys = [key for x in leaves for key in self._named if x.name == key or key in x.path[-1:]]
        keys += [key for x in leaves for key in self._named if x.is_under([key])]
        keys += [key for key in self._named if key == kind]
        self._used |= {*keys}
        return self._named[keys[0]] if keys else None

    def apply(self, leaf: Leaf, *alike: Leaf) -> Leaf:
        """Return `leaf` as its encoder's features, if it or one of `alike` has an encoder."""
        config = self.named_for(leaf, *alike) or (DEFAULT_FOR_TEXT if leaf.is_text else None)
        if config is None:
            return leaf
        return frozen.encoded(leaf, config)

    def refuse_unused(self, leaves: Sequence[Leaf]) -> None:
        for key in self._named.keys() - self._used:
            if key in ("images", "text"):
                raise InputError(f"task.encoders.{key}: the networks are given no {key}.")
            known = {x.name for x in leaves}
            raise InputError(f"task.encoders: {unknown('input key', key, known)}")
