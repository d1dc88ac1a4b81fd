import numpy as np
import pytest
import torch
from scipy import stats

import hrl
from hrl.config.resolve import resolve
from hrl.ops.densities import kernel_log_density
from hrl.training.step import Training
from tests.support import rings
from tests.support.tools import (
    BITS,
    IDLE,
    LINE,
    POINT,
    collect,
    resumes_exactly,
    same,
    sample,
    stored_rows,
    train,
    weights,
)  # fmt: skip

SCORES = ["uniform", "min-density", "skew-fit", "min-value", "intermediate", "prediction-error"]
FLAT = {"achieved_goal": "tests.modules.test_goals:flat", "desired_goal": [0.5, 3], "radius": 0.1}


def flat(observation):
    return np.array([observation[0], 3.0])


@hrl.register("test-origin")
class Origin(hrl.GoalSelector):
    def setup(self):
        self.heard = []

    def choose(self, observation, task_goal):
        return np.zeros_like(task_goal)

    def finished(self, start, goal, reached):
        self.heard += reached.tolist()


@hrl.register("test-minus-x")
class MinusX(hrl.Valuer):
    def value(self, inputs):
        return -inputs[:, -2]


def visited(points, goal=(9.0, 9.0), **slots):
    """A level that has been at these points."""
    level = collect({"policy": "random", "goals": "uniform", **slots}).agent
    for point in points:
        level.recorder._keep(rings.row(point, point, goal, cut=True), np.array([0]))
    return level.level


def chosen(level, count=300):
    start = hrl.Observation.zeros(level.spec, count)
    return level.get("goals").choose(start, np.full((count, 2), 9, np.float32))


CROWD = [[0, 0]] * 90 + [[1, 1]] * 9 + [[2, 0]]


@pytest.mark.parametrize("modules", [[], ["kde"], ["histogram"]])
def test_least_density_takes_the_rarest_candidate(modules):
    goals = chosen(
        visited(CROWD, goals={"type": "min-density", "candidates": 900}, modules=modules), 20
    )
    assert (goals == [2, 0]).all()


@pytest.mark.parametrize(("score", "share"), [("uniform", 0.9), ("skew-fit", 1 / 3)])
def test_skew_fit_evens_out_what_uniform_draws_keep(score, share):
    level = visited(CROWD, goals={"type": score, "candidates": 900}, modules=["histogram"])
    assert (chosen(level, 600)[:, 0] == 0).mean() == pytest.approx(share, abs=0.05)


@pytest.mark.parametrize(("cutoff", "x"), [(None, 5), (-3, 3), (1, 0)])
def test_the_cutoff_drops_goals_of_low_value_but_never_all(cutoff, x):
    goals = {"type": "min-value", "cutoff": cutoff}
    level = visited([[i, 0] for i in range(6)], goals=goals, modules=["test-minus-x"])
    assert (chosen(level, 5)[:, 0] == x).all()


def test_the_cutoff_falls_while_goals_are_reached_and_rises_while_they_are_not():
    level = visited([[9, 0]], goals={"type": "uniform", "cutoff": -3}, modules=["test-minus-x"])
    selector, seen = level.get("goals"), []
    chosen(level)
    for hits in (7, 10, 0, 3, 0):
        selector.finished(None, None, np.arange(10) < hits)
        seen.append(selector.cutoff)
    assert seen == [-4, -5, -4, -3, -3]


@pytest.mark.parametrize(("near", "expected"), [(100, 1), (1, 1 / (np.log(200) - 3))])
def test_omega_moves_to_the_task_as_its_goal_becomes_common(near, expected):
    points = [[0, 0]] * (200 - near) + [[9, 9]] * near
    selector = visited(points, goals={"type": "uniform", "omega": True}).get("goals")
    assert np.mean([selector._omega() for _ in range(20)]) == pytest.approx(expected, 0.1)


def test_intermediate_goals_are_those_reached_half_of_the_time():
    level = visited([[0, 0], [1, 0], [2, 0]], goals="intermediate")
    goals = np.repeat([[0, 0], [1, 0], [2, 0]], 2, axis=0).astype(np.float32)
    for _ in range(30):
        level.get("goals").finished(hrl.Observation.zeros(level.spec, 6), goals, np.arange(6) < 3)
    assert (chosen(level, 5)[:, 0] == 1).all()


def test_prediction_error_is_highest_where_it_has_not_learned():
    level = visited(CROWD, goals={"type": "prediction-error", "candidates": 900})
    for _ in range(100):
        level.get("goals").update(hrl.TrainBatch(*[None] * 5, raw=stored_rows(level)[:99]))
    assert (chosen(level, 5) == [2, 0]).all()


