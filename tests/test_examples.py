"""The one-file ideas in `examples/`, which use public names alone."""

import ast
import itertools
import re
from types import SimpleNamespace

import numpy as np
import pytest
from minigrid.wrappers import FullyObsWrapper

import hrl
from hrl.config.resolve import resolve
from hrl.core import code
from hrl.core.batch import Observation
from hrl.envs.make import make_env
from hrl.training.step import Training
from tests.support.tools import ROOT, resumes_exactly, saved_state

EXAMPLES = ROOT / "examples"
WITHOUT = {
    "action_chunks": {"agent.link": None, "agent.below": None},
    "adjacency": {"agent.losses.0.weight": 0},
    "conservative": {"agent.losses": None},
    "flow_policy": {"agent.learner": "bc"},
    "learned_subgoals": {"agent.goal_space": None},
    "quasimetric": {"agent.learner.critic": None},
}
"""For each, the changes that take the idea out of its agent."""
DATA = {"conservative": ("careful", "Rails", 0.1), "flow_policy": ("either_way", "Pillar", 0.0)}
"""For the offline ones, the policy, the env and the noise that make the dataset."""


def data_for(name):
    if name not in DATA:
        return {}
    file, (policy, env, noise) = EXAMPLES / f"{name}.py", DATA[name]
    hrl.collect(f"{file}:{policy}", f"{file}:{env}", noise=noise, out="data.h5")
    return {"dataset": "data.h5"}


def assert_every_learner_updated(run):
    modules = saved_state(run)["modules"]
    steps = {path: x["gradient_steps"] for path, x in modules.items() if "gradient_steps" in x}
    assert steps and all(steps.values()), steps


@pytest.mark.parametrize("name", WITHOUT)
def test_it_is_short_and_uses_public_names(name):
    text = (EXAMPLES / f"{name}.py").read_text()
    assert len(text.splitlines()) <= 100 and not re.search(r"from hrl|import hrl\.", text)
    used = [x.attr for x in ast.walk(ast.parse(text)) if isinstance(x, ast.Attribute)]
    assert not [attribute for attribute in used if attribute.startswith("_")]
    assert {*re.findall(r"\bhrl\.(\w+)", text)} <= {*hrl.__all__, "modules"}


@pytest.mark.parametrize("name", WITHOUT)
def test_it_resumes_exactly_and_loads(name):
    source = EXAMPLES / f"{name}.yaml"
    period = {"action_chunks": 4, "adjacency": 2}.get(name)  # adjacency waits for 100 commands
    more = {"agent__link__period": period} if period else data_for(name)
    assert resumes_exactly(source, None, 260, 226, num_envs=2, **more)
    assert_every_learner_updated("whole")
    env = make_env(resolve(source).env)
    seen, policies = env.reset(seed=0)[0], [hrl.load_policy(x) for x in ("whole", "parts")]
    whole, parts = (np.array([policy(seen) for _ in range(5)]) for policy in policies)
    assert (whole == parts).all() and env.action_space.contains(whole[0])
    if name == "action_chunks":  # one chunk is played, and then the same is chosen again
        assert len(np.unique(whole, axis=0)) == 4 and (whole[0] == whole[4]).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", WITHOUT)
def test_it_learns_its_task_far_better_than_the_same_agent_without_it(name):
    settings = {"video.every": 0, "eval.every": 10**6, "eval.episodes": 50} | data_for(name)

    def success(out, changes):
        source, scores = EXAMPLES / f"{name}.yaml", []
        for seed in range(3 if name in ("adjacency", "quasimetric") else 1):  # their leads vary
            run = {"out": f"{out}{seed}", "seed": seed, "overrides": settings | changes}
            scores.append(hrl.train(source, wandb="off", quiet=True, **run).evaluations[-1])
        print(name, out, [row["eval/success"] for row in scores])
        return np.mean([row["eval/success"] for row in scores])

    assert (score := success("with", {})) >= 0.8
    assert success("without", WITHOUT[name]) <= score - 0.3


@pytest.mark.parametrize("name", ["ant_fall", "ant_hac", "ant_push", "door_key", "key_chest"])
def test_a_hierarchy_for_a_hard_task_resumes_exactly(name):
    assert resumes_exactly(EXAMPLES / f"{name}.yaml", None, 140, 66, num_envs=2, eval__max_steps=5)
    assert_every_learner_updated("whole")


def test_a_change_of_phase_is_planned_only_in_the_direction_in_which_it_was_made():
    training = Training(resolve(EXAMPLES / "ant_push.yaml", ["num_envs=1"]))
    planner = training.agent.level.policy

    def at(x, block):
        seen = Observation.zeros(planner.spec, 1)
        seen.achieved_goal[0, 0], seen.state[0, 29] = x, block
        return seen

    trail = [planner.on_map(at(x, max(x - 1, 0))) for x in range(4)]
    for start, end in itertools.pairwise(trail):
        planner.landmarks.walk(start, end, 0.5)
    planner.replan()
    assert planner.route(at(0, 0), np.float32([[3, 0]]))[:, 0].tolist() == [0, 1, 2, 3]
    assert planner.graph.reachable(3).tolist() == [False, False, True, True]


def test_things_are_seen_from_the_agent_and_picking_up_the_key_pays_and_ends_its_option():
    training = Training(resolve(EXAMPLES / "door_key.yaml", ["num_envs=1"]))
    link, module = training.agent.level.link, code.resolve(f"{EXAMPLES}/door_key.py:Things")
    env = module(FullyObsWrapper(make_env("MiniGrid-DoorKey-8x8-v0")))
    env.reset(seed=0)
    inner = env.unwrapped
    for heading in range(4):
        inner.agent_dir = heading
        offset = np.array([6, 6]) - inner.agent_pos
        goal = env.step(6)[0][32:40]
        assert goal[3:5].tolist() == [offset @ inner.dir_vec, offset @ inner.right_vec]
    (place,) = np.argwhere(inner.grid.encode()[..., 0] == 5)
    inner.agent_pos, inner.agent_dir = (place[0], place[1] - 1), 1  # above the key, facing it
    before, after = (SimpleNamespace(state=np.stack([env.step(x)[0]] * 3)) for x in (6, 3))
    door_key_ball = np.array([[0], [1], [2]])
    batch = SimpleNamespace(observation=before, next_observation=after, goal=door_key_ball)
    assert link.reward(batch).tolist() == pytest.approx([-0.02, 1, 0])
    assert link.ends(batch).tolist() == [False, True, True]
