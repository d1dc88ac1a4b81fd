"""Goal spaces: a user's embedding, distance and arrival test reach every module that measures."""

import numpy as np
import pytest
import torch

import hrl
from hrl.roles import GoalSpace
from tests.agent.test_hierarchy import rows_by_level, two_levels
from tests.support.tools import IDLE, LINE, POINT, collect, resumes_exactly, sample, train

WALKER = {"policy": None, "explore": ["warmup"], "goal_inputs": ["difference"]}
PLANNER = {
    "policy": {"type": "planner", "refresh": 20},
    "link": {"type": "subgoal", "period": 1, "travel": 3, "reward": "progress"},
    "below": {"learner": IDLE, "explore": ["warmup"]},
}


@hrl.register("test-taxi")
class Taxi(GoalSpace):
    radius = 0.3

    def distance(self, points, targets):
        return np.abs(points - targets).sum(1)


@hrl.register("test-linear")
class Linear(GoalSpace, hrl.Learner):
    """A linear map to three entries, which each update stretches."""

    class Config(hrl.ModuleConfig):
        start: int = 10**9
        source: str | None = None

    @property
    def request(self):
        return hrl.Request(4, 0.25, self.config.start, raw=True)

    def setup(self):
        self.source = self.config.source
        self.matrix = torch.randn(self.layout.encoded_size, 3)

    def embed(self, goals):
        return torch.as_tensor(self.layout.encode(goals), dtype=torch.float32) @ self.matrix

    def update(self, batch):
        self.matrix[:, 0] *= 1.01
        return {}


def test_a_distance_of_ones_own_pays_and_ends_commands():
    agent = two_levels({"goal_space": "test-taxi"}, WALKER, end_on_arrival=True)
    _, lower = rows_by_level(collect(agent, steps=60))
    taxi = np.abs(lower.next_observation.achieved_goal - lower.goal).sum(1)
    assert lower.reward == pytest.approx(-taxi, abs=1e-6)
    assert (lower.terminated == (taxi <= 0.3)).all() and lower.terminated.any()


def test_an_arrival_test_of_ones_own_reaches_go_explore():
    @hrl.register("test-always")
    class Always(GoalSpace):
        def reached(self, points, targets, radius):
            return np.ones(len(points), bool)

    agent = {"learner": IDLE, "explore": ["go-explore"], "goal_space": "test-always"}
    assert collect(agent, steps=7).carry.groups["agent.explore.0"]["visits"] == 7


@pytest.mark.parametrize("n_step", [1, 2])
def test_stored_rows_follow_the_embedding_when_it_moves(n_step):
    lower = WALKER | {"learner": {**IDLE, "n_step": n_step, "gamma": 0}}
    training = collect(two_levels({"goal_space": "test-linear"}, lower, bounds=None), steps=60)
    top, space = training.agent.level, training.agent.level.get("goal_space")
    upper, stored = rows_by_level(training)
    real = np.concatenate([stored.next_observation.achieved_goal, upper.goal, upper.action[:1]])
    assert (upper.action[:, None] == real).all(2).any(1).all()

    space.matrix = 5 * torch.randn(2, 3)
    space.changed()
    matrix, batch = space.matrix.numpy(), sample(training, depth=1)
    rows = top.below.replay.gather(np.asarray(batch.rows))
    view = top.below.features.input_spec.goal_views["difference"]
    offset = (rows.goal - rows.observation.achieved_goal) @ matrix
    left = (rows.goal - rows.next_observation.achieved_goal) @ matrix
    assert batch.inputs[:, view].numpy() == pytest.approx(offset, abs=1e-4)
    assert batch.reward.numpy() == pytest.approx(-np.linalg.norm(left, axis=1), abs=1e-4)

    moved = upper.next_observation.achieved_goal
    action = top.link.action(upper.observation, moved)
    offset = (moved - upper.observation.achieved_goal) @ matrix
    full = upper.extras["duration"] == 3
    assert (action * top.link.half_width)[full] == pytest.approx(offset[full], abs=1e-4)


def test_landmarks_and_routes_follow_the_embedding_when_it_moves():
    training = collect(PLANNER | {"goal_space": "test-linear"}, steps=60)
    planner, space = training.agent.level.policy, training.agent.level.get("goal_space")
    marks, plan = planner.landmarks.points.copy(), planner.graph.goals
    space.matrix = torch.tensor([[0.0, 0, 0], [0, 0, 7]])
    heights = marks[:, 1]
    assert planner.landmarks.gaps() == pytest.approx(7 * abs(heights[:, None] - heights), abs=1e-5)
    assert planner.graph.ends(np.add(plan, [5, 0]), plan)[0].tolist() == list(range(len(plan)))
    upper, _ = rows_by_level(training)
    named = (upper.action[20:, None] == marks).all(2).any(1)
    assert named.any()


