"""Tasks in which one thing must be done before another: a hierarchy, and flat agents."""

from experiments.flat import CURIOUS, horizon
from experiments.harness import ANY_STEP, EXAMPLES, LAST_STEP, Experiment, Variant, presets

CHEST, DOOR = "hrl/KeyChest-v0", "MiniGrid-DoorKey-16x16-v0"
PUSH, FALL = "hrl/AntPush-v0", "hrl/AntFall-v0"
SELDOM = {"eval.every": 100_000}
"""Episodes that fail are long, so flat agents are evaluated seldom."""

EXPERIMENTS = [
    Experiment(
        "key_chest",
        CHEST,
        ANY_STEP,
        target=0.9,
        every=20_000,
        variants=[
            Variant("latent-planner", EXAMPLES / "key_chest.yaml", CHEST, 200_000),
            *presets("her omega", CHEST, 300_000, overrides=horizon(0.99, 0.1) | SELDOM),
        ],
        overrides={"eval.num_envs": 50},
    ),
    Experiment(
        "door_key",
        DOOR,
        ANY_STEP,
        target=0.9,
        every=20_000,
        variants=[
            Variant("options", EXAMPLES / "door_key.yaml", DOOR, 100_000),
            Variant("dqn-rnd", "dqn", DOOR, 100_000, CURIOUS | horizon(0.99, 0.1) | SELDOM, [1]),
        ],
        overrides={"eval.num_envs": 50},
    ),
    Experiment(
        "ant_push",
        PUSH,
        LAST_STEP,
        target=0.8,
        every=25_000,
        variants=[Variant("phase-planner", EXAMPLES / "ant_push.yaml", PUSH, 150_000)],
        overrides={"eval.num_envs": 50},
    ),
    Experiment(
        "ant_fall",
        FALL,
        LAST_STEP,
        target=0.8,
        every=80_000,
        variants=[Variant("phase-planner", EXAMPLES / "ant_fall.yaml", FALL, 480_000, seeds=[1])],
        overrides={"eval.num_envs": 50},
    ),
]
