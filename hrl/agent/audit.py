"""Finding modules that would do nothing, or would not do what their user expects."""

import bisect
from collections.abc import Iterator
from typing import Any

import optree
from torch import nn

from hrl import roles
from hrl.agent.agent import Agent
from hrl.agent.level import Level
from hrl.core.errors import InputError
from hrl.core.module import Module
from hrl.learn.driver import parameters_of
from hrl.learn.loss import losses_of

CALLED_ANYWHERE = (roles.Observer, roles.Transform, roles.Learner, roles.Evaluator, roles.LossTerm)
"""The agent calls these roles in any slot. Any other needs its own slot, or a module to call it."""
SLOTS: dict[type, str] = {
    roles.Policy: "policy", roles.Normalizer: "normalizer", roles.Relabeler: "relabel",
    roles.GoalSelector: "goals", roles.GoalSpace: "goal_space", roles.Prioritizer: "priorities",
    roles.Source: "sources", roles.Stage: "stages", roles.Explorer: "explore",
    roles.Phase: "phases", roles.Optimizer: "optimizer", roles.StepHook: "after_step",
}  # fmt: skip


def refuse_mistakes(agent: Agent, steps: int) -> None:
    """Refuse a new run of `steps` steps that would not train the method that its config names.

    A stored run is not refused, so that it can be resumed. `idle_modules` warns instead.
    """
    for level, slot, module, is_used in _learning_modules(agent):
        if mistake := _misplaced(level, slot, module, is_used):
            raise InputError(f"{module} {mistake}")
        if (drift := _drifts(level, module)) and module.request.start < steps:
            raise InputError(f"{module} {drift}")


def idle_modules(agent: Agent, offline: bool = False) -> Iterator[str]:
    """Yield a notice for each module that nothing calls, or whose work nothing reads.

    An `offline` run never trains in its env.
    """
    if offline and (selector := agent.level.get("goals")) is not None:
        yield (
            f"{selector} does nothing on a dataset alone, since it chooses the goals of training "
            "episodes. Set data.offline_steps to go on in the env, or remove it."
        )
    for level in (each.level for each in agent.levels()):
        if level.config.frozen and not level.config.load and level.policy is level.get("learner"):
            yield (
                f"{level.policy} is frozen with the random weights that it starts from. Set "
                f"{level.path}.load=RUN, or {level.path}.frozen=false."
            )
    for level, slot, module, is_used in _learning_modules(agent):
        reason = _misplaced(level, slot, module, is_used) or _drifts(level, module)
        if reason := reason or _unused(level, slot, module, is_used) or _untrained(module):
            yield f"{module} {reason}"


def never_updated(agent: Agent) -> Iterator[str]:
    """At the end of a run, yield a notice for each learner whose first update was never due."""
    for each in agent.levels():
        for learner in each.trainer.loaders:
            if not each.trainer.updates[learner.path] and not each.level.get("phases"):
                request = learner.request
                first = bisect.bisect_left(range(2**40), 1, key=request.updates_by)
                key, due = ("rollout", request.rollout) if request.rollout else ("start", first)
                which = " from finished episodes" * request.whole_episodes
                yield (
                    f"{learner} made no update: its level stored {each.steps:,} decisions, and it "
                    f"waits for {due:,}{which}. Lower its `{key}`, or train for longer."
                )


def _learning_modules(agent: Agent) -> Iterator[tuple[Level, str, Any, bool]]:
    """Yield each module of the levels that learn: level, slot, module and whether another uses it.

    A module is used if another has asked for it, and keeps it or one of its methods.
    """
    levels, used = [each.level for each in agent.levels()], set()
    for asker, found in (pair for level in levels for pair in level.needs.items()):
        attributes: Any = [*vars(asker).values()]
        kept = {id(getattr(x, "__self__", x)) for x in optree.tree_leaves(attributes)}
        used |= kept & {*map(id, found)}
    for level in (level for level in levels if not level.config.frozen):
        for slot, module in level.modules.items():
            yield level, slot.partition(".")[0], module, id(module) in used


def _misplaced(level: Level, slot: str, module: Module, is_used: bool) -> str | None:
    """Return why a module cannot do its job where it is."""
    if slot in ("stages", "relabel") and not _readers(level):
        return "changes a learner's samples, and its level has no learner. Move it, or remove it."
    for role, home in SLOTS.items() if slot == "modules" and not is_used else ():
        learns_alongside = role is roles.Policy and isinstance(module, roles.Learner)
        if isinstance(module, role) and not learns_alongside:
            name = role.__name__
            return f"is a {name}, which does nothing there. Move it to {level.path}.{home}."
    return None


def _drifts(level: Level, module: Module) -> str | None:
    """Return the problem if `module` is a goal space that learns above a frozen learner."""
    below = level.below
    if module is not level.get("goal_space") or not isinstance(module, roles.Learner):
        return None
    if not (below and below.config.frozen and below.config.learner and below.task.drifts):
        return None
    return (
        "goes on learning, so the frozen level below would see its goals change. Set "
        f"{below.path}.frozen=false, or keep the space fixed with a `start` above `steps`."
    )


def _unused(level: Level, slot: str, module: Module, is_used: bool) -> str | None:
    """Return why a module seems to have no effect, although that may be intended."""
    if getattr(module, "needs_dataset", False) and not level.dataset.slots:
        return "does nothing in a run with no dataset. Add dataset=PATH, or remove it."
    if slot == "stages" and not any(learner.reads_rewards for learner in _readers(level)):
        return f"does nothing through rewards, which {_readers(level)[0]} never reads."
    if slot != "modules" or is_used:
        return None
    if isinstance(module, roles.Policy):
        return f"learns there, but does not act. Move it to {level.path}.learner for that."
    waits_for_calls = any(isinstance(module, x) for x in roles.ROLES if x not in CALLED_ANYWHERE)
    hooks = (getattr(type(module), x) is not getattr(Module, x) for x in ("metrics", "picture"))
    if waits_for_calls or not (isinstance(module, CALLED_ANYWHERE) or any(hooks)):
        return "does nothing: no module asks for it, or all use an earlier one. Remove it."
    return None


def _readers(level: Level) -> list[roles.Learner]:
    """Return the learners whose batches are relabelled and pass through the stages."""
    return [x for x in level.filling(roles.Learner) if not x.request.raw]


def _untrained(module: Module) -> str | None:
    """Name a network that no loss trains. That cannot be known of a hand-written `update`."""
    if isinstance(module, roles.Learner) and type(module).update is roles.Learner.update:
        names = [name for loss in losses_of(type(module)) for name in module._driver.trained(loss)]
    elif isinstance(module, roles.LossTerm) and not isinstance(module, roles.Learner):
        names = []
    else:
        return None
    trained = set(parameters_of(module, [*names, *getattr(module, "trains", ())]))
    for name, value in vars(module).items():
        weights = value.parameters() if isinstance(value, nn.Module) else ()
        if any(x.requires_grad and x not in trained for x in weights):
            return (
                f"has the network `{name}`, which no loss trains. Name it in `trains`, or freeze "
                "it with requires_grad_(False)."
            )
    return None
