"""Text as an input, and instructions as goals."""

import dataclasses

import numpy as np
import pytest
import torch

import hrl
from hrl.envs.adapters import minigrid
from hrl.envs.make import make_env
from hrl.modules.learners.cycles import PATIENCE, best_untried
from hrl.nets import frozen
from hrl.ops.distributions import MASKED_LOGIT
from hrl.tools.video.film import VideoRequest, write_videos
from tests.support.rooms import CORRIDOR, PLACES, Corridor
from tests.support.tools import (
    collect,
    moment,
    recorded,
    resumes_exactly,
    sample,
    stored_rows,
    train,
)

IDLE = {"type": "dqn", "start": 10**9, "hidden": [4]}
RANDOM = {"learner": IDLE, "explore": [{"type": "epsilon", "p": 1.0}], "goal_inputs": ["goal"]}
WORDS = {"task.encoders.text": "words"}
KITCHEN, GARDEN = frozen.words([*PLACES.values()]).astype(np.float32)


@pytest.mark.slow
def test_text_is_an_input_by_default_also_from_workers():
    training = collect(RANDOM, CORRIDOR, 40, num_envs=2, collect={"backend": "process"})
    orders = stored_rows(training.agent.level).observation.state[:, 1:]
    training.close()
    assert {x.tobytes() for x in orders} == {KITCHEN.tobytes(), GARDEN.tobytes()}


def test_a_table_relates_no_two_sentences_and_words_relate_those_that_share_some():
    sentences = ["go to the red ball", "Walk to the red ball!", "open a door"]
    first, *others = frozen.words(sentences)
    assert first @ others[0] > 0.6 > 0.3 > abs(first @ others[1])
    first, *others = frozen.table(sentences)
    assert np.abs(others @ first).max() < 0.3


@pytest.mark.parametrize("task", [{}, {"achieved_goal": "tests.support.rooms:place_of"}])
def test_hindsight_gives_a_sentence_that_a_later_step_achieved(task):
    agent = RANDOM | {"relabel": {"type": "her-words", "future": 1.0, "horizon": 1}}
    settings = {"task": task | {"desired_goal": "text"}, "env_kwargs": {"tells": not task}}
    training = collect(agent, CORRIDOR, 300, **settings)
    batch, replay = sample(training), training.agent.level.replay
    cell, goal = batch.next_inputs[:, :7].argmax(1).numpy(), batch.inputs[:, 7:].numpy()
    assert (goal[cell == 0] == KITCHEN).all() and (goal[cell == 6] == GARDEN).all()
    assert (goal[cell % 6 > 0] == replay.read("goal", batch.rows)[cell % 6 > 0]).all()
    assert (goal != replay.read("goal", batch.rows)).any()
    assert ((batch.reward == 0) == (cell % 6 == 0)).all()
    assert ((batch.discount == 0) == (cell % 6 == 0)).all()


def test_the_env_judges_its_own_instruction_in_any_wording():
    training = collect(
        RANDOM, CORRIDOR, 200, task={"desired_goal": "text"}, env_kwargs={"polite": True}
    )
    rows = stored_rows(training.agent.level)
    assert rows.terminated.any() and ((rows.reward == 0) == rows.terminated).all()
    assert not rows.failed.any()


def test_hindsight_is_refused_if_nothing_says_what_was_achieved():
    with pytest.raises(hrl.InputError, match=r"nothing says in words.*task\.achieved_goal"):
        train("language-her", CORRIDOR, env_kwargs={"tells": False}, **WORDS)


def test_cloning_from_a_dataset_with_no_env_follows_its_text():
    def obey(observation, info):
        return int("garden" in observation["order"])

    hrl.collect(obey, CORRIDOR, out="data.h5", episodes=8)
    train("bc", None, 150, dataset="data.h5")
    batch = {"cell": np.array([3, 3]), "order": [*PLACES.values()]}
    assert hrl.load_policy("run")(batch).tolist() == [0, 1]
    goals = {"task.desired_goal": "text", "task.achieved_goal": "tests.support.rooms:place_of"}
    train("gcbc", CORRIDOR, 150, "goals", dataset=recorded(), agent__relabel="her-words", **goals)
    assert hrl.load_policy("goals")(batch).tolist() == [0, 1]


def test_an_upper_level_commands_by_instruction():
    link = {"type": "instruction", "sentences": [*PLACES.values()], "period": 4}
    agent = RANDOM | {"link": link, "below": RANDOM | {"relabel": "her-words"}}
    training = collect(agent, CORRIDOR, 300, task={"desired_goal": "text"})
    upper, lower = (stored_rows(x.level) for x in training.agent.levels())
    asked = np.where((lower.goal == GARDEN).all(1), 6, 0)
    arrived = lower.next_observation.state[:, 0] == asked
    assert {*asked} == {0, 6} and arrived.any()
    assert ((lower.reward == 0) == arrived).all() and (lower.terminated == arrived).all()
    assert upper.extras["duration"].min() < upper.extras["duration"].max() == 4
    config = {"agent": agent, "task": {"desired_goal": "text"}}
    assert resumes_exactly(config, CORRIDOR, 60, 27)
    assert hrl.load_policy("whole")(Corridor().reset(seed=0)[0]) in (0, 1)


def test_a_video_gives_the_policy_the_sentence_and_starts_an_episode_that_suits_it(monkeypatch):
    train("language-her", CORRIDOR, 3, **WORDS)
    lines, draw = [], hrl.tools.video.drawing.above_lines
    monkeypatch.setattr(
        hrl.tools.video.drawing, "above_lines", lambda *x: lines.append(x[1]) or draw(*x)
    )
    write_videos(VideoRequest("run", "clip.npy", {"video.episodes": 4}, goal=["the garden: $now"]))
    assert {*map(tuple, lines)} == {("goal: the garden: $now", "the env's own: go to the garden")}


@pytest.mark.parametrize(
    "name", ["BabyAI-GoToLocalS5N2-v0", "BabyAI-PickupDist-v0", "MiniGrid-Fetch-5x5-N2-v0"]
)
def test_minigrids_words_for_a_step_are_its_mission_exactly_when_that_succeeds(name):
    env, rng, successes = make_env(name), np.random.default_rng(0), 0
    for seed in range(20):
        env.reset(seed=seed)
        for action in rng.integers(4, size=60):
            observation, _, ended, cut, info = env.step(action)
            said = minigrid.like_mission(observation)
            assert (said == observation["mission"]) == info["is_success"]
            successes += info["is_success"]
            if ended or cut:
                break
    assert successes


def test_a_greedy_policy_tries_its_next_best_allowed_action_when_it_repeats_itself():
    def actions(views):
        q, carry = torch.tensor([[2.0, MASKED_LOGIT, 1.0, 3.0]]), {}
        moments = [moment(inputs=torch.tensor([[x]])) for x in views]
        moments = [dataclasses.replace(x, goal=np.zeros((1, 0))) for x in moments]
        return [int(best_untried(q, x, carry, 16)) for x in moments]

    assert actions([1.0, 2.0, 1.0, 1.0, 1.0]) == [3, 3, 0, 2, 3]
    assert actions([1.0] * (PATIENCE + 2)) == [3] * PATIENCE + [0, 2]
