"""The path of a batch from replay to a learner, and of TD errors back to the priorities.

    draw -> relabel -> score -> stages -> encode

`Loader.rows` shows these steps in order. The trainer then gives the batch to the learner's losses.
"""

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
from hrl.core.train_batch import BurnIn, GoalSet, TrainBatch
from hrl.data.mixer import Mixer
from hrl.data.replay import Replay
from hrl.data.sampler import RowSampler, WindowSampler
from hrl.data.transitions import Transitions
from hrl.roles import Learner, Link, Normalizer, Prioritizer, Stage
from hrl.roles.value_bounds import process_within_bounds

MAX_ERROR_WEIGHT = 0.9
"""The priority of a window mixes its largest and its mean TD error, as in R2D2."""


def require_finite(culprit: object, what: str, values: Array) -> None:
    """Stop the run if `values` holds NaN or infinity, and name the module that produced them."""
    xp = namespace(values)
    if xp.count_nonzero(~xp.isfinite(values)):  # faster than `all` for a few values
        raise RunError(f"{culprit} gave NaN or infinity in its {what}.")


class Sampled(NamedTuple):
    """A summary of one sample for diagnostics. Each array is (rows, ...), on replay's device."""

    rows: Array
    goal: Array
    reward: Array
    """The reward after relabelling and before the stages. The later fields are after them."""
    staged_reward: Array
    discount: Array
    bounds: tuple[float, float] | None


