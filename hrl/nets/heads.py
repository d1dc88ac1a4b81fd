"""The networks of the built-in learners."""

import itertools
import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from hrl.core.input_spec import InputSpec
from hrl.core.network import Head
from hrl.nets.build import NetworkSpec, cat_inputs
from hrl.nets.ensemble import run_stacked
from hrl.nets.mlp import MLP, require_room
from hrl.nets.torso import assemble

COSINES = 64


class Critics(nn.Module):
    """An ensemble of independent Q-networks for continuous actions.

    With `stacked`, each pass stacks the members' weights, and runs them as one batched network.
    """

    def __init__(
        self,
        count: int,
        inputs: InputSpec,
        spec: NetworkSpec,
        head: Head | None = None,
        stacked: bool = False,
    ) -> None:
        super().__init__()
        self.head, self._stacked, size = head, stacked, 1 if head is None else head.size
        self.members = nn.ModuleList([spec.build(inputs, size)])
        require_room(count * sum(x.numel() for x in self.parameters()), f"{count} of {spec.key}")
        self.members.extend(spec.build(inputs, size) for _ in range(count - 1))

    def forward(self, inputs: Tensor, action: Tensor, first_only: bool = False) -> Tensor:
        """Return Q, [critics, ..., B], for inputs [B, size] and actions [..., B, size]."""
        outputs = self.outputs(inputs, action, first_only)
        return outputs.squeeze(-1) if self.head is None else self.head.value(outputs)

    def outputs(self, inputs: Tensor, action: Tensor, first_only: bool = False) -> Tensor:
        """Return what the head reads, [critics, ..., B, its size]."""
        x = cat_inputs(inputs, action)
        members = [*itertools.islice(self.members, 1 if first_only else None)]
        if self._stacked and len(members) > 1 and not torch.compiler.is_exporting():
            return run_stacked(members, x)
        return torch.stack([member(x) for member in members])


class ActionVAE(nn.Module):
    """A conditional variational autoencoder of actions in [-1, 1]."""

    def __init__(self, inputs: InputSpec, actions: int, size: int, spec: NetworkSpec) -> None:
        super().__init__()
        self.size = size
        encoder = replace(spec, extra={"action": actions})
        decoder = replace(spec, extra={"latent": size})
        self.encoder = encoder.build(inputs, 2 * size, for_actor=True)
        self.decoder = decoder.build(inputs, actions, for_actor=True)

    def encode(self, inputs: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """Return the latent's mean and log std."""
        mean, log_std = self.encoder(cat_inputs(inputs, action)).chunk(2, -1)
        return mean, log_std.clamp(-4, 15)

    def decode(self, inputs: Tensor, latent: Tensor) -> Tensor:
        return self.decoder(cat_inputs(inputs, latent)).tanh()


class QNetwork(nn.Module):
    """Q for each discrete action. Dueling heads: Wang et al. 2016, arXiv 1511.06581."""

    def __init__(
        self,
        inputs: InputSpec,
        actions: int,
        spec: NetworkSpec,
        dueling: bool,
        quantiles: bool = False,
        head: Head | None = None,
    ) -> None:
        super().__init__()
        self.dueling, self.head = dueling, head
        outputs = (actions + dueling) * (1 if head is None else head.size)

        def layers(size: int) -> nn.Module:
            if not quantiles:
                return spec.head(inputs, size, outputs)
            if spec.network is None:
                return _Quantiles(size, spec, outputs)
            return _EachLevel(replace(spec, extra={"level": 1}).head(inputs, size, outputs), size)

        self.mlp = assemble(inputs, layers, for_actor=False)

    def forward(self, inputs: Tensor, levels: Tensor | None = None) -> Tensor:
        """Return Q, [B, actions], or the quantiles at `levels`, [B, levels, actions]."""
        if self.head is not None:
            return self.head.value(self.outputs(inputs))
        if levels is None:
            return self._combined(self.mlp(inputs))
        out = self.mlp(torch.cat([inputs, levels], 1))
        return self._combined(out.unflatten(1, (levels.shape[1], -1)))

    def outputs(self, inputs: Tensor) -> Tensor:
        """Return what the head reads, [B, actions, its size]."""
        assert self.head is not None
        return self._combined(self.mlp(inputs).unflatten(-1, (self.head.size, -1))).mT

    def _combined(self, out: Tensor) -> Tensor:
        if not self.dueling:
            return out
        value, advantage = out[..., :1], out[..., 1:]
        return value + advantage - advantage.mean(-1, keepdim=True)


class _Quantiles(nn.Module):
    """IQN's network. Its input is the state followed by the quantile levels."""

    def __init__(self, inputs: int, spec: NetworkSpec, outputs: int) -> None:
        super().__init__()
        hidden = spec.hidden
        self.state, self.level = nn.Linear(inputs, hidden[0]), nn.Linear(COSINES, hidden[0])
        rest = hidden if spec.layers.get("residual") else hidden[1:]
        self.rest = MLP(hidden[0], rest, outputs, **spec.layers)

    def forward(self, x: Tensor) -> Tensor:
        inputs, levels = x[:, : self.state.in_features], x[:, self.state.in_features :]
        cosines = (levels[..., None] * (math.pi * torch.arange(COSINES, device=x.device))).cos()
        return self.rest(self.state(inputs).relu()[:, None] * self.level(cosines).relu()).flatten(1)


class _EachLevel(nn.Module):
    """Applies a user's network to each quantile level that follows the `size` inputs."""

    def __init__(self, network: nn.Module, size: int) -> None:
        super().__init__()
        self.network, self._size = network, size

    def forward(self, x: Tensor) -> Tensor:
        levels = x[:, self._size :].T[..., None]
        return self.network(cat_inputs(x[:, : self._size], levels)).transpose(0, 1).flatten(1)


def actor(inputs: InputSpec, outputs: int, spec: NetworkSpec, more: int = 0) -> nn.Module:
    """Build a stochastic actor with `more` further outputs. An MLP's last layer starts small."""

    def head(size: int) -> nn.Module:
        layers = spec.head(inputs, size, outputs + more)
        for parameter in layers.layers[-1].parameters() if isinstance(layers, MLP) else ():
            parameter.data[:outputs] *= 0.01
        return layers

    return assemble(inputs, head, for_actor=True)


class PolicyAndValue(nn.Module):
    """An actor and a state-value critic. With no `critic`, V is the actor's last output."""

    def __init__(
        self, inputs: InputSpec, outputs: int, policy: NetworkSpec, critic: NetworkSpec | None
    ) -> None:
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
