import itertools
import json
import time

import gymnasium
import numpy as np
import pytest

import hrl
from hrl.data.transitions import Transitions
from hrl.envs.make import make_env
from tests.support.envs import Point
from tests.support.odd_envs import Curriculum, Paid, ReadsSuccess, Rescaled, with_bonus
from tests.support.tools import IDLE, collect, resumes_exactly, stored_rows, train

HER = {"learner": IDLE, "relabel": "her", "explore": ["warmup"]}


def relabelled(env, steps=80, offset=0.0, **settings):
    """The training, its rows, and their rewards for a goal `offset` from where each ended."""
    training = collect(HER, env, steps, **{"num_envs": 4} | settings)
    level = training.agent.level
    rows = stored_rows(level)
    goals = rows.next_observation.achieved_goal + np.float32(offset)
    return training, rows, Transitions(level.replay, level.task).single(rows.rows, goals, 1).reward


def cost(action):
    return 0.3 * np.square(action).sum(-1)


def bonus_and_cost(env, reward, action, success):
    return reward + 7 * success - cost(action)


class GoalInTwoNumbers(Paid):
    goal = property(
        lambda self: np.array([self.x, self.y]),
        lambda self, goal: vars(self).update(x=goal[0], y=goal[1]),
    )


class NewGoalOnSuccess(Paid):
    def step(self, action):
        _, *results, info = super().step(action)
        if info["is_success"]:
            self.goal = self.np_random.uniform(-1, 1, 2)
        return self.observe(), *results, info


class HiddenGoal(Paid):
    goal = property(
        lambda self: np.frombuffer(self.packed),
        lambda self, goal: vars(self).update(packed=goal.tobytes()),
    )


class GlobalChance(Paid):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=np.random.randint(2**30))


@pytest.mark.parametrize(
    ("env", "at_goal", "away"),
    [
        (lambda: Paid(lambda env, reward, action, _: reward - cost(action)), 0, -1),
        (lambda: Paid(lambda env, reward, action, _: 4 * reward + 2 - cost(action)), 2, -2),
        (lambda: Paid(bonus_and_cost), 7, -1),
        (lambda: Paid(bonus_and_cost, dense=True), 7, -0.5),
        (lambda: GoalInTwoNumbers(bonus_and_cost), 7, -1),
    ],
    ids=["cost", "factor", "bonus", "bonus beside a dense reward", "goal in two numbers"],
)
def test_a_cost_stays_with_its_step_and_a_bonus_follows_the_goal(env, at_goal, away, caplog):
    for offset, paid in (([0, 0], at_goal), ([0.3, 0.4], away)):
        training, rows, rewards = relabelled(env, offset=offset)
        assert rewards == pytest.approx(paid - cost(rows.action), abs=1e-4)
        assert not training.notices and not caplog.text


def test_a_bonus_is_found_where_success_brings_a_new_goal():
    assert (relabelled(lambda: NewGoalOnSuccess(lambda _, x, a, hit: x + 7 * hit))[2] == 7).all()


def test_a_collision_penalty_stays_with_its_step(caplog):
    training, rows, rewards = relabelled(
        lambda: Paid(lambda env, reward, *_: reward - 5 * (env.position[0] > 0.5)), 400
    )
    assert (rewards == -5 * (rows.next_observation.state[:, 0] > 0.5)).all() and rewards.any()
    assert not training.notices and not caplog.text


