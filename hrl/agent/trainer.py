"""The learning half of a level: when updates are due, and the way of a sample to its learner."""

import math
from collections.abc import Mapping

import numpy as np
import torch

from hrl.agent.level import Level
from hrl.core.batch import Batch, LeadIn, Observation, Request, TrainBatch, concatenate
from hrl.core.errors import InputError, RunError
from hrl.core.roles import Learner, Link, Prioritizer, Source, Stage
from hrl.core.spaces import Array
from hrl.core.state import Stateful
from hrl.data.sampler import Sampler, Sequences
from hrl.ops.moments import Means

MAX_ROWS, MAX_ENTRIES = 2**14, 2**24
"""The most rows, and inputs in all, that are sampled in one call."""
LONGEST_EPISODE = 20_000
WORST_SHARE = 0.9
"""A window's error mixes its largest with its mean, as in R2D2 (Kapturowski et al. 2019)."""


def require_finite(culprit: object, what: str, values: Array) -> None:
    if not np.isfinite(values).all():
        raise RunError(f"{culprit} gave NaN or infinity in its {what}.")


class Trainer(Stateful):
    """Gives each learner of a level its updates, by the count of that level's transitions."""

    unsaved = ("_samplers", "_learners", "_stages")

    def __init__(self, level: Level) -> None:
        self._level = level
        self._learners: list[Learner] = [] if level.replay is None else level.filling(Learner)
        self._stages: list[Stage] = level.listed("stages")
        self.restart()
        self.logged = Means()
        self._samplers = {learner: self._sampler_for(learner) for learner in self._learners}

    def restart(self) -> None:
        self.updates = {learner.path: 0 for learner in self._learners}
        self.read: dict[str, tuple[int, Array]] = {}
        """Where each learner's last rollout ended: the level's steps, and the write heads."""

    def catch_up(self, steps: int, only_on_policy: bool) -> None:
        for learner in self._learners:
            if (request := learner.request).rollout:
                self._update_on_rollout(learner, steps)
            elif not only_on_policy:
                wanted = math.floor((steps - request.start) * request.updates_per_step + 1e-9)
                self._update_on_samples(learner, wanted - self.updates[learner.path])

    def sample(self, learner: Learner, count: int) -> TrainBatch:
        request = learner.request
        sources: list[Source] = self._level.listed("sources") if self._is_main(learner) else []
        if not (shares := {source: source.share for source in sources if source.share}):
            return self._prepared(
                self._samplers[learner].sample(count, request, learner.rng), request
            )
        if sum(shares.values()) > 1:
            raise InputError(f"{self._level.path}.sources: their shares add up to more than 1.")
        counts = {source: int(share * count) for source, share in shares.items()}
        own = self._samplers[learner].sample(
            max(count - sum(counts.values()), 1), request, learner.rng
        )
        parts = [own, *(_shaped_like(own, x.sample(n, request)) for x, n in counts.items() if n)]
        return self._prepared(concatenate(parts)[learner.rng.permutation(count)], request)

    def sample_windows(self, learner: Learner) -> tuple[TrainBatch, Sequences]:
        level, request = self._level, learner.request
        assert level.replay is not None
        found, memory = self._samplers[learner].windows(request, learner.rng), None
        if found.origins is not None and "memory" in found.batch.extras:
            stored = level.replay.read("extras/memory", found.origins)
            memory = torch.as_tensor(stored, device=level.device)
        lead_in = LeadIn(level.inputs(*found.lead_in), found.lead_lengths, memory)
        batch = self._prepared(found.batch, request)
        return batch.replace(continues=found.continues, lead_in=lead_in), found

    def _is_main(self, learner: Learner) -> bool:
        return learner is self._level.get("learner")

    def _priorities_for(self, learner: Learner) -> Prioritizer | None:
        return self._level.get("priorities") if self._is_main(learner) else None

    def _sampler_for(self, learner: Learner) -> Sampler:
        level, priorities = self._level, self._priorities_for(learner)
        assert level.replay is not None
        if learner.request.raw:
            return Sampler(level.replay, level.task, None)
        # With no value to bootstrap from, an option's return must run on past its command.
        runs_on = learner.request.whole_episodes and level.features.behaviour is not None
        relabeler, hold_goal = level.get("relabel"), isinstance(level.task, Link) and not runs_on
        return Sampler(level.replay, level.task, relabeler, hold_goal, self._stages, priorities)

    def _update_on_samples(self, learner: Learner, due: int) -> None:
        request, priorities = learner.request, self._priorities_for(learner)
        most = min(MAX_ROWS, MAX_ENTRIES // max(self._level.inputs.size, 1))
        size, together = request.batch_size, request.replacement and request.windows is None
        while due > 0:
            count = min(due, max(most // size, 1)) if together else 1
            if request.windows is None:
                sample, found = self.sample(learner, count * size), None
            else:
                sample, found = self.sample_windows(learner)
            if priorities is not None:
                weights = priorities.weights(
                    np.asarray(sample.rows) if found is None else found.drawn
                )
                weights = weights if found is None else weights[found.owner]
                sample.weights = sample.reward.new_tensor(weights)
                sample.errors = torch.full_like(sample.reward, -1)
            parts = (
                [sample]
                if count == 1
                else [sample[i * size : (i + 1) * size] for i in range(count)]
            )
            self._add_up(learner, [learner.update(part) for part in parts])
            if priorities is not None:
                _report_errors(learner, priorities, sample, found)
            due -= count

    def _update_on_rollout(self, learner: Learner, steps: int) -> None:
        """A command that is still open has no row yet, and so joins the next rollout."""
        request, replay = learner.request, self._level.replay
        assert replay is not None
        last, since = self.read.get(learner.path) or (0, np.zeros_like(replay.head))
        end = replay.episode_start if request.whole_episodes else replay.head
        waiting = replay.head - end
        if waiting.max() >= (longest := min(replay.length - 1, LONGEST_EPISODE)):
            raise RunError(
                f"{learner} learns from whole episodes, and one has gone on for {longest:,} steps. "
                "End them sooner with the wrapper TimeLimit, or raise a small `capacity`."
            )
        if steps - last - waiting.sum() >= request.rollout:
            rows = replay.between(since, end)
            batch, continues = self._samplers[learner].rollout(rows, request.gamma)
            self.read[learner.path] = steps - int(waiting.sum()), end.copy()
            rollout = self._prepared(batch, request).replace(continues=continues)
            self._add_up(learner, [learner.update(rollout)])
            self._update_on_samples(learner, request.replays * (steps >= request.start))

    def _prepared(self, batch: Batch, request: Request) -> TrainBatch:
        level = self._level
        if (relabeler := level.get("relabel")) is not None:
            require_finite(relabeler, "goals", batch.goal)
            require_finite("the task's reward function", "relabelled rewards", batch.reward)
        for stage in () if request.raw else self._stages:
            batch = stage.process(batch)
            require_finite(stage, "rewards", batch.reward)

        def floats(array: Array) -> torch.Tensor:
            return torch.as_tensor(array, dtype=torch.float32, device=level.device)

        def mask(seen: Observation) -> torch.Tensor | None:
            masked = level.spec.actions.masked
            return torch.as_tensor(seen.mask, device=level.device) if masked else None

        action = batch.action
        if level.link is not None:
            action = level.link.action(batch.observation, action)
        return TrainBatch(
            inputs=level.inputs(batch.observation, batch.goal),
            action=torch.as_tensor(action, device=level.device),
            reward=floats(batch.reward),
            discount=floats(batch.discount),
            next_inputs=level.inputs(batch.next_observation, batch.next_goal),
            extras={k: torch.as_tensor(v, device=level.device) for k, v in batch.extras.items()},
            bounds=batch.bounds,
            mask=mask(batch.observation),
            next_mask=mask(batch.next_observation),
            rows=batch.rows,
            raw=batch if request.raw else None,
        )

    def _add_up(self, learner: Learner, results: list[Mapping[str, torch.Tensor]]) -> None:
        self.updates[learner.path] += len(results)
        named = [(name, value) for result in results for name, value in result.items()]
        if not named:
            return
        with torch.no_grad():  # one transfer from the device for all these updates
            device = self._level.device
            values = torch.stack([torch.as_tensor(v, device=device) for _, v in named]).tolist()
        prefix = "" if self._is_main(learner) else f"{learner.config.type_name}/"
        for (name, _), value in zip(named, values, strict=True):
            if not math.isfinite(value):
                terms = [t for t in self._level.listed("losses") if t.config.type_name == name]
                raise RunError(f"{(terms or [learner])[0]} gave NaN or infinity as {name}.")
            self.logged.add(prefix + name, value)


def _shaped_like(own: Batch, other: Batch) -> Batch:
    """Rows of a source, with zeros for what only experience has."""
    blank = own[np.zeros(len(other), int)]
    extras = {key: np.zeros_like(value) for key, value in blank.extras.items()}
    return other.replace(info=blank.info, extras=extras, rows=np.full(len(other), -1))


def _report_errors(
    learner: Learner, priorities: Prioritizer, sample: TrainBatch, found: Sequences | None
) -> None:
    assert sample.errors is not None
    if ((errors := sample.errors.cpu().numpy()) < 0).any():
        raise learner.refuse(
            f"reports no errors to {priorities}. Take its loss with `batch.critic_loss`, or remove "
            "the priorities."
        )
    if found is not None:
        owner, worst = found.owner, np.zeros(len(found.drawn))
        np.maximum.at(worst, owner, errors)
        mean = np.bincount(owner, errors)[owner] / np.bincount(owner)[owner]
        errors = WORST_SHARE * worst[owner] + (1 - WORST_SHARE) * mean
    priorities.reprioritize(np.asarray(sample.rows), errors)
