"""The subgoal hierarchies, beside flat agents."""

from experiments.harness import ANY_STEP, EXAMPLES, LAST_STEP, Experiment, Recording, Variant
from experiments.mazes import on_detours

U, MEDIUM, LARGE = (f"PointMaze_{x}-v3" for x in ("UMaze", "Medium", "Large"))
DENSE, ANT_U, ANT_LARGE = "PointMaze_UMazeDense-v3", "AntMaze_UMaze-v5", "AntMaze_Large-v5"
IMAGES = "hrl/ImageMaze-v0"
WALKS = Recording(
    "walks.h5",
    IMAGES,
    [{"policy": "random", "episodes": 5, "overrides": {"env_kwargs.length": 40_000}}],
)
"""Random actions seldom get far in an episode of the usual 50 steps."""

EXPERIMENTS = [
    on_detours(
        "large_maze",
        LARGE,
        target=0.9,
        every=5_000,
        variants=[
            Variant("planner", "planner", LARGE, 40_000, seeds=range(1, 6)),
            Variant("omega", "omega", LARGE, 40_000, seeds=[1]),
        ],
    ),
    on_detours(
        "medium_maze",
        MEDIUM,
        target=0.9,
        every=25_000,
        variants=[
            Variant("planner", "planner", MEDIUM, 40_000, {"eval.every": 5_000}),
            Variant("latent-planner", "latent-planner", MEDIUM, 100_000, {"eval.every": 20_000}),
            Variant("hac", "hac", MEDIUM, 300_000),
        ],
    ),
    on_detours(
        "u_maze",
        U,
        target=0.9,
        every=5_000,
        variants=[
            Variant("planner", "planner", U, 25_000),
            Variant("hac-3", EXAMPLES / "three_levels.yaml", U, 150_000, {"eval.every": 15_000}),
        ],
    ),
    Experiment(
        "hac_reach",
        "HAC on FetchReach-v4",
        LAST_STEP,
        target=0.9,
        every=5_000,
        variants=[Variant("hac", "hac", "FetchReach-v4", 50_000)],
    ),
    on_detours(
        "hiro",
        DENSE,
        target=0.9,
        every=20_000,
        variants=[
            Variant("hiro", "hiro", DENSE, 160_000),
            Variant("no-correction", "hiro", DENSE, 160_000, {"agent.stages": ["value-range"]}),
        ],
    ),
    on_detours(
        "ant_maze",
        ANT_U,
        target=0.7,
        every=50_000,
        variants=[Variant("hac", EXAMPLES / "ant_hac.yaml", ANT_U, 300_000)],
    ),
    on_detours(
        "legged",
        ANT_LARGE,
        target=0.8,
        every=50_000,
        variants=[Variant("legged-planner", "legged-planner", ANT_LARGE, 400_000)],
    ),
    Experiment(
        "image_maze",
        f"{IMAGES}, offline: a step is an update",
        ANY_STEP,
        target=0.8,
        every=1_000,
        variants=[Variant("latent-planner", "latent-planner", IMAGES, 10_000, dataset=WALKS)],
        overrides={"eval.num_envs": 50},
        also=LAST_STEP,
    ),
]
