"""Success that the user names, and that of MiniGrid."""

from pathlib import Path

import gymnasium
import pytest

import hrl
from hrl.envs.make import make_env
from tests.support.tools import train

ENV = f"{__name__}:Countdown"


class Countdown(gymnasium.Env):
    """Three steps that pay 1, 2 and 3. It claims success on all of them."""

    observation_space, action_space = gymnasium.spaces.Discrete(4), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        info = {"is_success": True, "midway": self.time == 2}
        info |= {"won": False} if self.time == 3 else {}
        return self.time, float(self.time), self.time == 3, False, info


def scores(success):
    last = train("dqn", ENV, 6, task__success=success).evaluations[-1]
    assert hrl.evaluate("run")["success_any"] == last["eval/success_any"]
    return last["eval/success"], last["eval/success_any"]


@pytest.mark.parametrize(
    ("key", "expected"), [("midway", (0, 1)), ("info.midway", (0, 1)), ("won", (0, 0))]
)
def test_a_key_takes_the_place_of_the_envs_own_flag(key, expected):
    assert scores(key) == expected


@pytest.mark.parametrize(
    ("test", "expected"), [("step.reward == 2", (0, 1)), ("not step.terminated", (0, 1))]
)
def test_a_function_takes_the_place_of_the_envs_own_flag(test, expected):
    Path("judge.py").write_text(f"def done(step):\n    return {test}\n")
    assert scores("judge.py:done") == expected


@pytest.mark.parametrize(
    ("success", "message"),
    [("midwy", "last step.*'midwy'.*midway"), (lambda step: step.reward, "True or False")],
)
def test_a_wrong_success_key_or_function_is_refused_before_training(success, message):
    with pytest.raises(hrl.InputError, match=message):
        scores(success)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("name", "actions", "done"),
    [("Empty-5x5", [2, 2, 1, 2, 2], True), ("DistShift1", [2, 2], False)],  # the second: into lava
)
def test_minigrid_reports_success_only_where_the_mission_is_done(name, actions, done):
    pytest.importorskip("minigrid")
    env = make_env(f"MiniGrid-{name}-v0")
    env.reset(seed=0)
    *early, (_, _, ended, _, info) = map(env.step, actions)
    assert ended and info["is_success"] == done and not any(x[4]["is_success"] for x in early)
