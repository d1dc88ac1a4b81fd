"""Starting a level from the same level of another run, counted from the env."""

from collections.abc import Callable
from typing import Any

from hrl.agent.agent import Agent
from hrl.agent.level import Level
from hrl.core import code, state
from hrl.core.errors import InputError
from hrl.core.module import Module
from hrl.modules.goals.coordinates import Coordinates
from hrl.roles import Learner, Link
from hrl.store import checkpoints
from hrl.store.folder import RunFolder

LOADED_SLOTS = ("link", "normalizer", "policy", "learner", "goal_space")
_NOT_LOADED = ("rng", "generator", "steps")
"""A loaded module has random streams of its own, and its schedules begin anew."""
Data = dict[str, Any]


def fill_in(level: Any, merge: Callable[[Any, Any], Any], top: bool = True) -> None:
    """A level with `load` that names no learner or policy takes its modules from that run too."""
    if not isinstance(level, dict):
        return
    acting = [level.get(slot) for slot in ("learner", "policy")]
    if level.get("load") and not any(x.get("type") if isinstance(x, dict) else x for x in acting):
        _, stored = _stored_level(str(level["load"]), _height(level))
        dropped = {} if top else {"goals": None, "phases": None}
        level.update(merge({**stored, **dropped, "frozen": False}, level))
    fill_in(level.get("below"), merge, top=False)


def load_levels(agent: Agent) -> None:
    """A loaded level brings the scales of the link above it, which say what its goals mean."""
    for each in agent.levels():
        level = each.level
        if (run := level.config.load) is None:
            continue
        path, stored = _stored_level(run, len(list(each.levels())) - 1)
        _check_same(level, stored, run)
        saved = checkpoints.load(RunFolder.existing(run).checkpoints)
        if saved is None:
            raise InputError(f"{level.path}.load: {run} has no checkpoint to load from.")
        states = saved["training"]["modules"]
        upper, link = path.removesuffix(".below"), level.task
        if isinstance(link, Link) and path != "agent":
            _check_link(link, _stored_level(run, len(list(each.levels())))[1]["link"], run)
            _load_space(link, upper, states, run)
            _load(link, states[f"{upper}.link"], run)
        for slot in LOADED_SLOTS:
            if (module := level.get(slot)) is not None and not isinstance(module, Coordinates):
                _load(module, states[f"{path}.{slot}"], run)
        for index, (stage, then) in enumerate(
            zip(level.listed("stages"), stored["stages"], strict=False)
        ):
            same = isinstance(stage, Learner) and stage.config.type_name == then["type"]
            if same and (saved_stage := states.get(f"{path}.stages.{index}")):
                _load(stage, saved_stage, run)  # it gives skills their meaning


def _load_space(link: Link, path: str, states: Data, run: str) -> None:
    """The level below reads its goals through the link's goal space, so that comes along too."""
    space = link.goal_space
    if space is None:
        return
    stored = RunFolder.existing(run).config()["agent"]
    kind, saved = Coordinates.Config.type_name, None
    for depth in range(path.count(".") + 1):  # the nearest level that names one
        if stored.get("goal_space"):
            kind = stored["goal_space"]["type"]
            saved = states[f"agent{'.below' * depth}.goal_space"]
        stored = stored["below"]
    if space.config.type_name != kind:
        raise space.refuse(
            f"differs from {kind}, in which {run} set its subgoals. Make them agree."
        )
    if saved is not None:
        _load(space, saved, run)


def _type(level: Data, slot: str) -> str | None:
    return (level.get(slot) or {}).get("type", "coordinates" if slot == "goal_space" else None)


def _height(level: Data) -> int:
    return 1 + _height(level["below"]) if isinstance(level.get("below"), dict) else 0


def _stored_level(run: str, height: int) -> tuple[str, Data]:
    level, path = RunFolder.existing(run).config()["agent"], "agent"
    if _height(level) < height:
        raise InputError(f"cannot load level {height + 1} from the env: {run} has fewer levels.")
    while _height(level) > height:
        level, path = level["below"], f"{path}.below"
    return path, level


def _check_same(level: Level, stored: Data, run: str) -> None:
    ours = level.config.model_dump(mode="json")
    pairs = {slot: [_type(x, slot) for x in (ours, stored)] for slot in LOADED_SLOTS}
    pairs["goal_inputs"] = [ours["goal_inputs"], stored["goal_inputs"]]
    for key, value in ours["network"].items():
        pairs[f"network.{key}"] = [code.identity(x) for x in (value, stored["network"][key])]
    for key, (here, there) in pairs.items():
        if here != there:
            raise InputError(
                f"{level.path}.{key} is {here}, but was {there} in {run}. Make them agree, or "
                f"write the level as nothing but `load`, to take that run's modules."
            )


def _check_link(link: Module, stored: Data, run: str) -> None:
    """The level below must see what it saw when it learned."""
    ours = link.config.model_dump(mode="json")
    for key in (
        "type",
        "entries",
        "hide",
        "hide_position",
        "options",
        "skills",
        "vector",
        "show_goal",
    ):
        if ours.get(key) != stored.get(key):
            raise link.refuse(
                f"has {key} {ours.get(key)}, but the level below learned with {stored.get(key)} "
                f"in {run}. Make them agree."
            )


def _load(module: Module, saved: Data, run: str) -> None:
    before = {name: getattr(value, "shape", None) for name, value in vars(module).items()}
    try:
        state.load(module, saved, _NOT_LOADED)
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
