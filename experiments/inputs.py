"""Goals as sentences and as pictures, and the cost of learning on a frozen encoder's features."""

import contextlib
import statistics
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

import hrl
from experiments.harness import EXAMPLES, SEEDS, SUCCESS, Experiment, Measurement, Row, Variant
from hrl.capture.graphs import COMPILE_FROM
from hrl.config.resolve import resolve
from hrl.training.step import Training

BABY_AI, ARM = "BabyAI-GoToLocal-v0", f"{EXAMPLES}/camera_reach.py"
LATER_SEEDS = (4, 5, 6)
"""Seeds 1 to 3 helped to choose the settings."""
PARAPHRASES = (
    "walk over to {article} {colour} {thing}",
    "approach {article} {colour} {thing}",
    "please make your way to {article} {colour} {thing}",
    "find {article} {colour} {thing} and stand in front of it",
    "navigate to {article} {thing} whose colour is {colour}",
    "I need you to reach {article} {colour} {thing}",
)
"""A model wrote these. No run trained on them, and no setting was chosen with them."""
SYNONYMS = {"ball": "sphere", "box": "crate", "grey": "gray", "purple": "violet", "red": "crimson"}
PARAPHRASED_EPISODES = 150
FROM_SCRATCH = {
    "task.encoders": None,
    "task.radius": 1e-3,
    "agent.network.conv": [[16, 4, 4], [32, 3, 2]],
}


class Paraphrased(gymnasium.ObservationWrapper):
    """Rewords each episode's mission. The env still judges success by the original."""

    def __init__(self, env: gymnasium.Env, synonyms: bool = False) -> None:
        super().__init__(env)
        self.words = SYNONYMS if synonyms else {}

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self.wording = np.random.default_rng(seed).choice(PARAPHRASES)
        return super().reset(seed=seed, options=options)

    def observation(self, observation: dict[str, Any]) -> dict[str, Any]:
        article, colour, thing = (self.words.get(x, x) for x in observation["mission"].split()[2:])
        mission = self.wording.format(article=article, colour=colour, thing=thing)
        return observation | {"mission": mission}


def on_paraphrases(variant: str, run: hrl.Result) -> Row:
    def success(**settings: Any) -> float:
        wrappers = [{"type": f"{__name__}:Paraphrased", **settings}]
        episodes = PARAPHRASED_EPISODES if run.step > 1000 else 1
        return hrl.evaluate(run.path, episodes=episodes, overrides={"wrappers": wrappers})[
            "success"
        ]

    if variant == "no-hindsight":
        return {}
    return {
        "paraphrases": success(synonyms=False),
        "with synonyms": success(synonyms=True),
    }


def camera_reach(folder: Path, quick: bool, kept: Sequence[Row] = ()) -> Iterator[Row]:
    """FetchReach from two cameras and two goal pictures, offline: success after the last update."""
    env, data = f"{ARM}:CameraReach", folder / "data" / "wander.h5"
    if not data.exists():
        amount = {"steps": 4} if quick else {"episodes": 60}
        hrl.collect(f"{ARM}:wander", env, out=data, noise=0.3, **amount)
    brief = {"steps": 2, "eval.episodes": 1, "eval.max_steps": 2} if quick else {}
    for name, changes in {"frozen": {}, "from-scratch": FROM_SCRATCH}.items():
        for seed in SEEDS[: 1 if quick else None]:
            if rows := [x for x in kept if (x["variant"], x["seed"]) == (name, str(seed))]:
                yield rows[0]
                continue
            run = hrl.train(
                EXAMPLES / "camera_reach.yaml",
                seed=seed,
                out=folder / f"{name}-s{seed}",
                wandb="off",
                overrides={"dataset": str(data), "video.every": 0, **changes, **brief},
            )
            scores = {x: run.evaluations[-1][f"eval/{x}"] for x in ("success", "success_any")}
            if "task.radius" in changes:  # which also replaced the env's own test of success
                own = hrl.evaluate(run.path, overrides={"task.success": "is_success"})
                scores = {x: own[x] for x in scores}
            seconds = round(run.metrics[-1]["time"])
            yield {"variant": name, "seed": seed, **scores, "seconds": seconds}
    yield {"variant": "random", "seed": 1, **_random_reach(1 if quick else 200)}


