"""The one-file ideas in `examples/`, which use public names alone."""

import ast
import re

import numpy as np
import pytest

import hrl
from hrl.envs.make import make_env
from hrl.run.resolve import resolve
from tests.support.tools import ROOT, resumes_exactly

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
    more = {"agent__link__period": 4} if name == "action_chunks" else data_for(name)
    assert resumes_exactly(source, None, 260, 226, num_envs=2, **more)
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
        for seed in range(3 if name == "quasimetric" else 1):  # its lead varies with the seed
            run = {"out": f"{out}{seed}", "seed": seed, "overrides": settings | changes}
            scores.append(hrl.train(source, wandb="off", quiet=True, **run).evaluations[-1])
        print(name, out, [row["eval/success"] for row in scores])
        return np.mean([row["eval/success"] for row in scores])

    assert (score := success("with", {})) >= 0.8
    assert success("without", WITHOUT[name]) <= score - 0.3