def test_a_density_measures_in_the_embedding():
    agent = {"learner": IDLE, "explore": ["warmup"], "goal_space": "test-linear"}
    level = collect(agent | {"modules": [{"type": "kde", "bandwidth": 1}]}, steps=40).agent.level
    level.goal_space.matrix = torch.tensor([[1.0, 0, 0], [0, 0, 0]])
    low, high, aside = level.get("modules.0").log_density(np.float32([[0, -9], [0, 9], [9, 0]]))
    assert low == high > aside


@pytest.mark.parametrize(
    ("source", "env", "part"),
    [
        ("hac", POINT, None),
        ("planner", POINT, None),
        ("her", POINT, None),
        ("hiro", LINE, None),
        pytest.param("hiro", "tests.support.more_envs:Painted", "pixels", marks=pytest.mark.slow),
    ],
)
def test_a_space_that_learns_resumes_exactly_and_acts_in_the_loaded_policy(source, env, part):
    space = {"type": "test-linear", "start": 2, "source": part}
    settings = {"agent__goal_space": space, "eval__episodes": 1}
    assert resumes_exactly(source, env, 60, 25, **settings)
    trained = hrl.load_policy("whole")._agent.level.get("goal_space")
    fresh = collect({"learner": IDLE, "goal_space": "test-linear"}).agent.level.goal_space
    assert not torch.equal(trained.matrix[:2], fresh.matrix)
    assert hrl.evaluate("whole")["return"] == hrl.evaluate("parts")["return"]


def test_subgoals_can_be_images():
    space = {"type": "test-linear", "source": "pixels"}
    agent = two_levels({"goal_space": space}, WALKER, bounds=None)
    training = collect(agent, "tests.support.more_envs:Painted", steps=12)
    upper, lower = rows_by_level(training)
    assert lower.goal.dtype == np.uint8
    assert (upper.action[1:, None] == upper.next_observation.pixels).all(2).any(1).all()
    view = training.agent.level.below.features.input_spec.goal_views["difference"]
    assert sample(training, 8, depth=1).inputs[:, view.start :].shape == (8, 3)


def test_a_loaded_level_brings_the_space_that_its_goals_are_in():
    space = {"type": "test-linear", "start": 2}
    train("planner", steps=30, out="old", agent__goal_space=space)
    loads = {"agent__below__load": "old", "agent__below__frozen": True, "seed": 1, "steps": 2}
    train("planner", agent__goal_space="test-linear", **loads)
    old, new = (hrl.load_policy(x)._agent.level.goal_space.matrix for x in ("old", "run"))
    assert torch.equal(old, new)
    with pytest.raises(hrl.InputError, match="differs from test-linear"):
        train("planner", out="other", **loads)
    with pytest.raises(hrl.InputError, match="frozen level below would see its goals change"):
        train("planner", out="drifting", agent__goal_space=space, **loads | {"steps": 30})


@pytest.mark.parametrize(
    ("agent", "env", "message"),
    [
        ({"learner": IDLE}, LINE, "only `link: subgoal`"),
        (two_levels(entries=[0]), POINT, "defines the subgoals"),
        ({"learner": IDLE, "modules": ["histogram"]}, POINT, "Use `kde`"),
    ],
)
def test_a_space_that_cannot_work_is_refused(agent, env, message):
    with pytest.raises(hrl.InputError, match=message):
        collect(agent | {"goal_space": "test-linear"}, env)


def test_a_distance_of_the_wrong_shape_is_refused():
    @hrl.register("test-column")
    class Column(GoalSpace):
        def distance(self, points, targets):
            return np.abs(points - targets).sum(1, keepdims=True)

    with pytest.raises(hrl.InputError, match=r"from `distance`, not \(1,\)"):
        collect(two_levels({"goal_space": "test-column"}), steps=3)


def test_a_distance_can_be_read_from_the_value_below():
    @hrl.register("test-valued")
    class Valued(GoalSpace):
        def connect(self):
            self.valuer = self.need(hrl.Valuer, below=True)

    level = collect(PLANNER | {"goal_space": "test-valued"}).agent.level
    assert level.goal_space.valuer is level.below.get("learner")
