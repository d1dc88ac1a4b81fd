"""Model-based RL in the style of Dyna: the learner also trains on a learned model's rollouts."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pydantic
import torch
import torch.nn.functional as F

from hrl.core.acting import PolicyInput
from hrl.core.batch import Batch, Observation
from hrl.core.config import ModuleConfig
from hrl.core.limits import Count, Rate, Rows, Widths
from hrl.core.registry import register
from hrl.core.schedule import Probability
from hrl.core.spaces import Array
from hrl.core.state import capture
from hrl.core.train_batch import Request, TrainBatch
from hrl.data.replay import Replay
from hrl.data.sampler import RowSampler
from hrl.data.transitions import Transitions
from hrl.learn.loss import LossValue, Scalars, loss
from hrl.nets.ensemble import Ensemble
from hrl.ops.moments import Moments
from hrl.roles import Explorer, Learner, Link, Observer, Policy, Relabeler, Source, Task
from hrl.roles.inputs import Inputs


@register("dyna")
class Dyna(Source, Learner, Observer):
    """Short rollouts of a learned ensemble from real states, as in MBPO (arXiv 1906.08253).

    Each member predicts a Gaussian over the change of state and the reward, and the probability of
    termination. Unlike in the paper, it trains a little on every step instead of until a held-out
    error stalls, keeps all members, has a fixed horizon, and learns terminations. Its loss is the
    beta-NLL (arXiv 2203.09168), so that easy entries do not dominate the gradient.
    """

    class Config(ModuleConfig):
        share: Probability = 0.8
        """The share of the learner's transitions that come from the model."""
        horizon: Count = 3
        """The maximum length of a rollout."""
        rollouts: Rows = 200
        """The number of rollouts that are generated at once."""
        every: pydantic.PositiveInt = 10
        """The number of real transitions between two sets of rollouts."""
        capacity: int = pydantic.Field(20_000, gt=0, le=10**8)
        """The number of imagined transitions that are kept."""
        members: Count = 4
        """The number of networks in the ensemble."""
        hidden: Widths = (64, 64)
        """The widths of the hidden layers."""
        lr: pydantic.PositiveFloat = 3e-3
        """Adam's learning rate."""
        batch_size: Rows = 64
        """The number of transitions for each member in an update."""
        updates_per_step: Rate = 2.0
        """The number of model updates for each transition that this level stores."""
        start: pydantic.NonNegativeInt = 100
        """The number of transitions that this level stores before the first model update."""

    config: Config
    last_round: int

    def update(self, batch: TrainBatch) -> Scalars:
        """Take a gradient step on standardised transitions, and generate rollouts when due."""
        raw = batch.raw
        assert raw is not None
        inputs = self.causes.standardize(self._model_inputs(raw.observation, raw.goal, raw.action))
        targets = self.effects.standardize(_model_targets(raw))
        columns = {"inputs": inputs, "targets": targets, "terminated": raw.terminated}
        extras = {name: batch.reward.new_tensor(x) for name, x in columns.items()}
        logged = self.descend(batch.replace(raw=None, extras=extras))
        if self.causes.count >= max(self.last_round, self.config.start) + self.config.every:
            self.last_round = self.causes.count
            self.imagine()
        return logged

    @loss(trains="model")
    def loss(self, batch: TrainBatch) -> LossValue:
        """std * the Gaussian NLL of (s' - s, r), plus the cross-entropy of termination"""
        by_member = (self.config.members, self.config.batch_size, -1)
        columns = (batch.extras[name] for name in ("inputs", "targets", "terminated"))
        inputs, targets, terminated = (x.view(by_member) for x in columns)
        mean, log_std, logit = self.model(inputs)
        termination_loss = F.binary_cross_entropy_with_logits(logit, terminated.squeeze(-1))
        nll = 0.5 * ((targets - mean) * (-log_std).exp()).square() + log_std
        total = termination_loss + (nll * log_std.detach().exp()).sum(-1).mean()
        return total, {"error": (mean.detach() - targets).square().mean()}

    def observe(self, batch: Batch) -> None:
        self.causes.add(self._model_inputs(batch.observation, batch.goal, batch.action))
        self.effects.add(_model_targets(batch))

    @torch.no_grad()
    def imagine(self) -> None:
        """Roll the policy out in the model from stored states, and add the steps to `imagined`."""
        lanes = np.arange(self.config.rollouts)
        step = self.real.gather(self.real.draw(len(lanes), self.rng)).replace(info={}, extras={})
        for left in reversed(range(self.config.horizon)):
            step = self.predict(step.replace(action=self._act(step.observation, step.goal)))
            step.cut = step.terminated | (left == 0)
            self.imagined.add(step, lanes)
            if not (running := ~step.cut).any():
                break
            step, lanes = step.replace(observation=step.next_observation)[running], lanes[running]

    def predict(self, step: Batch) -> Batch:
        """Sample each next observation, reward and termination from a random member."""
        before, count, size = step.observation, len(step), self.spec.state.size
        scaled = self.causes.standardize(self._model_inputs(before, step.goal, step.action))
        inputs = torch.as_tensor(scaled, device=self.device).expand(self.config.members, -1, -1)
        member, rows = self.rng.integers(self.config.members, size=count), np.arange(count)
        mean, log_std, logit = (x.cpu().numpy()[member, rows] for x in self.model(inputs))
        sample = mean + np.exp(log_std) * self.rng.normal(size=mean.shape)
        change = (sample * self.effects.std + self.effects.mean).astype(np.float32)
        terminated = self.rng.logistic(size=count) < logit
        after = before.replace(
            state=before.state + change[:, :size],
            achieved_goal=before.achieved_goal + change[:, size:-1],
        )
        return step.replace(
            next_observation=after, next_goal=step.goal, reward=change[:, -1], failed=terminated,
            terminated=terminated,
        )  # fmt: skip

    def _act(self, state: Observation, goal: Array) -> Array:
        inputs = self.inputs(state, goal)
        moment = PolicyInput(state, goal, inputs, self.causes.count, True, self.rng)
        action = self.policy.act(moment, {}).action
        for explorer in self.explorers:
            action = explorer.explore(action, moment, {})
        if not self.spec.actions.discrete:
            action = action.clip(-1, 1).astype(np.float32)
        return self.links[0].command(state, action) if self.links else action

    def _model_inputs(self, state: Observation, goal: Array, action: Array) -> Array:
        action = self.links[0].action(state, action) if self.links else action
        return np.hstack([state.state, state.achieved_goal, goal, self.spec.actions.encode(action)])

    @property
    def share(self) -> float:
        return self.config.share if len(self.imagined) else 0.0

    def sample(self, count: int, request: Request) -> Batch:
        return RowSampler(Transitions(self.imagined, self.task)).sample(count, request, self.rng)

    def setup(self) -> None:
        c, spec = self.config, self.spec
        relabelers: list[Relabeler] = self.find(Relabeler)
        if relabelers:
            raise self.refuse(
                f"imagines states that no env has scored, so {relabelers[0]} would reward goals "
                "that were never reached. Drop one of the two."
            )
        if spec.pixels.size or spec.mask_size or not (spec.state.is_plain and spec.goal.is_plain):
            raise self.refuse("predicts numbers, not images, classes, hidden keys or masks.")
        self.real: Replay = self.need(Replay)
        self.inputs: Inputs = self.need(Inputs)
        self.policy: Policy = self.need(Policy)
        self.explorers: list[Explorer] = self.find(Explorer)
        self.links: list[Link] = self.find(Link)
        self.task: Task = self.need(Task)
        inputs = spec.state.size + 2 * spec.goal.size + spec.actions.size
        outputs = spec.state.size + spec.goal.size + 1
        self.model = Ensemble(c.members, inputs, c.hidden, outputs).to(self.device)
        self.causes, self.effects = Moments(inputs), Moments(outputs)  # of inputs, and of targets
        self.imagined = Replay(max(c.capacity, c.rollouts * (c.horizon + 1)), c.rollouts)
        self.last_round = 0

    @property
    def request(self) -> Request:
        c = self.config
        return Request(c.members * c.batch_size, c.updates_per_step, c.start, raw=True)

    def state_dict(self, without: Collection[str] = ()) -> dict[str, Any]:
        return super().state_dict(without) | {"imagined": capture(self.imagined)}


def _model_targets(batch: Batch) -> Array:
    """Return the change of the state, the change of the achieved goal and the reward, [B, size]."""
    before, after = batch.observation, batch.next_observation
    changes = [after.state - before.state, after.achieved_goal - before.achieved_goal]
    return np.hstack([*changes, batch.reward[:, None]])
