"""What subclasses of the built-in learners could use before learners declared their losses.

It is kept so that those subclasses go on working. The built-in learners use none of it.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from torch import Tensor

from hrl.core.train_batch import TrainBatch
from hrl.roles import Learner, LossTerm


class Released(Learner):
    unsaved: ClassVar[tuple[str, ...]] = ("terms", "pure")

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """Optimizers and targets are made after `setup`, or when a subclass asks sooner."""
            if name == "terms":
                return self._driver.terms or self.find(LossTerm)
            made = name.startswith(("target", "averag", "mean_")) or name.endswith("optimizer")
            if made and not self._driver.ready:
                self._driver.build(partial=True)
            return object.__getattribute__(self, name)

    def _overrides(self, *hooks: str) -> bool:
        return any(getattr(type(self), x).__module__ != __name__ for x in hooks)


class ReleasedActorAndCritics(Released):
    def update_critics(self: Any, batch: TrainBatch, target: Tensor) -> tuple[Tensor, Any]:
        values = self.critics(batch.inputs, batch.action)
        loss = batch.critic_loss((values - target).square(), values - target)
        self.critic_optimizer.minimize(loss)
        return values.detach(), {"critic_loss": loss.detach(), "value": values.detach().mean()}

    def update_actor(self: Any, loss: Tensor, action: Tensor, batch: TrainBatch) -> Any:
        added = {term.config.type_name: term.loss(action, batch) for term in self.terms}
        self.actor_optimizer.minimize(sum(added.values(), loss))
        return {name: value.detach() for name, value in {"actor_loss": loss, **added}.items()}


class ReleasedStochastic(Released):
    def minimize(
        self: Any, loss: Tensor, outputs: Tensor, batch: TrainBatch, logged: Mapping[str, Tensor]
    ) -> Any:
        self.optimizer.lr = self.learning_rate()
        return self.step_down(loss, outputs, batch, logged)

    def step_down(
        self: Any, loss: Tensor, outputs: Tensor, batch: TrainBatch, logged: Mapping[str, Tensor]
    ) -> Any:
        mean = outputs[None, :, : self.spec.actions.size]
        terms = {term.config.type_name: term.loss(mean, batch) for term in self.terms}
        self.optimizer.minimize(sum(terms.values(), loss), self.config.max_grad_norm)
        return {name: scalar.detach() for name, scalar in {**logged, **terms}.items()}
