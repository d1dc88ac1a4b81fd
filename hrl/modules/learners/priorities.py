"""Prioritized replay."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pydantic

from hrl.core.batch import Batch
from hrl.core.config import ModuleConfig
from hrl.core.registry import register
from hrl.core.schedule import Probability, ScheduledProbability, value_at
from hrl.core.spaces import Array
from hrl.core.state import State, capture
from hrl.core.state_file import copy_into
from hrl.data.replay import Replay
from hrl.data.sum_tree import SumTree
from hrl.roles import Density, Observer, Prioritizer

MOST_FAVOUR = 10.0
TYPICAL_ROWS = 256


@register("prioritized")
class Prioritized(Prioritizer, Observer):
    """Draws rows in proportion to a power of their last TD error (arXiv 1511.05952).

    New rows get the highest priority so far, and a dataset's rows their own if it has any. Unlike
    in the paper, weights are scaled by the largest in their sample, and the updates that are due
    together share one draw. Under hindsight a row's error is that of the goal which it last had.
    """

    unsaved = ("tree", "by_error")

    class Config(ModuleConfig):
        alpha: Probability = 0.6
        """The power. With 0, errors do not count."""
        beta: ScheduledProbability = 0.4
        """How fully importance weights undo the preference for large errors."""
        epsilon: pydantic.PositiveFloat = 1e-3
        """Added to every error."""
        rarity: Probability = 0.0
        """Also favour rare achieved goals, by this power of a density module's inverse."""

    config: Config

    def setup(self) -> None:
        self.replay: Replay = self.need(Replay)
        self.density: Density | None = self.need(Density) if self.config.rarity else None
        size: int = self.replay.size
        self.tree = SumTree(size)
        self.by_error = np.zeros(size, np.float32)
        """The part of each priority that weights undo. Favouring rare goals is meant to bias."""
        self.highest, self.steps = 1.0, 0

    def observe(self, batch: Batch) -> None:
        self.steps += int((~self.replay.in_dataset(batch.rows)).sum())
        given = batch.extras.get("priority", np.full(len(batch), self.highest))
        self.by_error[batch.rows], self.highest = given, max(self.highest, float(given.max()))
        slots = np.concatenate([self.replay.shift(batch.rows, 1), batch.rows])
        self.tree.set(slots, np.concatenate([np.zeros(len(batch)), given]))

    def draw(self, count: int) -> Array:
        return self.tree.find(self.rng.random(count))

    def weights(self, rows: Array) -> Array:
        priority = self.by_error[rows]
        return (priority.min() / priority) ** value_at(self.config.beta, self.steps)

    def reprioritize(self, rows: Array, errors: Array) -> None:
        self.by_error[rows] = (errors + self.config.epsilon) ** self.config.alpha
        priority = self.by_error[rows] * self._favour(rows)
        self.highest = max(self.highest, float(self.by_error[rows].max()))
        self.tree.set(rows, priority)

    def state_dict(self, without: Collection[str] = ()) -> dict[str, Any]:
        """Views of the priorities of the slots in use."""
        parts = self._parts(self.tree.weights, self.by_error, self.replay.most_filled)
        return super().state_dict(without) | {name: capture(x) for name, x in parts.items()}

    def load_state_dict(self, state: State) -> None:
        places = self._parts(self.tree.weights, self.by_error, self.replay.length)
        super().load_state_dict({name: x for name, x in state.items() if name not in places})
        for name, place in places.items():
            copy_into(place, state[name]["array"])
        self.tree.add_up()

    def _parts(self, weights: Array, by_error: Array, slots: int) -> dict[str, Array]:
        """The first `slots` of each lane, (lanes, slots), and all of a dataset."""
        replay = self.replay
        dataset = slice(replay.size - replay.dataset_slots, replay.size)
        parts = {"dataset_weights": weights[dataset], "dataset_by_error": by_error[dataset]}
        whole = {"weights": weights, "by_error": by_error}
        return parts | {name: replay.by_lane(x)[:, :slots] for name, x in whole.items()}

    def _favour(self, rows: Array) -> Array | float:
        """Beside the typical row, and at most tenfold either way."""
        if self.density is None:
            return 1.0
        both = np.concatenate([rows, self.replay.draw(TYPICAL_ROWS, self.rng)])
        logs = self.density.log_density(self.replay.achieved_by(both))
        rarer = self.config.rarity * (np.median(logs[len(rows) :]) - logs[: len(rows)])
        return np.exp(rarer.clip(-np.log(MOST_FAVOUR), np.log(MOST_FAVOUR)))
