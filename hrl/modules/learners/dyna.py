"""Learning from a model's rollouts."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pydantic
import torch
import torch.nn.functional as F
from torch import Tensor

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
from hrl.learn.loss import LossValue, loss
from hrl.modules.learners.released import Released
from hrl.nets.ensemble import Ensemble
from hrl.ops.moments import Moments
from hrl.roles import Explorer, Link, Observer, Policy, Relabeler, Source, Task
from hrl.roles.inputs import Inputs


@register("dyna")
class Dyna(Source, Released, Observer):
    """Short rollouts of a learned ensemble, begun in real states, as in MBPO (arXiv 1906.08253).

    Each member predicts a Gaussian over the change of state and the reward, and the chance that the
    episode ends. Unlike in the paper, it learns a little on every step instead of until held-out
    error stalls, no member is dropped, the horizon is fixed, and terminations are learned. Each
    entry's log-likelihood is weighted by its deviation (arXiv 2203.09168), so that what is easy to
    predict does not crowd out the rest.
    """

    class Config(ModuleConfig):
        share: Probability = 0.8
        """The share of the learner's rows that are imagined."""
        horizon: Count = 3
        """The most steps in a rollout."""
        rollouts: Rows = 200
        """How many begin at once."""
        every: pydantic.PositiveInt = 10
        """Transitions of this level between such rounds."""
        capacity: int = pydantic.Field(20_000, gt=0, le=10**8)
        """Imagined rows that are kept."""
        members: Count = 4
        """Networks in the ensemble."""
        hidden: Widths = (64, 64)
        """The widths of their hidden layers."""
        lr: pydantic.PositiveFloat = 3e-3
        """Adam's learning rate."""
        batch_size: Rows = 64
        """Rows for each member in an update."""
        updates_per_step: Rate = 2.0
        """Updates of the model for each transition of this level."""
        start: pydantic.NonNegativeInt = 100
        """Transitions of this level before the first of them."""

    config: Config

    def setup(self) -> None:
        c, spec = self.config, self.spec
        relabelers: list[Relabeler] = self.find(Relabeler)
        if relabelers:
            raise self.refuse(
                f"imagines states that no env has scored, so {relabelers[0]} would pay for goals "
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
        given = spec.state.size + 2 * spec.goal.size + spec.actions.size
        predicted = spec.state.size + spec.goal.size + 1
        self.model = Ensemble(c.members, given, c.hidden, predicted).to(self.device)
        self.causes, self.effects = Moments(given), Moments(predicted)
        self.imagined = Replay(max(c.capacity, c.rollouts * (c.horizon + 1)), c.rollouts)
        self.last_round = 0

    @property
    def request(self) -> Request:
        c = self.config
        return Request(c.members * c.batch_size, c.updates_per_step, c.start, raw=True)

    @property
    def share(self) -> float:
        return self.config.share if len(self.imagined) else 0.0

    def sample(self, count: int, request: Request) -> Batch:
        return RowSampler(Transitions(self.imagined, self.task)).sample(count, request, self.rng)

    def observe(self, batch: Batch) -> None:
        self.causes.add(self._cause(batch.observation, batch.goal, batch.action))
        self.effects.add(_effect(batch))

    def update(self, batch: TrainBatch) -> Mapping[str, Tensor]:
        raw = batch.raw
        assert raw is not None
        given = self.causes.standardize(self._cause(raw.observation, raw.goal, raw.action))
        effect = self.effects.standardize(_effect(raw))
        columns = {"cause": given, "effect": effect, "ended": raw.terminated}
        extras = {name: batch.reward.new_tensor(x) for name, x in columns.items()}
        logged = self.descend(batch.replace(raw=None, extras=extras))
        if self.causes.count >= max(self.last_round, self.config.start) + self.config.every:
            self.last_round = self.causes.count
            self.imagine()
        return logged

    @loss(trains="model")
    def loss(self, batch: TrainBatch) -> LossValue:
        """Each member's negative log-likelihood of the change, the reward and the ending."""
        by_member = (self.config.members, self.config.batch_size, -1)
        columns = (batch.extras[name] for name in ("cause", "effect", "ended"))
        cause, effect, ended = (x.view(by_member) for x in columns)
        mean, log_std, logit = self.model(cause)
        ending = F.binary_cross_entropy_with_logits(logit, ended.squeeze(-1))
        surprise = 0.5 * ((effect - mean) * (-log_std).exp()).square() + log_std
        total = ending + (surprise * log_std.detach().exp()).sum(-1).mean()
        return total, {"error": (mean.detach() - effect).square().mean()}

    @torch.no_grad()
    def imagine(self) -> None:
        lanes = np.arange(self.config.rollouts)
        step = self.real.gather(self.real.draw(len(lanes), self.rng)).replace(info={}, extras={})
        for left in reversed(range(self.config.horizon)):
            step = self.predict(step.replace(action=self._act(step.observation, step.goal)))
            step.cut = step.terminated | (left == 0)
            self.imagined.add(step, lanes)
            if step.cut.all():
                break
            step, lanes = (
                step.replace(observation=step.next_observation)[~step.cut],
                lanes[~step.cut],
            )

    def predict(self, step: Batch) -> Batch:
        """What follows from the observations and actions, each row by a random member."""
        seen, count, size = step.observation, len(step), self.spec.state.size
        cause = self.causes.standardize(self._cause(seen, step.goal, step.action))
        outputs = self.model(
            torch.as_tensor(cause, device=self.device).expand(self.config.members, -1, -1)
        )
        member = self.rng.integers(self.config.members, size=count)
        mean, log_std, logit = (x.cpu().numpy()[member, np.arange(count)] for x in outputs)
        drawn = mean + np.exp(log_std) * self.rng.normal(size=mean.shape)
        effect = (drawn * self.effects.std + self.effects.mean).astype(np.float32)
        ended = self.rng.logistic(size=count) < logit
        after = seen.replace(
            state=seen.state + effect[:, :size],
            achieved_goal=seen.achieved_goal + effect[:, size:-1],
        )
        return step.replace(
            next_observation=after, next_goal=step.goal, reward=effect[:, -1], failed=ended,
            terminated=ended,
        )  # fmt: skip

    def state_dict(self, without: Collection[str] = ()) -> dict[str, Any]:
        return super().state_dict(without) | {"imagined": capture(self.imagined)}

    def _act(self, seen: Observation, goal: Array) -> Array:
        moment = PolicyInput(seen, goal, self.inputs(seen, goal), self.causes.count, True, self.rng)
        action = self.policy.act(moment, {}).action
        for explorer in self.explorers:
            action = explorer.explore(action, moment, {})
        if not self.spec.actions.discrete:
            action = action.clip(-1, 1).astype(np.float32)
        return self.links[0].command(seen, action) if self.links else action

    def _cause(self, seen: Observation, goal: Array, action: Array) -> Array:
        action = self.links[0].action(seen, action) if self.links else action
        return np.hstack([seen.state, seen.achieved_goal, goal, self.spec.actions.encode(action)])


def _effect(batch: Batch) -> Array:
    before, after = batch.observation, batch.next_observation
    moved = [after.state - before.state, after.achieved_goal - before.achieved_goal]
    return np.hstack([*moved, batch.reward[:, None]])
