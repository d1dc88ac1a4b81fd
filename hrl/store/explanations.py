"""A loaded policy's probabilities and values, from what its lowest level's `explain` returns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from hrl.agent.agent import Agent
from hrl.core.acting import PolicyInput
from hrl.core.batch import Observation
from hrl.core.carry import Carry
from hrl.core.errors import InputError
from hrl.core.spaces import Array
from hrl.envs.contract.contract import Contract
from hrl.envs.contract.units import join
from hrl.ops.distributions import MASKED_LOGIT, log_softmax_parts

_METHODS = {
    "logits": "probabilities", "density": "log_prob", "action_values": "action_values",
    "value": "value",
}  # fmt: skip
"""The method of a loaded policy that gives each entry."""


class Explanation:
    """What the level that acts in the env made of one step's observations, for N lanes."""

    def __init__(
        self, agent: Agent, seen: Observation, goal: Array, before: Carry, after: Carry
    ) -> None:
        """`before` and `after` are the carry before and after `agent` acted on that step."""
        lanes, levels = np.arange(len(goal)), [x.level for x in agent.levels()]
        for upper, command in zip(levels, agent.commands(after, lanes), strict=False):
            assert upper.link is not None
            seen, goal = upper.link.view(seen, goal), command
        level, self._count = levels[-1], len(lanes)
        self._policy, self._actions = level.policy, level.spec.actions
        mask = seen.mask if self._actions.masked else None
        self._found: Mapping[str, Any] = {}
        # A subclass that acts in its own way is not described by its parent's `explain`.
        last = next(x for x in type(self._policy).__mro__ if {"act", "explain"} & vars(x).keys())
        if "explain" in vars(last):
            with torch.no_grad():
                moment = PolicyInput(seen, goal, level.inputs(seen, goal), 0, False, None, mask)
                self._found = self._policy.explain(moment, before.get(self._policy.path, lanes))

    def probabilities(self) -> Array:
        return np.exp(self._log_probabilities())

    def action_values(self) -> Array:
        values = self._get("action_values").cpu().numpy()
        return np.where(values <= MASKED_LOGIT, -np.inf, values)

    def value(self) -> Array:
        return self._get("value").cpu().numpy()

    def log_prob(self, contract: Contract, action: Any) -> Array:
        """The log-probability of actions in the env's units, [N]. It is -inf out of bounds."""
        leaves, actions = contract.action_leaves, self._actions
        try:
            given = [np.reshape(x.pick(action), (self._count, len(x.units.low))) for x in leaves]
        except (KeyError, IndexError, TypeError, ValueError):
            raise InputError("give one action for each observation, as the env takes it.") from None
        parts, total = [], np.zeros(self._count)
        for leaf, values in zip(leaves, given, strict=True):
            own, invalid = leaf.units.revert(values)
            if leaf.counts:
                invalid |= (own < 0) | (own >= leaf.counts)
            else:  # the density is in the env's units
                half = np.subtract(leaf.units.high, leaf.units.low) / 2
                total -= np.log(half[half > 0]).sum()
            parts.append(np.where(invalid, 0, own))
            total[invalid.any(1)] = -np.inf
        indices, numbers = actions.separate(join(actions, leaves, parts))
        if actions.options:
            columns = indices + np.cumsum((0, *actions.parts[:-1]))
            total += np.take_along_axis(self._log_probabilities(), columns, 1).sum(1)
        if actions.numbers:
            inside = torch.as_tensor(numbers.clip(-1 + 1e-6, 1 - 1e-6), device=self._policy.device)
            total += self._get("density").log_prob(inside).sum(-1).cpu().numpy()
        return total

    def _log_probabilities(self) -> Array:
        actions = self._actions
        logits = self._get("logits")[:, : actions.options]
        found = log_softmax_parts(logits, actions.parts or [actions.options]).cpu().numpy()
        return np.where(found <= MASKED_LOGIT / 2, -np.inf, found)

    def _get(self, name: str) -> Any:
        if name not in self._found:
            others = ", ".join(_METHODS[x] for x in _METHODS if x in self._found) or "only actions"
            hint = " For a critic's values, use hrl.load_agent(run).value." * ("value" in name)
            raise InputError(f"{self._policy} has no {_METHODS[name]}. It gives {others}.{hint}")
        return self._found[name]
