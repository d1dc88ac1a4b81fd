"""Where commands are kept between steps, and the hooks that a link's properties switch on."""

import dataclasses

import numpy as np
import torch

from hrl.agent.level import Level
from hrl.core.batch import Batch, Observation
from hrl.core.carry import Carry
from hrl.core.spaces import Array
from hrl.core.state import Service
from hrl.roles import Link, Terminator
from hrl.roles.link import CommandHooks, Commands

_FIELDS = [x.name for x in dataclasses.fields(Commands) if x.name not in ("lanes", "notes")]


class CommandStore(Service):
    """Reads and writes `Commands` in the carry, beside the action that gave them."""

    def __init__(self, link: Link, group: str) -> None:
        self._link, self._group = link, group

    def due(self, carry: Carry, lanes: Array) -> Array:
        """Return which of `lanes` have no command in force."""
        is_open = carry.groups.get(self._group, {}).get("open")
        return np.ones(len(lanes), bool) if is_open is None else ~is_open[lanes]

    def read(self, carry: Carry, lanes: Array) -> Commands:
        notes = carry.get(self._group, lanes)
        del notes["action"]
        return Commands(lanes=lanes, **{name: notes.pop(name) for name in _FIELDS}, notes=notes)

    def write(self, carry: Carry, commands: Commands, *fields: str) -> None:
        """Write the notes and the named fields to the carry. By default, write all fields."""
        if taken := commands.notes.keys() & {"action", *_FIELDS}:
            raise self._link.refuse(f"cannot keep a note named {min(taken)!r}. Rename it.")
        values = {name: getattr(commands, name) for name in fields or _FIELDS}
        carry.put(self._group, commands.lanes, values | commands.notes)


class SubgoalTests(CommandHooks):
    """HAC's tests: a share `test_rate` of commands is carried out with no exploration below.

    A command that is given during a test further up is a test too.
    """

    def __init__(self, link: Link) -> None:
        self._link = link

    def on_open(self, commands: Commands, explore: Array, rng: np.random.Generator | None) -> None:
        tested = commands.notes["tested"] = ~explore
        tested[explore] = self._link.rng.random(int(explore.sum())) < self._link.test_rate

    def explores(self, commands: Commands) -> Array:
        return ~commands.notes["tested"]

    def extras(self, commands: Commands) -> dict[str, Array]:
        return {"tested": commands.notes["tested"]}

    def dataset_extras(self, below: Batch, over: Array) -> dict[str, Array]:
        return {"tested": np.zeros(over.sum(), bool)}


class LearnedEnd(CommandHooks):
    """Option-critic's termination: the level below gives a chance of ending at every step.

    A command ends when its probability of having lasted, `survival`, falls to a threshold. A
    uniform random threshold equals a coin flip at every step. Deterministic acting uses 0.5, which
    gives the median length.
    """

    def __init__(self, link: Link, below: Level) -> None:
        if not (found := below.filling(Terminator)):
            raise link.refuse(
                "lets options end themselves, but the level below cannot learn that. Use "
                f"`option-critic` there, or set {link.path}.learned_end=false."
            )
        self._link, self._inputs, self._terminator = link, below.inputs, found[0]

    def on_open(self, commands: Commands, explore: Array, rng: np.random.Generator | None) -> None:
        threshold = np.full(len(explore), 0.5) if rng is None else rng.random(len(explore))
        threshold[explore] = self._link.rng.random(int(explore.sum()))
        commands.notes |= {"end_threshold": threshold, "survival": np.ones(len(explore))}

    def on_step(self, commands: Commands, observation: Observation, goal: Array) -> Array:
        with torch.no_grad():
            inputs = self._inputs(self._link.view(observation, goal), commands.command)
            commands.notes["survival"] *= 1 - self._terminator.termination(inputs).cpu().numpy()
        return commands.notes["survival"] <= commands.notes["end_threshold"]


class RowsBelow(CommandHooks):
    """Notes which rows of the replay below carried each command out, as HIRO's correction needs.

    They are the `below_count` rows from the position `below_first` on, in the command's lane.
    """

    def __init__(self, below: Level) -> None:
        assert below.replay is not None
        self._replay, self._link_below = below.replay, below.link

    def on_record(self, commands: Commands) -> None:
        head, noted = self._replay.head[commands.lanes], commands.notes.get("below_first", 0)
        commands.notes["below_first"] = np.where(commands.age == 1, head, noted)

    def extras(self, commands: Commands) -> dict[str, Array]:
        first, written = commands.notes["below_first"], self._replay.written[commands.lanes]
        return {"below_first": first, "below_count": written - 1 - first}

    def dataset_extras(self, below: Batch, over: Array) -> dict[str, Array]:
        link, last = self._link_below, np.flatnonzero(over)
        stored = np.ones_like(over) if link is None else link.in_hindsight(below, over)[1]
        before = np.cumsum(stored) - stored
        first = before[np.append(0, last[:-1] + 1)]
        positions = self._replay.next_positions(below.cut[stored])
        return {"below_first": positions[first], "below_count": before[last] + 1 - first}


def hooks_of(link: Link, below: Level) -> list[CommandHooks]:
    """Return all hooks of a link's commands, in the order in which they are called."""
    hooks: list[CommandHooks] = [SubgoalTests(link)]
    if link.asks_terminator:
        hooks.append(LearnedEnd(link, below))
    if below.replay is not None:
        hooks.append(RowsBelow(below))
    return [*hooks, link]
