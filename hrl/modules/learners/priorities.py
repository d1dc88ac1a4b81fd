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

MAX_RARITY_FACTOR = 10.0
REFERENCE_SAMPLES = 256


@register("prioritized")
class Prioritized(Prioritizer, Observer):
    """Prioritized replay: samples transitions in proportion to |TD error|^alpha (arXiv 1511.05952).

    New transitions get the highest priority so far, unless a dataset gives them their own. Unlike
    in the paper, importance weights are divided by the largest in their sample, and updates that
    are due together share one sample. With hindsight, the error is that of the latest goal.
    """

    unsaved = ("tree", "by_error")

    class Config(ModuleConfig):
        alpha: Probability = 0.6
        """The exponent of the TD error. 0 gives uniform sampling."""
        beta: ScheduledProbability = 0.4
        """The exponent of the importance weights. 1 fully corrects the bias of the sampling."""
        epsilon: pydantic.PositiveFloat = 1e-3
        """A constant that is added to every error, so that no priority is 0."""
        rarity: Probability = 0.0
        """Also multiply priorities by density(achieved goal)^-rarity, from a density module."""

    config: Config

    def setup(self) -> None:
        self.replay: Replay = self.need(Replay)
        self.density: Density | None = self.need(Density) if self.config.rarity else None
        size: int = self.replay.size
        self.tree = SumTree(size)
        self.by_error = np.zeros(size, np.float32)
        """Each priority without its rarity factor, which importance weights must not undo."""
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
        priority = self.by_error[rows] * self._rarity_factor(rows)
        self.highest = max(self.highest, float(self.by_error[rows].max()))
        self.tree.set(rows, priority)

    def state_dict(self, without: Collection[str] = ()) -> dict[str, Any]:
        """Save the priorities of the filled slots only, as views."""
        parts = self._views(self.tree.weights, self.by_error, self.replay.most_filled)
        return super().state_dict(without) | {name: capture(x) for name, x in parts.items()}

    def load_state_dict(self, state: State) -> None:
        places = self._views(self.tree.weights, self.by_error, self.replay.length)
        super().load_state_dict({name: x for name, x in state.items() if name not in places})
        for name, place in places.items():
            copy_into(place, state[name]["array"])
        self.tree.add_up()

    def _views(self, weights: Array, by_error: Array, slots: int) -> dict[str, Array]:
        """Return views of the first `slots` of each lane, [lanes, slots], and of the dataset."""
        replay = self.replay
        dataset = slice(replay.size - replay.dataset_slots, replay.size)
        parts = {"dataset_weights": weights[dataset], "dataset_by_error": by_error[dataset]}
        whole = {"weights": weights, "by_error": by_error}
        return parts | {name: replay.by_lane(x)[:, :slots] for name, x in whole.items()}

    def _rarity_factor(self, rows: Array) -> Array | float:
        """Return (median density / density)^rarity for each transition, within 0.1 to 10."""
        if self.density is None:
            return 1.0
        both = np.concatenate([rows, self.replay.draw(REFERENCE_SAMPLES, self.rng)])
        logs = self.density.log_density(self.replay.achieved_by(both))
        rarer = self.config.rarity * (np.median(logs[len(rows) :]) - logs[: len(rows)])
        return np.exp(rarer.clip(-np.log(MAX_RARITY_FACTOR), np.log(MAX_RARITY_FACTOR)))
