"""The values that pass between modules. Every array has one row for each lane or sample."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from hrl.core.spaces import Array, Spec


def take(value: Any, index: Any) -> Any:
    """The same rows of every array in a nested value."""
    if isinstance(value, dict):
        return {key: None if item is None else take(item, index) for key, item in value.items()}
    return value[index] if isinstance(value, _HAS_ROWS) else value


def as_tensor(array: Array, device: torch.device) -> Tensor:
    """As `torch.as_tensor`, whose checks a small batch feels."""
    return torch.from_numpy(array) if device.type == "cpu" else torch.from_numpy(array).to(device)


def concatenate(values: list[Any]) -> Any:
    """Nested values of one kind, joined row-wise."""
    first = values[0]
    if isinstance(first, _Rows):
        return type(first)(**concatenate([vars(value) for value in values]))
    if isinstance(first, dict):
        return {key: concatenate([value[key] for value in values]) for key in first}
    return np.concatenate(values) if isinstance(first, np.ndarray) else first


class _Rows:
    """A dataclass of arrays that can be indexed like one."""

    def __getitem__(self, index: Any) -> Self:
        return type(self)(**take(vars(self), index))

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return type(self)(**vars(self) | changes)


_HAS_ROWS = (np.ndarray, Tensor, _Rows)


@dataclass
class Observation(_Rows):
    """Raw observations, flat. A part that the env lacks has width 0."""

    state: Array
    pixels: Array
    achieved_goal: Array
    mask: Array
    """Which of the env's actions are allowed."""

    @classmethod
    def zeros(cls, spec: Spec, count: int) -> Self:
        layouts = (spec.state, spec.pixels, spec.goal)
        state, pixels, goal = (np.zeros((count, x.size), x.dtype) for x in layouts)
        return cls(state, pixels, goal, np.ones((count, spec.mask_size), bool))

    def __len__(self) -> int:
        return len(self.state)

    def __getitem__(self, index: Any) -> Self:
        return type(self)(*[part[index] for part in vars(self).values()])  # every step takes some


@dataclass
class Batch(_Rows):
    """Raw transitions of one level: new experience, or a sample on its way to a learner."""

    observation: Observation
    goal: Array
    action: Array
    """In [-1, 1], or an index. Above a link, the command: for example the absolute subgoal."""
    reward: Array
    next_observation: Observation
    next_goal: Array
    goal_free_reward: Array
    """What the env paid beyond the task's reward function. It survives relabelling."""
    failed: Array
    """The episode ended, and would have under any goal."""
    terminated: Array
    """Failed, or ended by reaching `goal`."""
    cut: Array
    """The episode's last row. Bootstrap unless it is terminated, but look no further."""
    info: dict[str, Array] = field(default_factory=dict)
    """The entries of `info` that the reward function reads."""
    extras: dict[str, Array] = field(default_factory=dict)
    """What the policy stored with its action; above a link `duration` and `tested`; and under
    a goal selector `task_goal`, since `goal` is then the one pursued."""
    rows: Array = field(default_factory=lambda: np.empty(0, int))
    """Once stored: where each row lies in replay."""
    discount: Array = field(default_factory=lambda: np.empty(0, np.float32))
    """In a sample: the weight of the next value. Gamma to the n, or 0 where terminated."""
    bounds: tuple[float, float] | None = None
    """In a sample: the least and the greatest possible value, if a stage knows them."""

    def __len__(self) -> int:
        return len(self.reward)

    def __getitem__(self, index: Any) -> Self:
        fields = vars(self)
        unset = {key: fields[key] for key in ("rows", "discount") if not len(fields[key])}
        return type(self)(**take({k: v for k, v in fields.items() if k not in unset}, index))


@dataclass
class LeadIn:
    """The steps before some windows, which serve only to warm up a memory."""

    inputs: Tensor
    """Of all these steps, window after window."""
    lengths: Array
    memory: Tensor | None
    """The state that was stored at the start of each, unless goals have changed since."""


