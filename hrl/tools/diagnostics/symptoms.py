"""The doctor's rules. Each reads one level's history, and returns a symptom or None."""

from collections.abc import Callable
from typing import NamedTuple

from hrl.tools.diagnostics.history import History

MIN_UPDATES = 200
"""Most rules wait for this many updates before they examine a learner's networks."""


class Symptom(NamedTuple):
    description: str
    fixes: list[str]
    kind: str = "problem"
    """`problem`, or `note` for something that may only mean that the run is young."""


def values_diverge(level: History) -> Symptom | None:
    """Values lie outside the range of possible returns by more than the width of that range."""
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
        return Symptom("values have diverged to NaN or infinity.", stabilizing_settings(level))
    worst = max(latest, key=lambda x: max(least - x, x - most))
    if least - slack <= worst <= most + slack:
        return None
    return Symptom(
        f"values diverge. The critic predicts {worst:,.4g}, but the rewards that it learns from "
        f"can only add up to between {least:,.4g} and {most:,.4g}.",
        stabilizing_settings(level),
    )


def stabilizing_settings(level: History) -> list[str]:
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
    if level.is_doing_well or (above and above.series("moved")):  # reported at the top
        return None
    if (moved := level.recent_mean("moved")) is None or moved >= 0.02:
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
    if len(set(level.logged("return"))) > 1 and low[0] == 0:  # too rare to be sampled
        return None
    seen = f"the reward never fires. Every sampled step has the reward {low[0]:g}"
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
                "`hrl doctor --env ID`: compute_reward must reward a goal that was achieved",
                "task.radius=R, in place of the env's reward",
            ],
        )
    if level.updates < MIN_UPDATES or goal_never_moves(level):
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
    reached, distance = level.recent_mean("subgoal_reached"), level.recent_mean("subgoal_distance")
    if below is None or reached is None or distance is None or reached >= 0.1:
        return None
    if level.is_doing_well or link.get("travel"):  # such subgoals are only directions
        return None
    key, steps = f"{level.path}.link", level.recent_mean("subgoal_steps") or 1
    speed, spread = (max(below.series(name), default=0) for name in ("top_speed", "spread"))
    reach = min(speed * steps, spread)
    margin = 2 if below.updates >= MIN_UPDATES else 10  # an untrained level may yet speed up
    if 0 < margin * reach < distance:
        from_experience = f"{key}.bounds=null, to take the bounds from experience"
        fixes = [from_experience] if link.get("bounds") else []
        fixes += [f"{key}.relative=true"] * (link.get("relative") is False)
        return Symptom(
            f"subgoals are out of reach. They lie {distance:.3g} away on average, and the level "
            f"below has shown a range of {reach:.3g}. It reaches {reached:.0%}.",
            fixes + [f"a longer {key}.period"] * (reach < spread or not fixes),
        )
    left = level.recent_mean("subgoal_left") or 0
    if below.updates < 5 * MIN_UPDATES or left < 0.9 * distance:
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
    shares = level.latest("dormant")
    if level.has_improved or not shares or not level.updates or values_diverge(level):
        return None
    worst = max(shares, key=shares.__getitem__)
    if shares[worst] < (0.9 if level.updates >= MIN_UPDATES else 1):
        return None
    return Symptom(
        f"{shares[worst]:.0%} of the units in a layer of `{worst}` are dormant, so that network "
        "can hardly learn any more.",
        _gentler_training(level),
    )


def actions_are_saturated(level: History) -> Symptom | None:
    share = (level.series("saturated") or [0])[-1]
    if level.is_doing_well or not level.updates or values_diverge(level):
        return None
    if share < (0.95 if level.updates >= MIN_UPDATES else 1):
        return None
    penalty = f"an `action-penalty` in {level.path}.losses, or a higher `weight` for it"
    return Symptom(
        f"{share:.0%} of the policy's actions are saturated at their bounds, where almost no "
        "gradient can bring them back.",
        [penalty, *_gentler_training(level)],
    )


def policy_is_constant(level: History) -> Symptom | None:
    spread = (level.series("action_spread") or [1])[-1]
    # A healthy policy over discrete actions often prefers one of them everywhere for a while.
    needed = 1 if level.series("saturated") else 5 * MIN_UPDATES
    if level.has_improved or level.updates < needed or spread > 1e-6:
        return None
    if values_diverge(level) or units_are_dormant(level) or actions_are_saturated(level):
        return None
    return Symptom("the policy takes the same action in every state.", _gentler_training(level))


def learning_has_stopped(level: History) -> Symptom | None:
    updates, stalled = level.series("updates"), []
    if level.has_improved or level.updates < MIN_UPDATES:
        return None
    if len(updates) > 1 and updates[-1] - updates[-2] >= MIN_UPDATES // 2:
        norms = {x: level.series(f"weight_norm/{x}")[-2:] for x in level.latest("weight_norm")}
        stalled = [f"`{x}` no longer changes" for x, y in norms.items() if y[:1] == y[1:]]
    gradients = level.latest("gradient_norm").items()
    stalled += [f"the loss `{name}` has no gradient" for name, norm in gradients if norm == 0]
    if not stalled or units_are_dormant(level):
        return None
    return Symptom(
        f"learning has stopped although updates go on: {', and '.join(stalled)}.",
        [
            f"a look at {level.path}.learner.lr and its schedule, which must stay above 0",
            "a look at your own modules, for a stray `detach` or a network that was replaced",
        ],
    )


def _gentler_training(level: History) -> list[str]:
    fixes = [x for x in stabilizing_settings(level) if ".lr=" in x or "layer_norm" in x]
    return fixes if level.settings("normalizer") else [*fixes, f"{level.path}.normalizer=running"]


def never_updated(level: History) -> Symptom | None:
    if not level.series("updates") or level.updates:
        return None
    key = "rollout" if "rollout" in level.settings("learner") else "start"
    advice = f"Train on, or lower {level.path}.learner.{key}."
    return Symptom(f"its learner has made no update yet. {advice}", [], "note")


def _entropy_bonus(level: History) -> float:
    """Roughly the most that a soft learner's entropy term can add to or subtract from a value."""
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
    policy_is_constant,
    learning_has_stopped,
)
"""The rules, with causes before their possible effects."""
