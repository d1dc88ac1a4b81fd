"""The latest env steps of training, which wait to be stored together.

Storing costs much the same for one row as for a hundred. So a run stores its steps in blocks, once
it is long enough for a block to be a negligible part of its experience.
"""

import math
from collections.abc import Collection

import numpy as np

from hrl.agent.agent import Agent
from hrl.core.batch import Batch, concatenate, from_dicts, to_dicts
from hrl.core.carry import Carry
from hrl.core.spaces import Array
from hrl.core.state import State, Stateful, capture, restore

SIZES = (100, 50, 10)
"""A block ends at the multiples of the largest of these that is allowed, counted in env steps."""
LARGEST_SHARE = 0.02
"""The most of a run's steps so far that one block may hold."""


def block_size(step: int) -> int:
    for size in SIZES:
        if size <= LARGEST_SHARE * step:
            return size
    return 1


class Block(Stateful):
    """Steps, and what the carry held after each. It is saved, so a run may stop within a block."""

    def __init__(self, agent: Agent, lanes: int) -> None:
        self._agent, self._lanes = agent, lanes
        actors = [each.actor for each in agent.levels()]
        self._groups = [x for actor in actors for x in (actor.decided, actor.extras, actor.began)]
        rings = [x for each in agent.levels() if (x := each.level.replay) is not None]
        # No lane may overwrite its own rows within one block.
        self.longest = min([math.ceil(SIZES[0] / lanes), *((x.length - 1) // 2 for x in rings)])
        """The most steps of each lane that the block can hold."""
        self._held = Carry(max(self.longest, 1) * lanes)
        """Its row `t * lanes + lane` has what the carry held for that lane after step t."""
        self._rows: list[Array] = []
        self._steps: list[Batch] = []

    @property
    def length(self) -> int:
        """The number of steps that it holds."""
        return len(self._rows)

    def hold(self, carry: Carry, lanes: Array) -> None:
        """Note the decisions behind one more step of these lanes."""
        first = self.length * self._lanes
        self._rows.append(lanes + first)
        for group in self._groups:
            if values := carry.groups.get(group):
                self._held.put(group, slice(first, first + self._lanes), values)

    def add(self, steps: Batch) -> None:
        """Add the transitions that come next among those whose decisions it holds."""
        is_new = self._steps and len(steps.info) > len(self._steps[-1].info)
        for earlier in self._steps if is_new else ():  # a key is stored once it has been seen
            for key in steps.info.keys() - earlier.info.keys():
                values = steps.info[key]
                earlier.info[key] = np.zeros((len(earlier), *values.shape[1:]), values.dtype)
        self._steps.append(steps)

    def store(self, carry: Carry) -> None:
        """Pass all steps to the agent's replays and observers, and become empty."""
        if not self.length:
            return
        steps = self._steps[0] if len(self._steps) == 1 else concatenate(self._steps)
        rows = np.concatenate(self._rows)
        if self.length > 1 and self._lanes > 1:
            order = np.argsort(rows % self._lanes, kind="stable")
            steps, rows = steps[order], rows[order]
        self._rows, self._steps = [], []
        self._agent.recorder.record(steps, rows % self._lanes, self._held, rows, carry)

    def state_dict(self, without: Collection[str] = ()) -> State:
        held = self._held.groups if self.length else {}
        return {"waiting": capture([self._rows, [*map(to_dicts, self._steps)], held])}

    def load_state_dict(self, state: State) -> None:
        self._rows, steps, self._held.groups = restore(None, state["waiting"])
        self._steps = [*map(from_dicts, steps)]
