"""`load=RUN`: starting a level from the weights of another run's level.

Levels are matched from the bottom up, so the lowest level of one run loads the lowest of the other.
"""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from hrl.agent.agent import Agent
from hrl.agent.config import AgentConfig
from hrl.agent.level import Level
from hrl.core import code, state
from hrl.core.config import levels, parse
from hrl.core.errors import InputError
from hrl.core.input_spec import NetworkConfig
from hrl.core.module import Module
from hrl.learn.modes import networks_of
from hrl.modules.goals.coordinates import Coordinates
from hrl.roles import Learner, Link, Observer, Prioritizer
from hrl.store import trust
from hrl.store.folder import RunFolder

LOADED_SLOTS = ("link", "normalizer", "policy", "learner", "goal_space")
_NOT_LOADED = ("rng", "generator", "steps")
"""A loaded module has random streams of its own, and its schedules start again."""
_LINK_KEYS = (
    "type", "entries", "hide", "hide_position", "options", "skills", "vector", "show_goal",
)  # fmt: skip
"""The settings of a link that decide what the level below it sees."""
Data = dict[str, Any]


def fill_in(config: Data, merge: Callable[[Any, Any], Any]) -> None:
    """Give each level that has `load`, and no learner or policy, the modules of the other run."""
    for path, level in levels(config):
        acting = [level.get(slot) for slot in ("learner", "policy")]
        has_own = any(x.get("type") if isinstance(x, dict) else x for x in acting)
        if level.get("load") and not has_own:
            run = RunFolder.open(str(level["load"]))
            height = len([*levels({"agent": level})])
            theirs = _stored_levels(run, height)[-height] | {"frozen": False, "load_replay": False}
            dropped = {} if path == "agent" else {"goals": None, "phases": None}
            merged = merge(theirs | dropped, level)
            trust.require(run, {"agent": merged}, config)
            level.update(merged)


def load_levels(agent: Agent) -> None:
    """Copy the weights of every level that has `load`."""
    for each in agent.levels():
        if each.level.config.load is not None:
            _load_level(each.level, len(list(each.levels())), each.level.config.load)
            if each.level.config.load_replay:
                _load_experience(each, each.level.config.load)


def _load_level(level: Level, height: int, run: str) -> None:
    """Load the level that is `height` levels from the bottom, where the lowest is 1."""
    theirs = _stored_levels(folder := RunFolder.open(run), height)
    depth = len(theirs) - height
    _check_same(level, theirs[depth], run)
    states = folder.checkpoint()["modules"]
    if isinstance(level.task, Link) and depth:
        _load_link(level.task, theirs[:depth], states, run)
    for slot in LOADED_SLOTS:
        if (module := level.get(slot)) is not None and not isinstance(module, Coordinates):
            _load(module, states[_path(depth, slot)], run)
    stages = zip(level.listed("stages"), theirs[depth]["stages"], strict=False)
    for index, (stage, stored) in enumerate(stages):
        same = isinstance(stage, Learner) and stage.config.type_name == stored["type"]
        if same and (saved := states.get(_path(depth, f"stages.{index}"))):
            _load(stage, saved, run)  # such as the discriminator, which defines the skills


