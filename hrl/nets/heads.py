"""The networks of the built-in learners."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from hrl.core.blueprint import Blueprint
from hrl.nets.mlp import MLP
from hrl.nets.torso import assemble, network

COSINES = 64


def beside(inputs: Tensor, more: Tensor) -> Tensor:
    """Inputs, (rows, size), in front of each of (..., rows, more)."""
    return torch.cat([inputs.expand(*more.shape[:-1], -1), more], dim=-1)


class Critics(nn.Module):
    """Independent networks that each value an action."""

    def __init__(
        self, count: int, inputs: Blueprint, actions: int, hidden: Sequence[int], layer_norm: bool
    ) -> None:
        super().__init__()
        self.members = nn.ModuleList(
            network(inputs, hidden, 1, layer_norm, actions) for _ in range(count)
        )

    def forward(self, inputs: Tensor, action: Tensor, first_only: bool = False) -> Tensor:
        """Values, (critics, ..., rows), for inputs (rows, size) and actions (..., rows, size)."""
        x = beside(inputs, action)
        members = itertools.islice(self.members, 1 if first_only else None)
        return torch.stack([member(x) for member in members]).squeeze(-1)


class ActionVAE(nn.Module):
    """A conditional variational autoencoder of actions in [-1, 1]."""

    def __init__(
        self, inputs: Blueprint, actions: int, size: int, hidden: Sequence[int], layer_norm: bool
    ) -> None:
        super().__init__()
        self.size = size
        self.encoder = network(inputs, hidden, 2 * size, layer_norm, actions, for_actor=True)
        self.decoder = network(inputs, hidden, actions, layer_norm, size, for_actor=True)

    def encode(self, inputs: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The latent's mean and log-deviation."""
        mean, log_std = self.encoder(beside(inputs, action)).chunk(2, -1)
        return mean, log_std.clamp(-4, 15)

    def decode(self, inputs: Tensor, latent: Tensor) -> Tensor:
        return self.decoder(beside(inputs, latent)).tanh()


class QNetwork(nn.Module):
    """One value for each discrete action. Dueling heads: Wang et al. 2016, arXiv 1511.06581."""

    def __init__(
        self,
        inputs: Blueprint,
        actions: int,
        hidden: Sequence[int],
        layer_norm: bool,
        dueling: bool,
        quantiles: bool = False,
    ) -> None:
        super().__init__()
        self.dueling, head = dueling, _Quantiles if quantiles else MLP
        self.mlp = assemble(inputs, lambda n: head(n, hidden, actions + dueling, layer_norm), False)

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


def actor(
    inputs: Blueprint, outputs: int, hidden: Sequence[int], layer_norm: bool, more: int = 0
) -> nn.Module:
    """The parameters of a distribution that is at first about the same in every state."""

    def head(size: int) -> MLP:
        mlp = MLP(size, hidden, outputs + more, layer_norm)
        for parameter in mlp.layers[-1].parameters():
            parameter.data[:outputs] *= 0.01
        return mlp

    return assemble(inputs, head, for_actor=True)


class PolicyAndValue(nn.Module):
    """The parameters of an action distribution and a state's value, on one torso or two."""

    def __init__(
        self,
        inputs: Blueprint,
        outputs: int,
        hidden: Sequence[int],
        layer_norm: bool,
        shared: bool,
    ) -> None:
        super().__init__()
        self.actor = actor(inputs, outputs, hidden, layer_norm, more=shared)
        self.critic = None if shared else network(inputs, hidden, 1, layer_norm)

    def policy(self, inputs: Tensor) -> Tensor:
        return self.actor(inputs)[..., :-1] if self.critic is None else self.actor(inputs)

    def value(self, inputs: Tensor) -> Tensor:
        return (self.actor if self.critic is None else self.critic)(inputs)[..., -1]

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        if self.critic is not None:
            return self.policy(inputs), self.value(inputs)
        out = self.actor(inputs)
        return out[..., :-1], out[..., -1]
