"""A learner's request for batches, and the batches that it gets."""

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
    """The recurrent state stored at the start of each burn-in, unless goals were relabelled."""


@dataclass
class GoalSet(Rows, key="goals"):
    """The transitions of a batch, encoded with the goals of one named set."""

    inputs: Tensor
    next_inputs: Tensor
    """The inputs after the requested number of steps, or at the goal if that is sooner."""
    waypoint_inputs: Tensor | None = None
    """`inputs` with the state of `next_inputs` as the goal. It needs a link above, and a set that
    looks two or more steps ahead."""
    waypoint: Tensor | None = None
    """The action of the level above that would make the state of `next_inputs` the subgoal."""


@dataclass
class TrainBatch(Rows, key="train"):
    """A sample as a learner gets it: normalised tensors on its device.

    The TD target of a row is `reward + discount * value(next_inputs)`.
    """

    inputs: Tensor
    """The observation and the goal as networks take them, (rows, size)."""
    action: Tensor
    """The stored actions: (rows, actions) in [-1, 1], or (rows,) indices."""
    reward: Tensor
    """The discounted sum of the rewards of up to n steps, (rows,)."""
    discount: Tensor
    """Gamma to the power of the number of summed steps, or 0 after a termination, (rows,)."""
    next_inputs: Tensor
    """The inputs at the state to bootstrap from, (rows, size)."""
    extras: dict[str, Tensor] = field(default_factory=dict)
    """What the policy stored with its action, such as a log-probability."""
    bounds: tuple[float, float] | None = None
    """The least and the greatest possible value, if a stage knows them."""
    continues: Array | None = None
    """In sequences, whether the next row continues this row's episode and command, (rows,)."""
    lead_in: "BurnIn | None" = None
    """The burn-in steps before each sampled window."""
    mask: Tensor | None = None
    """The actions that were allowed, if the env masks actions."""
    next_mask: Tensor | None = None
    raw: Batch | None = None
    """The batch after relabelling and stages, but not normalised: tensors in the losses and
    terms of a `pure` learner, and otherwise NumPy arrays. It is there if the learner or a loss term
    sets `reads_raw`, and without the stages under `Request.raw`."""
    rows: Array | None = None
    """Where each row lies in replay."""
    weights: Tensor | None = None
    """Each row's importance weight, under prioritized replay."""
    errors: Tensor | None = None
    """The TD errors that `critic_loss` reports to prioritized replay."""
    sets: dict[str, GoalSet] = field(default_factory=dict)
    """A `GoalSet` for each name in the request's `goals`."""
    from_dataset: Tensor | None = None
    """Whether each row comes from the dataset, in a run that has one."""
    advantage: Tensor | None = None
    """Q of the stored action minus Q of the actor's action. A learner sets it for loss terms."""
    outputs: dict[str, Tensor] = field(default_factory=dict)
    """Values that a loss leaves for the terms that are added to it, by name."""
    chunk: Tensor | None = None
    """In chunked windows: the actions from this row on, (rows, length, ...)."""
    chunk_mask: Tensor | None = None
    """Which actions in `chunk` came before the transition ended, (rows, length). The others repeat
    the last of those."""
    images: dict[str, Tensor] = field(default_factory=dict)
    """The raw observations and goals, from which a shared encoder completes the inputs."""

    def part(self, size: int, batches: range) -> "TrainBatch":
        """Return these consecutive batches of `size` rows."""
        is_whole = size * len(batches) == self.reward.shape[0]
        return self if is_whole else self[size * batches.start : size * batches.stop]

    def critic_loss(self, losses: Tensor, errors: Tensor) -> Tensor:
        """Return the weighted mean of `losses`, and report TD `errors`. Both are (..., rows)."""
        if self.weights is None or self.errors is None:
            return losses.mean()
        self.errors.copy_(errors.detach().abs().reshape(-1, len(self.errors)).mean(0))
        return (losses * self.weights).mean()


@dataclass(frozen=True)
class Windows:
    """Sequences in place of single rows. They lie one after another in a batch."""

    length: int | None = None
    """The most rows in a window, or None for whole episodes."""
    burn_in: int = 0
    """The most steps before a window that warm up a memory, with no loss on them."""
    chunked: bool = False
    """For action chunks: each window is one row of the batch, an n-step transition over `length`
    steps, whose actions are in `TrainBatch.chunk`."""
    scored: bool = True
    """For chunks: whether the row is that n-step transition. If not, it is the first step alone,
    and a chunk ends only with its episode. That is faster, and is all that cloning needs."""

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
    """If above 0, learn on-policy from all new rows in order, once there are this many."""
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
    """More sets of goals for the same rows: each one's name, and the steps to its `next_inputs`."""
    needs_dataset: bool = False
    """Whether a run without a dataset is refused."""

    def updates_by(self, steps: int) -> int:
        """Return the total number of updates that are due after `steps` stored transitions."""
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
