"""The roles that change a learner's weights: its optimizer, and hooks after each step."""

import abc

from torch import Tensor, nn

from hrl.core.module import Module
from hrl.roles.learning import Learner


class Optimizer(Module):
    """Turns the gradients of each loss of its level's learner into a step, in place of Adam."""

    pure: bool = False
    """Write `pure = True` in your own class to keep the learner's updates compiled. That promises
    that `step` only computes with tensors."""

    @abc.abstractmethod
    def step(
        self,
        weights: list[Tensor],
        gradients: list[Tensor],
        means: list[Tensor],
        squares: list[Tensor],
        counts: list[Tensor],
        lr: Tensor,
    ) -> None:
        """Change `weights` in place. The lists have one entry for each weight.

        Args:
            weights: The parameters that have a gradient from this loss.
            gradients: Their gradients, after any clipping.
            means: State in each weight's shape, such as a momentum. It starts at 0, and is saved.
            squares: A second such state, such as a mean of squared gradients.
            counts: A saved scalar for each weight, which starts at 0, to count steps with.
            lr: The loss's learning rate, as a scalar.
        """


class StepHook(Module):
    """Changes the weights of its level's learner after an update, before the targets follow."""

    every: int = 1
    """The hook runs once in this many updates."""
    pure: bool = False
    """Write `pure = True` in your own class to keep the learner's updates compiled. That promises
    that `after_step` only computes with tensors."""
    learner: Learner

    def attach(self, learner: Learner) -> None:
        """Meet the learner, whose networks are new. It is called again if the level restarts."""
        self.learner = learner

    def networks(self) -> dict[str, nn.Module]:
        """Return the networks that the learner's losses train, by attribute name."""
        driver = self.learner._driver
        found = {
            x: getattr(self.learner, x) for loss in driver.losses for x in driver.trained(loss)
        }
        return {
            name: nn.ModuleList(x) if isinstance(x, list | tuple) else x
            for name, x in found.items()
            if isinstance(x[0] if isinstance(x, list | tuple) else x, nn.Module)
        }

    @abc.abstractmethod
    def after_step(self) -> None:
        """Change weights in place. Gradients are off."""
