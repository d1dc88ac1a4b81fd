"""From replay to a learner: sampling, stages and normalising, and TD errors back to priorities."""

from typing import Any, NamedTuple

import numpy as np
import torch

from hrl.agent.level import Level
from hrl.agent.placement import reads_raw, replay_device
from hrl.core.arrays import at_most, call, cast, copy, is_marked, move, move_all, namespace
from hrl.core.batch import Batch, Observation, as_tensor
from hrl.core.errors import RunError
from hrl.core.spaces import Array
from hrl.core.state import Service
from hrl.core.train_batch import BurnIn, GoalSet, Request, TrainBatch
from hrl.data.mixer import Mixer
from hrl.data.replay import Replay
from hrl.data.sampler import RolloutSampler, RowSampler, WindowSampler
from hrl.data.transitions import Transitions
from hrl.roles import Learner, Link, Normalizer, Prioritizer, Stage

WORST_SHARE = 0.9
"""A window's error mixes its largest with its mean, as in R2D2 (Kapturowski et al. 2019)."""


def require_finite(culprit: object, what: str, values: Array) -> None:
    if not namespace(values).isfinite(values).all():
        raise RunError(f"{culprit} gave NaN or infinity in its {what}.")


class Sampled(NamedTuple):
    """What diagnostics read of a sample. Each array is (rows, ...), and lives where replay does."""

    rows: Array
    goal: Array
    reward: Array
    """After relabelling, and before the stages. The fields that follow are as after the stages."""
    staged_reward: Array
    discount: Array
    bounds: tuple[float, float] | None


