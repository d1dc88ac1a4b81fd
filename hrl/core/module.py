"""The base class of every replaceable idea."""

import abc
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, TypeVar

import numpy as np
import torch

from hrl.core.config import ModuleConfig
from hrl.core.errors import InputError
from hrl.core.seeds import spawn
from hrl.core.spaces import Spec
from hrl.core.state import Service, Stateful

R = TypeVar("R")
ASSIGNMENTS = [0]
"""How often an attribute of any module has been set, which spares guards most of their checks."""


class Finder(Protocol):
    def __call__(self, role: Any, *, below: bool, asker: "Module") -> list[Any]: ...


@dataclass(frozen=True)
class Context:
    """A module's place in its agent, as the builder passes it to the module."""

    path: str
    spec: Spec
    seed: int
    device: torch.device
    find: Finder
    encoder: Callable[[], torch.nn.Module] | None = None
    """For a level's learner: makes the image encoder that the level shares, if it has one."""


class Module(Stateful, Service, abc.ABC):
    """The base class of everything in an agent: one idea, with its config and saved state.

    Subclass one or more roles, declare the settings in a nested `Config`, and create state in
    `setup`. Every attribute is saved in checkpoints. A module has `config`, `spec` (its level's
    spaces), `device`, and random streams of its own: `rng` for NumPy, `generator` for PyTorch.
    """

    Config: ClassVar[type[ModuleConfig]] = ModuleConfig
    unsaved: ClassVar[tuple[str, ...]] = ("path", "_context")

    def __init__(self, config: ModuleConfig, context: Context) -> None:
        self.config = config
        self.path = context.path
        self.spec = context.spec
        self.device = context.device
        self._context = context
        self.rng = np.random.default_rng(spawn(context.seed, self.path, "numpy"))
        self.generator = torch.Generator(self.device)
        self.generator.manual_seed(spawn(context.seed, self.path, "torch"))
        self.restart(spawn(context.seed, self.path, "weights"))
        self._declared = tuple(self.state_dict())  # what cannot be saved fails now

    def __setattr__(self, name: str, value: Any) -> None:
        ASSIGNMENTS[0] += 1
        super().__setattr__(name, value)

    def setup(self) -> None:
        """Create networks and other state, and ask for what this module needs."""

    def restart(self, seed: int) -> None:
        """Run `setup` again, with network weights seeded by `seed`."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.setup()

    @property
    def training_only(self) -> tuple[str, ...]:
        """Attributes that acting does not need, and that the exported policy leaves out."""
        return ()

    @property
    def acting_config(self) -> ModuleConfig:
        """The config for the exported policy. It may leave out what only training uses."""
        return self.config

    def metrics(self) -> dict[str, float]:
        """Return numbers to log at every logging step. It must not change any state."""
        return {}

    def picture(self) -> Any:
        """Return what to draw at each evaluation: an image, a Matplotlib figure, or a dict.

        An image is a PIL image, or a uint8 array [height, width, 3 or 4]. A dict may hold images,
        figures, and sets of points in goal space, [N, size], which share one chart. A set of the
        shape [N, 2, size] is drawn as lines. It must not change any state.
        """
        return {}

    def need(self, role: Callable[..., R], *, below: bool = False) -> R:
        """Return the module or service that fills `role` at this level, or at the level below."""
        found = self._context.find(role, below=below, asker=self)
        if not found:
            where = "the level below it" if below else "its level"
            raise self.refuse(f"needs a {role.__name__}, and {where} has none. Add one.")
        return found[0]

    def find(self, role: type[R] | Any, *, below: bool = False) -> list[R]:
        """Return all modules and services that fill `role`. The list may be empty."""
        return self._context.find(role, below=below, asker=self)

    def refuse(self, reason: str) -> InputError:
        """Return an error to raise from `setup` when this module cannot work where it was put."""
        return InputError(f"{self} {reason}")

    def __str__(self) -> str:
        return f"{self.path} ({self.config.type_name})"
