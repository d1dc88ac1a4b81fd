import shutil

import pytest

import hrl
from tests.support.tools import LINE, POINT, same, saved_state, train


def actor(run, path="agent.below.learner"):
    return saved_state(run)["modules"][path]["actor"]


@pytest.fixture
def walker():
    return str(train("planner", out="walker").path)


def test_a_frozen_level_keeps_its_weights_under_a_new_upper_level(walker):
    train("planner", seed=1, agent__below__load=walker, agent__below__frozen=True)
    ours, theirs = saved_state("run")["modules"], saved_state(walker)["modules"]
    assert same(actor("run"), actor(walker))
    assert same(ours["agent.below.normalizer"]["mean"], theirs["agent.below.normalizer"]["mean"])
    assert not same(ours["agent.policy"]["graph"], theirs["agent.policy"]["graph"])


def test_a_loaded_level_trains_on_from_its_weights(walker):
    train("planner", seed=1, steps=4, agent__below__load=walker)
    assert same(actor("run"), actor(walker))
    shutil.copytree(walker, "kept")
    shutil.rmtree(walker)  # resuming does not need it
    train("planner", seed=1, steps=40, agent__below__load=walker)
    assert not same(actor("run"), actor("kept"))


def test_a_level_written_as_load_alone_takes_a_flat_runs_modules():
    train("her", out="flat")
    train("hac", agent__below={"load": "flat", "frozen": True})
    assert same(actor("run"), actor("flat", "agent.learner"))
    assert hrl.evaluate("run")["length"] == 20


@pytest.mark.parametrize(
    ("source", "env", "changes", "message"),
    [
        ("planner", POINT, {"agent.below.learner.hidden": [9]}, "other sizes"),
        ("planner", "PointMaze_UMaze-v3", {}, "other sizes"),
        ("planner", POINT, {"agent.below.learner.type": "sac"}, "Make them agree"),
        ("planner", POINT, {"agent.link.hide_position": False}, "hide_position"),
        ("hiro", LINE, {"agent.below.load": "nowhere"}, "not a run folder"),
    ],
)
def test_a_level_that_does_not_fit_is_refused(walker, source, env, changes, message, tmp_path):
    with pytest.raises(hrl.InputError, match=message):
        train(source, env, **{"agent.below.load": walker, **changes})
    assert not (tmp_path / "run").exists()