def test_the_kernel_estimate_agrees_with_scipy_also_far_from_every_sample():
    rng = np.random.default_rng(0)
    samples, widths = rng.normal(size=(50, 3)) * [1, 10, 0.1] + 100, np.array([0.2, 3, 0.05])
    points = np.vstack([samples[rng.integers(50, size=200)] + widths, [[90, 0, 101]]])
    each = [stats.multivariate_normal(x, np.diag(widths**2)).logpdf(points) for x in samples]
    expected = np.logaddexp.reduce(each) - np.log(50)
    assert kernel_log_density(points, samples, widths) == pytest.approx(expected, 1e-3, 1e-3)


def test_the_histogram_agrees_with_numpy():
    points = np.random.default_rng(0).uniform(-1.25, 1.25, (400, 2))
    density = visited(points, modules=[{"type": "histogram", "cell": 0.5}]).listed("modules")[0]
    expected = np.histogram2d(*points.T, bins=5, range=[[-1.25, 1.25]] * 2, density=True)[0]
    centres = np.mgrid[-2:3, -2:3].reshape(2, -1).T / 2
    assert np.exp(density.log_density(centres)) == pytest.approx(expected.ravel())


def test_the_flow_integrates_to_one_and_learns_a_known_density():
    truth = stats.multivariate_normal([5, -3], [[4, 0.9], [0.9, 0.25]])
    points = truth.rvs(600, random_state=0)
    level = visited(points, modules=[{"type": "flow", "hidden": [16], "lr": 0.005}])
    flow, rows = level.listed("modules")[0], stored_rows(level)
    for _ in range(150):
        flow.update(hrl.TrainBatch(*[None] * 5, raw=rows))
    grid = np.mgrid[-5:15:0.1, -6:0:0.02].reshape(2, -1).T
    assert np.exp(flow.log_density(grid)).sum() * 0.1 * 0.02 == pytest.approx(1, abs=0.01)
    fresh = truth.rvs(1000, random_state=1)
    assert (truth.logpdf(fresh) - flow.log_density(fresh)).mean() < 0.1


@pytest.mark.parametrize("density", ["kde", "histogram", "flow"])
def test_an_empty_replay_and_a_constant_entry_give_finite_densities(density):
    settings = {"start": 5} if density == "flow" else {}
    agent = {"policy": "random", "modules": [{"type": density, **settings}]}
    for steps in (0, 1, 60):
        module = collect(agent, LINE, steps, task=FLAT).agent.level.listed("modules")[0]
        assert np.isfinite(module.log_density(np.array([[0, 3], [5, -70]], np.float32))).all()


@pytest.mark.parametrize("score", SCORES)
def test_every_score_resumes_exactly_and_gives_no_nan_on_a_constant_entry(score):
    early = {"start": 5} if score == "prediction-error" else {}
    goals = {"type": score, "cutoff": -3, "omega": True, **early}
    assert resumes_exactly("mega", LINE, 110, 53, task=FLAT, agent__goals=goals)
    row = hrl.train("whole/config.yaml", out="whole").metrics[0]
    assert np.isfinite([row[f"train/{score}/{x}"] for x in ("entropy", "coverage")]).all()


@pytest.mark.parametrize(("preset", "env"), [("hac", POINT), ("planner", POINT), ("dqn-her", BITS)])
def test_goal_selection_works_on_top_of_any_agent_by_config_alone(preset, env):
    assert resumes_exactly(preset, env, agent__goals="min-density", num_envs=3)
    run = hrl.train("whole/config.yaml", out="whole")
    assert "train/min-density/success" in run.metrics[0]
    assert (run.path / "pictures" / "min-density-000000180.png").exists()


def test_metrics_and_pictures_do_not_change_what_is_learned():
    train("omega", out="bare", eval__every=0)
    train("omega", out="busy", eval__every=30, log__every=7)
    assert same(weights("bare"), weights("busy"))


def test_rewards_follow_the_goal_pursued_while_the_env_ends_at_its_own():
    agent = {"learner": IDLE, "goals": "test-origin", "explore": "warmup"}
    agent["relabel"] = {"type": "her", "future": 0, "random_task": 1}
    training = collect(agent, POINT, 900, env_kwargs={"ends": True})
    rows = stored_rows(training.agent.level)
    after, wanted = rows.next_observation.achieved_goal, rows.extras["task_goal"]
    at_pursued, at_task = (np.linalg.norm(after - x, axis=1) <= 0.2 for x in (0, wanted))
    assert (at_task & ~at_pursued).any() and (at_pursued & ~rows.cut).any()
    assert (rows.goal == 0).all() and wanted.all()
    assert (rows.reward == at_pursued - 1).all()
    assert rows.cut[at_task].all() and not rows.failed.any()
    learned = training.agent.level.task.ends_at_goal  # which the first such episode shows
    since = np.arange(len(rows)) >= at_task.argmax()
    assert learned and (rows.terminated == at_pursued)[since].all()
    assert sample(training).inputs[:, -2:].all()
    episodes = np.split(at_pursued, np.flatnonzero(rows.cut) + 1)[:-1]
    assert training.agent.level.get("goals").heard == [x.any() for x in episodes]