def _load_experience(agent: Agent, run: str) -> None:
    """Load a level's replay, its counts, and the modules that have gathered state of their own."""
    level, folder, key = agent.level, RunFolder.open(run), f"{agent.level.path}.load_replay"
    theirs, saved = _stored_levels(folder, height := len([*agent.levels()])), folder.checkpoint()
    path = "agent" + ".below" * (depth := len(theirs) - height)
    kinds = [
        [(slot, module.type_name) for slot, module in config.slots()]
        for config in (level.config, parse(AgentConfig, theirs[depth]))
    ]
    if kinds[0] != kinds[1]:
        raise InputError(f"{key} needs the same modules as in {run}. Make them agree.")
    if (replay := level.replay) is not None:
        lower = None if level.below is None or level.below.replay is None else level.below.config
        if lower is not None and not (lower.load_replay and lower.load == run):
            raise InputError(f"{key}: its rows refer to those below. Load those from {run} too.")
        if replay.dataset_slots or saved["dataset"]:
            raise InputError(f"{key} is for runs with no dataset. Use `load` alone.")
        counters = (rows := saved["replays"].get(path, {})).get("counters", {})
        ours = len(replay.head), replay.length
        if not rows or (len(counters["head"]["array"]), counters["length"]) != ours:
            raise InputError(f"{key} needs the same num_envs and capacity as in {run}.")
        state.load(replay, rows)
        replay.end_episodes(np.arange(replay.actors))
    for slot, module in level.modules.items():  # the others hold only what their config gives
        if isinstance(module, Learner | Observer | Prioritizer) or networks_of(module):
            _load(module, saved["modules"][f"{path}.{slot}"], run, ("rng", "generator"))
    stored = saved["training"]["agent"]["object"]
    for _ in range(depth):
        stored = stored["below"]["object"]
    agent.steps, agent.clock, counts = stored["steps"], stored["clock"], stored["trainer"]["object"]
    made = state.restore(None, counts["updates"])
    updates = {level.path + name.removeprefix(path): count for name, count in made.items()}
    agent.trainer.go_on_from(agent.steps, updates)


def _load_link(link: Link, above: list[Data], states: Data, run: str) -> None:
    """Load the link above a loaded level, and its goal space. They define that level's goals."""
    ours, stored = link.config.model_dump(mode="json"), above[-1]["link"]
    for key in _LINK_KEYS:
        if ours.get(key) != stored.get(key):
            raise link.refuse(
                f"has {key} {ours.get(key)}, but the level below learned with {stored.get(key)} "
                f"in {run}. Make them agree."
            )
    if (space := link.goal_space) is not None:
        depth = max((i for i, level in enumerate(above) if level.get("goal_space")), default=0)
        if space.config.type_name != (kind := _type(above[depth], "goal_space")):
            raise space.refuse(
                f"differs from {kind}, in which {run} set its subgoals. Make them agree."
            )
        if above[depth].get("goal_space"):
            _load(space, states[_path(depth, "goal_space")], run)
    _load(link, states[_path(len(above) - 1, "link")], run)


def _stored_levels(run: RunFolder, at_least: int) -> list[Data]:
    if len(stored := [level for _, level in levels(run.config())]) < at_least:
        raise InputError(f"cannot load level {at_least} from the env: {run.path} has fewer levels.")
    return stored


def _path(depth: int, slot: str) -> str:
    return f"agent{'.below' * depth}.{slot}"


def _type(level: Data, slot: str) -> str | None:
    return (level.get(slot) or {}).get("type", "coordinates" if slot == "goal_space" else None)


def _check_same(level: Level, stored: Data, run: str) -> None:
    ours = level.config.model_dump(mode="json")
    pairs = {slot: [_type(x, slot) for x in (ours, stored)] for slot in LOADED_SLOTS}
    pairs["goal_inputs"] = [ours["goal_inputs"], stored["goal_inputs"]]
    network = parse(NetworkConfig, stored["network"]).model_dump(mode="json")  # adds new keys
    for key, value in ours["network"].items():
        pairs[f"network.{key}"] = [code.identity(x) for x in (value, network[key])]
    for key, (here, there) in pairs.items():
        if here != there:
            raise InputError(
                f"{level.path}.{key} is {here}, but was {there} in {run}. Make them agree, or "
                f"write the level as nothing but `load`, to take that run's modules."
            )


def _load(module: Module, saved: Data, run: str, without: Collection[str] = _NOT_LOADED) -> None:
    before = {name: getattr(value, "shape", None) for name, value in vars(module).items()}
    try:
        state.load(module, saved, without)
        fits = all(getattr(vars(module)[k], "shape", None) == x for k, x in before.items() if x)
    except state.Mismatch as error:
        if error.__cause__ is None:
            raise
        fits = False
    if not fits:
        raise module.refuse(
            f"has other sizes than in {run}. Give it the same layers, and an env with the same "
            "observations, goals and actions."
        )
