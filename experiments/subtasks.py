"""Tasks in which one thing must be done before another: a hierarchy, and flat agents."""

from experiments.harness import ANY_STEP, EXAMPLES, Experiment, Variant

CHEST, DOOR = "hrl/KeyChest-v0", "MiniGrid-DoorKey-16x16-v0"
FAR_SIGHTED = {"agent.learner.gamma": 0.99, "agent.learner.updates_per_step": 0.1}
"""The way is some 200 steps long. The updates are as many as those of the planner's lower level."""
THINGS = {"wrappers": ["minigrid.wrappers:FullyObsWrapper", f"{EXAMPLES}/door_key.py:Things"]}
CURIOUS = THINGS | {"agent.stages": ["rnd"], "num_envs": 20, "agent.learner.updates_per_step": 0.1}
"""The flat agents see what the hierarchy sees."""

EXPERIMENTS = [
    Experiment(
        "key_chest",
        CHEST,
        ANY_STEP,
        target=0.9,
        every=20_000,
        variants=[
            Variant("latent-planner", EXAMPLES / "key_chest.yaml", CHEST, 300_000),
            *(Variant(x, x, CHEST, 300_000, FAR_SIGHTED, [1]) for x in ("her", "omega")),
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
            Variant("dqn-rnd", "dqn", DOOR, 100_000, CURIOUS | {"eval.every": 100_000}, [1]),
        ],
        overrides={"eval.num_envs": 50},
    ),
]
