"""The quasimetric critic, shaped rewards, rare moves and self-imitation."""

import numpy as np
import pytest
import torch

import hrl
from tests.support.envs import Point
from tests.support.rings import episode, hindsight
from tests.support.tools import (
    IDLE,
    LINE,
    POINT,
    ROOT,
    collect,
    resumes_exactly,
    sample,
    stored_rows,
)

SHAPED = {"learner": {**IDLE, "gamma": 0.9}, "stages": ["value-range", "distance-term"]}


def test_the_quasimetric_matches_its_formula():
    module = hrl.modules.MetricResidual
    critic = module(module.Config(hidden=(), size=2), hrl.Sizes(1, inputs=1, action=1))
    with torch.no_grad():
        for network, bias in ((critic.start, [1, 2, 3, -4]), (critic.end, [0, 5, 1, 1])):
            network.layers[0].weight.zero_(), network.layers[0].bias.copy_(torch.tensor(bias))
        critic.start.layers[0].weight[3, 1] = 10
    values = critic(torch.zeros(2, 1), torch.tensor([[0.0], [1.0]]))
    assert values.tolist() == [-(1 + 9) / 2 - 2, -(1 + 9) / 2 - 5]


def test_the_distance_term_adds_the_change_in_potential():
    training = collect(SHAPED, steps=4, task={"radius": 0.5}, num_envs=1)
    level = training.agent.level
    batch = stored_rows(level)
    batch.observation.achieved_goal[:] = [[1.0, 0], [9, 0], [0.4, 0], [0, 2]]
    batch.next_observation.achieved_goal[:] = [[0.9, 0], [8.9, 0], [0.3, 0], [0, 2.1]]
    batch.goal[:], batch.next_goal[:], batch.reward[:] = 0, 0, [-1, -1, 0, -1]
    batch.discount, batch.bounds = np.float32([0.9, 0.9, 0.9, 0]), (-10, 0)
    shaped = level.get("stages.1").process(batch)
    expected = [-1 - 0.9 * 1.8 + 2, -1 - 0.9 * 6 + 6, -0.9 * 0.6 + 0.8, -1 + 4]
    assert shaped.reward == pytest.approx(expected, abs=1e-5) and shaped.bounds == (-10, 6)
    assert shaped.extras["ceiling"] == pytest.approx([2, 6, 0.8, 4])


@pytest.mark.parametrize(("entries", "costs"), [(2, [0.65, 1, 0, 1]), (3, [1, 1, 0, 1])])
def test_a_near_miss_costs_less_where_goals_have_enough_entries(entries, costs):
    term = {"type": "distance-term", "near_miss": 0.5, "near_miss_entries": entries}
    agent = SHAPED | {"stages": ["value-range", term]}
    level = collect(agent, steps=4, task={"radius": 0.5}, num_envs=1).agent.level
    batch = stored_rows(level)
    batch.observation.achieved_goal[:] = [[0.9, 0], [9, 0], [0.3, 0], [0, 2]]
    batch.next_observation.achieved_goal[:] = batch.observation.achieved_goal
    batch.goal[:], batch.next_goal[:], batch.reward[:] = 0, 0, [-1, -1, 0, -1]
    batch.discount, batch.bounds = np.float32([0.9, 0.9, 0.9, 0]), (-10, 0)
    slope = np.array([0.1 * 1.8, 0.1 * 6, 0.1 * 0.6, 4])
    assert level.get("stages.1").process(batch).reward == pytest.approx(slope - costs, abs=1e-5)


def test_no_target_makes_the_whole_value_positive():
    training = collect(SHAPED, steps=100, task={"radius": 0.5})
    learner, batch = training.agent.level.policy, sample(training)
    batch.reward += 100
    learner.critic_loss(batch)
    assert torch.equal(batch.outputs["target"], batch.extras["ceiling"])
    assert 0 < batch.outputs["target"].max() < 6


class Dense(Point):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return -np.linalg.norm(achieved_goal - desired_goal, axis=-1)


class OneEntryCounts(Point):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return (abs(achieved_goal - desired_goal)[..., 0] < 0.1) - 1.0


@pytest.mark.parametrize(("env", "kept"), [(Point, True), (Dense, False), (OneEntryCounts, False)])
def test_the_distance_term_stays_only_where_it_fits_the_reward(env, kept, caplog):
    caplog.set_level("INFO", "hrl")
    stages = ["value-range", "cheap-moves", {"type": "distance-term", "optional": True}]
    agent = collect(SHAPED | {"relabel": "her", "stages": stages}, env, 600).agent
    agent.trainer.loaders[agent.level.policy].rows(2048)
    assert bool(agent.level.get("stages.2").stride) == kept == ("left out" not in caplog.text)


def test_a_distance_term_that_is_not_optional_stops_where_it_does_not_fit():
    with pytest.raises(hrl.InputError, match="needs a sparse reward"):
        sample(collect(SHAPED | {"relabel": "her"}, OneEntryCounts, 600), 2048)


