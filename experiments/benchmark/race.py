"""Contestants take turns at one case, so that drift in the machine's speed affects all alike."""

import contextlib
import importlib.metadata
import subprocess
from collections.abc import Iterator

from experiments.benchmark.cases import CASES, ENVS, MEMORY, PUSH, START, STEPS, UPDATES, Case
from experiments.benchmark.contestant import Contestant
from experiments.benchmark.settings import Settings
from experiments.clock import spread
from experiments.harness import Row

PEERS = {
    "rltools": "rltools", "sbx": "sbx-rl", "stable_baselines3": "stable-baselines3",
    "tianshou": "tianshou",
}  # fmt: skip
"""The module and the package of each other library."""
MANY = f"hrl with {ENVS} envs"
Turn = dict[str, dict[str, float]]
"""The figures of each contestant."""


def entrants(name: str, settings: Settings) -> dict[str, str]:
    """Each contestant's module in `libraries`, by its name in the table."""
    found = {"hrl": "hrl"}
    if isinstance(case := CASES[name], Case):
        can = {"rltools": name == "sac-1", "tianshou": case.envs == ENVS}
        found |= {peer: peer for peer in settings.peers if can.get(peer, True)}
    if "rltools" in found:
        found[MANY] = "hrl_8_envs"
    if "sbx" in found and CASES[name].env == PUSH and settings.device == "cpu":
        found["sbx given hrl's quicker Fetch"] = "sbx_quick_fetch"
    if name == "sac-her" and settings.device == "cpu":
        found["products"] = "products"
    if name in ("sac-her", "hiql-large") and settings.device == "cuda":
        found["hrl with TF32"] = "hrl_tf32"
    return found


def race(name: str, settings: Settings) -> Iterator[Row]:
    """Time one case. Each library gets a new process, so that its memory is measured alone."""
    case, turns = CASES[name], []
    steps, full = (2 * ENVS, START + 2 * ENVS) if settings.quick else (case.steps, case.warm_up)
    if settings.quick and not isinstance(case, Case):
        steps, full = case.steps // 50, 8 if case.offline else 1100
    with contextlib.ExitStack() as stack:
        contestants = {}
        for number, (who, library) in enumerate(entrants(name, settings).items()):
            contestants[who] = one = Contestant(library, name, settings.device)
            stack.callback(one.close)
            # Where updates are slow, those that compile nothing need not make so many.
            brief = case.env == PUSH and not library.startswith(("hrl", "sbx"))
            one.begin(START + 2 * ENVS if brief else full, settings.cores(number))
        for who, one in list(contestants.items()):
            try:
                one.figures(settings.seconds_left())
            except subprocess.CalledProcessError as error:
                if who == "hrl":
                    raise
                del contestants[who]  # the others can still be timed
                yield {"what": f"{name}: {who}", "failed": error}
        for _ in range(settings.turns):
            turns.append(turn := {})
            for who, one in contestants.items():
                one.begin(steps, settings.cores())
                turn[who] = one.figures(settings.seconds_left())
    yield from rows(name, turns)


def rows(name: str, turns: list[Turn]) -> Iterator[Row]:
    """Each contestant's figures, and hrl's over them. A ratio is taken within each turn."""

    def ratios(above: str, below: str, figure: str) -> list[float]:
        return [turn[above][figure] / turn[below][figure] for turn in turns]

    for who, figures in turns[0].items():
        if who == "products":
            what = f"{name}: time of an update over that of its matrix products"
            yield spread(what, ratios(who, "hrl", UPDATES))
            continue
        if who == MANY and "rltools" in turns[0]:
            yield spread(f"{name}: {STEPS}, {who} over rltools' one", ratios(who, "rltools", STEPS))
            continue
        version = {"version": importlib.metadata.version(PEERS[who])} if who in PEERS else {}
        for figure in figures:
            yield spread(f"{name}: {figure}, {who}", [x[who][figure] for x in turns]) | version
            if who != "hrl" and figure in (STEPS, UPDATES, MEMORY):
                yield spread(f"{name}: {figure}, hrl over {who}", ratios("hrl", who, figure))
