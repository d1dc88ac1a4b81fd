"""The schedule of updates for the learners of one level."""

import math
import sys

import numpy as np
import torch

from hrl.agent.level import Level
from hrl.agent.loader import Loader
from hrl.agent.prefetch import Prefetch
from hrl.agent.updates import Updater
from hrl.core.errors import RunError
from hrl.core.spaces import Array
from hrl.core.state import Stateful
from hrl.core.stopwatch import Stopwatch
from hrl.core.train_batch import Request, TrainBatch
from hrl.ops.moments import Means
from hrl.roles import Learner

AHEAD = 0.01
"""Batches are drawn for up to this share of a learner's updates so far at once."""
LONGEST_EPISODE = 20_000


class Trainer(Stateful):
    """Gives each learner of a level its updates, by the count of that level's transitions."""

    unsaved = ("loaders", "updaters", "_unread", "_on_policy", "_main", "draws_ahead")
    optional_state = ("credit",)

    def __init__(self, level: Level) -> None:
        self._level, self.stopwatch = level, Stopwatch()
        self._main = f"{level.path}.learner"
        self.loaders: dict[Learner, Loader] = {}
        if level.replay is not None:
            self.loaders = {x: Loader(level, level.replay, x) for x in level.filling(Learner)}
        self.restart()
        self.logged = Means()
        self.draws_ahead = True
        """Whether batches may be drawn before the transitions that make their updates due."""

    def restart(self) -> None:
        self.updates = {learner.path: 0 for learner in self.loaders}
        self.updaters = {x: Updater(self._level, x) for x in self.loaders}
        self._unread: list[tuple[Learner, str, torch.Tensor]] = []
        """The scalars of the latest updates, which are still on the device."""
        self.prefetched = {
            x.path: Prefetch(loader, self._level.inputs.row_entries, self._level.device)
            for x, loader in self.loaders.items()
            if x.request.replacement and x.request.single_rows
        }
        self._on_policy = [x for x in self.loaders if x.request.rollout]
        self.offline = 0
        """How many of each learner's updates were made on the dataset alone."""
        self.credit: dict[str, int] = {}
        """How many more updates each learner made under earlier settings than these would give."""
        self.read: dict[str, tuple[int, Array]] = {}
        """Where each learner's last rollout ended: the level's steps, and the write heads."""

    def catch_up(self, steps: int, rollouts: bool = True, samples: bool = True) -> None:
        """Make the updates that are due after `steps` transitions, on rollouts and on samples."""
        for learner in self.loaders:
            if learner in self._on_policy:
                if rollouts:
                    self._update_on_rollout(learner, steps)
            elif samples:
                made, request = self._made(learner), learner.request
                if (due := request.updates_by(steps) - made) > 0:
                    self._update_on_samples(learner, request, due, int(AHEAD * made))
        self.read_scalars()

    def go_on_from(self, steps: int, updates: dict[str, int]) -> None:
        """Take over a level that has made `updates` in `steps` transitions, with none still due."""
        self.updates |= updates
        for learner in self.loaders:
            paid = max(learner.request.updates_by(steps), 0)
            self.credit[learner.path] = self.updates[learner.path] - paid
            if learner in self._on_policy and (replay := self._level.replay) is not None:
                self.read[learner.path] = steps, replay.head.copy()

    def until_rollout(self, steps: int) -> float:
        """Return how many more transitions the level makes before a rollout can be due."""
        ends = [self.read.get(x.path, (0,))[0] + x.request.rollout for x in self._on_policy]
        return min(ends) - steps if ends else math.inf

    def needs_rows(self, steps: int) -> bool:
        """Return whether the next updates would miss the rows that are not stored yet."""
        is_empty = self._level.replay is not None and not self._level.replay.columns
        return bool(steps and is_empty) or self.until_rollout(steps) <= 0

    def update_offline(self, count: int) -> None:
        """Make `count` updates of each learner in turn. Call `read_scalars` afterwards."""
        self.offline += count
        for learner in self.loaders:
            if learner is not self._level.cloned:
                self._update_on_samples(learner, learner.request, count, ahead=sys.maxsize)
                continue
            for _ in range(count):
                self._clone(learner)

    def read_scalars(self) -> None:
        """Check and log the scalars of all updates since the last call, in one device copy."""
        named, self._unread = self._unread, []
        if not named:
            return
        with torch.no_grad():
            device = self._level.device
            scalars = [torch.as_tensor(x, device=device) for *_, x in named]
            values = torch.stack([x.reshape(()) if x.ndim else x for x in scalars]).tolist()
        for (learner, name, _), value in zip(named, values, strict=True):
            self._log(learner, name, value)
        self.stopwatch.lap("updates")

    def _made(self, learner: Learner) -> int:
        """Return the number of updates that the level's transitions have paid for."""
        return self.updates[learner.path] - self.offline - self.credit.get(learner.path, 0)

    def _log(self, learner: Learner, name: str, value: float) -> None:
        if not math.isfinite(value):
            terms = [t for t in self._level.listed("losses") if t.config.type_name == name]
            raise RunError(f"{(terms or [learner])[0]} gave NaN or infinity as {name}.")
        is_main = learner.path == self._main
        self.logged.add(name if is_main else f"{learner.config.type_name}/{name}", value)

    def _clone(self, learner: Learner) -> None:
        """Make one offline update of a `Cloner`."""
        if learner.request.rollout:
            self.updates[learner.path] += 1
        else:
            with learner._driver.skipping("actor"):
                self._update_on_samples(learner, learner.request, 1)
        batch = self.loaders[learner].recorded(learner.request.batch_size)
        self._unread += [(learner, name, x) for name, x in learner._driver.clone(batch).items()]
        self.stopwatch.lap("updates")

    def _update_on_samples(
        self, learner: Learner, request: Request, due: int, ahead: int = 0
    ) -> None:
        """Make `due` updates. Where that saves time, batches are drawn for `ahead` of them."""
        loader, prefetch = self.loaders[learner], self.prefetched.get(learner.path)
        ahead *= self.draws_ahead and not loader.has_priorities
        while due > 0:
            if prefetch is None:
                batch, owner = loader.windows()
                self._learn(learner, batch)
                loader.report(batch, None if request.single_rows else owner)
                due -= 1
                continue
            sample, batches = prefetch.next(due, request.batch_size, ahead)
            self._learn(learner, sample, prefetch.size, batches)
            due -= len(batches)
            if not prefetch.waiting:
                loader.report(sample)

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
            self._update_on_samples(learner, request, request.replays * (steps >= request.start))

    def _learn(
        self, learner: Learner, sample: TrainBatch, size: int = 0, batches: range = range(1)
    ) -> None:
        """Make an update on each of these `batches` of `size` rows, or one on the whole sample."""
        self.stopwatch.lap("sampling")
        updater = self.updaters[learner]
        for scalars in updater.update(sample, size or len(sample.reward), batches):
            self.updates[learner.path] += 1
            for name, value in scalars.items():
                if type(value) is float:
                    self._log(learner, name, value)
                else:
                    self._unread.append((learner, name, value))
        if not self._level.on_gpu or sample.errors is not None:  # no NaN may become a priority
            self.read_scalars()
        self.stopwatch.lap("updates")
