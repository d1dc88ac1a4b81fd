"""The doctor's rules. Each reads one level's history, and says what it sees and what to try."""

from collections.abc import Callable
from typing import NamedTuple

from hrl.tools.diagnostics.history import History

LEAST_UPDATES = 200
"""Before a learner has had so many, its networks are not judged."""


class Symptom(NamedTuple):
    seen: str
    fixes: list[str]
    kind: str = "problem"
    """Or `note`, for what may only mean that the run is young."""


def values_diverge(level: History) -> Symptom | None:
    """Values lie further outside what rewards can add up to than that range is wide."""
    low, high = level.series("bound_low"), level.series("bound_high")
    if not low or not high:
        return None
    if not level.depth and not level.listed("stages"):  # a rare reward may be in no sample
        low, high = low + level.logged("return"), high + level.logged("return")
    least, most = min(0.0, *low), max(0.0, *high)
    slack = max(most - least, 1) + _entropy_bonus(level)
    latest = [
        level.rows[-1].get(f"{'below/' * level.depth}value_{x}", 0.0) for x in ("low", "high")
    ]
    if None in latest:
        return Symptom("values have diverged to NaN or infinity.", steadier(level))
    worst = max(latest, key=lambda x: max(least - x, x - most))
    if least - slack <= worst <= most + slack:
        return None
    return Symptom(
        f"values diverge. The critic predicts {worst:,.4g}, but the rewards that it learns from "
        f"can only add up to between {least:,.4g} and {most:,.4g}.",
        steadier(level),
    )


def steadier(level: History) -> list[str]:
    """The settings of a level's learner that make its updates more stable."""
    own, key, fixes = level.settings("learner"), f"{level.path}.learner", []
    if isinstance(lr := own.get("lr"), int | float):
        fixes.append(f"{key}.lr={min(lr / 3, 0.001):.2g}")
    if isinstance(gamma := own.get("gamma"), int | float) and gamma > 0.99:
        fixes.append(f"{key}.gamma=0.98")
    if own.get("tau", 0) > 0.1:
        fixes.append(f"{key}.tau=0.02")
    if own.get("layer_norm") is False:
        fixes.append(f"{key}.layer_norm=true")
    if "tau" in own and "value-range" not in level.listed("stages"):
        fixes.append(f"`value-range` in {level.path}.stages, which bounds the targets")
    return fixes


def goal_never_moves(level: History) -> Symptom | None:
    above = level.depth and History(level.depth - 1, {}, level.rows, level.metrics)
    if level.is_doing_well or (above and above.series("moved")):  # said once, at the top
        return None
    if (moved := level.now("moved")) is None or moved >= 0.02:
        return None
    fixes = []
    if level.settings("relabel").get("still_share") == 1:
        fixes.append(f"{level.path}.relabel.still_share=0.15, to learn from the few moves")
    lowest = level.levels()[-1].path
    fixes += [
        f"more noise that lasts several steps, as in '{lowest}.explore=[{{type: ou, std: 0.5}}, "
        "warmup]' or, for discrete actions, `epsilon` with `hold`",
        "episodes that start nearer the object (reset_options), or a dataset of moves",
        "a look at the env: `achieved_goal` must be the thing that the actions move",
    ]
    return Symptom(
        f"the object never moves. The achieved goal leaves its start in {moved:.1%} of stored "
        "episodes, so every hindsight goal is already met, and nothing shows what actions do.",
        fixes,
    )


def reward_never_fires(level: History) -> Symptom | None:
    low, high = level.series("reward_low"), level.series("reward_high")
    if level.depth or level.is_doing_well or not level.series("bound_low") or not low:
        return None
    ends_matter = max(level.series("terminated")) > 0 and low[0] != 0
    if min(low) != max(high) or ends_matter or any(level.logged("success_any")):
        return None
    if len(set(level.logged("return"))) > 1 and low[0] == 0:  # paid, though too seldom to be drawn
        return None
    seen = f"the reward never fires. Every stored step that was looked at paid {low[0]:g}"
    if not level.series("relabelled"):
        return Symptom(
            f"{seen}, so no action looks better than another.",
            [
                f"a bonus for novelty: `rnd` in {level.path}.stages",
                "goals, named under `task`, and the preset `her` or `dqn-her`",
                "a denser reward (task.reward), or easier starts (reset_options)",
            ],
        )
    if not level.settings("relabel"):
        return Symptom(
            f"{seen}, and no row is relabelled, so no action looks better than another.",
            [f"hindsight: {level.path}.relabel=her, or the preset `her` or `dqn-her`"],
        )
    if not any(level.series("rewarded")):
        return Symptom(
            f"{seen}, and even relabelled rows are never rewarded.",
            [
                "`hrl doctor --env ID`: compute_reward must pay for a goal that was achieved",
                "task.radius=R, in place of the env's reward",
            ],
        )
    if level.updates < LEAST_UPDATES or goal_never_moves(level):
        return None
    return Symptom(
        f"{seen}. Only relabelled rows are rewarded: training has not come near the task's goals.",
        [
            "a curriculum that works outwards, with the preset `mega` or `omega`",
            "a look at the env: its goals must be reachable within an episode",
            "more steps",
        ],
    )


