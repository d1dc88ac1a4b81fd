"""Hindsight over events: each step is taken to have aimed for the event that followed it."""

from collections.abc import Callable

import numpy as np

from hrl.core.config import ModuleConfig
from hrl.core.registry import register
from hrl.core.schedule import Probability
from hrl.core.spaces import Array
from hrl.data.replay import Replay
from hrl.modules.events.finder import EventFinder
from hrl.modules.events.link import EventLink
from hrl.roles import Relabeler, Task


@register("next-event")
class NextEvent(Relabeler):
    """Samples the steps that lead to an event, and makes that event their goal.

    Under `link: event` the goal is the command for that event. In a flat agent it is the achieved
    goal after the event, and the level needs an event finder among its `modules`.
    """

    class Config(ModuleConfig):
        share: Probability = 1.0
        """The share of such steps in a sample. The others are any steps, with their own goals."""

    config: Config

    def setup(self) -> None:
        self.replay: Replay = self.need(Replay)
        task: Task = self.need(Task)
        self.link = task if isinstance(task, EventLink) else None
        self.finder: EventFinder = self.link.finder if self.link else self.need(EventFinder)

    def goals(self, rows: Array) -> Array:
        return self._goals(rows, self.finder.event_of(rows))

    def pairs(self, draw: Callable[[int], Array], count: int) -> tuple[Array, Array]:
        rows, event = draw(count), np.full(count, -1)
        chosen = self.rng.random(count) < self.config.share
        if len(self.finder.events):
            rows[chosen], event[chosen] = self.finder.draw(int(chosen.sum()), self.rng)
        return rows, self._goals(rows, event)

    def _goals(self, rows: Array, event: Array) -> Array:
        """Rows with no event keep their own goal."""
        goals, events, known = self.replay.read("goal", rows), self.finder.events, event >= 0
        size, event = len(events.tolerance), event[known]
        now = self.replay.read("achieved_goal", rows[known])[:, :size]
        after = events.unscaled(events.after[event], now)
        goals[known] = self.link.command_for(events.kind[event], after) if self.link else after
        return goals