def test_cheap_moves_reduces_the_cost_in_proportion_to_the_move():
    module = {"type": "cheap-moves", "share": {"start": 1, "end": 0, "steps": 10}}
    agent = SHAPED | {"stages": ["value-range", module]}
    level = collect(agent, steps=6, task={"radius": 0.5}, num_envs=1).agent.level
    batch = stored_rows(level)
    batch.observation.achieved_goal[:] = 0
    batch.next_observation.achieved_goal[:] = [[0, 0], [0.05, 0], [0, 3], [0, 3], [0, 3], [0, 3]]
    batch.reward[:] = [-1, -1, -1, -0.5, 0, -10]
    batch.discount = np.float32([0.9] * 5 + [0])
    rewards = level.get("stages.1").process(batch).reward
    assert rewards == pytest.approx([-1, -0.8, -0.6, -0.3, 0, -10])


def test_a_step_that_changes_nothing_costs_more():
    agent = SHAPED | {"stages": ["value-range", {"type": "stall-cost", "factor": 3}]}
    level = collect(agent, steps=5, num_envs=1).agent.level
    batch = stored_rows(level)
    for seen in (batch.observation, batch.next_observation):
        seen.state[:] = seen.achieved_goal[:] = 0
    batch.next_observation.state[1, 0] = batch.next_observation.achieved_goal[2, 1] = 0.1
    batch.reward[:], batch.discount = [-1, -1, -1, 0, -10], np.float32([0.9] * 4 + [0])
    assert level.get("stages.1").process(batch).reward.tolist() == [-3, -1, -1, 0, -10]


def test_goal_selection_sees_the_whole_value():
    level = collect(SHAPED | {"goals": "min-value"}, steps=4, num_envs=1).agent.level
    level.get("stages.1").stride, seen = 0.5, stored_rows(level).observation
    goals = seen.achieved_goal + np.float32([1, 0])
    with torch.no_grad():
        learned = level.policy.value(level.inputs(seen, goals)).numpy()
        assert level.get("goals").values(seen, goals) == pytest.approx(learned - 2, abs=1e-5)


def test_a_rare_direction_is_drawn_more_often():
    module = hindsight(episode(hrl.Replay(20, 1), [0, 1]), rare_moves=4)
    moves = np.float32([[3, 0]] * 9 + [[0, 2]])
    weights = module._weights(0 * moves, moves)
    assert weights[9] / weights[0] == pytest.approx(4 / (1 + 10 / 9 / 2), rel=1e-3)
    assert weights.mean() == pytest.approx(1)


def test_self_imitation_matches_its_formula():
    agent = {"learner": IDLE, "stages": [{"type": "self-imitation", "ahead": 1, "weight": 2}]}
    level = collect(agent, steps=4, num_envs=1, task={"radius": 1e-3}).agent.level
    module, rows = level.get("stages.0"), stored_rows(level)
    rows.goal[:] = rows.next_observation.achieved_goal
    rows.goal[1] = rows.observation.achieved_goal[1]
    marked = module.process(rows).extras["led_nearer"]
    assert marked.tolist() == [1, 0, 1, 1]
    batch = hrl.TrainBatch(None, torch.tensor([[1.0, 0], [1, 1], [1, 1], [0.5, 0.5]]), *[None] * 3)
    batch.extras, batch.advantage = (
        {"led_nearer": torch.tensor(marked)},
        torch.tensor([1, 1, -1, 1]),
    )
    assert module.loss(torch.zeros(1, 4, 2), batch).item() == 2 * (0.5 + 0.25) / 4


@pytest.mark.parametrize(
    ("agent", "env", "message"),
    [
        ({"stages": ["distance-term", "value-range"]}, POINT, "Put `value-range` before it"),
        ({"stages": ["value-range", "distance-term"]}, LINE, "needs goals"),
        ({"stages": ["value-range", "distance-term", "cheap-moves"]}, POINT, "Put it before"),
        ({"losses": ["self-imitation"]}, POINT, "Put it in `stages`"),
        ({"learner": {**IDLE, "actor": "metric-residual"}}, POINT, "is a critic"),
    ],
)
def test_a_stage_in_the_wrong_place_is_refused(agent, env, message):
    with pytest.raises(hrl.InputError, match=message):
        collect({"learner": IDLE} | agent, env)


def test_an_optional_module_is_left_out_where_it_cannot_work(caplog):
    caplog.set_level("INFO", "hrl")
    learner = IDLE | {"actor": {"type": "metric-residual", "optional": True}}
    stages = [{"type": "distance-term", "optional": True}, "reward-scale"]
    level = collect({"learner": learner, "stages": stages}, steps=4).agent.level
    assert [x.path for x in level.modules.values() if isinstance(x, hrl.Stage)] == [
        "agent.stages.1"
    ]
    assert "(distance-term) cannot work" in caplog.text
    assert "(metric-residual) cannot work" in caplog.text


@pytest.mark.parametrize("kind", ["td3", "sac"])
def test_shaping_stages_work_together_under_other_learners(kind):
    more = {"agent__learner": {"type": kind, "critic": "metric-residual", "start": 8}}
    more |= {"agent__learner__hidden": [8], "agent__learner__critic__hidden": [8]}
    assert resumes_exactly("her", POINT, 40, 25, agent__device_replay=kind == "sac", **more)


def test_shaping_stages_work_below_a_planner_that_asks_the_critic():
    below = {
        "agent__below__stages": ["value-range", "cheap-moves", "distance-term", "self-imitation"],
        "agent__below__learner__critic": {"type": "metric-residual", "hidden": [8]},
        "agent__below__relabel__rare_moves": 10,
    }
    assert resumes_exactly(ROOT / "examples" / "critic_planner.yaml", POINT, 60, 35, **below)
    hrl.load_policy("whole")