def subgoals_out_of_reach(level: History) -> Symptom | None:
    below, link = level.below, level.settings("link")
    reached, distance = level.now("subgoal_reached"), level.now("subgoal_distance")
    if below is None or reached is None or distance is None or reached >= 0.1:
        return None
    if level.is_doing_well or link.get("travel"):  # such subgoals only point the way
        return None
    key, steps = f"{level.path}.link", level.now("subgoal_steps") or 1
    speed, spread = (max(below.series(name), default=0) for name in ("top_speed", "spread"))
    reach = min(speed * steps, spread)
    margin = 2 if below.updates >= LEAST_UPDATES else 10  # an untrained level may yet speed up
    if 0 < margin * reach < distance:
        fixes = [f"{key}.bounds=null, to take the bounds from experience"] * bool(
            link.get("bounds")
        )
        fixes += [f"{key}.relative=true"] * (link.get("relative") is False)
        return Symptom(
            f"subgoals are out of reach. They lie {distance:.3g} away on average, and the level "
            f"below has shown a range of {reach:.3g}. It reaches {reached:.0%}.",
            fixes + [f"a longer {key}.period"] * (reach < spread or not fixes),
        )
    left = level.now("subgoal_left") or 0
    if below.updates < 5 * LEAST_UPDATES or left < 0.9 * distance:
        return None
    return Symptom(
        f"the level below does not follow its subgoals. It reaches {reached:.0%}: they begin "
        f"{distance:.3g} away on average, and end {left:.3g} away.",
        [
            *[f"{key}.reward=distance"] * (link.get("reward") == "sparse"),
            *[f"{below.path}.relabel=her"] * (not below.settings("relabel")),
            f"a larger {key}.radius",
            f"a higher {below.path}.learner.updates_per_step",
        ],
    )


def units_are_dormant(level: History) -> Symptom | None:
    if level.is_doing_well or level.updates < LEAST_UPDATES:
        return None
    shares = {name: level.now(f"dormant/{name}") or 0 for name in level.names("dormant")}
    if not shares or shares[worst := max(shares, key=shares.__getitem__)] < 0.9:
        return None
    fixes = [x for x in steadier(level) if ".lr=" in x or "layer_norm" in x]
    return Symptom(
        f"{shares[worst]:.0%} of the units in a layer of `{worst}` are dormant, so that network "
        "can hardly learn any more.",
        fixes + [f"{level.path}.normalizer=running"] * (not level.settings("normalizer")),
    )


def actions_are_saturated(level: History) -> Symptom | None:
    if level.is_doing_well or level.updates < LEAST_UPDATES:
        return None
    if (share := level.now("saturated") or 0) < 0.95:
        return None
    fixes = [x for x in steadier(level) if ".lr=" in x]
    fixes += [f"{level.path}.normalizer=running"] * (not level.settings("normalizer"))
    return Symptom(
        f"{share:.0%} of the policy's actions are saturated, at their bounds, where next to no "
        "gradient can bring them back.",
        [f"an `action-penalty` in {level.path}.losses, or a higher `weight` for it", *fixes],
    )


def never_updated(level: History) -> Symptom | None:
    if not level.series("updates") or level.updates:
        return None
    key = "rollout" if "rollout" in level.settings("learner") else "start"
    advice = f"Train on, or lower {level.path}.learner.{key}."
    return Symptom(f"its learner has made no update yet. {advice}", [], "note")


def _entropy_bonus(level: History) -> float:
    """About the most that a soft learner's entropy can add to a value, or take off."""
    pairs = zip(level.logged("temperature"), level.logged("entropy"), strict=False)
    gamma = level.settings("learner").get("gamma")
    horizon = 1 / max(1 - gamma, 1e-3) if isinstance(gamma, int | float) else 50
    return horizon * max((abs(weight * entropy) for weight, entropy in pairs), default=0.0)


RULES: tuple[Callable[[History], Symptom | None], ...] = (
    never_updated,
    values_diverge,
    goal_never_moves,
    reward_never_fires,
    subgoals_out_of_reach,
    units_are_dormant,
    actions_are_saturated,
)
"""Causes come before what may follow from them."""
