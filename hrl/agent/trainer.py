"""The schedule of updates for the learners of one level."""

import math

import numpy as np
import torch

from hrl.agent.level import Level
from hrl.agent.loader import Loader
from hrl.agent.prefetch import Prefetch
from hrl.agent.updates import Updater
from hrl.capture.graphs import COMPILE_FROM
from hrl.core.errors import RunError
from hrl.core.spaces import Array
from hrl.core.state import Stateful
from hrl.core.stopwatch import Stopwatch
from hrl.core.train_batch import TrainBatch
from hrl.ops.moments import Means
from hrl.roles import Learner

MAX_ROWS, MAX_ENTRIES = 2**14, 2**24
"""The most rows, and the most input entries in total, that one call samples."""
LONGEST_EPISODE = 20_000


class Trainer(Stateful):
    """Gives each learner of a level its updates, by the count of that level's transitions."""

    unsaved = ("loaders", "updaters", "_unread")

    def __init__(self, level: Level) -> None:
        self._level, self.stopwatch = level, Stopwatch()
        self.loaders: dict[Learner, Loader] = {}
        if level.replay is not None:
            self.loaders = {x: Loader(level, level.replay, x) for x in level.filling(Learner)}
        self.restart()
        self.logged = Means()

    def restart(self) -> None:
        self.updates = {learner.path: 0 for learner in self.loaders}
        self.updaters = {x: Updater(self._level, x) for x in self.loaders}
        self._unread: list[tuple[Learner, str, torch.Tensor]] = []
        """The scalars of the latest updates, which are still on the device."""
        self.prefetched = {
            x.path: Prefetch(
                loader, x.request.batch_size, self._level.inputs.size, self._level.device
            )
            for x, loader in self.loaders.items()
            if x.request.replacement and x.request.single_rows
        }
        self.offline = 0
        """How many of each learner's updates were made on the dataset alone."""
        self.read: dict[str, tuple[int, Array]] = {}
        """Where each learner's last rollout ended: the level's steps, and the write heads."""

    def catch_up(self, steps: int, only_on_policy: bool) -> None:
        for prefetch in self.prefetched.values():  # the offline steps are over
            prefetch.waiting.clear()
        for learner in self.loaders:
            if (request := learner.request).rollout:
                self._update_on_rollout(learner, steps)
            elif not only_on_policy:
                made = self.updates[learner.path] - self.offline
                self._update_on_samples(learner, request.updates_by(steps) - made)
        self.read_scalars()

    def until_rollout(self, steps: int) -> float:
        """Return how many more transitions the level stores before a rollout can be due."""
        ends = [
            self.read.get(x.path, (0,))[0] + x.request.rollout
            for x in self.loaders
            if x.request.rollout
        ]
        return min(ends, default=math.inf) - steps

    def update_offline(self, count: int) -> None:
        """Make `count` updates of each learner in turn. Call `read_scalars` afterwards."""
        self.offline += count
        for learner, loader in self.loaders.items():
            end = self.updates[learner.path] + count
            while left := end - self.updates[learner.path]:
                if learner is self._level.cloned:
                    self._clone(learner)
                elif learner.path in self.prefetched:
                    batch = self.prefetched[learner.path].next(left)
                    self._learn(learner, batch, learner.request.batch_size)
                    loader.report(batch)
                else:
                    self._update_on_samples(learner, 1)

    def read_scalars(self) -> None:
        """Check and log the scalars of all updates since the last call, in one device copy."""
        named, self._unread = self._unread, []
        if not named:
            return
        with torch.no_grad():
            device = self._level.device
            scalars = [torch.as_tensor(x, device=device) for *_, x in named]
            values = torch.stack([x.reshape(()) if x.ndim else x for x in scalars]).tolist()
        main = self._level.get("learner")
        for (learner, name, _), value in zip(named, values, strict=True):
            if not math.isfinite(value):
                terms = [t for t in self._level.listed("losses") if t.config.type_name == name]
                raise RunError(f"{(terms or [learner])[0]} gave NaN or infinity as {name}.")
            self.logged.add(
                name if learner is main else f"{learner.config.type_name}/{name}", value
            )
        self.stopwatch.lap("updates")

    def _clone(self, learner: Learner) -> None:
        """Make one offline update of a `Cloner`."""
        if learner.request.rollout:
            self.updates[learner.path] += 1
        else:
            with learner._driver.skipping("actor"):
                self._update_on_samples(learner, 1)
        batch = self.loaders[learner].recorded(learner.request.batch_size)
        self._unread += [(learner, name, x) for name, x in learner._driver.clone(batch).items()]
        self.stopwatch.lap("updates")

    def _update_on_samples(self, learner: Learner, due: int) -> None:
        if due <= 0:
            return
        request, loader = learner.request, self.loaders[learner]
        if not request.single_rows:
            for _ in range(due):
                batch, owner = loader.windows()
                self._learn(learner, batch)
                loader.report(batch, owner)
            return
        size = request.batch_size
        most = min(MAX_ROWS, MAX_ENTRIES // (self._level.inputs.size or 1))
        at_once = max(most // size, 1) if request.replacement else 1
        for done in range(0, due, at_once):
            batch = loader.rows(rows := min(at_once, due - done) * size)
            self._learn(learner, batch, None if rows == size else size)
            loader.report(batch)

    def _update_on_rollout(self, learner: Learner, steps: int) -> None:
        """Update if a rollout is complete. A command that is still open joins the next one."""
        request, replay = learner.request, self._level.replay
        assert replay is not None
        last, since = self.read.get(learner.path) or (0, np.zeros_like(replay.head))
        if steps - last < request.rollout and not request.whole_episodes:
            return
        end = replay.episode_start if request.whole_episodes else replay.head
        waiting = replay.head - end
        if waiting.max() >= (longest := min(replay.length - 1, LONGEST_EPISODE)):
            raise RunError(
                f"{learner} learns from whole episodes, and one has gone on for {longest:,} steps. "
                "End them sooner with the wrapper TimeLimit, or raise a small `capacity`."
            )
        if steps - last - waiting.sum() >= request.rollout:
            lanes = slice(replay.actors)  # a dataset's lane is no part of a rollout
            rollout = self.loaders[learner].rollout(replay.between(since[lanes], end[lanes]))
            self.read[learner.path] = steps - int(waiting.sum()), end.copy()
            self._learn(learner, rollout)
            self._update_on_samples(learner, request.replays * (steps >= request.start))

    def _learn(self, learner: Learner, sample: TrainBatch, size: int | None = None) -> None:
        """Make an update on each `size` rows of a sample, or by default one on all of it."""
        self.stopwatch.lap("sampling")
        updater = self.updaters[learner]
        for scalars in updater.update(sample, size or len(sample.reward)):
            self.updates[learner.path] += 1
            self._unread += [(learner, name, value) for name, value in scalars.items()]
        if getattr(learner, "gradient_steps", self.updates[learner.path]) > COMPILE_FROM:
            updater.report()
        if not self._level.on_gpu or sample.errors is not None:  # no NaN may become a priority
            self.read_scalars()
        self.stopwatch.lap("updates")