def test_a_bonus_is_learned_from_successes_where_the_goal_cannot_be_moved():
    _, rows, rewards = relabelled(lambda: HiddenGoal(lambda _, x, a, hit: x + 7 * hit), 400)
    assert (rows.reward == 7).any()
    assert (rewards == 7).all()


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (lambda: Paid(lambda env, x, *_: x - 0.1 * env.gap), "depends on the goal, so"),
        (lambda: Paid(lambda env, x, _, hit: x - 9 * (env.t == 20 and not hit)), "last step"),
        (lambda: Paid(lambda env, x, *_: -9.0 if env.t == 3 else x), "where it gives -9"),
        (lambda: Repeat(Point()), "the wrapper Repeat sums the rewards"),
        (lambda: Shaping(Point()), "depends on the goal, so"),
        (lambda: GlobalChance(lambda env, x, *_: x - 0.1 * env.gap), "depends on the goal, so"),
    ],
)
def test_a_reward_that_cannot_be_relabelled_is_refused_before_training(env, cause):
    with pytest.raises(hrl.InputError, match=f"{cause}.*task.radius"):
        collect(HER, env)
    assert cause in collect(HER, env, task={"strict": False}).notices[0]
    assert not collect(HER, env, task={"radius": 0.2}).notices


def test_a_cost_that_cannot_be_tested_gets_a_notice():
    assert "could not be tested" in collect(HER, lambda: HiddenGoal(bonus_and_cost)).notices[0]


def test_a_fact_in_the_config_replaces_what_probing_cannot_find():
    task = {"facts": {"goal_bonus": 7}}
    _, rows, rewards = relabelled(lambda: HiddenGoal(bonus_and_cost), task=task)
    assert rewards == pytest.approx(7 - cost(rows.action), abs=1e-4)


def test_probing_does_not_depend_on_the_clock(monkeypatch):
    monkeypatch.setattr(time, "monotonic", itertools.count(step=100.0).__next__)
    with pytest.raises(hrl.InputError, match="last step"):
        collect(HER, lambda: Paid(lambda env, x, _, hit: x - 9 * (env.t == 20 and not hit)))


def scaled():
    return Paid(lambda env, reward, *_: 4 * reward, dense=True)


def test_the_facts_are_saved_with_the_policy_and_kept_on_a_resume():
    policy = json.loads((train("her", scaled, 10).path / "policy/policy.json").read_text())
    assert policy["task_facts"]["reward_scale"] == 4
    task = collect(HER, Point).task
    task.load_state_dict(collect(HER, scaled).task.state_dict())
    assert task.facts.reward_scale == 4


