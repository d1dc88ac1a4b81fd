"""Rewards that make skills differ, in place of the task's.

By default they look at the achieved goal, or at the whole observation where there is none.
"""

import math

import pydantic
import torch
from torch import Tensor

from hrl.core.batch import Batch, Observation
from hrl.core.registry import register
from hrl.core.roles import Evaluator, Task
from hrl.core.spaces import Array
from hrl.core.train_batch import TrainBatch
from hrl.modules.behaviours import BehaviourLink
from hrl.modules.side_learners import LearnedReward
from hrl.nets.mlp import MLP
from hrl.nets.optim import Adam
from hrl.ops.distributions import categorical


class _SkillReward(LearnedReward):
    def setup(self) -> None:
        link: Task = self.need(Task)
        if not isinstance(link, BehaviourLink):
            raise self.refuse("works only at a level under `link: latent` or `link: option`.")
        self.link = link
        self.network = MLP(self.measure(), self.config.hidden, link.actions.size, False)
        self.network.to(self.device)
        self.optimizer = Adam(self.network.parameters(), self.config.lr)

    def seen_by_default(self, observation: Observation) -> Array:
        return self.link.position(observation)


@register("diayn")
class DIAYN(_SkillReward, Evaluator):
    """Pays for states that give the skill away: log q(z | s') - log p(z) (arXiv 1802.06070).

    Unlike in the paper, the discriminator learns from replay and not from the latest step alone.
    """

    def setup(self) -> None:
        super().setup()
        if not self.link.actions.discrete:
            raise self.refuse(f"tells indices apart. Set {self.link.path}.vector=false.")

    def guess(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """log q(z | s') of each row, and the share of rows whose skill is the likeliest."""
        logits = self.network(self.seen_in(batch.next_observation))
        skill = torch.as_tensor(batch.goal[:, 0], device=self.device).long()
        return categorical(logits, skill)[0], (logits.argmax(1) == skill).float().mean()

    def process(self, batch: Batch) -> Batch:
        with torch.no_grad():
            reward = self.guess(batch)[0] + math.log(self.link.actions.size)
        return batch.replace(reward=reward.cpu().numpy(), bounds=None)

    def update(self, batch: TrainBatch) -> dict[str, Tensor]:
        assert batch.raw is not None
        log_prob, accuracy = self.guess(batch.raw)
        self.optimizer.minimize(loss := -log_prob.mean())
        return {"loss": loss.detach(), "accuracy": accuracy}

    def evaluate(self, steps: Batch) -> dict[str, float]:
        return {"accuracy": self.guess(steps)[1].item()}


@register("metra")
class METRA(_SkillReward):
    """Pays for moving along the skill, in a space where a step is at most 1 (arXiv 2310.08887).

    The reward is (phi(s') - phi(s)) . z, and a Lagrange multiplier keeps the steps short. An index
    counts as a one-hot vector with mean 0 and length 1. Unlike in the paper, a random vector is
    drawn from a cube before it is scaled to length 1.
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
        self.multiplier_optimizer = Adam([self.log_multiplier], self.config.lr)

    def moves(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each row's move along its skill, and the squared length of the whole move."""
        skill = torch.as_tensor(self.spec.goal.encode(batch.goal), device=self.device)
        if self.link.actions.discrete:
            count = self.link.actions.size
            skill = (skill - 1 / count) * math.sqrt(count / (count - 1))
        ends = torch.stack([self.seen_in(batch.observation), self.seen_in(batch.next_observation)])
        before, after = self.network(ends)
        return ((after - before) * skill).sum(1), (after - before).square().sum(1)

    def process(self, batch: Batch) -> Batch:
        with torch.no_grad():
            return batch.replace(reward=self.moves(batch)[0].cpu().numpy(), bounds=None)

    def update(self, batch: TrainBatch) -> dict[str, Tensor]:
        assert batch.raw is not None
        along, squared = self.moves(batch.raw)
        room = (1 - squared).clamp(max=self.config.slack).mean()
        multiplier = self.log_multiplier.detach().exp()
        self.optimizer.minimize(loss := -(along.mean() + multiplier * room))
        self.multiplier_optimizer.minimize(self.log_multiplier * room.detach())
        return {"loss": loss.detach(), "reward": along.detach().mean(), "multiplier": multiplier}
