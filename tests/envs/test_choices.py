"""Masked actions, and actions that are several choices."""

import gymnasium
import numpy as np
import pytest
import torch

import hrl
from hrl.core.spaces import Actions
from hrl.envs.make import make_env
from tests.support.tools import collect, resumes_exactly, sample, train

STRICT, SWITCHES = "tests.support.more_envs:Strict", "tests.support.more_envs:Switches"
HELD = {"learner": "dqn", "explore": [{"type": "epsilon", "p": 0.5, "hold": 4}, "warmup"]}
OPTIONS = {"learner": "dqn", "explore": "epsilon", "link": "option", "below": HELD}


@pytest.mark.parametrize(
    "source",
    ["dqn", "iqn", "drqn", "pg", "a2c", "ppo", "acer", "pcl", "option-critic"]
    + [{"agent": agent} for agent in ({"policy": "random"}, HELD, OPTIONS)],
    ids=str,
)
def test_no_forbidden_action_is_taken_on_taxi(source):
    """The env raises at one: in training, in evaluation, and when evaluation samples."""
    train(source, STRICT, 150, num_envs=2)
    assert hrl.evaluate("run", stochastic=True)["return"] == -15


def test_a_mask_may_be_in_the_observation_and_survives_workers_and_resuming():
    assert resumes_exactly("dqn", STRICT, 80, 37, env_kwargs__observed=True)
    train("dqn", STRICT, 40, collect__backend="process")


def test_without_its_mask_taxi_takes_forbidden_actions():
    with pytest.raises(hrl.RunError, match="forbidden"):
        train("dqn", STRICT, task__action_mask=None)


@pytest.mark.parametrize("kind", ["dqn", "iqn"])
def test_a_target_looks_only_at_the_actions_allowed_n_steps_later(kind):
    learner = {"type": kind, "start": 10**9, "n_step": 3, "hidden": [4], "dueling": False}
    training = collect({"learner": learner, "explore": "warmup"}, STRICT, 100)
    learner, batch, taxi = training.agent.level.policy, sample(training, 64), make_env("Taxi-v4")
    places = batch.next_inputs.argmax(1).tolist()
    assert (batch.next_mask.numpy() == [taxi.unwrapped.action_mask(x) for x in places]).all()
    batch = batch[~batch.next_mask[:, 5] & (batch.action != 5)]
    for network in (learner.q, learner.target_q):
        list(network.parameters())[-1].data[5] = 1e6
    assert len(batch.reward) > 30 and learner.update(batch)["critic_loss"] < 100


def test_a_masked_policy_is_judged_among_the_allowed_actions():
    training = collect({"learner": {"type": "ppo", "rollout": 50, "lr": 1e-12}}, STRICT, 50)
    replay, logged = training.agent.level.replay, training.drain_metrics()
    rows = replay.between(0 * replay.head, replay.head)
    even = np.log(replay.read("mask", rows).sum(1))
    assert -replay.read("extras/log_prob", rows) == pytest.approx(even, abs=0.01)
    assert (logged["train/entropy"], logged["train/clipped"]) == pytest.approx(
        (even.mean(), 0), 0.01
    )


def test_a_loaded_policy_needs_the_mask_and_heeds_it():
    train("dqn", STRICT, 20)
    policy = hrl.load_policy("run")
    assert [policy(3, {"action_mask": row}) for row in np.eye(6)] == list(range(6))
    assert policy(np.array([3, 4]), {"action_mask": np.eye(6)[[4, 1]]}).tolist() == [4, 1]
    with pytest.raises(hrl.InputError, match=r"policy\(observation, info\)"):
        policy(3)
    with pytest.raises(hrl.InputError, match="has 5 entries"):
        policy(3, {"action_mask": np.ones(5)})


def test_a_mask_that_could_not_be_heeded_is_refused():
    class Late(gymnasium.Wrapper):
        def reset(self, **settings):
            return self.env.reset(**settings)[0], {}

    with pytest.raises(hrl.InputError, match="but its reset does not"):
        train("dqn", lambda: Late(gymnasium.make("Taxi-v4")))
    with pytest.raises(hrl.InputError, match="parameter `num_envs`"):
        train("dqn", lambda: gymnasium.make_vec("Taxi-v4", 3), num_envs=3)


def test_a_module_that_ignores_the_mask_is_named():
    @hrl.register("always-drop")
    class AlwaysDrop(hrl.Explorer):
        def explore(self, action, moment, carry):
            return np.full_like(action, 5)

    with pytest.raises(hrl.InputError, match=r"always-drop\) chose a forbidden action"):
        train("dqn", STRICT, agent__explore="always-drop")


def test_random_choices_are_even_among_the_allowed():
    actions, mask = Actions(size=5, discrete=True, parts=(3, 2)), [True, False, True, False, True]
    drawn = actions.random(4000, np.random.default_rng(0), np.tile(mask, (4000, 1)))
    assert actions.encode(drawn).mean(0) == pytest.approx([0.5, 0, 0.5, 0, 1], abs=0.03)


def test_several_choices_are_judged_as_independent():
    learner = collect({"learner": "ppo"}, SWITCHES).agent.level.policy
    chances = torch.tensor([[0.5, 0.25, 0.25, 0.5, 0.5]])
    judged = learner.log_prob_and_entropy(chances.log(), torch.tensor([[1, 0]]))
    assert [x.item() for x in judged] == pytest.approx([np.log(1 / 8), 2.5 * np.log(2)])


@pytest.mark.parametrize(("kind", "binary"), [("a2c", False), ("a2c", True), ("pcl", False)])
def test_multi_discrete_and_multi_binary_tasks_are_learned(kind, binary):
    agent = {"learner": {"type": kind, "rollout": 16, "lr": 0.01, "hidden": [32]}}
    settings = {"num_envs": 16, "env_kwargs.binary": binary, "video.every": 0}
    run = hrl.train(
        {"agent": agent}, SWITCHES, steps=1200, out="run", wandb="off", overrides=settings
    )
    assert run.evaluations[-1]["eval/return"] == 1
    seen, _ = make_env(SWITCHES, {"binary": binary}).reset(seed=1)
    assert hrl.load_policy("run")(seen).tolist() == seen.tolist()
