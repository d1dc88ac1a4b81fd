"""Hindsight on the Fetch arm, on the Shadow hand, and on bit flipping."""

from experiments.harness import ANY_STEP, LAST_STEP, SEEDS, Experiment, Variant

PUSH, PICK, BITS = "FetchPush-v4", "FetchPickAndPlace-v4", "hrl/BitFlip-v0"
FIVE_SEEDS = (1, 2, 3, 4, 5)


def her(env: str, steps: int, seeds: tuple[int, ...] = SEEDS) -> Variant:
    return Variant("her", "her", env, steps, seeds=seeds)


def manipulation(name: str, target: float, every: int, variant: Variant) -> Experiment:
    return Experiment(name, variant.env, LAST_STEP, target, [variant], every)


EXPERIMENTS = [
    manipulation("fetch_reach", 0.9, 1_000, her("FetchReach-v4", 6_000)),
    manipulation("fetch_push", 0.9, 2_500, her(PUSH, 40_000, FIVE_SEEDS)),
    manipulation("fetch_pick", 0.9, 2_500, her(PICK, 45_000, FIVE_SEEDS)),
    manipulation("fetch_slide", 0.8, 20_000, her("FetchSlide-v4", 200_000)),
    manipulation("hand_reach", 0.9, 15_000, her("HandReach-v3", 150_000)),
    Experiment(
        "bit_flip",
        "Bit flipping, 15 bits",
        ANY_STEP,
        target=0.9,
        variants=[
            Variant("dqn-her", "dqn-her", BITS, 30_000),
            Variant("dqn", "dqn", BITS, 30_000, {"num_envs": 10}, seeds=[1]),
            Variant("no-relabel", "dqn-her", BITS, 30_000, {"agent.relabel": None}, seeds=[1]),
        ],
        every=2_500,
        overrides={"env_kwargs.bits": 15},
    ),
]
