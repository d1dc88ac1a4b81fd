"""The learners on tasks with no hierarchy: classic control, memory, images and several agents."""

from experiments.harness import ANY_STEP, EXAMPLES, RETURN, SUCCESS, Experiment, Variant, presets

CART_POLE, PENDULUM, CHEETAH = "CartPole-v1", "Pendulum-v1", "HalfCheetah-v5"
RECALL, FORGET = "hrl/Recall-v0", {"agent.network.memory": None}
CATCH, SPREAD = "hrl/Catch-v0", "mpe2.simple_spread_v4:parallel_env"
IQN = {
    "type": "iqn", "gamma": 0.95, "tau": 0.02, "hidden": [128], "batch_size": 64,
    "updates_per_step": 0.25, "acting_samples": 8,
}  # fmt: skip


def unchanged(
    name: str, names: str, env: str, steps: int, target: float, every: int, episodes: int
) -> Experiment:
    """Some presets as they are, scored by their return."""
    return Experiment(name, env, RETURN, target, presets(names, env, steps), every, episodes)


def learner(**settings: object) -> dict[str, object]:
    return {f"agent.learner.{key}": value for key, value in settings.items()}


BASELINES = [
    *presets("pg actor-critic a2c acer pcl", CART_POLE, 200_000),
    *presets("iqn", CART_POLE, 40_000, overrides={"eval.every": 4_000}),
]
EXPERIMENTS = [
    unchanged("ppo_cart_pole", "ppo", CART_POLE, 60_000, 475, every=4_000, episodes=20),
    Experiment("baselines_cart_pole", CART_POLE, RETURN, 400, BASELINES, every=10_000, episodes=10),
    unchanged("acrobot", "drqn acer a2c mlsh", "Acrobot-v1", 150_000, -150, 10_000, episodes=10),
    unchanged("pendulum", "sac td3", PENDULUM, 12_000, -200, every=1_000, episodes=20),
    unchanged("ppo_pendulum", "ppo", PENDULUM, 60_000, -250, every=4_000, episodes=20),
    unchanged("baselines_pendulum", "acer pcl", PENDULUM, 200_000, -400, every=10_000, episodes=10),
    Experiment(
        "half_cheetah",
        CHEETAH,
        RETURN,
        target=7_100,  # what the median seed of sac scores at the end
        every=5_000,
        episodes=10,
        variants=[*presets("sac", CHEETAH, 100_000), *presets("xqc", CHEETAH, 50_000)],
    ),
    Experiment(
        "dyna",
        "Pendulum-v1, with and without a model",
        RETURN,
        target=-200,
        every=200,
        episodes=20,
        variants=[
            Variant("dyna-sac", "dyna-sac", PENDULUM, 2_000),
            Variant("sac", "dyna-sac", PENDULUM, 2_000, {"agent.sources": None}),
        ],
    ),
    Experiment(
        "recall",
        "Recalling a cue after 8 steps",
        SUCCESS,
        target=0.9,
        every=1_000,
        episodes=100,
        variants=[
            *presets("drqn ppo-recurrent", RECALL, 10_000),
            Variant("dqn", "drqn", RECALL, 10_000, FORGET | learner(batch_size=128), seeds=[1]),
            Variant("ppo", "ppo-recurrent", RECALL, 10_000, FORGET, seeds=[1]),
        ],
        overrides={"eval.num_envs": 50},
    ),
    Experiment(
        "catch",
        "Catch, from pixels",
        SUCCESS,
        target=0.9,
        every=2_000,
        variants=[
            Variant("dqn", "dqn", CATCH, 40_000, learner(batch_size=32, updates_per_step=0.125)),
            Variant("ppo", "ppo", CATCH, 80_000, learner(epochs=4, batch_size=128, entropy=0.01)),
        ],
        overrides={"task.frames": 2, "num_envs": 8},
    ),
    Experiment(
        "iqn",
        "IQN with hindsight, and over options",
        ANY_STEP,
        target=0.9,
        every=2_500,
        variants=[
            Variant("hindsight", "dqn-her", "hrl/BitFlip-v0", 40_000, {"agent.learner": IQN}),
            Variant("over-options", EXAMPLES / "iqn_over_options.yaml", "hrl/FourRooms-v0", 30_000),
        ],
        overrides={"eval.num_envs": 50},
    ),
    Experiment(
        "spread",
        "simple_spread_v4",
        {"eval/return": "return of an agent"},
        target=-22,
        every=5_000,
        variants=[
            *(
                Variant(name, name, SPREAD, 40_000, learner(gamma=0.9, **x))
                for name, x in (("dqn", {"updates_per_step": 0.05}), ("ppo", {"epochs": 4}))
            ),
            Variant(
                "random", {"agent": {"policy": "random"}}, SPREAD, 15_000, {"eval.stochastic": True}
            ),
        ],
        overrides={"num_envs": 8},
    ),
]
