"""Goal-conditioned implicit Q-learning."""

import dataclasses

import pydantic
import torch
from torch import Tensor

from hrl.core.registry import register
from hrl.core.train_batch import Request, TrainBatch
from hrl.modules.learners.base import DeterministicActor, blueprint, unit_gain
from hrl.nets.optim import Adam
from hrl.nets.torso import network
from hrl.ops.objectives import expectile_loss
from hrl.ops.returns import td_target


@register("gciql")
class GCIQL(DeterministicActor):
    """Implicit Q-learning with goals, as in OGBench (arXiv 2410.20092).

    A state's value is an upper expectile of the critics' values of stored actions, so no other
    action enters a target. The actor climbs the critics for the goals of the set `actor`, and a
    `cloning` term holds it near the data. Unlike in the paper, the actor ends in a tanh, layers use
    ReLU, and a step is paid for the state that it arrives in.
    """

    class Config(DeterministicActor.Config):
        critics: pydantic.PositiveInt = 2
        """How many critics there are. The least of their values counts."""
        expectile: float = pydantic.Field(0.9, gt=0, lt=1)
        """0.5 values the data's own behaviour, and more a better one."""

    config: Config

    def setup(self) -> None:
        super().setup()
        c = self.config
        self.state_value = network(blueprint(self), c.hidden, 1, c.layer_norm).to(self.device)
        self.value_optimizer = Adam(self.state_value.parameters(), c.lr)

    @property
    def request(self) -> Request:
        return dataclasses.replace(super().request, goals={"actor": 1}, needs_dataset=True)

    @property
    def training_only(self) -> tuple[str, ...]:
        return (*super().training_only, "state_value", "value_optimizer")

    def update(self, batch: TrainBatch) -> dict[str, Tensor]:
        with torch.no_grad():
            taken = self.target_critics(batch.inputs, batch.action).amin(0)
            next_value = self.state_value(batch.next_inputs)[:, 0]
            target = td_target(batch.reward, batch.discount, next_value, batch.bounds)
        errors = taken - self.state_value(batch.inputs)[:, 0]
        value_loss = expectile_loss(errors, self.config.expectile).mean()
        self.value_optimizer.minimize(value_loss)
        _, metrics = self.update_critics(batch, target)

        inputs = batch.sets["actor"].inputs
        action = self.propose(self.actor, inputs)
        metrics |= self.update_actor(
            -unit_gain(self.critics(inputs, action).amin(0)), action, batch
        )
        self.targets.step()
        return metrics | {"value_loss": value_loss.detach()}
