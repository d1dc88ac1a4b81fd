import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import hrl
from tests.support.envs import Line, Point
from tests.support.tools import LINE, recorded, train

SEEN = [Point().reset(seed=seed)[0] for seed in range(3)]


def test_the_networks_are_the_trained_ones_and_take_what_inputs_gives():
    train("td3-her", steps=60)
    before = {x: x.stat().st_mtime_ns for x in Path("run").rglob("*")}
    agent, stream = hrl.load_agent("run"), torch.get_rng_state()
    assert before == {x: x.stat().st_mtime_ns for x in Path("run").rglob("*")}
    assert (agent.step, agent.below, agent.levels) == (60, None, [agent])
    with torch.no_grad():
        action = agent.networks["learner.actor"](inputs := agent.inputs(SEEN)).tanh()
        value = agent.networks["learner.critics"](inputs, action).amin(0)
    assert np.allclose(action, [hrl.load_policy("run")(x) for x in SEEN], atol=1e-6)
    assert np.allclose(agent.value(SEEN), value) and torch.equal(stream, torch.get_rng_state())
    assert agent.modules["learner"].gradient_steps == 14


def test_observations_come_alone_listed_or_batched_and_goals_replace_theirs():
    train(steps=40)
    agent, goals = hrl.load_agent("run"), [x["desired_goal"] for x in SEEN]
    each = np.concatenate([agent.value(x) for x in SEEN])
    batch = {key: np.stack([x[key] for x in SEEN]) for key in SEEN[0]}
    assert len(set(each)) == 3 and np.allclose(agent.value(batch), each, atol=1e-5)
    swapped = [SEEN[0] | {"desired_goal": goal} for goal in goals]
    assert np.allclose(agent.value(SEEN[0], goals), agent.value(swapped))
    assert np.allclose(agent.value(swapped[2], goals[0]), each[0])
    for wrong, words in [
        ((SEEN, goals[:2]), "3 observations and 2 goals"),
        ((SEEN[0], [1, 2, 3, 4]), r"shape \(2,\)"),
        ((np.zeros(2),), "not like those"),
    ]:
        with pytest.raises(hrl.InputError, match=words):
            agent.value(*wrong)


def test_each_level_has_its_replay_and_a_lower_one_is_asked_about_its_subgoal():
    train("hiro", steps=60, num_envs=2)
    top, low = hrl.load_agent("run").levels
    steps, commands = low.transitions(), top.transitions()
    assert len(steps) == 60 and commands.extras["duration"].tolist() == [7, 7, 6, 7] * 2
    assert (steps.observation.state[1:20] == steps.next_observation.state[:19]).all()
    action = top.networks["learner.actor"](top.inputs(SEEN)).tanh().detach().numpy()
    subgoals = [x["achieved_goal"] for x in SEEN] + top.modules["link"].half_width * action
    assert np.allclose(low.value(SEEN), low.value(SEEN, subgoals), atol=1e-5)
    assert not np.allclose(low.value(SEEN), low.value(SEEN, -subgoals), atol=1e-5)


def test_an_offline_run_brings_its_dataset_even_if_that_has_moved():
    train("gcbc", steps=5, dataset=recorded())
    shutil.move("data.h5", "moved.h5")
    agent = hrl.load_agent("run", overrides={"dataset": "moved.h5"})
    assert len(agent.transitions()) == 80
    with pytest.raises(hrl.InputError, match="learns no values"):
        agent.value(SEEN)


def test_what_cannot_be_loaded_or_asked_is_refused():
    train("sac", LINE, 10)
    observation = Line().reset(seed=0)[0]
    assert hrl.load_agent("run").value(np.stack([observation] * 2)).shape == (2,)
    with pytest.raises(hrl.InputError, match="has no goals"):
        hrl.load_agent("run").value(observation, [0, 0])
    with pytest.raises(hrl.InputError, match="only a policy"):
        hrl.load_agent("run/best")
    with pytest.raises(hrl.InputError, match="a trained agent cannot be changed"):
        hrl.load_agent("run", overrides=["agent.learner.lr=1"])
    shutil.rmtree("run/checkpoints")
    with pytest.raises(hrl.InputError, match="has no checkpoint"):
        hrl.load_agent("run")
