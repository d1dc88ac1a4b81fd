"""One decision of a level: its policy, and then its explorers."""

import numpy as np
import torch

from hrl.agent.level import Level
from hrl.agent.loader import require_finite
from hrl.core.acting import Decision, PolicyInput
from hrl.core.batch import Observation
from hrl.core.carry import Carry
from hrl.core.module import Module
from hrl.core.roles import Explorer, Link
from hrl.core.spaces import Array
from hrl.core.state import Service


class Actor(Service):
    """Runs a level's policy and explorers.

    It leaves actions in the carry's group `decided`, and what is stored with them in `extras`.
    """

    def __init__(self, level: Level, decided: str, extras: str) -> None:
        self._level, self._decided, self._extras = level, decided, extras
        self._above = f"{level.path.rpartition('.')[0]}/extras"
        self._named = f"{level.path}/named"
        self._explorers: list[Explorer] = level.listed("explore")

    def decide(
        self,
        observation: Observation,
        goal: Array,
        carry: Carry,
        lanes: Array,
        explore: Array,
        rng: np.random.Generator | None,
        clock: int,
        age: Array | None,
    ) -> None:
        """`age` is that of the command from above, if there is one."""
        if explore.any() and not explore.all():
            for x in (explore, ~explore):
                some = observation[x], goal[x], carry, lanes[x], explore[x]
                self.decide(*some, rng, clock, None if age is None else age[x])
            return
        level, policy = self._level, self._level.policy
        training = bool(explore[0]) and not level.config.frozen
        inputs = level.inputs(observation, goal)
        rng = policy.rng if training else rng
        mask = observation.mask if level.spec.actions.masked else None
        above = carry.get(self._above, lanes)
        moment = PolicyInput(observation, goal, inputs, clock, training, rng, mask, above, age)
        with torch.no_grad():
            own = carry.get(policy.path, lanes)
            decision = policy.act(moment, own)
            carry.put(policy.path, lanes, own)
            action = self._checked(policy, decision.action, moment)
            meant = None if decision.command is None else action.copy()
            for explorer in self._explorers if training else ():
                own = carry.get(explorer.path, lanes)
                action = self._checked(explorer, explorer.explore(action, moment, own), moment)
                carry.put(explorer.path, lanes, own)
        carry.put(self._decided, lanes, {"action": action})
        carry.put(self._extras, lanes, decision.extras)
        if decision.command is not None:
            kept = (action == meant).reshape(len(lanes), -1).all(1)
            carry.put(self._named, lanes, {"command": self._as_command(decision), "kept": kept})
        elif self._named in carry.groups:
            carry.put(self._named, lanes, {"kept": np.zeros(len(lanes), bool)})

    def commands(
        self, link: Link, observation: Observation, goal: Array, carry: Carry, lanes: Array
    ) -> Array:
        """What the latest decisions ask of the level below."""
        action, named = carry.groups[self._decided]["action"][lanes], carry.get(self._named, lanes)
        if not named:
            return link.command_towards(observation, goal, action)
        if (rest := ~named["kept"]).any():
            asked = observation[rest], goal[rest], action[rest]
            named["command"][rest] = link.command_towards(*asked)
        return named["command"]

    def _as_command(self, decision: Decision) -> Array:
        link, policy, command = self._level.link, self._level.policy, np.asarray(decision.command)
        if link is None:
            raise policy.refuse("gave a `command`, but its level has no link to pass it down.")
        if command.shape != (shape := (len(decision.action), link.goal_layout.size)):
            raise policy.refuse(f"gave commands of shape {command.shape}, not {shape}.")
        require_finite(policy, "commands", command)
        return command.astype(link.goal_layout.dtype, copy=False)

    def _checked(self, module: Module, action: Array, moment: PolicyInput) -> Array:
        actions, action = self._level.spec.actions, np.asarray(action)
        shape = (len(moment.inputs), *actions.shape)
        if action.shape != shape:
            raise module.refuse(f"gave actions of shape {action.shape}, but they must be {shape}.")
        require_finite(module, "actions", action)
        if not actions.discrete:
            return action.clip(-1, 1).astype(np.float32, copy=False)
        action = action.astype(np.int64)
        if moment.mask is not None and not actions.allows(action, moment.mask).all():
            raise module.refuse("chose a forbidden action. Have it heed `moment.mask`.")
        return action
