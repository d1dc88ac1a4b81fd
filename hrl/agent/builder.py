"""Building an agent from its config, and refusing what cannot work before the first env step."""

from typing import Any

import torch

from hrl.agent.agent import Agent
from hrl.agent.config import AgentConfig
from hrl.agent.level import NO_DATASET, DatasetInfo, Level
from hrl.agent.updates import learner_of
from hrl.core import machine
from hrl.core.errors import InputError
from hrl.core.input_spec import NetworkConfig
from hrl.core.module import Module
from hrl.core.spaces import Spec
from hrl.data import disk
from hrl.learn.precision import Precision
from hrl.roles import Explorer, Learner, Link, LossTerm, Policy, Source, Task, Terminator


def build(
    config: AgentConfig,
    spec: Spec,
    task: Task,
    lanes: int,
    seed: int,
    device: torch.device,
    dataset: DatasetInfo = NO_DATASET,
    precision: Precision = "float32",
) -> Agent:
    for depth, lower in enumerate(config.levels()[1:], 1):
        for slot in ("phases", "goals"):
            if getattr(lower, slot) is not None:
                key = f"agent{'.below' * depth}.{slot}"
                raise InputError(f"{key} works only at the top. Move it to agent.{slot}.")
    try:
        config = _without_idle_slots(config)
        agent = Agent(Level(config, spec, task, lanes, seed, device, "agent", dataset, precision))
    except MemoryError as error:
        raise InputError(
            f"the agent does not fit in memory ({error}). Lower its capacity."
        ) from None
    levels = [each.level for each in agent.levels()]
    for depth, level in enumerate(levels):
        if level.replay is not None:
            level.replay.place_images(level.spec)
        _check(level)
        _check_mixed_actions(level)
        for learner in [] if level.config.frozen else level.filling(Learner):
            if learner.request.rollout:
                _check_own_actions(learner, level, levels[:depth])
    return agent


def acting_part(level: Level) -> tuple[AgentConfig, list[Module]]:
    """Return the config of an agent that only acts, and its modules in their order."""
    config, lower = (None, []) if level.below is None else acting_part(level.below)
    kept = [m for m in (level.link, level.get("normalizer"), level.policy) if m is not None]
    kept += level.filling(Terminator)
    if level.features.encoder is not None and level.get("learner") not in kept:
        kept.append(level.get("learner"))  # it holds the encoder
    for module in kept:  # grows as it goes
        wanted = level.needs.get(module, [])
        kept += [
            m
            for m in wanted
            if m not in kept and not isinstance(m, LossTerm) and isinstance(m, Module)
        ]
    modules = {slot: module for slot, module in level.modules.items() if module in kept}
    slots: dict[str, Any] = {"below": config}
    slots |= {"goal_inputs": level.config.goal_inputs, "network": level.config.network}
    for slot, module in modules.items():
        name, _, index = slot.partition(".")
        acting = module.acting_config
        slots[name] = [*slots.get(name, []), acting] if index else acting
    return AgentConfig(**slots), [*modules.values(), *lower]


def _without_idle_slots(config: AgentConfig) -> AgentConfig:
    """Drop a frozen level's slots that only serve learning, so that any level can be frozen."""
    changes: dict[str, Any] = {"below": config.below and _without_idle_slots(config.below)}
    if config.frozen:
        changes |= dict.fromkeys(("relabel", "goals", "priorities", "optimizer"))
        changes |= dict.fromkeys(("sources", "stages", "explore", "losses", "after_step"), ())
    return config.model_copy(update=changes)


def check_memory(agent: Agent, collects: bool = False) -> None:
    """Refuse replay that outgrows memory or the disk. `collects` says that it goes online."""
    levels = [each.level for each in agent.levels()]
    on_disk = [x.replay.disk_bytes() for x in levels if x.replay is not None]
    if size := sum(data + own * collects for data, own in on_disk):
        disk.require_room(size, "this run", " Or lower the agent's `capacity`." * collects)
    parts = {x: x.replay.host_bytes(x.spec) for x in levels if x.replay is not None}
    sizes = {level: own for level, (_, own) in parts.items()}
    if (data := sum(x for x, _ in parts.values())) > (there := machine.memory()):
        rows = agent.level.dataset.slots
        raise InputError(
            f"the dataset's {rows:,} rows would need {data / 1e9:,.1f} GB in replay, and there are "
            f"{there / 1e9:,.1f} GB. At most {rows * there // data:,.0f} rows fit: use fewer "
            "episodes, or a larger machine."
        )
    if (needed := data + sum(sizes.values())) > there:
        level = max(sizes, key=sizes.__getitem__)
        length = 0 if level.replay is None else level.replay.length
        # A rollout that sets the length of the ring takes up about half of it.
        rolls = [x for x in level.filling(Learner) if 3 * x.request.rollout > length]
        key = f"{rolls[0].path}.rollout or num_envs" if rolls else f"{level.path}.capacity"
        raise InputError(
            f"replay would need {needed / 1e9:,.1f} GB when it is full, and there are "
            f"{there / 1e9:,.1f} GB. Lower {key}."
        )


