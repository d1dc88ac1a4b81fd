"""Deep Q-learning."""

from typing import Any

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
from hrl.learn.modes import eval_mode
from hrl.modules.learners import base
from hrl.modules.learners.cycles import best_untried
from hrl.nets.build import HeadSlot, NetworkSlot, NetworkSpec, build_head
from hrl.nets.heads import QNetwork
from hrl.nets.memory import Memory, Recurrent, memory_for
from hrl.ops.distributions import mask_actions
from hrl.ops.returns import n_step_sums, td_target
from hrl.roles import Learner, Policy, Valuer


@register("dqn")
class DQN(Learner, Policy, Valuer):
    """Deep Q-network (Mnih et al. 2015), double (arXiv 1509.06461) and dueling (1511.06581).

    Unlike in the papers, it uses Adam, the target network is a Polyak average and not a periodic
    copy, and the dueling heads share every hidden layer. With a memory it is DRQN (arXiv
    1507.06527), whose windows start from a stored state and a burn-in, as in R2D2.
    """

    class Config(base.TDConfig):
        critic: NetworkSlot = None
        """A network in place of the MLP. It outputs V if `dueling`, then a value per action."""
        head: HeadSlot = None
        """Makes it learn a distribution of returns: `categorical` (C51) or `quantile` (QR-DQN)."""
        double: bool = True
        """Choose the next action with the online network, and evaluate it with the target."""
        dueling: bool = True
        """Learn V(s) and the advantages A(s, a) as separate outputs."""
        window: pydantic.PositiveInt | None = 16
        """With a memory: the length of a batch's `batch_size` windows. null is whole episodes."""
        burn_in: int = pydantic.Field(8, ge=0, le=10_000)
        """The number of steps before a window that warm up the memory."""
        break_cycles: int = pydantic.Field(0, ge=0, le=1024)
        """Outside training, remember this many steps. At an input that comes back or stays, take
        the best action not yet tried there, since a greedy policy can repeat itself for ever."""

    config: Config
    with_targets = ("q", "memory")
    target_q: QNetwork
    target_memory: Memory

    @loss(trains=("q", "memory"), optimizer="optimizer")
    def critic_loss(self, batch: TrainBatch) -> LossValue:
        """Huber(Q(s, a) - r - gamma * Q'(s', a')), with a' = argmax Q(s', .)"""
        s, next_s = self.memory.unroll(batch)
        with torch.no_grad(), eval_mode(self.q):
            target_s = self.target_memory.unroll(batch)[1]
            chooser = (self.q, next_s) if self.config.double else (self.target_q, target_s)
            mask = self.action_mask(next_s, batch.next_mask)
            next_action = mask_actions(self.q_values(*chooser), mask).argmax(1)
        q, losses, errors = self.td_losses(batch, s, target_s, next_action)
        batch.outputs |= {"value": q, "target": (q - errors).detach()}
        return batch.critic_loss(losses, errors), {"value": q.mean()}

    def td_losses(
        self, batch: TrainBatch, s: Tensor, next_s: Tensor, next_action: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return Q(s, a), the loss and the TD error, each [B]."""
        if self.config.head is not None:
            return self._head_losses(batch, s, next_s, next_action)
        next_q = self.target_q(next_s).gather(1, next_action[:, None]).squeeze(1)
        target = self.bootstrap(batch, next_q)
        q = self.q(s).gather(1, batch.action[:, None]).squeeze(1)
        return q, F.huber_loss(q, target, reduction="none"), q - target

    def _head_losses(
        self, batch: TrainBatch, s: Tensor, next_s: Tensor, next_action: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        rows, head = torch.arange(len(s), device=self.device), self.target_q.head
        assert head is not None
        returns, probabilities = head.distribution(self.target_q.outputs(next_s)[rows, next_action])
        target, outputs = self.bootstrap(batch, returns.T), self.q.outputs(s)[rows, batch.action]
        q, losses, mean = base.head_losses(self.q.head, outputs, target, probabilities.T, batch)
        return q, losses, q - mean

    def bootstrap(self, batch: TrainBatch, next_q: Tensor) -> Tensor:
        """Return n-step targets. Replay sums the rewards of single transitions, not of windows."""
        if batch.continues is None:
            return td_target(batch.reward, batch.discount, next_q, batch.bounds)
        n = self.config.n_step
        target = n_step_sums(batch.reward, batch.discount, batch.continues, n, next_q)
        return target if batch.bounds is None else target.clamp(*batch.bounds)

    def q_values(self, network: QNetwork, s: Tensor) -> Tensor:
        """Return Q(s, a) for every action, [B, actions]."""
        return network(s)

    def action_mask(self, s: Tensor, mask: Tensor | Array | None) -> Tensor | Array | None:
        """Return the actions to maximise over, [B, actions], or None for all."""
        return mask

    @takes_tensors
    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        q, extras = self._acting_values(moment, carry)
        if self.config.break_cycles and not moment.training:
            action = best_untried(q, moment, carry, self.config.break_cycles)
        else:
            action = q.argmax(-1)
        return Decision(like(action, moment.goal), extras)

    def explain(self, moment: PolicyInput, carry: dict[str, Array]) -> dict[str, Any]:
        q = self._acting_values(moment, carry)[0]
        return {"action_values": q, "value": q.amax(-1)}

    def _acting_values(
        self, moment: PolicyInput, carry: dict[str, Array]
    ) -> tuple[Tensor, dict[str, Array]]:
        """Return the masked Q-values, [N, actions], and the memory's state to store."""
        use_target = self.config.act_with_target
        s, extras = (self.target_memory if use_target else self.memory).step(moment.inputs, carry)
        q = self.q_values(self.target_q if use_target else self.q, s)
        return mask_actions(q, self.action_mask(s, moment.mask)), extras

    def value(self, inputs: Tensor) -> Tensor:
        s = self.memory(inputs)
        return mask_actions(self.q_values(self.q, s), self.action_mask(s, None)).amax(-1)

    def setup(self) -> None:
        base.require_actions(self, "discrete")
        self.memory = memory_for(base.input_spec(self, no_critic_only="it acts on its values"))
        if self.config.head and self.config.n_step > 1 and isinstance(self.memory, Recurrent):
            raise self.refuse("cannot sum n steps of a window into a `head`. Set n_step=1.")
        self.q = self.build_q(self.memory.outputs, NetworkSpec.of(self, "critic"))

    def build_q(self, inputs: InputSpec, spec: NetworkSpec) -> QNetwork:
        c, actions = self.config, self.spec.actions.size
        return QNetwork(inputs, actions, spec, c.dueling, head=build_head(c.head))

    @property
    def request(self) -> Request:
        c = self.config
        windows = Windows(c.window, c.burn_in) if isinstance(self.memory, Recurrent) else None
        return base.replay_request(self, c, windows=windows)

    @property
    def training_only(self) -> tuple[str, ...]:
        return (*super().training_only, *base.idle_copies(self.config, "q", "memory"))
