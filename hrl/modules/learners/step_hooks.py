"""Weight normalisation and resets, for a level's slot `after_step`."""

import pydantic
from torch import Tensor, nn

from hrl.core.config import Keys, ModuleConfig
from hrl.core.errors import unknown
from hrl.core.network import Network
from hrl.core.registry import register
from hrl.learn.optim import Adam
from hrl.nets.mlp import MLP
from hrl.roles import Learner, StepHook


class _OnNetworks(StepHook):
    """A hook that changes the networks that its config names."""

    class Config(ModuleConfig):
        networks: Keys = ()
        """The learner's networks to change, such as `critics`. By default, all that it trains."""

    config: Config

    def networks(self) -> dict[str, nn.Module]:
        found = super().networks()
        for name in (x for x in self.config.networks if x not in found):
            raise self.refuse(f"names an {unknown('network', name, found)}")
        return {name: found[name] for name in self.config.networks or found}


@register("weight-norm")
class WeightNorm(_OnNetworks):
    """Scales each unit's incoming weights to length 1 after every update (arXiv 2407.01800).

    In front of LayerNorm or BatchNorm that leaves a layer's function nearly as it was, and keeps
    the effective learning rate from falling as weights grow. It changes linear layers only.
    """

    class Config(_OnNetworks.Config):
        last_layer: bool = False
        """Also scale the layer that gives a network's outputs."""

    config: Config

    def attach(self, learner: Learner) -> None:
        super().attach(learner)
        if not self._weights():
            raise self.refuse("finds no hidden linear layer. Set last_layer=true, or remove it.")

    def after_step(self) -> None:
        for weight in self._weights():
            weight.div_(weight.norm(dim=1, keepdim=True).clamp_min(1e-12))

    def _weights(self) -> list[Tensor]:
        networks = [*self.networks().values()]
        weights = dict.fromkeys(x for network in networks for x in _linear_weights(network))
        parts = [x for one in networks for x in one.modules() if isinstance(x, MLP | Network)]
        for part in () if self.config.last_layer else (*networks, *parts):
            for last in _linear_weights(part)[-1:]:
                weights.pop(last, None)
        return [x for x in weights if x.requires_grad]


@register("reset")
class Reset(_OnNetworks):
    """Resets networks now and then, and keeps replay, against the primacy bias (arXiv 2205.07802).

    A `share` under 1 is shrink and perturb (arXiv 1910.08475). Target networks are reset alike, and
    the optimizer forgets those weights. Unlike in the papers, weights go back to the values that
    they had at the start, and not to new random ones.
    """

    class Config(_OnNetworks.Config):
        every: pydantic.PositiveInt = 200_000
        """The number of updates between two resets."""
        share: float = pydantic.Field(1.0, gt=0, le=1)
        """How far the weights move back."""

    config: Config

    def setup(self) -> None:
        self.every = self.config.every
        self.first_weights: dict[str, list[Tensor]] = {}

    def attach(self, learner: Learner) -> None:
        super().attach(learner)
        self.first_weights = {
            name: [x.detach().clone() for x in network.parameters()]
            for name, network in self.networks().items()
        }

    def after_step(self) -> None:
        learner = self.learner
        copies = [pair for _, group in learner.followers().values() for pair in group.items()]
        for name, network in self.networks().items():
            first, online = self.first_weights[name], [*network.parameters()]
            if [x.shape for x in first] != [x.shape for x in online]:
                raise self.refuse(f"cannot reset `{name}`, whose layers have changed.")
            targets = [getattr(learner, x).parameters() for x, of in copies if of == name]
            for start, weight, *followers in zip(first, online, *targets, strict=True):
                for each in (weight, *followers) if weight.requires_grad else ():
                    each.lerp_(start, self.config.share)
            for optimizer in (x for x in vars(learner).values() if isinstance(x, Adam)):
                optimizer.forget(online)


def _linear_weights(network: nn.Module) -> list[Tensor]:
    return [x.weight for x in network.modules() if isinstance(x, nn.Linear)]
