import shutil

import pytest

import hrl
from tests.support.tools import LINE, POINT, same, saved_state, train

GO_ON = {"load": "first", "load_replay": True}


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


def test_a_level_goes_on_with_its_replay_and_step_count_under_other_settings():
    train("td3-her", steps=50, out="first")  # a quarter of an update a step, from step 4
    more = {"agent.learner.updates_per_step": 2, "agent.learner.lr": 1e-5}
    rows = train("td3-her", steps=10, agent__load="first", agent__load_replay=True, **more).metrics
    first, agent = hrl.load_agent("first"), hrl.load_agent("run")
    assert rows[0]["train/updates"] == 11 + 20 == agent.modules["learner"].gradient_steps
    assert agent.modules["learner"].actor_optimizer.lr == 1e-5
    before, after = first.transitions(), agent.transitions()
    assert len(after) == 60 and (after.action[:50] == before.action).all()
    assert after.observation.state[50].tolist() != after.next_observation.state[49].tolist()
    assert saved_state("run")["training"]["agent"]["object"]["steps"] == 60


@pytest.mark.parametrize("preset", ["hiro", "option-critic"])
def test_every_level_of_a_hierarchy_can_go_on(preset):
    train(preset, steps=30, out="first")
    keys = {f"agent{x}.{k}": v for x in ("", ".below") for k, v in GO_ON.items()}
    train(preset, steps=40, **keys)
    lowest = saved_state("run")["training"]["agent"]["object"]["below"]["object"]
    assert lowest["steps"] == 70


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_envs": 2}, "same num_envs"),
        ({"agent.below.capacity": 99}, "and capacity"),
        ({"agent.below.priorities": "prioritized"}, "same modules"),
        ({"agent.below.load": None}, "needs `load`"),
        (
            {"agent.load": "first", "agent.load_replay": True, "agent.below.load_replay": False},
            "refer to those below",
        ),
    ],
)
def test_a_replay_that_does_not_fit_is_refused(changes, message):
    train("hiro", steps=10, out="first")
    with pytest.raises(hrl.InputError, match=message):
        train("hiro", **{f"agent.below.{k}": x for k, x in GO_ON.items()} | changes)
