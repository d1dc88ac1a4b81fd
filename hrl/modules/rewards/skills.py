"""Rewards that make skills differ, in place of the task's.

By default they look at the achieved goal, or at the whole observation where there is none.
"""

import math

import pydantic
import torch
from torch import Tensor

from hrl.core.batch import Batch, Observation
from hrl.core.input_spec import InputSpec
from hrl.core.registry import register
from hrl.core.spaces import Array
from hrl.core.train_batch import TrainBatch
from hrl.learn.loss import LossValue, loss
from hrl.modules.learners.side_learners import LearnedReward
from hrl.modules.links.options import BehaviourLink
from hrl.nets.build import NetworkSlot, Plan
from hrl.ops.distributions import categorical
from hrl.roles import Evaluator, Task


class _SkillReward(LearnedReward):
    class Config(LearnedReward.Config):
        encoder: NetworkSlot = None
        """A network in place of the MLP, which has an output for each skill or entry of one."""

    config: Config

    def setup(self) -> None:
        link: Task = self.need(Task)
        if not isinstance(link, BehaviourLink):
            raise self.refuse("works only at a level under `link: latent` or `link: option`.")
        self.link = link
        self.network = Plan.of(self, "encoder").build(
            InputSpec(self.init_moments()), link.actions.size
        )

    def default_inputs(self, observation: Observation) -> Array:
        return self.link.position(observation)


@register("diayn")
class DIAYN(_SkillReward, Evaluator):
    """Pays for states that give the skill away: log q(z | s') - log p(z) (arXiv 1802.06070).

    Unlike in the paper, the discriminator learns from replay and not from the latest step alone,
    and in an env with goals it sees only the achieved goal (x and y in a maze), not the whole
    state. The preset's SAC has a fixed temperature, as there; a learned one aims at an entropy of
    -d, for d action dimensions.
    """

    def setup(self) -> None:
        super().setup()
        if not self.link.actions.discrete:
            raise self.refuse(f"tells indices apart. Set {self.link.path}.vector=false.")

    def guess(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """log q(z | s') of each row, and the share of rows whose skill is the likeliest."""
        logits = self.network(self.network_inputs(batch.next_observation))
        skill = torch.as_tensor(batch.goal[:, 0], device=self.device).long()
        return categorical(logits, skill)[0], (logits.argmax(1) == skill).float().mean()

    def process(self, batch: Batch) -> Batch:
        with torch.no_grad():
            reward = self.guess(batch)[0] + math.log(self.link.actions.size)
        return batch.replace(reward=reward.cpu().numpy(), bounds=None)

    @loss(trains="network")
    def loss(self, batch: TrainBatch) -> LossValue:
        """-log q(z | s')"""
        assert batch.raw is not None
        log_prob, accuracy = self.guess(batch.raw)
        return -log_prob.mean(), {"accuracy": accuracy}

    def evaluate(self, steps: Batch) -> dict[str, float]:
        return {"accuracy": self.guess(steps)[1].item()}


@register("metra")
class METRA(_SkillReward):
    """Pays for moving along the skill, in a space where a step is at most 1 (arXiv 2310.08887).

    The reward is (phi(s') - phi(s)) . z, and a Lagrange multiplier keeps the steps short. An index
    counts as a one-hot vector with mean 0 and length 1. Unlike in the paper, a random vector is
    drawn from a cube before it is scaled to length 1. In an env with goals phi sees only the
    achieved goal (x and y in a maze), not the whole state, and the preset's SAC aims at an entropy
    of -d, for d action dimensions, where the paper's aims at -d / 2.
    """

    class Config(_SkillReward.Config):
        slack: pydantic.PositiveFloat = 1e-3
        """The most that a short step counts towards the constraint."""
        multiplier: pydantic.PositiveFloat = 30.0
        """The constraint's weight at the start."""

    config: Config

    def setup(self) -> None:
        super().setup()
        start = math.log(self.config.multiplier)
        self.log_multiplier = torch.tensor(start, device=self.device, requires_grad=True)

    def moves(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each row's move along its skill, and the squared length of the whole move."""
        skill = torch.as_tensor(self.spec.goal.encode(batch.goal), device=self.device)
        if self.link.actions.discrete:
            count = self.link.actions.size
            skill = (skill - 1 / count) * math.sqrt(count / (count - 1))
        ends = torch.stack(
            [self.network_inputs(batch.observation), self.network_inputs(batch.next_observation)]
        )
        before, after = self.network(ends)
        return ((after - before) * skill).sum(1), (after - before).square().sum(1)

    def process(self, batch: Batch) -> Batch:
        with torch.no_grad():
            return batch.replace(reward=self.moves(batch)[0].cpu().numpy(), bounds=None)

    @loss(trains="network", optimizer="optimizer")
    def encoder_loss(self, batch: TrainBatch) -> LossValue:
        """-(phi(s') - phi(s)) . z - lambda * min(slack, 1 - |phi(s') - phi(s)|^2)"""
        assert batch.raw is not None
        along, squared = self.moves(batch.raw)
        room = batch.outputs["room"] = (1 - squared).clamp(max=self.config.slack).mean()
        multiplier = self.log_multiplier.detach().exp()
        total = -(along.mean() + multiplier * room)
        return total, {"loss": total, "reward": along.mean(), "multiplier": multiplier}

    @loss(trains="log_multiplier")
    def multiplier_loss(self, batch: TrainBatch) -> LossValue:
        """log(lambda) * the room that the constraint leaves."""
        return self.log_multiplier * batch.outputs["room"].detach(), {}
