"""The learning half of a level: when updates are due, and the way of a sample to its learner."""

import math
from collections.abc import Mapping

import numpy as np
import torch

from hrl.agent.level import Level
from hrl.core.batch import Batch, Request, TrainBatch
from hrl.core.errors import RunError
from hrl.core.roles import Learner, Link, Prioritizer, Stage
from hrl.core.spaces import Array
from hrl.core.state import Stateful
from hrl.data.sampler import Sampler
from hrl.ops.moments import Means

MAX_ROWS = 16_384
"""The most rows that are sampled in one call."""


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
            if learner.request.rollout:
                self._update_on_rollout(learner, steps)
            elif not only_on_policy:
                self._update_on_samples(learner, steps)

    def sample(self, learner: Learner, count: int) -> TrainBatch:
        request = learner.request
        batch = self._samplers[learner].sample(count, request.gamma, request.n_step, learner.rng)
        if (relabeler := self._level.get("relabel")) is not None:
            require_finite(relabeler, "goals", batch.goal)
            require_finite("the task's reward function", "relabelled rewards", batch.reward)
        return self._prepared(batch, request)

    def _priorities_for(self, learner: Learner) -> Prioritizer | None:
        return self._level.get("priorities") if learner is self._level.get("learner") else None

    def _sampler_for(self, learner: Learner) -> Sampler:
        level, priorities = self._level, self._priorities_for(learner)
        assert level.replay is not None
        if learner.request.raw:
            return Sampler(level.replay, level.task, None)
        relabeler, below_link = level.get("relabel"), isinstance(level.task, Link)
        return Sampler(level.replay, level.task, relabeler, below_link, self._stages, priorities)

    def _update_on_samples(self, learner: Learner, steps: int) -> None:
        request = learner.request
        size, priorities = request.batch_size, self._priorities_for(learner)
        wanted = math.floor((steps - request.start) * request.updates_per_step + 1e-9)
        while (due := wanted - self.updates[learner.path]) > 0:
            count = min(due, max(MAX_ROWS // size, 1))
            sample = self.sample(learner, count * size)
            rows, errors = np.asarray(sample.rows), torch.full_like(sample.reward, -1)
            if priorities is not None:
                sample.weights = errors.new_tensor(priorities.weights(rows))
                sample.errors = errors
            results = [learner.update(sample[i * size : (i + 1) * size]) for i in range(count)]
            self._add_up(learner, results)
            if priorities is not None:
                if ((reported := errors.cpu().numpy()) < 0).any():
                    raise learner.refuse(
                        f"reports no errors to {priorities}. Take its loss with "
                        "`batch.critic_loss`, or remove the priorities."
                    )
                priorities.reprioritize(rows, reported)

    def _update_on_rollout(self, learner: Learner, steps: int) -> None:
        """A command that is still open has no row yet, and so joins the next rollout."""
        request, replay = learner.request, self._level.replay
        assert replay is not None
        last, since = self.read.get(learner.path) or (0, np.zeros_like(replay.head))
        if steps - last >= request.rollout:
            batch, continues = self._samplers[learner].rollout(since, request.gamma)
            self.read[learner.path] = steps, replay.head.copy()
            rollout = self._prepared(batch, request).replace(continues=continues)
            self._add_up(learner, [learner.update(rollout)])

    def _prepared(self, batch: Batch, request: Request) -> TrainBatch:
        level = self._level
        for stage in () if request.raw else self._stages:
            batch = stage.process(batch)
            require_finite(stage, "rewards", batch.reward)

        def floats(array: Array) -> torch.Tensor:
            return torch.as_tensor(array, dtype=torch.float32, device=level.device)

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
        prefix = "" if learner is self._level.get("learner") else f"{learner.config.type_name}/"
        for (name, _), value in zip(named, values, strict=True):
            if not math.isfinite(value):
                terms = [t for t in self._level.listed("losses") if t.config.type_name == name]
                raise RunError(f"{(terms or [learner])[0]} gave NaN or infinity as {name}.")
            self.logged.add(prefix + name, value)