def test_evaluation_uses_the_tasks_goals():
    from tests.agent.test_hierarchy import Follow

    agent = {"policy": Follow.Config(), "goals": "test-origin"}
    result = train({"agent": agent}, steps=100, eval__episodes=5)
    assert result.metrics[0]["train/success"] < result.evaluations[-1]["eval/success"] == 1


def test_go_explore_grows_random_with_each_step_at_the_goal():
    level = collect({"learner": IDLE, "explore": "go-explore"}).agent.level
    here, carry, shares = hrl.Observation.zeros(level.spec, 4000), {}, []
    for goal in (1, 0, 0, 1):
        now = hrl.PolicyInput(here, np.full((4000, 2), goal), torch.zeros(4000), 0, True, None)
        shares.append(
            level.listed("explore")[0].explore(np.zeros((4000, 2)), now, carry).any(1).mean()
        )
    assert shares == pytest.approx([0, 0.1, 0.2, 0.2], abs=0.02)


def test_go_explore_holds_its_random_actions():
    explorer = {"type": "go-explore", "growth": 1, "hold": 2}
    level = collect({"learner": IDLE, "explore": [explorer]}).agent.level
    here, carry = hrl.Observation.zeros(level.spec, 9), {}
    now = hrl.PolicyInput(here, np.zeros((9, 2)), torch.zeros(9), 0, True, None)
    first, second, third = (
        level.listed("explore")[0].explore(np.zeros((9, 2)), now, carry) for _ in range(3)
    )
    assert first.all() and (second == first).all() and (third != first).all()


@pytest.mark.parametrize(
    ("preset", "env"), [("ppo", "CartPole-v1"), ("hiro", LINE), ("her", POINT)]
)
def test_bonuses_work_with_any_learner(preset, env):
    stages = [{"type": kind, "start": 4, "batch_size": 8} for kind in ("rnd", "icm")]
    source = {"extends": preset, "agent": {"stages": stages}}
    assert resumes_exactly(source, env)
    assert {"train/rnd/loss", "train/icm/forward_loss"} <= set(train(source, env).metrics[0])


@pytest.mark.parametrize(
    ("source", "env", "overrides", "message"),
    [
        ("sac", LINE, ["agent.goals=min-density"], "needs goals"),
        ("planner", POINT, ["agent.goals=min-value"], "has no value function"),
        ("hac", POINT, ["agent.below.goals=uniform"], "Move it to agent.goals"),
        ("her", POINT, ["agent.priorities={type: prioritized, rarity: 1}"], "needs a Density"),
        ("planner", POINT, ["agent.priorities=prioritized"], "Replay"),
    ],
)
def test_what_cannot_work_is_refused(source, env, overrides, message):
    with pytest.raises(hrl.InputError, match=message):
        Training(resolve(source, overrides, env=env))


def test_success_is_not_logged_while_the_task_has_no_radius():
    agent = {"learner": IDLE, "goals": "uniform"}
    selector = collect(agent, POINT, env_kwargs={"dense": True}).agent.level.get("goals")
    selector.outcomes.append(False)
    assert "success" not in selector.metrics()
    selector.task = collect(agent, POINT, task={"radius": 0.5}).agent.level.task
    assert selector.metrics()["success"] == 0


@pytest.mark.parametrize("signal", ["reward", "terminated"])
def test_outward_rewards_unusual_states_until_the_task_gives_a_signal(signal):
    level = collect({"learner": IDLE, "stages": ["outward"]}, LINE, 4, num_envs=1).agent.level

    def paid(shows):
        batch = stored_rows(level)
        batch.next_observation.state[:] = [[0, 7], [0, 7], [0, 7], [4, 7]]
        batch.reward[:], batch.terminated[:] = -1, False
        getattr(batch, signal)[0] += shows
        return level.get("stages.0").process(batch).reward[1:]

    assert paid(False) == pytest.approx([-4 / 3, -4 / 3, 0])
    assert paid(True).tolist() == paid(False).tolist() == [-1, -1, -1]
