"""The examples of a link and of a goal space, which use public names alone."""

import numpy as np
import pytest

import hrl
from hrl.envs.make import make_env
from tests.support.tools import ROOT, resumes_exactly

WITHOUT = {
    "action_chunks": {"agent.link": None, "agent.below": None},
    "learned_subgoals": {"agent.goal_space": None},
}


@pytest.mark.parametrize("name", WITHOUT)
def test_it_resumes_exactly_and_loads(name):
    source = ROOT / "examples" / f"{name}.yaml"
    more = {"agent__link__period": 4} if name == "action_chunks" else {}
    assert resumes_exactly(source, None, 260, 226, num_envs=2, **more)
    env = make_env(f"{source.with_suffix('.py')}:{'SlowCamera' if more else 'Scrambled'}")
    seen, policies = env.reset(seed=0)[0], [hrl.load_policy(x) for x in ("whole", "parts")]
    whole, parts = (np.array([policy(seen) for _ in range(5)]) for policy in policies)
    assert (whole == parts).all() and env.action_space.contains(whole[0])
    if more:  # one chunk is played, and then the same is chosen again
        assert len(np.unique(whole, axis=0)) == 4 and (whole[0] == whole[4]).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", WITHOUT)
def test_it_learns_a_task_that_the_same_agent_without_it_does_not(name):
    def success(out, changes):
        changes = {"video.every": 0, "eval.every": 10**6, "eval.episodes": 50, **changes}
        source = ROOT / "examples" / f"{name}.yaml"
        result = hrl.train(source, out=out, wandb="off", quiet=True, overrides=changes)
        return result.evaluations[-1]["eval/success"]

    assert success("with", {}) >= 0.8
    assert success("without", WITHOUT[name]) <= 0.4
