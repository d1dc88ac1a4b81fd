"""Finding modules that were accepted and would do nothing, so that the user is told."""

import bisect
from collections.abc import Iterator

from torch import nn

from hrl import roles
from hrl.agent.agent import Agent
from hrl.agent.level import Level
from hrl.core.module import Module
from hrl.learn.loss import losses_of

CALLED_ANYWHERE = (roles.Observer, roles.Transform, roles.Learner, roles.Evaluator, roles.LossTerm)
"""The agent calls these roles in any slot. All others act in their own slot, or when asked."""
SLOTS: dict[type, str] = {
    roles.Policy: "policy", roles.Normalizer: "normalizer", roles.Relabeler: "relabel",
    roles.GoalSelector: "goals", roles.GoalSpace: "goal_space", roles.Prioritizer: "priorities",
    roles.Source: "sources", roles.Stage: "stages", roles.Explorer: "explore",
    roles.Phase: "phases", roles.Link: "link",
}  # fmt: skip


def idle_modules(agent: Agent, offline: bool = False) -> Iterator[str]:
    """A notice for each module that nothing would call, or whose work nothing would read.

    An `offline` run never trains in its env.
    """
    levels = [each.level for each in agent.levels()]
    if offline and (selector := agent.level.get("goals")) is not None:
        yield (
            f"{selector} does nothing on a dataset alone, since it chooses the goals of training "
            "episodes. Set data.offline_steps to go on in the env, or remove it."
        )
    for level in (level for level in levels if level.config.frozen and not level.config.load):
        if level.policy is level.get("learner"):
            yield (
                f"{level.policy} is frozen with the random weights that it starts from. Set "
                f"{level.path}.load=RUN, or {level.path}.frozen=false."
            )
    asked = {id(x) for level in levels for x in _asked_for(level)}
    for level in (level for level in levels if not level.config.frozen):
        for slot, module in level.modules.items():
            why = None if id(module) in asked else _uncalled(module, slot.partition(".")[0])
            if why := why or _unread(module, slot.partition(".")[0], level) or _untrained(module):
                yield f"{module} {why}"


def never_updated(agent: Agent) -> Iterator[str]:
    """At the end of a run: a notice for each learner whose first update was never due."""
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


def _asked_for(level: Level) -> Iterator[object]:
    """What modules keep of all that they found. Of several in a role, that may be one."""
    for asker, found in level.needs.items():
        kept = [x for y in vars(asker).values() for x in (y if type(y) is list else [y])]
        yield from (x for x in found if any(x is y for y in kept))


def _roles(module: object) -> tuple[type, ...]:
    """Those of its roles that do nothing unless they are called."""
    return tuple(x for x in roles.ROLES if isinstance(module, x) and x not in CALLED_ANYWHERE)


def _uncalled(module: Module, slot: str) -> str | None:
    if slot != "modules":
        return None
    for role in _roles(module):
        if home := SLOTS.get(role):
            level = module.path.rpartition(".modules")[0]
            home = "learner" if home == "policy" and isinstance(module, roles.Learner) else home
            return f"is a {role.__name__}, which does nothing there. Move it to {level}.{home}."
    hooks = (getattr(type(module), x) is not getattr(Module, x) for x in ("metrics", "picture"))
    if _roles(module) or not (isinstance(module, CALLED_ANYWHERE) or any(hooks)):
        return (
            "does nothing: no module asks for it, or those that do use an earlier one. Remove it."
        )
    return None


def _unread(module: Module, slot: str, level: Level) -> str | None:
    if getattr(module, "needs_dataset", False) and not level.prior.slots:
        return "does nothing in a run with no dataset. Add dataset=PATH, or remove it."
    if slot not in ("stages", "relabel"):
        return None
    readers = [x for x in level.filling(roles.Learner) if not x.request.raw]
    if not readers:
        return "changes a learner's samples, and its level has no learner. Move it, or remove it."
    if slot == "stages" and not any(learner.reads_rewards for learner in readers):
        return f"does nothing through rewards, which {readers[0]} never reads."
    return None


def _untrained(module: Module) -> str | None:
    """Only where the driver does all the training can it be known that a network gets none."""
    if isinstance(module, roles.Learner):
        if type(module).update is not roles.Learner.update:
            return None
        names = [name for loss in losses_of(type(module)) for name in loss.trains]
        trained = set(module._driver.parameters(names))
    elif isinstance(module, roles.LossTerm) and not module.trains:
        trained = set()
    else:
        return None
    for name, value in vars(module).items():
        weights = value.parameters() if isinstance(value, nn.Module) else ()
        if any(x.requires_grad and x not in trained for x in weights):
            return (
                f"has the network `{name}`, which no loss trains. Name it in `trains`, or freeze "
                "it with requires_grad_(False)."
            )
    return None
