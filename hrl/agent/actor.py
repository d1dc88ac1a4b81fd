"""One decision of a level: its policy, and then its explorers."""

import numpy as np
import torch

from hrl.agent.level import Level
from hrl.agent.loader import require_finite
from hrl.core.acting import PolicyInput
from hrl.core.batch import Observation
from hrl.core.carry import Carry
from hrl.core.module import Module
from hrl.core.roles import Explorer
from hrl.core.spaces import Array
from hrl.core.state import Service


class Actor(Service):
    """Leaves actions in the carry's group `decided`, and what goes with them in `extras`."""

    def __init__(self, level: Level, decided: str, extras: str) -> None:
        self._level, self._decided, self._extras = level, decided, extras
        self._above = f"{level.path.rpartition('.')[0]}/extras"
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
    ) -> None:
        if explore.any() and not explore.all():
            for x in (explore, ~explore):
                self.decide(observation[x], goal[x], carry, lanes[x], explore[x], rng, clock)
            return
        level, policy = self._level, self._level.policy
        training = bool(explore[0]) and not level.config.frozen
        inputs = level.inputs(observation, goal)
        rng = policy.rng if training else rng
        mask = observation.mask if level.spec.actions.masked else None
        above = carry.get(self._above, lanes)
        moment = PolicyInput(observation, goal, inputs, clock, training, rng, mask, above)
        with torch.no_grad():
            own = carry.get(policy.path, lanes)
            decision = policy.act(moment, own)
            carry.put(policy.path, lanes, own)
            action = self._checked(policy, decision.action, moment)
            for explorer in self._explorers if training else ():
                own = carry.get(explorer.path, lanes)
                action = self._checked(explorer, explorer.explore(action, moment, own), moment)
                carry.put(explorer.path, lanes, own)
        carry.put(self._decided, lanes, {"action": action})
        carry.put(self._extras, lanes, decision.extras)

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
