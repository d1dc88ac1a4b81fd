"""Hindsight on the Fetch arm, on the Shadow hand, and on bit flipping."""

from experiments.harness import ANY_STEP, LAST_STEP, SEEDS, Experiment, Variant

PUSH, PICK, BITS = "FetchPush-v4", "FetchPickAndPlace-v4", "hrl/BitFlip-v0"
FIVE_SEEDS = (1, 2, 3, 4, 5)
WITHOUT = {
    "no-quasimetric": {"agent.learner.critic": None},
    "no-cheap-moves": {"agent.stages.1": None},
    "no-distance-term": {"agent.stages.2": None},
    "no-self-imitation": {"agent.stages.3": None},
    "no-rare-moves": {"agent.relabel.rare_moves": 1},
}
"""Each of these overrides removes one part of `her`."""


def her(env: str, steps: int, seeds: tuple[int, ...] = SEEDS) -> Variant:
    return Variant("her", "her", env, steps, seeds=seeds)


def manipulation(name: str, target: float, every: int, variant: Variant) -> Experiment:
    return Experiment(name, variant.env, LAST_STEP, target, [variant], every)


def ablations(name: str, env: str, steps: int, every: int) -> Experiment:
    """The ablations end while `her` is still improving, where a part's effect shows best."""
    variants = [Variant(k, "her", env, steps, x) for k, x in WITHOUT.items()]
    return Experiment(name, env, LAST_STEP, 0.9, variants, every)


EXPERIMENTS = [
    manipulation("fetch_reach", 0.9, 1_000, her("FetchReach-v4", 6_000)),
    manipulation("fetch_push", 0.9, 5_000, her(PUSH, 60_000, FIVE_SEEDS)),
    manipulation("fetch_pick", 0.9, 5_000, her(PICK, 90_000, FIVE_SEEDS)),
    manipulation("fetch_slide", 0.75, 20_000, her("FetchSlide-v4", 200_000)),
    manipulation("hand_reach", 0.9, 20_000, her("HandReach-v3", 300_000)),
    manipulation("hand_block", 0.7, 50_000, her("HandManipulateBlockRotateZ-v1", 500_000, (1,))),
    ablations("ideas_push", PUSH, 20_000, 10_000),
    ablations("ideas_pick", PICK, 30_000, 15_000),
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
