import pytest

from hrl.cli import checks
from tests.support.tools import LINE, POINT

ODD = "tests.support.odd_envs"


def lines(env, *overrides):
    return list(checks.run(env, overrides))


@pytest.fixture(autouse=True)
def _only_the_env(monkeypatch):
    monkeypatch.setattr(checks, "_installation", tuple)


@pytest.mark.parametrize(
    ("env", "overrides", "verdict", "words"),
    [
        (f"{ODD}:with_bonus", "", "ok", "adds 7 at the goal"),
        (f"{ODD}:with_shaping", "", "problem", "depends on the goal"),
        (f"{ODD}:Curriculum", "", "ok", "reward_settings=[Curriculum.steps]"),
        (f"{ODD}:ReadsSuccess", "", "note", "info['is_success']"),
        (POINT, f"wrappers=[{ODD}:Rescaled]", "ok", "units"),
        (f"{ODD}:OneArm", "", "note", "same simulator"),
        (f"{ODD}:OneConnection", "", "note", "same simulator"),
        (LINE, "wrappers=[NormalizeObservation]", "problem", "agent.normalizer"),
        (LINE, f"wrappers=[{ODD}:Centred]", "problem", "Centred keeps statistics"),
        (LINE, "wrappers=[NormalizeReward]", "note", "statistics of rewards"),
        (f"{ODD}:Walk", "env_kwargs.origin=6000000.5", "ok", "float64"),
        (f"{ODD}:KeepsMomentum", "", "note", "depends on the episodes before it"),
        (POINT, "", "ok", "task.facts.tolerance=0.2"),
        (f"{ODD}:Board", "env_kwargs.high=5", "ok", "6 categories"),
        (f"{ODD}:Board", "env_kwargs.high=255", "note", "divided by 5"),
        (LINE, "wrappers=[ClipAction]", "ok", "uses -1 to 10"),
        (f"{ODD}:Thrust", "", "problem", "task.action_bounds"),
        (f"{ODD}:Labelled", "task.inputs=[observation]", "note", "label is not an array"),
        (f"{ODD}:Breaks", "env_kwargs.how=key", "problem", "no 'achieved_goal'"),
    ],
)
def test_the_doctor_reports_each_trait(env, overrides, verdict, words):
    found = lines(env, *overrides.split())
    assert [kind for kind, text in found if words in text] == [verdict]
    assert [kind for kind, _ in found].count("problem") == (verdict == "problem")


@pytest.mark.parametrize("env", [POINT, "PointMaze_UMaze-v3", "hrl/WallMaze-v0", "hrl/BitFlip-v0"])
def test_an_ordinary_goal_env_gets_no_remark(env):
    assert {kind for kind, _ in lines(env)} == {"ok"}
