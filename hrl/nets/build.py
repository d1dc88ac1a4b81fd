"""Building a learner's network: an MLP, or the registered `Network` that its config names."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeAlias

import torch
from pydantic import Field, SerializeAsAny
from torch import Tensor, nn

from hrl.core import registry
from hrl.core.config import ModuleConfig, leave_out
from hrl.core.errors import InputError, describe, unknown
from hrl.core.input_spec import InputSpec
from hrl.core.module import Module
from hrl.core.network import Head, Network, Sizes
from hrl.learn.modes import eval_mode
from hrl.nets.mlp import MLP, layers_of
from hrl.nets.torso import assemble
from hrl.roles.inputs import Features

NetworkSlot: TypeAlias = Annotated[
    Annotated[SerializeAsAny[ModuleConfig], registry.slot(Network)] | None,
    Field(validate_default=True),
]
"""The type of a config key that names a `Network`."""
HeadSlot: TypeAlias = Annotated[SerializeAsAny[ModuleConfig], registry.slot(Head)] | None
"""The type of a config key that names a `Head`."""
VIEWS = [name for name in Sizes.__dataclass_fields__ if name not in ("outputs", "hidden")]


def cat_inputs(inputs: Tensor, *more: Tensor) -> Tensor:
    """Concatenate `inputs`, [B, size], with each of `more`, which are [..., B, size]."""
    return torch.cat([inputs.expand(*more[0].shape[:-1], -1), *more], dim=-1)


def build_head(config: ModuleConfig | None) -> Head | None:
    return None if config is None else registry.lookup(config.type_name)(config)


def input_spec_of(owner: Module) -> InputSpec:
    """Describe the network inputs of a module's level."""
    features: Features = owner.need(Features)
    return features.input_spec


@dataclass(frozen=True)
class NetworkSpec:
    """The architecture of one of a learner's networks, apart from its inputs and outputs."""

    hidden: Sequence[int]
    layers: Mapping[str, Any] = field(default_factory=dict)
    """The other arguments of `MLP`, such as `activation`."""
    network: ModuleConfig | None = None
    """A registered network, in place of the MLP."""
    key: str = ""
    """The config key that names the network."""
    extra: Mapping[str, int] = field(default_factory=dict)
    """The names and widths of what follows the level's inputs, such as `action`."""

    @classmethod
    def of(cls, owner: Module, role: str, **extra: int) -> "NetworkSpec":
        """Read the keys `role` and `hidden` of a module's config, and those of its layers."""
        keys = dict(owner.config)
        layers = keys.get("hidden", (256, 256)), layers_of(owner.config)
        return cls(*layers, keys.get(role), f"{owner.path}.{role}", extra)

    def head(self, inputs: InputSpec, size: int, outputs: int) -> nn.Module:
        """Build the layers that follow the torso, whose output has the width `size`."""
        if self.network is not None:
            try:
                return ByName(self, inputs, size, outputs)
            except InputError as error:
                leave_out(self.network, self.key, error)
        return self.mlp(size + sum(self.extra.values()), outputs)

    def mlp(self, inputs: int, outputs: int) -> MLP:
        """Build the MLP alone, whatever `network` says."""
        return MLP(inputs, self.hidden, outputs, **self.layers)

    def build(self, inputs: InputSpec, outputs: int, for_actor: bool = False) -> nn.Module:
        """Build the whole network, from [..., inputs + extra] to [..., outputs]."""
        return assemble(inputs, lambda size: self.head(inputs, size, outputs), for_actor)


