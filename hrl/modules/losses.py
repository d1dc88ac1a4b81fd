"""Extra terms of the actor's loss."""

import pydantic
from torch import Tensor

from hrl.core.batch import TrainBatch
from hrl.core.config import ModuleConfig
from hrl.core.registry import register
from hrl.core.roles import LossTerm


@register("action-penalty")
class ActionPenalty(LossTerm):
    """The mean squared action, which keeps a tanh actor from saturating."""

    class Config(ModuleConfig):
        weight: pydantic.NonNegativeFloat = 0.1
        """The term's weight beside the value."""

    config: Config

    def loss(self, action: Tensor, batch: TrainBatch) -> Tensor:
        return self.config.weight * action.square().mean()
