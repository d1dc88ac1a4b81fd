"""What a learner asks for, and what it gets."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from torch import Tensor

from hrl.core.batch import Batch, Rows
from hrl.core.errors import InputError
from hrl.core.schedule import Schedule, total_at
from hrl.core.spaces import Array


@dataclass
class BurnIn:
    """The steps before some windows, which serve only to warm up a memory."""

    inputs: Tensor
    """The inputs of all these steps, window after window, (steps, size)."""
    lengths: Array
    """How many steps each window has before it, (windows,)."""
    memory: Tensor | None
    """The state that was stored at the start of each, unless goals have changed since."""


@dataclass
class GoalSet(Rows):
    """The rows of a sample once more, with the goals of one named set."""

    inputs: Tensor
    next_inputs: Tensor
    """The inputs as many steps later as the request asked for, or at the goal if that is sooner."""
    waypoint_inputs: Tensor | None = None
    """Under a link, if more than one step was asked for: `inputs` with that point as goal."""
    waypoint: Tensor | None = None
    """The action of the level above that would make that point the subgoal."""


@dataclass
class TrainBatch(Rows):
    """A sample as a learner gets it: normalised tensors on its device.

    The TD target of a row is `reward + discount * value(next_inputs)`.
    """

    inputs: Tensor
    """The observation and the goal as networks take them, (rows, size)."""
    action: Tensor
    """(rows, actions) in [-1, 1], or (rows,) of indices."""
    reward: Tensor
    """The discounted sum of the rewards of up to n steps, (rows,)."""
    discount: Tensor
    """Gamma to the number of those steps, or 0 after a termination, (rows,)."""
    next_inputs: Tensor
    """The inputs after those steps, (rows, size)."""
    extras: dict[str, Tensor] = field(default_factory=dict)
    """What the policy stored with its action, such as a log-probability."""
    bounds: tuple[float, float] | None = None
    """The least and the greatest possible value, if a stage knows them."""
    continues: Array | None = None
    """In sequences: whether the next row goes on from this one, in its episode and command."""
    lead_in: "BurnIn | None" = None
    """In sampled windows: the burn-in steps before each."""
    mask: Tensor | None = None
    """Where actions are masked: those that were allowed."""
    next_mask: Tensor | None = None
    raw: Batch | None = None
    """The same rows after relabelling and stages, but not normalised: tensors in the losses and
    terms of a `pure` learner, and otherwise NumPy arrays. It is there if the learner or a loss term
    sets `reads_raw`, and without the stages under `Request.raw`."""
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
    outputs: dict[str, Tensor] = field(default_factory=dict)
    """Values that a loss leaves for the terms that are added to it, by name."""
    chunk: Tensor | None = None
    """In chunked windows: the actions from this row on, (rows, length, ...)."""
    chunk_mask: Tensor | None = None
    """Which of those were taken before the transition ended, (rows, length). The others repeat the
    last that was."""

    def critic_loss(self, losses: Tensor, errors: Tensor) -> Tensor:
        """The weighted mean of `losses`. It reports `errors` to replay. Both are (..., rows)."""
        if self.weights is None or self.errors is None:
            return losses.mean()
        self.errors.copy_(errors.detach().abs().reshape(-1, len(self.errors)).mean(0))
        return (losses * self.weights).mean()


@dataclass(frozen=True)
class Windows:
    """Sequences in place of single rows. They lie one after another in a batch."""

    length: int | None = None
    """The most rows in one, or None for whole episodes."""
    burn_in: int = 0
    """The most steps before a window that warm up a memory, with no loss on them."""
    chunked: bool = False
    """For action chunks: each window is one row of the batch, an n-step transition over `length`
    steps, whose actions are in `TrainBatch.chunk`."""

    def __post_init__(self) -> None:
        if self.chunked and (not self.length or self.burn_in):
            raise InputError("chunked windows need a `length` of at least 1, and no `burn_in`.")


@dataclass(frozen=True)
class Request:
    """The batches that a learner wants, and how often."""

    batch_size: int = 256
    updates_per_step: float | Schedule = 1.0
    """Updates for each transition that the level stores."""
    start: int = 1000
    """How many transitions are stored before the first update."""
    gamma: float = 0.99
    n_step: int = 1
    """The most steps whose rewards are summed into one transition."""
    rollout: int = 0
    """Instead of samples: all new rows in their order, once there are this many."""
    raw: bool = False
    """Skip the stages, and fill in `TrainBatch.raw`. It is for stages that learn."""
    replacement: bool = True
    """Whether a batch may hold a row twice."""
    windows: Windows | None = None
    """Sample `batch_size` of these windows in place of rows. `n_step` then does not apply."""
    whole_episodes: bool = False
    """Keep the rows of a rollout back until their episode is over."""
    replays: int = 0
    """Updates on samples that follow each rollout, from `start` on."""
    goals: Mapping[str, int] = field(default_factory=dict)
    """More sets of goals for the same rows, by name, and how many steps each looks ahead."""
    needs_dataset: bool = False
    """Whether a run without one is refused."""

    def updates_by(self, steps: int) -> int:
        """How many updates on samples are due in all, once the level has stored so many steps."""
        rate = self.updates_per_step
        return math.floor(total_at(rate, steps) - total_at(rate, self.start) + 1e-6)

    @property
    def single_rows(self) -> bool:
        """Whether a sample's rows stand alone, so that it has a fixed shape and can be split."""
        return self.windows is None or self.windows.chunked

    @property
    def on_policy(self) -> bool:
        """Whether only the latest rows are ever read."""
        return self.rollout > 0 and not self.replays
