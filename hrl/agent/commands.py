"""The commands that a level gives through its link: opening them, ending them, keeping them."""

import dataclasses

import numpy as np
import torch

from hrl.agent.level import Level
from hrl.core.arrays import call, fresh, like, zeros
from hrl.core.batch import Observation
from hrl.core.carry import Carry
from hrl.core.spaces import Array
from hrl.core.state import Service
from hrl.roles import Link, Terminator
from hrl.roles.link import CommandHooks, Commands

_FIELDS = [x.name for x in dataclasses.fields(Commands) if x.name not in ("lanes", "notes")]
_HOOKS = ("on_open", "explores", "on_step", "on_record")


class CommandStore(Service):
    """Keeps the `Commands` in force in the carry, beside the action that gave them.

    Two properties of a link add notes to its commands:

    - `test_rate`, for HAC's tests. That share of commands is `tested`: carried out with no
      exploration below. A command that is given during a test further up is a test too.
    - `asks_terminator`, for option-critic. The level below gives a chance of ending at every step.
      A command ends when its probability of having lasted, `survival`, falls to `end_threshold`. A
      uniform random threshold equals a coin flip at every step. Deterministic acting uses 0.5,
      which gives the median length.
    """

    def __init__(self, link: Link, below: Level, group: str) -> None:
        self.link, self._group, self._inputs = link, group, below.inputs
        self.hooks = {x for x in _HOOKS if getattr(type(link), x) is not getattr(CommandHooks, x)}
        """The names of the hooks that the link has written."""
        self._terminator: Terminator | None = None
        if link.asks_terminator:
            if not (found := below.filling(Terminator)):
                raise link.refuse(
                    "lets options end themselves, but the level below cannot learn that. Use "
                    f"`option-critic` there, or set {link.path}.learned_end=false."
                )
            self._terminator = found[0]

    def read(self, carry: Carry, lanes: Array) -> Commands:
        notes = carry.get(self._group, lanes)
        notes.pop("action", None)
        return Commands(lanes=lanes, **{name: notes.pop(name) for name in _FIELDS}, notes=notes)

    def write(self, carry: Carry, commands: Commands, *fields: str) -> None:
        """Write the notes and the named fields to the carry."""
        if taken := commands.notes.keys() & {"action", *_FIELDS}:
            raise self.link.refuse(f"cannot keep a note named {min(taken)!r}. Rename it.")
        values = {name: getattr(commands, name) for name in fields}
        carry.put(self._group, commands.lanes, values | commands.notes)

    def open(
        self,
        command: Array,
        goal: Array,
        carry: Carry,
        lanes: Array,
        training: bool,
        rng: np.random.Generator | None,
    ) -> None:
        """Put new commands in force. In `training`, random numbers come from the link's stream."""
        link, count, age = self.link, goal.shape[0], zeros(goal, dtype="int64")
        notes = {"tested": age != 0 if training else age == 0}
        if training and link.test_rate:
            notes["tested"] = fresh(lambda: link.rng.random(count) < link.test_rate, goal)
        if self._terminator is not None:
            source = link.rng if training else rng
            notes["survival"] = zeros(goal, dtype="float64") + 1
            notes["end_threshold"] = notes["survival"] / 2
            if source is not None:
                notes["end_threshold"] = fresh(lambda: source.random(count), goal)
        commands = Commands(lanes, command, goal, age, zeros(goal), age == 0, notes)
        if "on_open" in self.hooks:
            link.on_open(commands, np.full(count, training), rng)
        self.write(carry, commands, *_FIELDS)

    def end(
        self, observation: Observation, goal: Array, cut: Array, carry: Carry, lanes: Array
    ) -> None:
        """End the commands that are over in `observation`, and those that are `cut`, [N]."""
        link, commands = self.link, self.read(carry, lanes)
        over = cut | link.is_over(observation, commands.command, commands.age)
        if self._terminator is not None:
            with torch.no_grad():
                seen = call(link.view, carry.device, observation, goal)
                chance = self._terminator.termination(self._inputs(seen, commands.command))
            notes = commands.notes
            notes["survival"] = notes["survival"] * (1 - like(chance, goal))
            over = over | (notes["survival"] <= notes["end_threshold"])
        if "on_step" in self.hooks:
            over = over | link.on_step(commands, observation, goal)
        commands.open = ~over
        self.write(carry, commands, "open")

    def explores(self, carry: Carry, explore: Array | bool) -> Array | bool:
        """Return which lanes may explore in the level below, given those that may in this one."""
        if explore is False:
            return False
        if self.link.test_rate:
            explore = explore & ~carry.groups[self._group]["tested"]
        if "explores" in self.hooks:
            explore = explore & self.link.explores(self.read(carry, np.arange(carry.lanes)))
        return explore
