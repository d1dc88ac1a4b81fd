"""Deep Q-learning."""

import dataclasses

import pydantic
import torch
import torch.nn.functional as F
from torch import Tensor

from hrl.core.acting import Decision, PolicyInput
from hrl.core.arrays import like, takes_tensors
from hrl.core.input_spec import InputSpec
from hrl.core.registry import register
from hrl.core.spaces import Array
from hrl.core.train_batch import Request, TrainBatch, Windows
from hrl.learn.loss import LossValue, loss
from hrl.modules.learners.base import OffPolicy, blueprint, require_actions
from hrl.nets.build import NetworkSlot, Plan
from hrl.nets.heads import QNetwork
from hrl.nets.memory import Memory, Recurrent, memory_for
from hrl.ops.distributions import mask_actions
from hrl.ops.returns import n_step_sums, td_target


@register("dqn")
class DQN(OffPolicy):
    """Deep Q-network (Mnih et al. 2015), double (arXiv 1509.06461) and dueling (1511.06581).

    Unlike in the papers, it uses Adam, the target network follows softly instead of being copied,
    and the dueling heads share every hidden layer. The loss is Huber's. With a memory it is DRQN
    (arXiv 1507.06527), whose windows begin from a stored state and a burn-in, as R2D2's do.
    """

    class Config(OffPolicy.Config):
        critic: NetworkSlot = None
        """A network in place of the MLP. It gives a value for each action, after V if `dueling`."""
        double: bool = True
        """Choose the next action with the online network, and value it with the target."""
        dueling: bool = True
        """Learn a state's value and each action's advantage apart."""
        window: pydantic.PositiveInt | None = 16
        """With a memory, a batch has `batch_size` windows of so many rows. With null, episodes."""
        burn_in: int = pydantic.Field(8, ge=0, le=10_000)
        """How many steps before a window warm the memory up."""

    config: Config
    with_targets = ("q", "memory")
    target_q: QNetwork
    target_memory: Memory

    def setup(self) -> None:
        require_actions(self, "discrete")
        self.memory = memory_for(blueprint(self, "it acts on its values"))
        self.q = self.make_network(self.memory.outputs)

    def make_network(self, inputs: InputSpec) -> QNetwork:
        return QNetwork(
            inputs, self.spec.actions.size, Plan.of(self, "critic"), self.config.dueling
        )

    @property
    def request(self) -> Request:
        if not isinstance(self.memory, Recurrent):
            return super().request
        windows = Windows(self.config.window, self.config.burn_in)
        return dataclasses.replace(super().request, windows=windows)

    @property
    def training_only(self) -> tuple[str, ...]:
        idle = "" if self.config.act_with_target else "target_"
        return (*super().training_only, f"{idle}q", f"{idle}memory")

    def action_values(self, q: QNetwork, seen: Tensor) -> Tensor:
        """Q of every action, [B, actions]."""
        return q(seen)

    def options(self, seen: Tensor, mask: Tensor | Array | None) -> Tensor | Array | None:
        """The actions to choose among, or None for all."""
        return mask

    @takes_tensors
    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        smooth = self.config.act_with_target
        seen, stored = (self.target_memory if smooth else self.memory).step(moment.inputs, carry)
        values = self.action_values(self.target_q if smooth else self.q, seen)
        best = mask_actions(values, self.options(seen, moment.mask)).argmax(-1)
        return Decision(like(best, moment.goal), stored)

    def value(self, inputs: Tensor) -> Tensor:
        seen = self.memory(inputs)
        return mask_actions(self.action_values(self.q, seen), self.options(seen, None)).amax(-1)

    @loss(trains=("q", "memory"), optimizer="optimizer")
    def critic_loss(self, batch: TrainBatch) -> LossValue:
        """Huber(Q(s, a) - r - discount * Q'(s', argmax Q(s', .))), where Q' is the target."""
        seen, next_seen = self.memory.unroll(batch)
        with torch.no_grad():
            target_seen = self.target_memory.unroll(batch)[1]
            judge = (self.q, next_seen) if self.config.double else (self.target_q, target_seen)
            options = self.options(next_seen, batch.next_mask)
            best = mask_actions(self.action_values(*judge), options).argmax(1)
        value, losses, errors = self.losses(batch, seen, target_seen, best)
        batch.outputs |= {"value": value, "target": (value - errors).detach()}
        return batch.critic_loss(losses, errors), {"value": value.mean()}

    def losses(
        self, batch: TrainBatch, seen: Tensor, target_seen: Tensor, best: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Each row's value, loss and TD error, all [B], given the `best` next action."""
        target = self.target(batch, self.target_q(target_seen).gather(1, best[:, None]).squeeze(1))
        value = self.q(seen).gather(1, batch.action[:, None]).squeeze(1)
        return value, F.huber_loss(value, target, reduction="none"), value - target

    def target(self, batch: TrainBatch, next_value: Tensor) -> Tensor:
        """Single rows come with their n-step returns. In sequences, those are summed here."""
        if batch.continues is None:
            return td_target(batch.reward, batch.discount, next_value, batch.bounds)
        n = self.config.n_step
        target = n_step_sums(batch.reward, batch.discount, batch.continues, n, next_value)
        return target if batch.bounds is None else target.clamp(*batch.bounds)
