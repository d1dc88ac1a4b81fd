"""Rewards for unsupervised skill discovery, which replace the task's reward.

By default they see the achieved goal, or the whole observation if the env has no goals.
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
from hrl.nets.build import NetworkSlot, NetworkSpec
from hrl.ops.distributions import categorical
from hrl.roles import Evaluator, Task


class SkillReward(LearnedReward):
    """The base of rewards that are computed by a network with one output for each skill."""

    class Config(LearnedReward.Config):
        encoder: NetworkSlot = None
        """A network to use in place of the MLP. It has an output for each skill, or skill entry."""

    config: Config

    def setup(self) -> None:
        link: Task = self.need(Task)
        if not isinstance(link, BehaviourLink):
            raise self.refuse("works only at a level under `link: latent` or `link: option`.")
        self.link = link
        self.network = NetworkSpec.of(self, "encoder").build(
            InputSpec(self.init_moments()), link.actions.size
        )

    def default_inputs(self, observation: Observation) -> Array:
        return self.link.position(observation)


@register("diayn")
class DIAYN(SkillReward, Evaluator):
    """Rewards states that identify the skill: log q(z | s') - log p(z) (arXiv 1802.06070).

    Unlike in the paper, the discriminator learns from replay and not only from the latest step. In
    an env with goals it sees only the achieved goal (x and y in a maze), not the whole state. The
    preset's SAC has a fixed temperature, as in the paper. A learned temperature would target an
    entropy of -d, for d action dimensions.
    """

    def setup(self) -> None:
        super().setup()
        if not self.link.actions.discrete:
            raise self.refuse(f"needs discrete skills. Set {self.link.path}.vector=false.")

    def classify(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return log q(z | s') for each transition, [N], and the discriminator's accuracy."""
        logits = self.network(self.network_inputs(batch.next_observation))
        skill = torch.as_tensor(batch.goal[:, 0], device=self.device).long()
        return categorical(logits, skill)[0], (logits.argmax(1) == skill).float().mean()

    def process(self, batch: Batch) -> Batch:
        with torch.no_grad():
            reward = self.classify(batch)[0] + math.log(self.link.actions.size)
        return batch.replace(reward=reward.cpu().numpy(), bounds=None)

    @loss(trains="network")
    def loss(self, batch: TrainBatch) -> LossValue:
        """-log q(z | s')"""
        assert batch.raw is not None
        log_prob, accuracy = self.classify(batch.raw)
        return -log_prob.mean(), {"accuracy": accuracy}

    def evaluate(self, steps: Batch) -> dict[str, float]:
        return {"accuracy": self.classify(steps)[1].item()}


@register("metra")
class METRA(SkillReward):
    """Rewards movement along the skill, in a space where a step is at most 1 (arXiv 2310.08887).

    The reward is (phi(s') - phi(s)) . z, and a Lagrange multiplier keeps the steps short. A
    discrete skill is a one-hot vector, shifted to mean 0 and scaled to length 1. Unlike in the
    paper, a random vector is drawn from a cube before it is scaled to length 1. In an env with
    goals phi sees only the achieved goal (x and y in a maze), not the whole state. The preset's SAC
    targets an entropy of -d, for d action dimensions, where the paper's targets -d / 2.
    """

    class Config(SkillReward.Config):
        slack: pydantic.PositiveFloat = 1e-3
        """The paper's epsilon: the most that one short step adds to the constraint."""
        multiplier: pydantic.PositiveFloat = 30.0
        """The initial value of the Lagrange multiplier."""

    config: Config

    def setup(self) -> None:
        super().setup()
        start = math.log(self.config.multiplier)
        self.log_multiplier = torch.tensor(start, device=self.device, requires_grad=True)

    def displacement(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return (phi(s') - phi(s)) . z and |phi(s') - phi(s)|^2, both [N]."""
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
            return batch.replace(reward=self.displacement(batch)[0].cpu().numpy(), bounds=None)

    @loss(trains="network", optimizer="optimizer")
    def encoder_loss(self, batch: TrainBatch) -> LossValue:
        """-(phi(s') - phi(s)) . z - lambda * min(slack, 1 - |phi(s') - phi(s)|^2)"""
        assert batch.raw is not None
        along, squared = self.displacement(batch.raw)
        constraint = batch.outputs["constraint"] = (1 - squared).clamp(max=self.config.slack).mean()
        multiplier = self.log_multiplier.detach().exp()
        total = -(along.mean() + multiplier * constraint)
        return total, {"loss": total, "reward": along.mean(), "multiplier": multiplier}

    @loss(trains="log_multiplier")
    def multiplier_loss(self, batch: TrainBatch) -> LossValue:
        """log(lambda) * min(slack, 1 - |phi(s') - phi(s)|^2)"""
        return self.log_multiplier * batch.outputs["constraint"].detach(), {}