class Loader(Service):
    """Makes the batches of one learner.

    A sample stays on replay's device, and moves to the host only for modules that need NumPy.
    Priorities and sources apply only to the level's main learner. A request with `raw` skips
    relabelling and the stages.
    """

    def __init__(self, level: Level, replay: Replay, learner: Learner) -> None:
        self._level, self._replay, self._learner = level, replay, learner
        is_main, raw = learner is level.get("learner"), learner.request.raw
        self._priorities: Prioritizer | None = level.get("priorities") if is_main else None
        self.has_priorities = self._priorities is not None
        self._stages: list[Stage] = [] if raw else level.listed("stages")
        self._relabeler = None if raw else level.get("relabel")
        may_change_goals = self._relabeler is not None or self._stages
        self._normalizer: Normalizer | None = level.get("normalizer") if may_change_goals else None
        self._keeps_raw = reads_raw(level, learner)
        self.latest: Sampled | None = None
        if not replay.columns:
            replay.device = replay_device(level, replay)
        # A learner that does not bootstrap needs an option's return to continue past its command.
        spans_commands = learner.request.whole_episodes and level.features.behaviour is not None
        commanded = isinstance(level.task, Link) and not (raw or spans_commands)
        transitions = Transitions(replay, level.task, commanded or bool(self._relabeler), raw)
        self._holds_goal = commanded or bool(self._relabeler)
        self._trains_encoder = is_main and level.features.encoder is not None
        # The encoder runs in each gradient step, so only code around the step needs it sooner.
        is_usual = type(learner).update is Learner.update
        waits = self._trains_encoder and is_usual and learner.descend.__module__.startswith("hrl.")
        self._inputs = level.inputs.unencoded if waits else level.inputs
        self._mixer = Mixer(replay, level.dataset.share, level.listed("sources") if is_main else ())
        self._rows = RowSampler(
            transitions, self._relabeler, self._stages, self._priorities, self._mixer
        )
        self._windows = WindowSampler(self._rows)

    def rows(self, count: int) -> TrainBatch:
        """Sample `count` transitions in random order. With chunked windows, each spans a chunk."""
        request, rng = self._learner.request, self._learner.rng
        if request.windows is not None and request.windows.chunked:
            return self._chunks(count)
        from_replay = self._mixer.replay_count(count)
        rows, goals = self._rows.pairs(from_replay, request, rng)  # draw and relabel
        batch = self._rows.score(rows, goals, request)
        batch = self._mixer.fill(batch, count, request, rng)  # from sources, such as a model
        batch = self._apply_stages(batch)
        return self._with_priorities(self._encode(batch))

    def windows(self) -> tuple[TrainBatch, Array]:
        """Sample one batch of windows. Also returns the index of each row's window, (rows,)."""
        request, memory = self._learner.request, None
        if request.single_rows:
            return self.rows(request.batch_size), np.arange(request.batch_size)
        found = self._windows.sample(request.batch_size, request, self._learner.rng)
        if found.origins is not None and "memory" in found.batch.extras:
            memory = self._tensor(self._replay.read("extras/memory", found.origins))
        batch, owner = self._encode(self._apply_stages(found.batch)), move(found.owner, None)
        batch.continues, lengths = move(found.continues, None), move(found.lead_lengths, None)
        batch.lead_in = BurnIn(self._level.inputs(*found.lead_in), lengths, memory)
        return self._with_priorities(batch, move(found.drawn, None)[owner]), owner

    def rollout(self, rows: Array) -> TrainBatch:
        """Read the transitions at `rows` of replay, in that order."""
        batch, continues = self._rows.transitions.rollout(rows, self._learner.request.gamma)
        return self._encode(self._apply_stages(batch)).replace(continues=move(continues, None))

    def recorded(self, count: int) -> TrainBatch:
        """Sample `count` of the dataset's transitions, with no relabelling and no stages."""
        rows = self._replay.draw(count, self._learner.rng, True, self._replay.device)
        return self._encode(self._rows.transitions.single(rows, None, self._learner.request.gamma))

    def report(self, batch: TrainBatch, owner: Array | None = None) -> None:
        """Update the priorities from the TD errors that the learner left in `batch`."""
        if self._priorities is None or batch.errors is None:
            return
        if ((errors := batch.errors.cpu().numpy()) < 0).any():
            raise self._learner.refuse(
                f"reports no errors to {self._priorities}. Compute its loss with "
                "`batch.critic_loss`, or remove the priorities."
            )
        if owner is not None:
            np.maximum.at(worst := np.zeros(owner.max() + 1), owner, errors)
            mean = np.bincount(owner, errors)[owner] / np.bincount(owner)[owner]
            errors = MAX_ERROR_WEIGHT * worst[owner] + (1 - MAX_ERROR_WEIGHT) * mean
        self._priorities.reprioritize(np.asarray(batch.rows), errors)

    def _with_priorities(self, batch: TrainBatch, drawn: Array | None = None) -> TrainBatch:
        """Add importance weights. In a window, `drawn` has the row whose priority applies."""
        if self._priorities is not None:
            weights = self._priorities.weights(np.asarray(batch.rows) if drawn is None else drawn)
            batch.weights = batch.reward.new_tensor(weights)
            batch.errors = torch.full_like(batch.reward, -1)
        return batch

    def _apply_stages(self, batch: Batch) -> Batch:
        """Run the stages in order. The sample moves to the host at the first that needs NumPy."""
        if self._relabeler is not None:
            require_finite(self._relabeler, "goals", batch.goal)
            require_finite("the task's reward function", "relabelled rewards", batch.reward)
        drawn = batch.rows, batch.goal, copy(batch.reward) if self._stages else batch.reward
        for stage in self._stages:
            if self._replay.device is not None and not is_marked(stage.process):
                batch = move_all(batch, None)
            batch = process_within_bounds(stage, batch)
            require_finite(stage, "rewards", batch.reward)
        self.latest = Sampled(*drawn, batch.reward, batch.discount, batch.bounds)
        return batch

    def _encode(self, batch: Batch) -> TrainBatch:
        """Turn raw transitions into normalised tensors on the learner's device."""
        level, replay, request, raw = self._level, self._replay, self._learner.request, batch
        if replay.device is not None:
            raw = move_all(batch, None) if self._keeps_raw else raw
            batch = move_all(batch, replay.device)
        seen, rows = batch.observation, batch.rows
        sets = {name: self._goals(name, rows) for name in request.goals}
        if self._normalizer is not None:
            goals = [batch.goal, *(x for x, _ in sets.values())]
            call(self._normalizer.observe_sample, replay.device, seen, goals)
        later = {name: self._later(rows, sets[name][1], n) for name, n in request.goals.items()}
        return TrainBatch(
            inputs=self._inputs(seen, batch.goal),
            action=self._action(seen, batch.action),
            reward=self._tensor(cast(batch.reward, "float32")),
            discount=self._tensor(cast(batch.discount, "float32")),
            next_inputs=self._inputs(batch.next_observation, batch.next_goal),
            extras={name: self._tensor(value) for name, value in batch.extras.items()},
            bounds=batch.bounds,
            mask=self._mask(seen),
            next_mask=self._mask(batch.next_observation),
            rows=move(rows, None),
            raw=raw if self._keeps_raw else None,
            sets={
                x: self._goal_set(seen, sets[x][0], later[x], n) for x, n in request.goals.items()
            },
            images=self._images(batch, sets, later) if self._trains_encoder else {},
            from_dataset=self._tensor(replay.in_dataset(rows)) if level.dataset.slots else None,
        )

    def _chunks(self, count: int) -> TrainBatch:
        replay, learner = self._replay, self._learner
        sample, slots, counted = self._windows.chunks(count, learner.request, learner.rng)
        batch, steps = self._encode(self._apply_stages(sample)), slots.reshape(-1)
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
        return self._with_priorities(batch)

    def _goals(self, name: str, rows: Array) -> tuple[Array, Array]:
        assert self._relabeler is not None
        goals, steps = call(self._relabeler.goal_set, self._replay.device, name, rows)
        require_finite(self._relabeler, "goals", goals)
        return goals, steps

    def _images(
        self, batch: Batch, sets: dict[str, tuple[Array, Array]], later: dict[str, Observation]
    ) -> dict[str, torch.Tensor]:
        """Name each distinct observation and goal of a batch, for `SharedEncoder.encode`."""
        request = self._learner.request
        named = {"now": batch.observation, "next": batch.next_observation, "goal": batch.goal}
        named |= {} if self._holds_goal else {"next_goal": batch.next_goal}
        for name, ahead in request.goals.items():
            named[f"{name}.goal"] = sets[name][0]
            if ahead > 1 or request.n_step > 1 or request.windows:
                named[f"{name}.later"] = later[name]
        return self._level.inputs.images(named)  # type: ignore[arg-type]

    def _later(self, rows: Array, steps: Array, ahead: int) -> Observation:
        """The observations `ahead` of these rows, or at a goal that is `steps` away if sooner."""
        replay = self._replay
        steps = namespace(steps).where(steps > 0, steps, replay.steps_left(rows))
        return replay.observation(replay.shift(rows, at_most(steps, ahead)))

    def _goal_set(self, seen: Observation, goals: Array, later: Observation, ahead: int) -> GoalSet:
        replay, inputs = self._replay, self._inputs
        found = GoalSet(inputs(seen, goals), inputs(later, goals))
        if ahead > 1 and isinstance(link := self._level.task, Link):
            found.waypoint_inputs = inputs(seen, later.achieved_goal)
            found.waypoint = self._tensor(
                call(link.action, replay.device, seen, later.achieved_goal)
            )
        return found

    def _action(self, seen: Observation, stored: Any) -> torch.Tensor:
        """Convert stored actions. Above a link they are commands, which the link maps back."""
        if (link := self._level.link) is not None:
            stored = call(link.action, self._replay.device, seen, stored)
        return self._tensor(stored)

    def _mask(self, seen: Observation) -> torch.Tensor | None:
        return self._tensor(seen.mask) if self._level.spec.actions.masked else None

    def _tensor(self, array: Any) -> torch.Tensor:
        return as_tensor(array, self._level.device)
