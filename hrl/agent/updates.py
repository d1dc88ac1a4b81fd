"""How each learner's updates run: in plain PyTorch, from a recording, or several at once."""

import contextlib
import functools
import logging
from collections.abc import Iterator
from typing import Any

from torch import Tensor

from hrl.agent.level import Level
from hrl.capture.graphs import COMPILE_FROM, Graphs
from hrl.capture.launches import MAX_UPDATES, Launches
from hrl.core.errors import InputError, unknown
from hrl.core.state import Service
from hrl.core.train_batch import TrainBatch
from hrl.learn import precision
from hrl.learn.loss import Scalars, losses_of
from hrl.roles import Learner, LossTerm

log = logging.getLogger("hrl")


def learner_of(term: LossTerm, level: Level) -> Learner | None:
    """Return the learner whose loss a term joins, or None if some module applies the term."""
    names = {
        learner: {name for loss in losses_of(learner.__class__) for name in loss.names}
        for learner in sorted(level.filling(Learner), key=lambda x: x is not level.get("learner"))
    }
    for learner, losses in names.items():
        if term.joins in losses:
            return learner
    if any(term in found for found in level.needs.values()):
        return None
    known = set().union(*names.values())
    other = f" Its `joins` is an {unknown('loss', term.joins, known)}" if known else ""
    raise InputError(
        f"{term} adds to the {term.joins}'s loss, but {level.policy} has no {term.joins}.{other} "
        f"Or set {level.path}.losses=null."
    )


class Updater(Service):
    """Makes one learner's updates in the fastest way that gives plain PyTorch's result."""

    def __init__(self, level: Level, learner: Learner) -> None:
        self._learner, self._driver = learner, learner._driver
        self._tf32 = level.precision == "tf32"
        self._why_plain, self._reported = _why_plain(level, learner), ""
        self._updates = 0
        self.graphs: Graphs | None = None
        self.launches: Launches | None = None
        if level.precision == "bf16":
            self._driver.autocast = functools.partial(precision.bf16, level.device)
        if self._driver.losses:
            terms = level.filling(LossTerm)
            self._driver.terms = [term for term in terms if learner_of(term, level) is learner]
        if learner is level.get("learner"):
            self._driver.attach(level.get("optimizer"), level.listed("after_step"))
        self._driver.build()
        if self._why_plain is None:
            self.graphs = Graphs(self._driver, level.config.compile)
            self._driver.run = self.graphs.update
            if level.on_gpu:
                self.launches = Launches(self._driver, self.graphs)
            else:
                self._driver.replay_many = self.graphs.replay_many

    @property
    def status(self) -> str:
        """Whether the updates are compiled, and if not, why."""
        return self.graphs.status if self.graphs else f"not compiled, since {self._why_plain}"

    def report(self) -> str:
        """Return the status, and log it unless it is the one that was logged last."""
        if (status := self.status) != self._reported:
            self._reported = status
            log.info("%s: updates are %s.", self._learner, status)
        return status

    def update(self, sample: TrainBatch, size: int, batches: range) -> list[Any]:
        """Make an update on each of these batches of `size` rows. Return the scalars of each."""
        is_usual = getattr(self._learner.update, "__func__", None) is Learner.update
        results: list[Any] = self._driver.replayed(sample, size, batches) if is_usual else []
        if rest := batches[len(results) :]:
            with precision.tf32() if self._tf32 else contextlib.nullcontext(), self._mode():
                for first in rest[::MAX_UPDATES]:
                    part = sample.part(size, range(first, min(first + MAX_UPDATES, rest.stop)))
                    together = self.launches and self.launches.update(part, size)
                    results += together or map(self._update_once, _split(part, size))
            self._updates += len(rest)
            if getattr(self._learner, "gradient_steps", self._updates) > COMPILE_FROM:
                self.report()
        return results

    def _update_once(self, batch: TrainBatch) -> Scalars:
        try:
            scalars = self._learner.update(batch) or {}
        except ValueError as error:
            if "more than 1 value per channel" not in str(error):
                raise
            raise self._learner.refuse(
                "has BatchNorm, which cannot train on a batch of one. Raise its `batch_size` or "
                "`rollout`, or use LayerNorm."
            ) from error
        for name, value in scalars.items():
            if isinstance(value, Tensor) and value.numel() != 1:
                raise self._learner.refuse(f"must log one number as `{name}`. Take the mean.")
        return scalars

    @contextlib.contextmanager
    def _mode(self) -> Iterator[None]:
        """Run a user's whole `update` in train mode. In hrl's own, only `descend` needs that."""
        if getattr(self._learner.update, "__module__", "").startswith("hrl."):
            yield
            return
        self._driver.refresh()
        with self._driver.modes.training():
            yield


def _why_plain(level: Level, learner: Learner) -> str | None:
    """Return why a learner's updates are not even recorded, or None if they are."""
    if level.config.graphs is False:
        return f"{level.path}.graphs is false"
    if level.config.network.memory:
        return "it has a memory, and sequences vary in shape"
    if not losses_of(type(learner)):
        return "it declares no loss with @hrl.loss"
    if not learner.pure:
        return "its losses need Python on every update"
    if level.config.graphs is None and level.device.type == "cpu" and level.features.has_images:
        return "on a CPU, convolutions would gain nothing"
    return None


def _split(sample: TrainBatch, size: int) -> list[TrainBatch]:
    return [sample] if len(sample.reward) <= size else sample.split(size)
