"""Deep Q-learning."""

import torch
import torch.nn.functional as F
from torch import Tensor

from hrl.core.batch import Decision, Moment, TrainBatch
from hrl.core.inputs import Features
from hrl.core.registry import register
from hrl.core.spaces import Array
from hrl.modules.learners.base import OffPolicy
from hrl.nets.mlp import QNetwork, frozen_copy
from hrl.nets.optim import Adam, Polyak
from hrl.ops.returns import td_target


@register("dqn")
class DQN(OffPolicy):
    """Deep Q-network (Mnih et al. 2015), double (arXiv 1509.06461) and dueling (1511.06581).

    Unlike in the papers, it uses Adam, the target network follows softly instead of being copied,
    and the dueling heads share every hidden layer. The loss is Huber's.
    """

    class Config(OffPolicy.Config):
        double: bool = True
        """Choose the next action with the online network, and value it with the target."""
        dueling: bool = True
        """Learn a state's value and each action's advantage apart."""

    config: Config

    def setup(self) -> None:
        self.require_actions(discrete=True)
        c, actions = self.config, self.spec.actions.size
        features: Features = self.need(Features)
        self.q = QNetwork(features, actions, c.hidden, c.layer_norm, c.dueling).to(self.device)
        self.target_q = frozen_copy(self.q)
        self.optimizer = Adam(self.q.parameters(), c.lr)
        self.targets = Polyak(c.tau, (self.target_q, self.q))

    @property
    def training_only(self) -> tuple[str, ...]:
        return ("optimizer", "q" if self.config.act_with_target else "target_q")

    def act(self, moment: Moment, carry: dict[str, Array]) -> Decision:
        q = self.target_q if self.config.act_with_target else self.q
        return Decision(q(moment.inputs).argmax(-1).cpu().numpy())

    def value(self, inputs: Tensor) -> Tensor:
        return self.q(inputs).amax(-1)

    def update(self, batch: TrainBatch) -> dict[str, Tensor]:
        with torch.no_grad():
            next_values = self.target_q(batch.next_inputs)
            judge = self.q(batch.next_inputs) if self.config.double else next_values
            next_value = next_values.gather(1, judge.argmax(1, keepdim=True)).squeeze(1)
            target = td_target(batch.reward, batch.discount, next_value, batch.bounds)
        value = self.q(batch.inputs).gather(1, batch.action[:, None]).squeeze(1)
        loss = batch.critic_loss(F.huber_loss(value, target, reduction="none"), value - target)
        self.optimizer.minimize(loss)
        self.targets.step()
        return {"critic_loss": loss.detach(), "value": value.detach().mean()}