@dataclass
class GoalSet(_Rows):
    """The rows of a sample once more, with the goals of one named set."""

    inputs: Tensor
    next_inputs: Tensor
    """After the steps that the request asked for, or at the goal if that came sooner."""
    waypoint_inputs: Tensor | None = None
    """Under a link, if more than one step was asked for: with that point as the goal."""
    waypoint: Tensor | None = None
    """And the action that would have the link ask for that point."""


@dataclass
class TrainBatch(_Rows):
    """A sample as a learner gets it: normalised tensors on its device."""

    inputs: Tensor
    action: Tensor
    reward: Tensor
    discount: Tensor
    next_inputs: Tensor
    extras: dict[str, Tensor] = field(default_factory=dict)
    bounds: tuple[float, float] | None = None
    continues: Array | None = None
    """In sequences: whether the next row goes on from this one, in its episode and command."""
    lead_in: "LeadIn | None" = None
    """In sampled windows: what came before each."""
    mask: Tensor | None = None
    """Where actions are masked: those that were allowed."""
    next_mask: Tensor | None = None
    raw: Batch | None = None
    """The rows before any stage or normalizer, if the request asked for them."""
    rows: Array | None = None
    """Where each row lies in replay."""
    weights: Tensor | None = None
    """Under prioritized replay: each row's importance weight."""
    errors: Tensor | None = None
    """Under prioritized replay: where `critic_loss` puts the rows' errors."""
    sets: dict[str, GoalSet] = field(default_factory=dict)
    """One for each name in the request's `goals`."""
    from_dataset: Tensor | None = None
    """In a run with a dataset: which rows are of it."""
    advantage: Tensor | None = None
    """For loss terms, where a critic knows it: the value of `action` less that of the actor's."""

    def critic_loss(self, losses: Tensor, errors: Tensor) -> Tensor:
        """The weighted mean of `losses`. It reports `errors` to replay. Both are (..., rows)."""
        if self.weights is None or self.errors is None:
            return losses.mean()
        self.errors.copy_(errors.detach().abs().reshape(-1, len(self.errors)).mean(0))
        return (losses * self.weights).mean()


@dataclass
class Moment:
    """What a policy or an explorer knows when it acts."""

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
    """Where this level's actions are masked: those that are allowed, (rows, size)."""
    above: dict[str, Array] = field(default_factory=dict)
    """The extras of the decision that the level above made."""


@dataclass
class Decision:
    """A policy's actions, and anything to be stored with them."""

    action: Array
    extras: dict[str, Array] = field(default_factory=dict)


@dataclass(frozen=True)
class Windows:
    """Sequences in place of single rows. They lie one after another in a batch."""

    length: int | None = None
    """The most rows in one, or None for whole episodes."""
    burn_in: int = 0
    """The most steps in its lead-in."""


@dataclass(frozen=True)
class Request:
    """The batches that a learner wants, and how often."""

    batch_size: int = 256
    updates_per_step: float = 1.0
    start: int = 1000
    gamma: float = 0.99
    n_step: int = 1
    rollout: int = 0
    """Instead of samples: all new rows in their order, once there are this many."""
    raw: bool = False
    """Skip the stages, and fill in `TrainBatch.raw`. It is for stages that learn."""
    replacement: bool = True
    """Whether a batch may hold a row twice."""
    windows: Windows | None = None
    """Sample `batch_size` of these, with one-step returns."""
    whole_episodes: bool = False
    """Keep the rows of a rollout back until their episode is over."""
    replays: int = 0
    """Updates on samples that follow each rollout, from `start` on."""
    goals: Mapping[str, int] = field(default_factory=dict)
    """More sets of goals for the same rows, by name, and how many steps each looks ahead."""
    needs_dataset: bool = False
    """Whether a run without one is refused."""

    @property
    def on_policy(self) -> bool:
        """Whether only the latest rows are ever read."""
        return self.rollout > 0 and not self.replays


@dataclass(frozen=True)
class Stint:
    """A stretch of training. Levels are counted from 0 at the top."""

    task: int = 0
    """When this number changes, every episode is cut and a new one begins."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """Added to the env's reset options."""
    restarted: tuple[int, ...] = ()
    """The levels that forget what they have learned when the task changes."""
    learning: int | None = None
    """How many levels learn, from the top. By default all. The rest act and store nothing."""