def check_dataset(agent: Agent) -> None:
    for level in (each.level for each in agent.levels() if not each.level.config.frozen):
        for learner in level.filling(Learner):
            if learner.request.needs_dataset and not level.dataset.slots:
                raise learner.refuse(
                    "learns from a dataset. Add dataset=PATH; `hrl data collect` makes one."
                )
            only_clones = learner.request.on_policy and learner is level.cloned
            if learner.request.rollout and level.dataset.slots and not only_clones:
                raise learner.refuse(
                    "learns from its latest rollouts, and so not from a dataset. Use an off-policy "
                    "learner, or set dataset=null."
                )
        if level.dataset.slots and level.cloned and level.config.network.memory:
            raise level.cloned.refuse(
                f"cannot clone single steps with a memory. Remove {level.path}.network.memory."
            )
        if level.dataset.slots and (phases := level.get("phases")) and _replays(agent):
            raise phases.refuse("changes the env's task, and a dataset has only one. Drop one.")
        if level.dataset.share is not None and (priorities := level.get("priorities")) is not None:
            raise priorities.refuse("draws by error, and so at no fixed share. Drop data.share.")


def _replays(agent: Agent) -> bool:
    """Whether any learner samples from replay, and so would go on learning from a dataset."""
    return any(not x.request.on_policy for each in agent.levels() for x in each.trainer.loaders)


def _check_own_actions(learner: Learner, level: Level, above: list[Level]) -> None:
    why = f"{learner} learns only from what its own policy did"
    resampling = ("relabel", "priorities") if learner.request.on_policy else ()
    for slot in ("policy", "explore", "sources", *resampling):
        if getattr(level.config, slot):
            raise InputError(f"{why}, which `{slot}` would change. Set {level.path}.{slot}=null.")
    for link in (upper.link for upper in above):
        if link is not None and link.test_rate:
            raise InputError(f"{why}, but tests do not sample it. Set {link.path}.test_rate=0.")


def _check_mixed_actions(level: Level) -> None:
    """Refuse a module that would mistake the discrete part of a mixed action for numbers.

    Modules that only read actions get the choices one-hot, which needs no such care.
    """
    if not (actions := level.spec.actions).is_mixed:
        return
    for module in level.modules.values():
        acts = isinstance(module, Policy | Explorer | LossTerm | Source)
        if (acts or module is level.get("learner")) and not getattr(
            module, "takes_mixed_actions", False
        ):
            under = f", under {level.task}," if isinstance(level.task, Link) else ""
            raise InputError(
                f"{module}{under} does not handle mixed actions, and these are {actions}. Use the "
                "presets sac, sac-her, ppo or bc as they are. A module of your own that handles "
                "them sets `takes_mixed_actions = True`."
            )


def _check_sampling(level: Level) -> None:
    learner, priorities = level.get("learner"), level.get("priorities")
    stepping = level.get("optimizer"), *level.listed("after_step")
    for module in filter(None, (priorities, *level.listed("sources"), *stepping)):
        if learner is None:
            raise InputError(f"{module} serves a learner, and its level has none. Move it down.")
    if priorities is not None and not learner.request.replacement:
        raise InputError(
            f"{priorities} draws with replacement. Set {learner.path}.replacement=true."
        )
    if learner is not None and learner.request.goals and not level.config.frozen:
        if level.get("relabel") is None:
            raise learner.refuse(f"needs sets of goals. Set {level.path}.relabel=her.")
        for source in level.listed("sources"):
            raise learner.refuse(f"needs sets of goals, and {source} has no episodes. Drop it.")
    for source in level.listed("sources"):
        if priorities is not None:
            raise InputError(f"{priorities} cannot rank the rows of {source}. Drop one of them.")
        if learner.request.windows is not None:
            raise InputError(f"{learner} needs sequences, and {source} has single rows. Drop it.")


def _check_network(level: Level) -> None:
    network, key = level.config.network, f"{level.path}.network"
    if network != NetworkConfig() and level.get("learner") is None:
        there = f" Move it to {level.path}.below.network." if level.below else " Remove it."
        raise InputError(f"{key} shapes a learner's networks, and its level has none.{there}")
    if (network.conv is not None or network.image_encoder) and not level.features.has_images:
        raise InputError(
            f"{key} has layers for images, and there are none. Name their keys in task.images."
        )
    if level.config.full_stacks and any(x.request.rollout for x in level.filling(Learner)):
        raise InputError(f"a rollout has every row. Set {level.path}.full_stacks=false.")


def _check(level: Level) -> None:
    for link in (x for x in level.listed("modules") if isinstance(x, Link)):
        raise link.refuse(f"is a Link, which cannot work there. Move it to {level.path}.link.")
    for term in level.listed("losses"):
        learner_of(term, level)
    _check_network(level)
    _check_sampling(level)
    if not isinstance(level.policy, Policy):
        raise InputError(f"{level.policy} learns but does not act. Add a `policy` to its level.")
    if (relabeler := level.get("relabel")) is not None:
        drop = f"Or drop relabelling, with {level.path}.relabel=null."
        if level.task.cannot_relabel:
            raise InputError(f"{relabeler} cannot work: {level.task.cannot_relabel} {drop}")
        if level.link is not None and level.link.sums_rewards:
            raise InputError(
                f"{relabeler} cannot recompute the sum of rewards that {level.link} gives its "
                f"level. Set {level.link.path}.upper_reward=last. {drop}"
            )
    if (selector := level.get("goals")) is not None and level.task.cannot_relabel:
        raise InputError(f"{selector} cannot work: {level.task.cannot_relabel}")
