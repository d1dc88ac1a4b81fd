"""Hindsight on the Fetch arm, in the U maze, and on bit flipping."""

from experiments import mazes
from experiments.harness import ANY_STEP, LAST_STEP, Experiment, Variant

PUSH, BITS = "FetchPush-v4", "hrl/BitFlip-v0"
ABLATIONS = {
    "plain-hindsight": {"agent.relabel.still_share": 1},
    "white-noise": {"agent.explore.0": {"type": "gaussian", "std": 0.28}},  # as large on average
    "fewer-updates": {"agent.learner.updates_per_step": 0.5},
}
"""Each takes back one part of `her`."""


def fetch(name: str, every: int, *variants: Variant) -> Experiment:
    return Experiment(name, variants[0].env, LAST_STEP, 0.9, variants, every)


def four_ideas(env: str, steps: int) -> Variant:
    return Variant("four-ideas", "her", env, steps, stop_at_target=False)


EXPERIMENTS = [
    fetch("fetch_reach", 1_000, Variant("her", "her", "FetchReach-v4", 10_000)),
    fetch("fetch_push", 5_000, Variant("her", "her", PUSH, 150_000)),
    fetch("fetch_pick", 10_000, Variant("her", "her", "FetchPickAndPlace-v4", 240_000)),
    fetch("fetch_slide", 10_000, Variant("her", "her", "FetchSlide-v4", 150_000, seeds=[1])),
    fetch("four_ideas_push", 5_000, four_ideas(PUSH, 60_000)),
    fetch("four_ideas_pick", 10_000, four_ideas("FetchPickAndPlace-v4", 90_000)),
    fetch(
        "ablations",
        5_000,
        *(Variant(name, "her", PUSH, 90_000, x, seeds=[1]) for name, x in ABLATIONS.items()),
    ),
    mazes.experiment("u_maze", 0.9, 5_000, [Variant("her", "her", "PointMaze_UMaze-v3", 150_000)]),
    Experiment(
        "bit_flip",
        "Bit flipping, 15 bits",
        ANY_STEP,
        target=0.9,
        variants=[
            Variant("dqn-her", "dqn-her", BITS, 60_000),
            Variant("dqn", "dqn", BITS, 60_000, {"num_envs": 10}, seeds=[1]),
            Variant("no-relabel", "dqn-her", BITS, 60_000, {"agent.relabel": None}, seeds=[1]),
        ],
        every=2_500,
        overrides={"env_kwargs.bits": 15},
    ),
]
