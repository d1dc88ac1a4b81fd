"""The health of a level's networks: gradients, dormant units, saturated actions, and values."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from hrl.agent.agent import Agent
from hrl.core.batch import Observation
from hrl.core.module import Module
from hrl.core.spaces import Array
from hrl.learn.optim import Adam
from hrl.roles import Learner
from hrl.tools.diagnostics import probes

DORMANT = 0.025
"""A unit is dormant at this share of its layer's mean activation (ReDo, arXiv 2302.12902)."""
SATURATED = 0.99
ADAM_DECAY = 0.999


def networks_of(module: Module) -> dict[str, nn.Module]:
    """A module's networks that have weights, by attribute name. Aliases are listed once."""
    named: dict[nn.Module, str] = {}
    for name, value in vars(module).items():
        if isinstance(value, nn.Module) and next(value.parameters(), None) is not None:
            named.setdefault(value, name)
    return {name: network for network, name in named.items()}


def gradient_norms(agent: Agent) -> dict[str, float]:
    """For each optimizer: the root mean square of its gradient's norm, after any clipping.

    Adam keeps a mean of each weight's squared gradient over about the last 1,000 steps, so their
    sum gives this at no cost to the updates, whether or not these are captured.
    """
    found = {}
    for learner in agent.level.filling(Learner):
        own = "" if learner is agent.level.get("learner") else f"{learner.config.type_name}/"
        for name, optimizer in vars(learner).items():
            if isinstance(optimizer, Adam) and (squares := _mean_squares(optimizer)):
                loss = name.removesuffix("optimizer").rstrip("_") or "all"
                found[f"gradient_norm/{own}{loss}"] = sum(squares) ** 0.5
    return found


def _mean_squares(optimizer: Adam) -> list[float]:
    """The bias-corrected mean squared norm of the gradient of each parameter that has had one."""
    moments = zip(optimizer.squares, map(float, optimizer.steps), strict=True)
    decay = getattr(optimizer.rule and optimizer.rule.config, "beta2", ADAM_DECAY)
    return [x.sum().item() / (1 - decay**steps) for x, steps in moments if steps]


def network_health(agent: Agent, observation: Observation, goal: Array) -> dict[str, float]:
    """Run a level's learner on these rows, and measure its units, actions, values and weights."""
    level, learner, found = agent.level, agent.level.get("learner"), {}
    if learner is None:
        return {}
    with _ActivationRecorder(learner) as units:
        if level.policy is learner:
            action = probes.decide(agent, observation, goal)[0]
            found["action_spread"] = float(action.std(0, dtype=float).max())
            if level.spec.actions.kind == "continuous":
                found["saturated"] = float((np.abs(action) >= SATURATED).mean())
        if probes.has_values(agent):
            value = np.sort(probes.learned_values(agent, observation, goal))
            tail = len(value) // 20
            found |= {"value_low": float(value[tail]), "value_high": float(value[-1 - tail])}
    for name, network in networks_of(learner).items():
        if norms := [x.norm(dtype=torch.float64) for x in network.parameters() if x.requires_grad]:
            found[f"weight_norm/{name}"] = torch.stack(norms).norm().item()
    return found | {f"dormant/{name}": share for name, share in units.dormant().items()}


class _ActivationRecorder(TorchFunctionMode):
    """Records the output of each ReLU that follows a layer of a module's networks."""

    RELUS = (torch.relu, torch.relu_, Tensor.relu, Tensor.relu_, F.relu)
    LAYERS = (F.linear, F.conv2d)

    def __init__(self, module: Module) -> None:
        super().__init__()
        self._owners: dict[int, str] = {}
        for name, network in networks_of(module).items():
            for weight in network.parameters():
                if weight.requires_grad:  # which skips targets and other copies
                    self._owners.setdefault(id(weight), name)
        self._weight: int | None = None
        self._activity: dict[int, Tensor] = {}
        """The mean activation of each unit, by the id of its layer's weight."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if function in self.LAYERS and len(args) > 1:
            self._weight = id(args[1])
            self._axis = 1 if function is F.conv2d else -1
            self._width = result.shape[self._axis]
        elif function in self.RELUS and self._weight in self._owners:
            if result.ndim > 1 and result.shape[self._axis] == self._width:
                rows = result.movedim(self._axis, -1).flatten(0, -2)
                self._activity[self._weight] = rows.mean(0)
            self._weight = None
        return result

    def dormant(self) -> dict[str, float]:
        """For each network that ran: the share of dormant units in its worst layer."""
        shares: dict[str, float] = {}
        for weight, activity in self._activity.items():
            share = (activity <= DORMANT * activity.mean()).float().mean().item()
            shares[self._owners[weight]] = max(share, shares.get(self._owners[weight], 0.0))
        return shares