class Shaping(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward - np.linalg.norm(self.env.position - self.env.goal)


class Repeat(gymnasium.Wrapper):
    def step(self, action):
        first, (seen, reward, *rest) = self.env.step(action), self.env.step(action)
        return seen, first[1] + reward, *rest


@pytest.mark.parametrize(
    ("late", "message"),
    [(lambda env, hit: 7 * hit, r"gives \+7"), (lambda env, hit: -env.gap, "follows the distance")],
)
def test_a_reward_that_changes_in_training_stops_the_run(late, message):
    begun = []
    training = collect(
        HER, lambda: Paid(lambda env, x, _, hit: x + len(begun) * late(env, hit)), 400, num_envs=20
    )
    assert not training.notices
    begun.append(True)
    with pytest.raises(hrl.RunError, match=f"{message}.*task.radius"):
        for _ in range(60):
            training.advance()


class Tightens(Point):
    """The tolerance shrinks after each success, or with `early` before each step's reward."""

    tolerance, early = 1.5, False

    def step(self, action):
        self.tolerance *= 0.97 if self.early else 1
        seen, reward, *flags, _ = super().step(action)
        self.tolerance *= 0.7 if reward == 0 and not self.early else 1
        return seen, reward, *flags, {"is_success": reward == 0}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (np.linalg.norm(achieved_goal - desired_goal, axis=-1) <= self.tolerance) - 1.0


class TightensEarly(Tightens):
    early = True


@pytest.mark.parametrize("env", [Tightens, TightensEarly])
def test_a_tolerance_that_tightens_leaves_no_trace_in_stored_rewards(env):
    training, rows, rewards = relabelled(env, 200)
    assert training.task.radius < 1 and (rows.reward == 0).any()
    assert not rows.goal_free_reward.any() and (rewards == 0).all()


@pytest.mark.parametrize(
    ("env", "backend", "steps", "paid"),
    [
        (Curriculum, "local", 90, 0),
        (Curriculum, "local", 110, -1),
        (Curriculum, "process", 110, -1),
        (lambda: gymnasium.vector.SyncVectorEnv([Curriculum]), "vector", 110, -1),
    ],
)
def test_relabelling_follows_the_tolerance_that_the_env_has_now(env, backend, steps, paid, caplog):
    settings = {"num_envs": 1, "collect": {"backend": backend}}
    training, _, rewards = relabelled(env, steps, offset=[0.3, 0.4], **settings)
    training.close()
    assert (rewards == paid).all()
    assert not caplog.text


def test_a_run_whose_reward_is_corrected_resumes_exactly():
    assert resumes_exactly("her", with_bonus, steps=60, pause=35)


class Crashes(Point):
    crashes = False

    def extra_info(self):
        return {"crash": 9.0} if self.crashes and self.t == 3 else {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return super().compute_reward(achieved_goal, desired_goal, info) - info.get("crash", 0)


def test_an_entry_of_info_is_kept_from_when_it_first_appears():
    training = collect(HER, Crashes, 20)
    training.pool.backend.envs[0].crashes = True
    for _ in range(20):
        training.advance()
    rows = stored_rows(training.agent.level)
    rewards = Transitions(training.agent.level.replay, training.task).single(
        rows.rows, rows.goal + 5, 1
    )
    assert rewards.reward.tolist() == [-1] * 22 + [-10] + [-1] * 17


class PassesOn(Rescaled):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return self.env.compute_reward(achieved_goal, desired_goal, info)


@pytest.mark.parametrize("wrapper", [Rescaled, PassesOn])
def test_the_units_of_a_wrapper_are_undone(wrapper):
    for offset, paid in (([0, 0.9], 0), ([0.5, 0], -1)):
        assert (relabelled(lambda: wrapper(Point()), offset=offset)[2] == paid).all()


def test_slight_noise_on_the_goals_is_no_change_of_units():
    rng = np.random.default_rng(0)
    noisy = relabelled(lambda: Rescaled(Point(), lambda goal: goal + rng.normal(0, 0.002, 2)))
    assert (noisy[2] == 0).all()


class ReadsDistance(Point):
    def extra_info(self):
        return {"gap": np.linalg.norm(self.position - self.goal)}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -info["gap"]


class ReadsItsOwnGoal(Point):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return super().compute_reward(achieved_goal, self.goal, info)


class PaysForProgress(Point):
    last = 0.0

    def compute_reward(self, achieved_goal, desired_goal, info):
        before, self.last = self.last, np.linalg.norm(achieved_goal - desired_goal, axis=-1)
        return before - self.last


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (ReadsSuccess, r"reads info\['is_success'\]"),
        (ReadsDistance, r"reads info\['gap'\]"),
        (ReadsItsOwnGoal, "ignores the goals"),
        (PaysForProgress, "its previous call"),
        (lambda: Rescaled(Point(), np.cbrt), "the wrapper Rescaled"),
    ],
)
def test_hindsight_is_refused_until_the_task_has_a_reward_of_its_own(env, cause):
    with pytest.raises(hrl.InputError, match=f"{cause}.*task.radius"):
        collect(HER, env)
    assert not collect({"learner": IDLE}, env, 5).notices
    assert (relabelled(env, task={"radius": 0.2})[2] == 0).all()


def test_the_kitchen_pays_for_each_task_and_reports_success():
    env = make_env("FrankaKitchen-v1", {"tasks_to_complete": ["microwave", "slide cabinet"]})
    env.reset(seed=0)
    data, goal, steps = env.unwrapped.data, env.unwrapped.goal, []
    for joint, task in ((None, None), (22, "microwave"), (None, None), (19, "slide cabinet")):
        if task:
            data.qpos[joint] = goal[task][0]
        seen, paid, _, _, info = env.step(np.zeros(9))
        achieved = seen["achieved_goal"]
        assert env.compute_reward(achieved, goal, info) == paid
        steps.append((paid, info["is_success"]))
        assert task or env.compute_reward(achieved, achieved, info) == 2
    assert steps == [(0, False), (1, False), (0, False), (1, True)]
