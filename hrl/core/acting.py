"""The values that pass between modules in acting."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from hrl.core.batch import Observation
from hrl.core.spaces import Array


@dataclass
class PolicyInput:
    """What a policy or an explorer knows when it acts, for N lanes at once."""

    observation: Observation
    goal: Array
    inputs: Tensor
    """Observation and goal as the networks see them."""
    step: int
    """How many decisions this level has made in training."""
    training: bool
    """Whether this decision may explore."""
    rng: np.random.Generator | None
    """The stream that the policy samples from, or None for its best action."""
    mask: Array | None = None
    """The actions that are allowed, [N, size], if this level's actions are masked."""
    above: dict[str, Array] = field(default_factory=dict)
    """The extras of the decision that the level above made."""
    command_age: Array | None = None
    """Under a link: the env steps already taken under the command in force, [N], from 0."""


@dataclass
class Decision:
    """A policy's actions, and anything to be stored with them."""

    action: Array
    """The actions: [N, size] in [-1, 1], or [N] indices."""
    extras: dict[str, Array] = field(default_factory=dict)
    """Arrays with N rows to store with the actions. They come back in `Batch.extras`."""
    command: Array | None = None
    """Above a link: the commands themselves, if the policy knows them, as a planner knows its
    landmarks. They are passed down wherever no explorer changes the action."""


@dataclass(frozen=True)
class PhaseSettings:
    """The settings for one phase of training. Levels are counted from 0 at the top."""

    task: int = 0
    """When this number changes, every episode is cut and a new one begins."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """Options that are added to the env's reset options."""
    restarted: tuple[int, ...] = ()
    """The levels that forget what they have learned when the task changes."""
    learning: int | None = None
    """How many levels learn, from the top. By default all. The rest act and store nothing."""