def _random_reach(episodes: int) -> Row:
    """Random actions need no pictures, so they are scored in the env under the cameras."""
    with contextlib.closing(gymnasium.make("FetchReach-v4")) as env:
        env.action_space.seed(1)
        flags = []
        for seed in range(episodes):
            env.reset(seed=seed)
            flags.append([env.step(env.action_space.sample())[4]["is_success"] for _ in range(50)])
    return {"success": np.mean(flags, 0)[-1].item(), "success_any": np.max(flags, 1).mean().item()}


class Noise(gymnasium.Env):
    """A goal env whose observation and goals are random arrays of one shape."""

    action_space = gymnasium.spaces.Box(-1, 1, (4,))

    def __init__(self, shape: list[int], dtype: str) -> None:
        space = gymnasium.spaces.Box(0, 255, shape, dtype)
        self.observation_space = gymnasium.spaces.Dict(achieved_goal=space, desired_goal=space)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self.observation_space.seed(seed)
        self.start, self.steps = self.observation_space.sample(), 0
        return self.start, {}

    def step(self, action: Any) -> Any:
        self.steps += 1
        seen = self.observation_space.sample() | {"desired_goal": self.start["desired_goal"]}
        return seen, -1.0, False, self.steps >= 20, {}


def frozen_update(folder: Path, quick: bool) -> Iterator[Row]:
    """The CPU time of an offline update on DINOv2's features, over that on as long a vector."""
    kinds = {
        "features": (
            [28, 28, 3],
            "uint8",
            {"images": {"model": "facebook/dinov2-small", "size": 28}},
        ),
        "vector": ([384], "float32", {}),
    }
    for preset in ("gciql", "crl")[: 1 if quick else None]:
        trainings = []
        for name, (shape, dtype, encoders) in kinds.items():
            env, data = f"{__name__}:Noise", folder / "data" / f"{name}.h5"
            settings = {"env_kwargs": {"shape": shape, "dtype": dtype}}
            if not data.exists():
                hrl.collect("random", env, out=data, steps=8 if quick else 400, overrides=settings)
            settings |= {"dataset": str(data), "task": {"radius": 1e-3, "encoders": encoders}}
            trainings.append(Training(resolve(preset, settings, env=env)))

        def milliseconds(training: Training, updates: int = 1 if quick else 64) -> float:
            began = time.process_time()
            for _ in range(updates):
                training.advance()
            return 1000 * (time.process_time() - began) / updates

        for training in trainings if not quick else ():
            milliseconds(training, COMPILE_FROM + 50)
        times = np.array([[*map(milliseconds, trainings)] for _ in range(1 if quick else 7)])
        ratios = times[:, 0] / times[:, 1]
        yield {
            "preset": preset,
            **{f"ms on {x}": statistics.median(y) for x, y in zip(kinds, times.T, strict=True)},
            "ratio": statistics.median(ratios),
            "least": min(ratios),
            "most": max(ratios),
        }


EXPERIMENTS = [
    Experiment(
        "go_to_local",
        BABY_AI,
        SUCCESS,
        target=0.9,
        variants=[
            Variant(name, "language-her", BABY_AI, steps, changes, LATER_SEEDS)
            for name, steps, changes in (
                ("language-her", 25_000, {}),
                ("no-hindsight", 50_000, {"agent.relabel.future": 0}),
                ("table", 25_000, {"task.encoders.text": "table"}),
            )
        ],
        every=2_500,
        episodes=100,
        also={"eval/return": "return"},
        details=on_paraphrases,
    ),
    Measurement("camera_reach", camera_reach.__doc__, camera_reach, can_keep=True),
    Measurement("frozen_update", frozen_update.__doc__, frozen_update),
]