class Loader(Service):
    """Makes the batches of one learner.

    A sample stays where replay lives. It crosses to the host only for modules that need NumPy.
    Only the level's own learner gets priorities and sources. A raw request gets no relabelling and
    no stages.
    """

    def __init__(self, level: Level, replay: Replay, learner: Learner) -> None:
        self._level, self._replay, self._learner = level, replay, learner
        is_main, raw = learner is level.get("learner"), learner.request.raw
        self._priorities: Prioritizer | None = level.get("priorities") if is_main else None
        self._stages: list[Stage] = [] if raw else level.listed("stages")
        self._relabeler = None if raw else level.get("relabel")
        may_change_goals = self._relabeler is not None or self._stages
        self._normalizer: Normalizer | None = level.get("normalizer") if may_change_goals else None
        self._keeps_raw = reads_raw(level, learner)
        self.latest: Sampled | None = None
        if not replay.columns:
            replay.device = replay_device(level, replay)
        # With no value to bootstrap from, an option's return must run on past its command.
        runs_on = learner.request.whole_episodes and level.features.behaviour is not None
        commanded = isinstance(level.task, Link) and not (raw or runs_on)
        transitions = Transitions(replay, level.task, commanded or bool(self._relabeler), raw)
        mixer = Mixer(replay, level.prior.share, level.listed("sources") if is_main else ())
        self._rows = RowSampler(transitions, self._relabeler, self._stages, self._priorities, mixer)
        self._windows, self._rollouts = WindowSampler(self._rows), RolloutSampler(transitions)

    def rows(self, count: int) -> TrainBatch:
        """`count` transitions, in random order. Under chunked windows, each spans a chunk."""
        request, rng = self._learner.request, self._learner.rng
        if request.windows is not None and request.windows.chunked:
            batch = self._chunks(request, *self._windows.chunks(count, request, rng))
        else:
            batch = self._prepared(self._rows.sample(count, request, rng), request)
        return self._weighted(batch, np.asarray(batch.rows))

    def windows(self) -> tuple[TrainBatch, Array]:
        """One batch of windows, and the window that each of its rows is in, (rows,)."""
        request, memory = self._learner.request, None
        if request.single_rows:
            return self.rows(request.batch_size), np.arange(request.batch_size)
        found = self._windows.sample(request.batch_size, request, self._learner.rng)
        if found.origins is not None and "memory" in found.batch.extras:
            memory = self._tensor(self._replay.read("extras/memory", found.origins))
        batch, owner = self._prepared(found.batch, request), move(found.owner, None)
        batch.continues, lengths = move(found.continues, None), move(found.lead_lengths, None)
        batch.lead_in = BurnIn(self._level.inputs(*found.lead_in), lengths, memory)
        return self._weighted(batch, move(found.drawn, None)[owner]), owner

    def rollout(self, rows: Array) -> TrainBatch:
        """The transitions at these rows of replay, in their order."""
        batch, continues = self._rollouts.sample(rows, request := self._learner.request)
        return self._prepared(batch, request).replace(continues=move(continues, None))

    def report(self, batch: TrainBatch, owner: Array | None = None) -> None:
        """Tell the prioritizer of the errors in a batch that has been learned from."""
        if self._priorities is None or batch.errors is None:
            return
        if ((errors := batch.errors.cpu().numpy()) < 0).any():
            raise self._learner.refuse(
                f"reports no errors to {self._priorities}. Take its loss with "
                "`batch.critic_loss`, or remove the priorities."
            )
        if owner is not None:
            np.maximum.at(worst := np.zeros(owner.max() + 1), owner, errors)
            mean = np.bincount(owner, errors)[owner] / np.bincount(owner)[owner]
            errors = WORST_SHARE * worst[owner] + (1 - WORST_SHARE) * mean
        self._priorities.reprioritize(np.asarray(batch.rows), errors)

    def _weighted(self, batch: TrainBatch, drawn: Array) -> TrainBatch:
        if self._priorities is not None:
            batch.weights = batch.reward.new_tensor(self._priorities.weights(drawn))
            batch.errors = torch.full_like(batch.reward, -1)
        return batch

    def _staged(self, batch: Batch) -> Batch:
        """From the first stage that needs NumPy on, a sample is on the host."""
        if self._relabeler is not None:
            require_finite(self._relabeler, "goals", batch.goal)
            require_finite("the task's reward function", "relabelled rewards", batch.reward)
        device = self._replay.device
        drawn = batch.rows, batch.goal, copy(batch.reward) if self._stages else batch.reward
        for stage in self._stages:
            if device is not None and not is_marked(stage.process):
                batch = move_all(batch, None)
            batch = stage.process(batch)
            require_finite(stage, "rewards", batch.reward)
        self.latest = Sampled(*drawn, batch.reward, batch.discount, batch.bounds)
        return batch

    def _prepared(self, batch: Batch, request: Request) -> TrainBatch:
        level, replay = self._level, self._replay
        batch = raw = self._staged(batch)
        if replay.device is not None:
            raw = move_all(batch, None) if self._keeps_raw else raw
            batch = move_all(batch, replay.device)
        seen, rows = batch.observation, batch.rows
        sets = {name: self._goals(name, rows) for name in request.goals}
        if self._normalizer is not None:
            goals = [batch.goal, *(x for x, _ in sets.values())]
            call(self._normalizer.observe_sample, replay.device, seen, goals)
        return TrainBatch(
            inputs=level.inputs(seen, batch.goal),
            action=self._action(seen, batch.action),
            reward=self._tensor(cast(batch.reward, "float32")),
            discount=self._tensor(cast(batch.discount, "float32")),
            next_inputs=level.inputs(batch.next_observation, batch.next_goal),
            extras={name: self._tensor(value) for name, value in batch.extras.items()},
            bounds=batch.bounds,
            mask=self._mask(seen),
            next_mask=self._mask(batch.next_observation),
            rows=move(rows, None),
            raw=raw if self._keeps_raw else None,
            sets={name: self._goal_set(batch, *sets[name], n) for name, n in request.goals.items()},
            from_dataset=self._tensor(replay.in_dataset(rows)) if level.prior.slots else None,
        )

    def _chunks(self, request: Request, sample: Batch, slots: Array, counted: Array) -> TrainBatch:
        batch, replay, steps = self._prepared(sample, request), self._replay, slots.reshape(-1)
        actions: Array | torch.Tensor = replay.read("action", steps)
        if self._level.link is not None:
            actions = self._action(replay.observation(steps), actions)
        batch.chunk = self._tensor(actions).unflatten(0, slots.shape)
        batch.chunk_mask = self._tensor(counted)
        if self._stages and not torch.equal(batch.chunk[:, 0], batch.action):
            raise self._learner.refuse(
                f"learns from chunks of stored actions, and one of {self._level.path}.stages "
                "changes actions. Remove that stage."
            )
        return batch

    def _goals(self, name: str, rows: Array) -> tuple[Array, Array]:
        assert self._relabeler is not None
        goals, steps = call(self._relabeler.goal_set, self._replay.device, name, rows)
        require_finite(self._relabeler, "goals", goals)
        return goals, steps

    def _goal_set(self, batch: Batch, goals: Array, steps: Array, ahead: int) -> GoalSet:
        replay, inputs, seen = self._replay, self._level.inputs, batch.observation
        steps = namespace(steps).where(steps > 0, steps, replay.steps_left(batch.rows))
        later = replay.observation(replay.shift(batch.rows, at_most(steps, ahead)))
        found = GoalSet(inputs(seen, goals), inputs(later, goals))
        if ahead > 1 and isinstance(link := self._level.task, Link):
            found.waypoint_inputs = inputs(seen, later.achieved_goal)
            found.waypoint = self._tensor(
                call(link.action, replay.device, seen, later.achieved_goal)
            )
        return found

    def _action(self, seen: Observation, stored: Any) -> torch.Tensor:
        """Above a link, replay holds commands. This is the action that would ask for each now."""
        if (link := self._level.link) is not None:
            stored = call(link.action, self._replay.device, seen, stored)
        return self._tensor(stored)

    def _mask(self, seen: Observation) -> torch.Tensor | None:
        return self._tensor(seen.mask) if self._level.spec.actions.masked else None

    def _tensor(self, array: Any) -> torch.Tensor:
        return as_tensor(array, self._level.device)
