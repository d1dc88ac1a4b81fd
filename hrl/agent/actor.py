"""One decision of a level: its policy, and then its explorers."""

from collections.abc import Mapping

import numpy as np
import torch

from hrl.agent.level import Level
from hrl.agent.loader import require_finite
from hrl.core.acting import Decision, PolicyInput
from hrl.core.arrays import cast, copy, like
from hrl.core.batch import Observation, take
from hrl.core.carry import Carry
from hrl.core.module import Module
from hrl.core.spaces import Array
from hrl.core.state import Service
from hrl.roles import Explorer, Link


class Actor(Service):
    """Runs a level's policy and explorers.

    It leaves actions in the carry's group `decided`, and what is stored with them in `extras`.
    """

    def __init__(self, level: Level, decided: str, extras: str) -> None:
        self._level, self._decided, self._extras = level, decided, extras
        self._above = f"{level.path.rpartition('.')[0]}/extras"
        self._given = f"{level.path}/named"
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
        """Choose an action for each of `lanes`. The arguments are those of `Agent.act`."""
        if not explore.all() and explore.any():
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
            proposed = None if decision.command is None else action.copy()
            for explorer in self._explorers if training else ():
                own = carry.get(explorer.path, lanes)
                action = self._checked(explorer, explorer.explore(action, moment, own), moment)
                carry.put(explorer.path, lanes, own)
        carry.put(self._decided, lanes, {"action": action})
        carry.put(self._extras, lanes, decision.extras)
        if decision.command is not None:
            kept = (action == proposed).reshape(len(lanes), -1).all(1)
            carry.put(self._given, lanes, {"command": self._as_command(decision), "kept": kept})
        elif self._given in carry.groups:
            carry.put(self._given, lanes, {"kept": np.zeros(len(lanes), bool)})

    def decide_on_device(
        self,
        observation: Observation,
        goal: Array,
        carries: Mapping[str, dict[str, Array]],
        clock: int,
    ) -> Decision:
        """Choose training actions for all lanes as tensors. `adopt` checks their values later."""
        level, policy, training = self._level, self._level.policy, not self._level.config.frozen
        inputs, rng = level.inputs(observation, goal), policy.rng if training else None
        moment = PolicyInput(observation, goal, inputs, clock, training, rng)
        with torch.no_grad():
            decision = policy.act(moment, carries[policy.path])
            action = self._clipped(self._shaped(policy, like(decision.action, goal), moment))
            for explorer in self._explorers if training else ():
                action = like(explorer.explore(action, moment, carries[explorer.path]), goal)
                action = self._clipped(self._shaped(explorer, action, moment))
        return Decision(action, decision.extras)

    def adopt(self, decision: Decision, carry: Carry, lanes: Array) -> Array:
        """Put the rows `lanes` of a `decide_on_device` result, now on the host, in the carry."""
        require_finite(self._level.policy, "actions", action := decision.action[lanes])
        carry.put(self._decided, lanes, {"action": action})
        carry.put(self._extras, lanes, take(decision.extras, lanes))
        return action

    def commands(
        self, link: Link, observation: Observation, goal: Array, carry: Carry, lanes: Array
    ) -> Array:
        """Return the commands that the latest decisions give to the level below, [lanes, goal]."""
        action, given = carry.groups[self._decided]["action"][lanes], carry.get(self._given, lanes)
        if not given:
            return link.command_towards(observation, goal, action)
        if (rest := ~given["kept"]).any():
            asked = observation[rest], goal[rest], action[rest]
            given["command"][rest] = link.command_towards(*asked)
        return given["command"]

    def _as_command(self, decision: Decision) -> Array:
        link, policy, command = self._level.link, self._level.policy, np.asarray(decision.command)
        if link is None:
            raise policy.refuse("gave a `command`, but its level has no link to pass it down.")
        if command.shape != (shape := (len(decision.action), link.goal_layout.size)):
            raise policy.refuse(f"gave commands of shape {command.shape}, not {shape}.")
        require_finite(policy, "commands", command)
        return command.astype(link.goal_layout.dtype, copy=False)

    def _shaped(self, module: Module, action: Array, moment: PolicyInput) -> Array:
        shape = (len(moment.inputs), *self._level.spec.actions.shape)
        if (given := tuple(action.shape)) != shape:
            raise module.refuse(f"gave actions of shape {given}, but they must be {shape}.")
        return action

    def _clipped(self, action: Array) -> Array:
        """Return a copy within the action range, which explorers may change in place."""
        if self._level.spec.actions.discrete:
            return copy(cast(action, "int64"))
        return cast(action.clip(-1, 1), "float32")

    def _checked(self, module: Module, action: Array, moment: PolicyInput) -> Array:
        action = self._shaped(module, np.asarray(action), moment)
        require_finite(module, "actions", action)
        actions, action = self._level.spec.actions, self._clipped(action)
        if moment.mask is None or torch.compiler.is_compiling():  # an export cannot read actions
            return action
        if not actions.allows(action, moment.mask).all():
            raise module.refuse("chose a forbidden action. Make it respect `moment.mask`.")
        return action
