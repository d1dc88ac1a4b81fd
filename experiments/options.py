"""Options and skills: option-critic, MLSH, and new masters over skills learned with no reward."""

import statistics
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial import ConvexHull

import hrl
from experiments import mazes
from experiments.harness import EXAMPLES, QUICK, SUCCESS, WINDOW, Experiment, Row, Variant, presets
from hrl.envs.make import make_env

BANDITS, ROOM, START = "hrl/MovementBandits-v0", "PointMaze_Open-v3", {"reset_cell": (2, 3)}
BANDIT_EPISODES, SKILL_EPISODES = 50, 48
ACCURACY = "eval/below/diayn/accuracy"
FLAT_PPO = {
    "num_envs": 20,
    "agent.phases": {"type": "task-family", "restart": False, "warmup": 0, "joint": 1000},
    "agent.learner.rollout": 500,
    "agent.learner.lr": 0.001,
    "agent.learner.entropy": 0.05,
    "checkpoint.every": 0,
}


def destinations(variant: str, run: hrl.Result) -> Row:
    """The share of episodes that each sub-policy ends on each target."""
    if variant != "mlsh":
        return {}
    env, policy, shares = make_env(BANDITS), hrl.load_policy(run.path), np.zeros((2, 2))
    for option, episode in np.ndindex(2, BANDIT_EPISODES):
        (seen, _), over = env.reset(seed=episode), False
        policy.reset(option)
        while not over:
            seen, _, _, over, _ = env.step(policy(seen))
        shares[option] += np.linalg.norm(seen[2:].reshape(2, 2) - seen[:2], axis=1) <= 0.25
    return {f"option {i} on {'AB'[j]}": x / BANDIT_EPISODES for (i, j), x in np.ndenumerate(shares)}


def areas(act: Callable[[Any], Any], begin: Callable[[int], None], count: int) -> list[float]:
    """The area of the convex hull of the episodes' positions, after 50 steps and after 300."""
    env, places = make_env(ROOM), np.zeros((300, count, 2))
    for episode in range(count):
        seen, _ = env.reset(seed=episode, options=START)
        begin(episode)
        for step in range(300):
            seen, *_ = env.step(act(seen))
            places[step, episode] = seen["achieved_goal"]
    return [ConvexHull(places[step], qhull_options="QJ").volume for step in (49, 299)]


def spread(variant: str, run: hrl.Result) -> Row:
    if variant not in ("diayn", "metra"):
        return {}
    policy, rng = hrl.load_policy(run.path), np.random.default_rng(0)
    count = 4 if run.step == QUICK["steps"] else SKILL_EPISODES
    ours = areas(
        policy, lambda n: policy.reset(n % 8 if variant == "diayn" else rng.normal(size=2)), count
    )
    random = areas(lambda _: rng.uniform(-1, 1, 2), lambda _: None, count)
    names = [f"{who} area at {step}" for who in ("skills", "random") for step in (50, 300)]
    found = dict(zip(names, ours + random, strict=True))
    if variant == "diayn":
        found["accuracy"] = statistics.mean(row[ACCURACY] for row in run.evaluations[-WINDOW:])
    return found


def master_over(method: str) -> Variant:
    """Skills are learned from a fixed start, and then frozen under a new master."""
    settings = {"reset_options": START, "eval.num_envs": 25}
    skills = Variant(method, method, ROOM, 120_000, settings)
    source = EXAMPLES / f"master_over_{method}.yaml"
    return Variant(f"over-{method}", source, ROOM, 120_000, mazes.scoring(ROOM), below=skills)


EXPERIMENTS = [
    Experiment(
        "four_rooms",
        "Four rooms",
        SUCCESS,
        target=0.9,
        every=10_000,
        variants=presets("option-critic", "hrl/FourRooms-v0", 100_000),
        overrides={"eval.num_envs": 50},
        also={"eval/option/in_use": "options in use", "eval/option/length": "steps in an option"},
    ),
    Experiment(
        "bandits",
        "Movement bandits, after 100 episodes on an unseen task",
        {"eval/return": "share of the best return"},
        target=0.8,
        every=50_000,
        variants=[
            Variant("mlsh", "mlsh", BANDITS, 700_000),
            Variant("ppo", "ppo", BANDITS, 700_000, FLAT_PPO, seeds=[1]),
        ],
        overrides={"eval.env_kwargs.share_of_best": True},
        details=destinations,
    ),
    Experiment(
        "skills",
        f"A new master over frozen skills, {ROOM}",
        mazes.METRICS,
        target=0.9,
        every=20_000,
        variants=[master_over("diayn"), master_over("metra")],
        details=spread,
    ),
]