class ByName(nn.Module):
    """Splits flat rows into the arguments that a `Network` asks for."""

    def __init__(self, plan: NetworkSpec, inputs: InputSpec, size: int, outputs: int) -> None:
        super().__init__()
        assert plan.network is not None
        cls, key = registry.lookup(plan.network.type_name), plan.key
        self._name = f"{key} ({plan.network.type_name})"
        views = _views(inputs, size, plan.extra)
        asked = list(inspect.signature(cls.forward).parameters)[1:]
        self._check_arguments(asked, views, inputs, plan.extra)
        widths = {name: sum(x.stop - x.start for x in spans) for name, spans in views.items()}
        self._views = {name: views.get(name) or [slice(0, 0)] for name in asked}
        self._outputs = outputs
        try:
            sizes = Sizes(outputs, hidden=tuple(plan.hidden), **widths)
            self.network = cls(plan.network, sizes)
            with torch.no_grad(), eval_mode(self.network):
                self(torch.zeros(3, size + sum(plan.extra.values())))
        except InputError:
            raise
        except Exception as error:
            given = {name: widths.get(name, 0) for name in asked}
            raise InputError(
                f"{self._name} failed on inputs of widths {given}: {describe(error)}."
            ) from error

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, x.shape[-1])
        arguments = {
            name: torch.cat([rows[:, span] for span in spans], 1)
            for name, spans in self._views.items()
        }
        result, shape = self.network(**arguments), (rows.shape[0], self._outputs)
        if result.shape != shape and (result.shape, self._outputs) != (shape[:1], 1):
            raise InputError(
                f"{self._name} must return [B, sizes.outputs], here {list(shape)}, but gave "
                f"{list(result.shape)}."
            )
        return result.reshape(*x.shape[:-1], self._outputs)

    def _check_arguments(
        self,
        asked: list[str],
        views: Mapping[str, object],
        inputs: InputSpec,
        extra: Mapping[str, int],
    ) -> None:
        for name in asked:
            if name not in VIEWS:
                raise InputError(
                    f"{self._name}: its forward has an {unknown('argument', name, VIEWS)}"
                )
            if name in ("goal", "achieved", "difference") and not extra.get(name):
                if inputs.config.torso or inputs.mixes_goals:
                    raise InputError(
                        f"{self._name} takes `{name}`, but a torso, `film` or an unshared encoder "
                        "mixes that with the state. Take `inputs`, or drop that."
                    )
                if inputs.goal_views and inputs.switch is None and name not in views:
                    raise InputError(
                        f"{self._name} takes `{name}`. Add it to {inputs.path}.goal_inputs."
                    )
        for name in extra:
            if extra[name] and not {name, "inputs" if name == "goal" else name} & {*asked}:
                raise InputError(f"{self._name} is given `{name}` here. Add it to its forward.")


def _views(inputs: InputSpec, size: int, extra: Mapping[str, int]) -> dict[str, list[slice]]:
    """Return where each named argument lies among `size` inputs and the `extra` ones after them."""
    shift = size - inputs.size  # a torso changes only what lies in front of the goals
    apart = inputs.switch is None and not inputs.config.torso
    blocks = {
        k: slice(x.start + shift, x.stop + shift) for k, x in inputs.goal_views.items() if apart
    }
    views = {name: [span] for name, span in blocks.items()}
    if "difference" in views:
        views.setdefault("goal", views["difference"])
    first = min((span.start for span in blocks.values()), default=size)
    views |= {"inputs": [slice(0, size)], "state": [slice(0, first), *views.get("achieved", [])]}
    for name, width in extra.items():
        views |= {name: [slice(size, size := size + width)]} if width else {}
    if extra.get("goal"):  # a learned code, which stands for the goal
        views["inputs"] = [*views["inputs"], *views["goal"]]
    return views


class _Separate(nn.Module):
    """Takes a network's extra inputs as arguments of their own."""

    def __init__(self, layers: nn.Module) -> None:
        super().__init__()
        self.layers = layers

    def forward(self, inputs: Tensor, *extra: Tensor) -> Tensor:
        return self.layers(cat_inputs(inputs, *extra) if extra else inputs)


def build_network(owner: Module, role: str, outputs: int, **extra: int) -> nn.Module:
    """Build a network on the inputs of `owner`'s level, with its image encoders and torso.

    It is the `Network` that the config key `role` names, if `owner` has such a key (of type
    `NetworkSlot`) and it is set. Otherwise it is an MLP with the keys `hidden` and `layer_norm`,
    and with all keys of `LayersConfig` if the config subclasses that.

    Args:
        owner: The module that will hold the network.
        role: The config key, such as `critic`. An `actor` never sees the keys in `critic_only`.
        outputs: The width of the network's result.
        extra: The widths of further inputs, among those of `Sizes`: `action=4`, for example.

    Returns:
        A module that is called as `network(inputs, *extra)`, on [B, inputs] and [..., B, width],
        and gives [..., B, outputs].
    """
    for name in extra.keys() - VIEWS:
        raise owner.refuse(f"builds a network with an {unknown('input', name, VIEWS)}")
    layers = NetworkSpec.of(owner, role, **extra).build(
        input_spec_of(owner), outputs, role == "actor"
    )
    return _Separate(layers).to(owner.device)
