"""The networks of the built-in learners."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from hrl.core.input_spec import InputSpec
from hrl.nets.build import Plan, beside
from hrl.nets.mlp import MLP, require_room
from hrl.nets.torso import assemble

COSINES = 64


class Critics(nn.Module):
    """An ensemble of independent networks that each value an action."""

    def __init__(self, count: int, inputs: InputSpec, plan: Plan) -> None:
        super().__init__()
        self.members = nn.ModuleList([plan.build(inputs, 1)])
        require_room(count * sum(x.numel() for x in self.parameters()), f"{count} of {plan.key}")
        self.members.extend(plan.build(inputs, 1) for _ in range(count - 1))

    def forward(self, inputs: Tensor, action: Tensor, first_only: bool = False) -> Tensor:
        """Values, [critics, ..., B], for inputs [B, size] and actions [..., B, size]."""
        x = beside(inputs, action)
        members = itertools.islice(self.members, 1 if first_only else None)
        return torch.stack([member(x) for member in members]).squeeze(-1)


class ActionVAE(nn.Module):
    """A conditional variational autoencoder of actions in [-1, 1]."""

    def __init__(
        self, inputs: InputSpec, actions: int, size: int, hidden: Sequence[int], layer_norm: bool
    ) -> None:
        super().__init__()
        self.size = size
        self.encoder = Plan(hidden, layer_norm, extra={"action": actions}).build(
            inputs, 2 * size, True
        )
        self.decoder = Plan(hidden, layer_norm, extra={"latent": size}).build(inputs, actions, True)

    def encode(self, inputs: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The latent's mean and log-deviation."""
        mean, log_std = self.encoder(beside(inputs, action)).chunk(2, -1)
        return mean, log_std.clamp(-4, 15)

    def decode(self, inputs: Tensor, latent: Tensor) -> Tensor:
        return self.decoder(beside(inputs, latent)).tanh()


class QNetwork(nn.Module):
    """One value for each discrete action. Dueling heads: Wang et al. 2016, arXiv 1511.06581."""

    def __init__(
        self, inputs: InputSpec, actions: int, plan: Plan, dueling: bool, quantiles: bool = False
    ) -> None:
        super().__init__()
        self.dueling, outputs = dueling, actions + dueling

        def head(size: int) -> nn.Module:
            if not quantiles:
                return plan.head(inputs, size, outputs)
            if plan.network is None:
                return _Quantiles(size, plan.hidden, outputs, plan.layer_norm)
            return _EachLevel(replace(plan, extra={"level": 1}).head(inputs, size, outputs), size)

        self.mlp = assemble(inputs, head, for_actor=False)

    def forward(self, inputs: Tensor, levels: Tensor | None = None) -> Tensor:
        """(rows, actions) or, for the quantiles at `levels`, (rows, levels, actions)."""
        if levels is None:
            out = self.mlp(inputs)
        else:
            out = self.mlp(torch.cat([inputs, levels], 1)).unflatten(1, (levels.shape[1], -1))
        if not self.dueling:
            return out
        value, advantage = out[..., :1], out[..., 1:]
        return value + advantage - advantage.mean(-1, keepdim=True)


class _Quantiles(nn.Module):
    """Gates its first layer by an embedding of each level that follows the input."""

    def __init__(self, inputs: int, hidden: Sequence[int], outputs: int, layer_norm: bool) -> None:
        super().__init__()
        self.state, self.level = nn.Linear(inputs, hidden[0]), nn.Linear(COSINES, hidden[0])
        self.rest = MLP(hidden[0], hidden[1:], outputs, layer_norm)

    def forward(self, x: Tensor) -> Tensor:
        inputs, levels = x[:, : self.state.in_features], x[:, self.state.in_features :]
        waves = (levels[..., None] * (math.pi * torch.arange(COSINES, device=x.device))).cos()
        return self.rest(self.state(inputs).relu()[:, None] * self.level(waves).relu()).flatten(1)


class _EachLevel(nn.Module):
    """Calls a network once for each quantile level that follows its `size` inputs."""

    def __init__(self, network: nn.Module, size: int) -> None:
        super().__init__()
        self.network, self._size = network, size

    def forward(self, x: Tensor) -> Tensor:
        levels = x[:, self._size :].T[..., None]
        return self.network(beside(x[:, : self._size], levels)).transpose(0, 1).flatten(1)


def actor(inputs: InputSpec, outputs: int, plan: Plan, more: int = 0) -> nn.Module:
    """The parameters of a distribution. An MLP's is at first about the same in every state."""

    def head(size: int) -> nn.Module:
        made = plan.head(inputs, size, outputs + more)
        for parameter in made.layers[-1].parameters() if isinstance(made, MLP) else ():
            parameter.data[:outputs] *= 0.01
        return made

    return assemble(inputs, head, for_actor=True)


class PolicyAndValue(nn.Module):
    """The parameters of an action distribution and a state's value. With no `critic`, one net."""

    def __init__(self, inputs: InputSpec, outputs: int, policy: Plan, critic: Plan | None) -> None:
        super().__init__()
        self.actor = actor(inputs, outputs, policy, more=critic is None)
        self.critic = None if critic is None else critic.build(inputs, 1)

    def policy(self, inputs: Tensor) -> Tensor:
        return self.actor(inputs)[..., :-1] if self.critic is None else self.actor(inputs)

    def value(self, inputs: Tensor) -> Tensor:
        return (self.actor if self.critic is None else self.critic)(inputs)[..., -1]

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        if self.critic is not None:
            return self.policy(inputs), self.value(inputs)
        out = self.actor(inputs)
        return out[..., :-1], out[..., -1]
