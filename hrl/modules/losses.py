"""Extra terms of the actor's loss."""

from typing import Literal

import pydantic
from torch import Tensor

from hrl.core.config import ModuleConfig
from hrl.core.registry import register
from hrl.core.roles import LossTerm
from hrl.core.train_batch import TrainBatch


def _require_continuous(term: LossTerm) -> None:
    if term.spec.actions.discrete:
        raise term.refuse("works on continuous actions, and these are discrete. Remove it.")


@register("action-penalty")
class ActionPenalty(LossTerm):
    """The mean squared action, which keeps a tanh actor from saturating."""

    class Config(ModuleConfig):
        weight: pydantic.NonNegativeFloat = 0.1
        """The term's weight beside the value."""

    config: Config

    def setup(self) -> None:
        _require_continuous(self)

    def loss(self, action: Tensor, batch: TrainBatch) -> Tensor:
        return self.config.weight * action.square().mean()


@register("cloning")
class Cloning(LossTerm):
    """The mean squared distance from the stored actions, as in Nair et al. 2018 (arXiv 1709.10089).

    Unlike in the paper, where it is half a sum over demonstrations, it is a mean over action
    entries and over the whole batch, in which other rows count as 0.
    """

    class Config(ModuleConfig):
        weight: pydantic.NonNegativeFloat = 1.0
        """The term's weight beside the value."""
        rows: Literal["dataset", "all"] = "dataset"
        """Clone the dataset's actions, or the agent's own past ones too."""
        only_better: bool = False
        """Clone an action only where the critic values it above the actor's."""

    config: Config
    unsaved = ("needs_dataset",)

    def setup(self) -> None:
        _require_continuous(self)
        self.needs_dataset = self.config.rows == "dataset"

    def loss(self, action: Tensor, batch: TrainBatch) -> Tensor:
        gaps = (action - batch.action).square().mean(-1)
        if self.config.rows == "dataset":
            gaps = gaps * (0 if batch.from_dataset is None else batch.from_dataset)
        if self.config.only_better:
            if batch.advantage is None:
                raise self.refuse("needs ddpg, td3 or sac for `only_better`. Set it to false.")
            gaps = gaps * (batch.advantage > 0)
        return self.config.weight * gaps.mean()
