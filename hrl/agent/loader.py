"""The way of a level's rows to one learner, and of its errors back."""

import numpy as np
import torch

from hrl.agent.level import Level
from hrl.agent.on_device import DeviceInputs
from hrl.core.batch import Batch, Observation, as_tensor, concatenate
from hrl.core.errors import InputError, RunError
from hrl.core.roles import Learner, Link, Prioritizer, Source, Stage
from hrl.core.spaces import Array
from hrl.core.state import Service
from hrl.core.train_batch import BurnIn, GoalSet, TrainBatch
from hrl.data.replay import Replay
from hrl.data.sampler import Sampler

WORST_SHARE = 0.9
"""A window's error mixes its largest with its mean, as in R2D2 (Kapturowski et al. 2019)."""


def require_finite(culprit: object, what: str, values: Array) -> None:
    if not np.isfinite(values).all():
        raise RunError(f"{culprit} gave NaN or infinity in its {what}.")


class Loader(Service):
    """Only the level's own learner gets priorities and sources. A raw request gets no stages."""

    def __init__(self, level: Level, replay: Replay, learner: Learner) -> None:
        self._level, self._replay, self._learner = level, replay, learner
        is_main, raw = learner is level.get("learner"), learner.request.raw
        self._priorities: Prioritizer | None = level.get("priorities") if is_main else None
        self._sources: list[Source] = level.listed("sources") if is_main else []
        self._stages: list[Stage] = [] if raw else level.listed("stages")
        self._relabeler = None if raw else level.get("relabel")
        # With no value to bootstrap from, an option's return must run on past its command.
        runs_on = learner.request.whole_episodes and level.features.behaviour is not None
        hold_goal = isinstance(level.task, Link) and not (raw or runs_on)
        readers = [learner, *level.listed("losses")]
        self._keeps_raw = raw or any(getattr(x, "reads_raw", False) for x in readers)
        self._on_device = level.config.device_replay and is_main and not self._keeps_raw
        self._inputs = DeviceInputs(level, replay) if self._on_device else level.inputs
        self._sampler = Sampler(
            replay, level.task, self._relabeler, hold_goal, self._stages, self._priorities,
            level.prior.share, self._on_device,
        )  # fmt: skip

    def rows(self, count: int) -> TrainBatch:
        """Of replay and, shuffled among them, of any sources."""
        request, rng = self._learner.request, self._learner.rng
        counts = {source: int(source.share * count) for source in self._sources}
        if (own := count - sum(counts.values())) < 0:
            raise InputError(f"{self._level.path}.sources: their shares add up to more than 1.")
        batch = self._sampler.sample(max(own, 1), request, rng)
        if others := [source.sample(n, request) for source, n in counts.items() if n]:
            parts = [*(_shaped_like(batch, other) for other in others), batch]
            batch = concatenate(parts)[rng.permutation(count)]
        return self._weighted(self._prepared(batch), batch.rows)

    def windows(self) -> tuple[TrainBatch, Array]:
        """A batch of them, and the window of each row."""
        found, memory = self._sampler.windows(self._learner.request, self._learner.rng), None
        if found.origins is not None and "memory" in found.batch.extras:
            memory = self._tensor(self._replay.read("extras/memory", found.origins))
        lead_in = BurnIn(self._level.inputs(*found.lead_in), found.lead_lengths, memory)
        batch = self._prepared(found.batch).replace(continues=found.continues, lead_in=lead_in)
        return self._weighted(batch, found.drawn[found.owner]), found.owner

    def rollout(self, rows: Array) -> TrainBatch:
        batch, continues = self._sampler.rollout(rows, self._learner.request.gamma)
        return self._prepared(batch).replace(continues=continues)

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

    def _prepared(self, batch: Batch) -> TrainBatch:
        level = self._level
        if self._relabeler is not None:
            require_finite(self._relabeler, "goals", batch.goal)
            require_finite("the task's reward function", "relabelled rewards", batch.reward)
        for stage in self._stages:
            batch = stage.process(batch)
            require_finite(stage, "rewards", batch.reward)
        action = batch.action
        if level.link is not None:
            action = level.link.action(batch.observation, action)
        request, replay = self._learner.request, self._replay
        return TrainBatch(
            inputs=self._inputs(batch.observation, batch.goal),
            action=self._tensor(action),
            reward=self._tensor(batch.reward, np.float32),
            discount=self._tensor(batch.discount, np.float32),
            next_inputs=self._inputs(batch.next_observation, batch.next_goal),
            extras={name: self._tensor(value) for name, value in batch.extras.items()},
            bounds=batch.bounds,
            mask=self._mask(batch.observation),
            next_mask=self._mask(batch.next_observation),
            rows=batch.rows,
            raw=batch if self._keeps_raw else None,
            sets={name: self._goal_set(batch, name, n) for name, n in request.goals.items()},
            from_dataset=self._tensor(replay.in_dataset(batch.rows)) if level.prior.slots else None,
        )

    def _goal_set(self, batch: Batch, name: str, ahead: int) -> GoalSet:
        assert self._relabeler is not None
        replay, inputs, seen = self._replay, self._inputs, batch.observation
        goals, steps = self._relabeler.goal_set(name, batch.rows)
        require_finite(self._relabeler, "goals", goals)
        steps = np.where(steps > 0, steps, replay.steps_left(batch.rows)).clip(max=ahead)
        later = replay.observation(replay.shift(batch.rows, steps), self._on_device)
        found = GoalSet(inputs(seen, goals), inputs(later, goals))
        if ahead > 1 and isinstance(link := self._level.task, Link):
            found.waypoint_inputs = inputs(seen, later.achieved_goal)
            found.waypoint = self._tensor(link.action(seen, later.achieved_goal))
        return found

    def _mask(self, seen: Observation) -> torch.Tensor | None:
        return self._tensor(seen.mask) if self._level.spec.actions.masked else None

    def _tensor(self, array: Array, dtype: type | None = None) -> torch.Tensor:
        return as_tensor(np.asarray(array, dtype), self._level.device)


def _shaped_like(own: Batch, other: Batch) -> Batch:
    """Rows of a source, with stand-ins for what only experience has."""
    blank = own[np.zeros(len(other), int)]
    extras = {key: np.zeros_like(value) for key, value in blank.extras.items()}
    return other.replace(info=blank.info, extras=extras, rows=np.full(len(other), -1))
