"""Stages that correct an upper level's old transitions for changes in the level below."""

import numpy as np
import pydantic
import torch

from hrl.core.acting import PolicyInput
from hrl.core.batch import Batch
from hrl.core.config import ModuleConfig
from hrl.core.registry import register
from hrl.core.spaces import Array
from hrl.data.replay import Replay
from hrl.modules.links.subgoal import subgoal_link
from hrl.roles import Learner, Link, Phase, Policy, Source, Stage
from hrl.roles.inputs import Inputs
from hrl.roles.value_bounds import maintains_bounds

NEEDS_PENALTY = "needs a `penalty`, or a `value-range` stage just before it."


def _require_off_policy(stage: Stage, below: bool = False) -> None:
    learners: list[Learner] = stage.find(Learner, below=below)
    if learners and learners[0].request.rollout:
        raise stage.refuse(
            f"corrects old transitions, but {learners[0]} learns on-policy. Remove the stage."
        )


@register("hindsight-actions")
class HindsightActions(Stage):
    """HAC's hindsight actions and subgoal-testing penalties (arXiv 1712.00948).

    A missed subgoal is replaced by the point that was reached, as if the level below were perfect.
    For a missed subgoal that was tested, the paper stores both that transition and a penalty
    transition. Here each draw gives one of the two with equal probability. The penalty transition
    keeps the original subgoal, and does not bootstrap. A test that was cut short gets no penalty. A
    command that is given during a test at a higher level counts as a test too.

    The `hac` preset departs further from the paper. Its subgoals are relative and hold only a
    position, with no velocity, and its top level terminates at the goal only if the env does.
    """

    class Config(ModuleConfig):
        penalty: float | None = pydantic.Field(None, le=0)
        """The reward of a failed test. By default, the lower bound of an earlier `value-range`."""

    config: Config

    def setup(self) -> None:
        self.link = subgoal_link(self)
        _require_off_policy(self)
        stages: list[Stage] = self.find(Stage)
        bounded = any(x.sets_bounds and self.comes_after(x) for x in stages)
        if self.link.config.test_rate and self.config.penalty is None and not bounded:
            raise self.refuse(NEEDS_PENALTY)

    @maintains_bounds
    def process(self, batch: Batch) -> Batch:
        missed = ~self.link.arrived(batch.next_observation, batch.action)
        tested = batch.extras["tested"] & (batch.extras["duration"] >= self.link.period)
        penalised = missed & tested & (self.rng.random(len(batch)) < 0.5)
        penalty = self.config.penalty
        if batch.bounds is not None:
            penalty = batch.bounds[0] if penalty is None else penalty
            batch.bounds = (min(batch.bounds[0], penalty), max(batch.bounds[1], penalty))
        if penalty is not None:
            batch.reward[penalised], batch.discount[penalised] = penalty, 0
            missed &= ~penalised
        elif self.link.config.test_rate:
            raise self.refuse(NEEDS_PENALTY)
        batch.action[missed] = self.link.position(batch.next_observation)[missed]
        return batch


@register("off-policy-correction")
class OffPolicyCorrection(Stage):
    """HIRO's correction: picks the subgoal that best explains the actions below (arXiv 1805.08296).

    The candidates are the original subgoal, the point that was reached, and Gaussian draws around
    that point. Each is held fixed along the stored states. Its score is the squared difference
    between the stored actions and those of the current lower policy, both in [-1, 1].
    """

    class Config(ModuleConfig):
        draws: int = pydantic.Field(8, ge=0, le=1024)
        """The number of random candidates."""
        spread: pydantic.PositiveFloat = 0.5
        """The candidates' standard deviation, as a share of half the subgoal bounds' width."""
        steps: pydantic.PositiveInt | None = None
        """Score only this many evenly spaced steps of a command, for speed. By default, all."""

    config: Config

    def setup(self) -> None:
        self.link = subgoal_link(self)
        _require_off_policy(self)
        if not self.find(Replay, below=True):
            raise self.refuse(
                "corrects old subgoals for changes in the level below, which is frozen or has no "
                f"learner, and so never changes. Remove it from {self.path.rpartition('.')[0]}: "
                f"with the preset `hiro`, set {self.path.rpartition('.')[0]}=value-range."
            )
        self.replay: Replay = self.need(Replay)
        self.lower_replay: Replay = self.need(Replay, below=True)
        self.lower_inputs: Inputs = self.need(Inputs, below=True)
        self.lower_policy: Policy = self.need(Policy, below=True)
        self.lower_links: list[Link] = self.find(Link, below=True)
        if self.lower_policy.spec.actions.discrete:
            raise self.refuse(
                f"compares continuous actions, but those of {self.lower_policy} are discrete. "
                "Use `hindsight-actions` instead."
            )
        _require_off_policy(self, below=True)
        if self.find(Source):
            raise self.refuse("needs the lower level's steps, which `sources` lack. Remove one.")
        if self.find(Phase):
            raise self.refuse("needs every step below, and `phases` pause that level. Remove one.")
        if self.lower_replay.length < 2 * (self.link.period + 1):
            raise self.refuse("needs whole commands in the replay below. Raise its `capacity`.")

    def usable(self, rows: Array) -> Array:
        first = self.replay.read("extras/below_first", rows)
        return first >= self.lower_replay.oldest(self.replay.lane(rows))

    def process(self, batch: Batch) -> Batch:
        link, start = self.link, batch.observation
        realised = link.action(start, link.position(batch.next_observation))
        noise = self.rng.normal(0, self.config.spread, (self.config.draws, *realised.shape))
        actions = [realised, *(realised + noise).clip(-1, 1)]
        candidates = np.stack([batch.action, *(link.command(start, x) for x in actions)])
        best = self.action_error(batch, candidates).argmin(0)
        batch.action = candidates[best, np.arange(len(batch))]
        return batch

    def action_error(self, batch: Batch, candidates: Array) -> Array:
        """The squared error [candidates, N] of each absolute subgoal [candidates, N, goal]."""
        counts = batch.extras["below_count"]
        scored = np.minimum(counts, self.config.steps or counts)
        owner, nth = np.nonzero(np.arange(scored.max()) < scored[:, None])
        positions = batch.extras["below_first"][owner] + nth * counts[owner] // scored[owner]
        rows = self.lower_replay.at(self.replay.lane(batch.rows)[owner], positions)
        seen, taken = self.lower_replay.observation(rows), self.lower_replay.read("action", rows)
        for lower_link in self.lower_links:
            taken = lower_link.action(seen, taken)
        errors = []
        age = positions - batch.extras["below_first"][owner]
        for goal in candidates[:, owner]:
            inputs = self.lower_inputs(seen, goal)
            moment = PolicyInput(seen, goal, inputs, 0, False, None, command_age=age)
            with torch.no_grad():
                action = self.lower_policy.act(moment, {}).action
            errors.append(np.bincount(owner, np.square(action - taken).sum(1), len(batch)))
        return np.stack(errors)
