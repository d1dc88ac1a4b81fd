"""Hindsight for goals that are sentences."""

import numpy as np

from hrl.core.config import ModuleConfig
from hrl.core.limits import Span
from hrl.core.registry import register
from hrl.core.schedule import Probability
from hrl.core.spaces import Array
from hrl.data.replay import Replay
from hrl.roles import Relabeler


@register("her-words")
class HindsightInWords(Relabeler):
    """Hindsight for instructions: a goal is a sentence that a later step achieved.

    Most steps achieve nothing that has a name, so it chooses among those that do, as in HIGhER
    (arXiv 1910.09451). Unlike in that paper, a function of the task gives the sentences.
    """

    class Config(ModuleConfig):
        future: Probability = 0.5
        """The share of transitions that get such a goal, if their episode has one within reach."""
        horizon: Span = 16
        """The most decisions by which the achievement may follow the transition."""

    config: Config

    def setup(self) -> None:
        self.replay: Replay = self.need(Replay)
        if not self.spec.goal.is_text:
            raise self.refuse(
                "needs goals that are sentences. Set task.desired_goal=text, or use `her`."
            )

    def goals(self, rows: Array) -> Array:
        replay, goals = self.replay, self.replay.read("goal", rows)
        chosen = np.flatnonzero(self.rng.random(len(rows)) < self.config.future)
        ahead, left = np.arange(self.config.horizon) + 1, replay.steps_left(rows[chosen])[:, None]
        slots = replay.shift(rows[chosen, None], np.minimum(ahead, left))
        is_named = replay.read("achieved_goal", slots).any(-1) & (ahead <= left)
        best = (is_named * (1 + self.rng.random(slots.shape))).argmax(1)
        found = is_named.any(1)
        goals[chosen[found]] = replay.read("achieved_goal", slots[found, best[found]])
        return goals
