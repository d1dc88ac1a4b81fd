"""Joining loss terms to their learners, and choosing which updates are captured."""

import functools
import itertools
import logging

from hrl.agent.level import Level
from hrl.capture.graphs import COMPILE_FROM, Graphs
from hrl.capture.launches import Launches
from hrl.core.errors import InputError, unknown
from hrl.core.train_batch import TrainBatch
from hrl.learn import precision
from hrl.learn.driver import Update
from hrl.learn.loss import Scalars, losses_of
from hrl.roles import Learner, LossTerm

log = logging.getLogger("hrl")


def loss_names(learner: Learner) -> set[str]:
    return {name for loss in losses_of(type(learner)) for name in loss.names}


def learner_of(term: LossTerm, level: Level) -> Learner | None:
    """The first at its level with the loss that it joins, or None if a module applies it itself."""
    learners = sorted(level.filling(Learner), key=lambda x: x is not level.get("learner"))
    for learner in learners:
        if term.joins in loss_names(learner):
            return learner
    if any(term in found for found in level.needs.values()):
        return None
    names = {name for learner in learners for name in loss_names(learner)}
    other = f" Its `joins` is an {unknown('loss', term.joins, names)}" if names else ""
    raise InputError(
        f"{term} adds to the {term.joins}'s loss, but {level.policy} has no {term.joins}.{other} "
        f"Or set {level.path}.losses=null."
    )


def updater(level: Level, learner: Learner) -> Update:
    """The function that makes one of a learner's updates."""
    wanted = level.config.graphs
    if level.config.network.memory:  # the shapes of sequences vary
        wanted = False
    if not losses_of(type(learner)):
        return _hand_written(learner) if wanted else _plain(level, learner)
    if wanted is None:  # on a CPU, convolutions gain nothing
        wanted = level.device.type != "cpu" or not level.features.has_images
    driver = learner._driver
    if level.precision == "bf16":
        driver.forward = functools.partial(precision.bf16, level.device)
    terms = [term for term in level.filling(LossTerm) if learner_of(term, level) is learner]

    def capture(work: Update) -> Update:
        return Graphs(
            work,
            learner.generator,
            lambda: driver.due,
            name=str(learner),
            count=(lambda: learner.gradient_steps) if level.config.compile else None,
            compiled=lambda: vars(learner).setdefault("_compiled", []),
            audited=driver.has_users_code,
            on_fallback=driver.give_up_capture,
            generators=[term.generator for term in terms],
        ).update

    driver.attach(terms, capture if wanted and learner.pure else None)
    return learner.update if driver.captured else _plain(level, learner)


def launcher(level: Level, learner: Learner) -> Launches | None:
    """After `updater`: on a GPU, what makes several captured updates at once, if it can be done."""
    if not level.on_gpu or type(learner).update is not Learner.update or learner.has_schedule:
        return None
    driver = learner._driver
    generators = [x.generator for x in (learner, *driver.terms)]
    return Launches(driver, generators) if driver.captured else None


def _plain(level: Level, learner: Learner) -> Update:
    """`learner.update`, which says why it is not captured once a run is long enough to feel it."""
    if level.config.graphs is False:
        return learner.update
    if level.config.network.memory:
        why = "it has a memory, and sequences vary in shape"
    elif not losses_of(type(learner)):
        why = "it declares no loss with @hrl.loss"
    elif not learner.pure:
        why = "its losses need Python on every update"
    else:
        why = "on a CPU, convolutions would gain nothing"
    calls, said = itertools.count(1), False

    def update(batch: TrainBatch) -> Scalars:
        nonlocal said
        if not said and getattr(learner, "gradient_steps", next(calls)) >= COMPILE_FROM:
            said = True
            log.info("%s: updates are not captured or compiled, since %s.", learner, why)
        return learner.update(batch)

    return update


def _hand_written(learner: Learner) -> Update:
    """Such an update may do anything, so it is captured only if `graphs` is set."""
    graphs = functools.partial(Graphs, generator=learner.generator, name=str(learner))
    learner.capture_steps(lambda step: graphs(step).update)
    if not learner.request.single_rows:
        return learner.update
    return graphs(learner.update, next_kind=learner.next_update, replayed=learner.replayed).update
