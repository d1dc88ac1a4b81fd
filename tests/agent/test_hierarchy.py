import numpy as np
import pytest

import hrl
from hrl.config.resolve import resolve
from hrl.training.step import Training
from tests.support.envs import Line
from tests.support.tools import (
    BITS,
    IDLE,
    LINE,
    POINT,
    ROOT,
    collect,
    resumes_exactly,
    sample,
    stored_rows,
    train,
)  # fmt: skip

BOX = {"low": -0.5, "high": 0.5}


@hrl.register("test-follow")
class Follow(hrl.Policy):
    """Its action is its relative subgoal, times a factor."""

    class Config(hrl.ModuleConfig):
        factor: float = 5.0

    def act(self, moment, carry):
        return hrl.Decision(self.config.factor * (moment.goal - moment.observation.achieved_goal))


@hrl.register("test-constant")
class Constant(hrl.Explorer):
    class Config(hrl.ModuleConfig):
        value: float = 1.0

    def explore(self, action, moment, carry):
        return np.full_like(action, self.config.value)


def two_levels(upper=None, lower=None, **link):
    return {
        "learner": IDLE,
        "explore": ["warmup"],
        "link": {"type": "subgoal", "bounds": BOX, "period": 3, **link},
        "below": {"learner": IDLE, "policy": "test-follow", **(lower or {})},
        **(upper or {}),
    }


def rows_by_level(training):
    return [stored_rows(agent.level) for agent in training.agent.levels()]


def test_a_command_cut_short_is_stored_with_its_real_duration():
    upper, lower = rows_by_level(collect(two_levels(), steps=7, env_kwargs={"length": 7}))
    assert upper.extras["duration"].tolist() == [3, 3, 1]
    assert upper.cut.tolist() == [False, False, True]
    assert (upper.observation.state == lower.observation.state[[0, 3, 6]]).all()
    assert (upper.next_observation.state == lower.next_observation.state[[2, 5, 6]]).all()


def test_a_relative_subgoal_keeps_its_target_while_the_agent_moves():
    upper, lower = rows_by_level(collect(two_levels(), steps=6))
    assert (lower.goal == upper.action.repeat(3, axis=0)).all()
    assert np.abs(upper.action - upper.observation.achieved_goal).max() <= 0.5


def test_the_upper_level_earns_the_sum_or_the_last_reward():
    def rewards(kind):
        training = collect(two_levels(upper_reward=kind), steps=3, env_kwargs={"dense": True})
        upper, lower = rows_by_level(training)
        gaps = np.linalg.norm(lower.next_observation.state - upper.goal, axis=1)
        return upper.reward[0], gaps

    paid, gaps = rewards("sum")
    assert paid == pytest.approx(-gaps.sum())
    paid, gaps = rewards("last")
    assert paid == pytest.approx(-gaps[-1])


@pytest.mark.parametrize("kind", ["sparse", "distance", "progress"])
def test_the_lower_reward(kind):
    _, lower = rows_by_level(collect(two_levels(reward=kind, radius=0.1), steps=30))
    before, after = (
        np.linalg.norm(x.state - lower.goal, axis=1)
        for x in (lower.observation, lower.next_observation)
    )
    expected = {"sparse": (after <= 0.1) - 1, "distance": -after, "progress": before - after}
    assert lower.reward == pytest.approx(expected[kind], abs=1e-6)


def test_a_command_ends_on_arrival_and_so_does_the_lower_task():
    training = collect(two_levels(period=9, end_on_arrival=True, radius=0.01), steps=19)
    upper, lower = rows_by_level(training)
    gaps = np.linalg.norm(upper.next_observation.state - upper.action, axis=1)
    assert ((gaps <= 0.01) == (upper.extras["duration"] < 9)).all()
    assert lower.terminated.sum() == (gaps <= 0.01).sum() > 0
    assert training.drain_metrics()["train/subgoal/length"] == pytest.approx(
        upper.extras["duration"].mean()
    )


def test_the_end_of_a_command_ends_all_commands_below_it():
    agent = two_levels(period=7) | {"below": two_levels(period=3)}
    top, middle, _ = rows_by_level(collect(agent, steps=14))
    assert top.extras["duration"].tolist() == [7, 7]
    assert middle.extras["duration"].tolist() == [3, 3, 1] * 2
    assert (top.extras["below_first"].tolist(), top.extras["below_count"].tolist()) == (
        [0, 3],
        [3, 3],
    )


def test_many_envs_keep_their_own_commands():
    agent = two_levels(period=9, end_on_arrival=True, radius=0.01)
    training = collect(agent, steps=200, num_envs=5)
    upper, lower = rows_by_level(training)
    assert (lower.goal == upper.action.repeat(upper.extras["duration"], axis=0)).all()
    assert len(set(upper.extras["duration"])) > 2


@pytest.mark.parametrize("env", ["FetchReach-v4", "PointMaze_UMaze-v3"])
@pytest.mark.parametrize("relative", [False, True])
def test_bounds_come_from_experience_and_never_from_an_infinite_space(env, relative):
    agent = two_levels(
        bounds=None, relative=relative, lower={"policy": None, "explore": ["warmup"]}
    )
    training = collect(agent, env, steps=90)
    upper, link = stored_rows(training.agent.level), training.agent.level.link
    start, end = upper.observation.achieved_goal, upper.next_observation.achieved_goal
    corner = link.command(upper.observation, np.ones_like(start))
    if relative:
        assert (corner - start)[0] == pytest.approx(np.abs(end - start).max(0), rel=0.03, abs=1e-6)
    else:
        assert corner[0] == pytest.approx(np.maximum(start, end).max(0))
    assert sample(training).action.abs().max() <= 1


@pytest.mark.parametrize(("radii", "steps"), [(None, 4), (100, 4), (2.5, 2.5), (0.5, 1)])
def test_offsets_span_at_most_some_radii_but_at_least_a_step(radii, steps):
    """A step is up to 0.2 long, and so is the radius."""
    lower = {"policy": None, "explore": ["warmup"]}
    agent = two_levels(
        bounds=None, period=1, travel=4, max_radii=radii, reward="progress", lower=lower
    )
    training = collect(agent, POINT, steps=90)
    link, rows = training.agent.level.link, stored_rows(training.agent.below.level)
    assert link.reach == pytest.approx([0.2 * steps] * 2, rel=0.05)
    before, after = (
        np.linalg.norm(x.achieved_goal - rows.goal, axis=1)
        for x in (rows.observation, rows.next_observation)
    )
    assert link.reward(rows) == pytest.approx(steps / 4 * before - after, abs=0.01)
    assert link.failure_value(0, 0.5) == pytest.approx((steps / 2 - 2) * link.farthest, abs=0.02)


def test_subgoals_in_chosen_entries_and_entries_hidden_from_below():
    agent = two_levels(entries=[1], hide=[0], lower={"policy": None, "explore": ["warmup"]})
    training = collect(agent, LINE, steps=9)
    _, lower = rows_by_level(training)
    assert (lower.observation.achieved_goal == lower.observation.state[:, [1]]).all()
    inputs = sample(training, depth=1).inputs
    assert (inputs[:, 0] == 0).all()
    assert (inputs[:, 1] != 0).all()


def test_the_position_is_found_and_hidden_without_knowing_the_layout():
    agent = two_levels(hide_position=True, lower={"explore": ["warmup"]})
    link = collect(agent, "PointMaze_UMaze-v3", steps=9).agent.level.link
    assert link.conceal(np.ones((1, 4))).tolist() == [[0, 0, 1, 1]]


def test_a_subgoal_test_turns_exploration_off_at_every_level_below():
    bottom = {"explore": ["test-constant"], "policy": {"type": "test-follow", "factor": 0}}
    quiet = {"explore": ["test-constant"], "policy": {"type": "test-follow", "factor": 0}}
    agent = two_levels(period=4, test_rate=0.5) | {"below": two_levels(quiet, bottom, period=2)}
    training = collect(agent, steps=240, num_envs=4)
    top, middle, lowest = rows_by_level(training)
    tested = top.extras["tested"]
    assert 0.3 < tested.mean() < 0.7
    stayed = (middle.action == middle.observation.achieved_goal).all(1)
    assert (stayed == tested.repeat(2)).all()
    assert ((lowest.action == 0).all(1) == tested.repeat(4)).all()
    assert (middle.extras["tested"] == tested.repeat(2)).all()


@hrl.register("test-leash")
class Leash(hrl.modules.Subgoal):
    """Ends a command once the agent has gone 0.3 along its path, and stores how far it went."""

    def on_open(self, commands, explore, rng):
        commands.notes["path"] = np.zeros(len(explore))

    def on_step(self, commands, observation, goal):
        commands.notes["path"] += 0.2
        return commands.notes["path"] > 0.3

    def extras(self, commands):
        return {"path": commands.notes["path"]}


def test_a_links_hooks_keep_notes_end_commands_and_store_extras():
    upper, _ = rows_by_level(collect(two_levels(type="test-leash"), steps=12, num_envs=2))
    assert upper.extras["duration"].tolist() == [2] * 6
    assert upper.extras["path"] == pytest.approx(0.4)


def test_a_link_of_ones_own_is_tested_at_the_rate_that_it_names():
    @hrl.register("test-exam")
    class Exam(hrl.modules.Subgoal):
        test_rate = 1.0

    upper, _ = rows_by_level(collect(two_levels(type="test-exam"), steps=9))
    assert upper.extras["tested"].all()


def test_a_command_that_a_policy_names_is_passed_down_unless_an_explorer_changes_it():
    @hrl.register("test-name")
    class Name(hrl.Policy):
        def act(self, moment, carry):
            return hrl.Decision(0 * moment.goal, command=np.full_like(moment.goal, 7))

    upper = {"policy": "test-name", "explore": [{"type": "warmup", "steps": 2}]}
    rows, _ = rows_by_level(collect(two_levels(upper), steps=12))
    assert (rows.action == 7).all(1).tolist() == [False, False, True, True]


def test_hindsight_actions_and_penalty_rows():
    stage = {"stages": [{"type": "hindsight-actions", "penalty": -7}]}
    slow = {"policy": {"type": "test-follow", "factor": 1.5}}
    training = collect(two_levels(stage, slow, test_rate=0.5, radius=0.13), steps=400)
    level = training.agent.level
    asked = stored_rows(level)
    batch = level.replay.gather(asked.rows)
    batch.discount = np.full(len(batch), 0.9, np.float32)
    batch = level.get("stages.0").process(batch)

    reached = asked.next_observation.achieved_goal
    missed = np.linalg.norm(reached - asked.action, axis=1) > 0.13
    punished = batch.reward == -7
    judged = missed & asked.extras["tested"] & (asked.extras["duration"] == 3)
    assert 0.25 < punished.sum() / judged.sum() < 0.75
    assert not (punished & ~judged).any()
    assert ((batch.discount == 0) == punished).all()
    kept = punished | ~missed
    assert (~missed).any()
    assert (batch.action[kept] == asked.action[kept]).all()
    assert (batch.action[~kept] == reached[~kept]).all()


class Steps(Line):
    """Its states are 0, 1, 2, ... whatever is done."""

    def __init__(self, low, high):
        self.action_space = type(Line.action_space)(np.float32(low), np.float32(high))

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.zeros(2), {}

    def step(self, action):
        self.t += 1
        return np.full(2, float(self.t)), 0.0, False, False, {}


@hrl.register("test-script")
class Script(hrl.Explorer):
    def explore(self, action, moment, carry):
        return np.full_like(action, (3 - moment.step) / 10)


@pytest.mark.parametrize("bounds", [([-10, -10], [10, 10]), ([0, -1], [1000, 3])])
def test_hiros_correction_shifts_candidates_along_the_stored_states(bounds):
    """States 0, 1, 2 and actions 3, 2, 1 (in tenths) are explained by the subgoal 3 alone."""
    lower = {"policy": {"type": "test-follow", "factor": 0.1}, "explore": ["test-script"]}
    agent = two_levels(
        {"stages": ["off-policy-correction"]}, lower, bounds={"low": -10, "high": 10}
    )
    training = collect(agent, lambda: Steps(*bounds), steps=3)
    level = training.agent.level
    candidates = np.array([2, 3, 9], np.float32).reshape(3, 1, 1).repeat(2, axis=2)
    errors = level.get("stages.0").action_error(stored_rows(level), candidates)
    assert errors[:, 0] == pytest.approx([6 * 0.1**2, 0, 6 * 0.6**2], abs=1e-6)
    assert sample(training, 8).action.numpy() == pytest.approx(0.3)


def test_hiro_samples_only_rows_whose_lower_rows_still_exist():
    agent = two_levels({"stages": ["off-policy-correction"]}, {"capacity": 12})
    training = collect(agent, steps=60, env_kwargs={"length": 1000})
    assert len(stored_rows(training.agent.level)) == 20
    assert len(sample(training).inputs.unique(dim=0)) == 4


@pytest.mark.parametrize("example", ["sac_over_td3", "three_levels", "critic_planner"])
def test_a_hierarchy_in_yaml_alone_resumes_exactly_in_the_middle_of_a_command(example):
    source = ROOT / "examples" / f"{example}.yaml"
    assert resumes_exactly(source, num_envs=3)
    result = train(source, steps=180, out="whole", num_envs=3)
    assert {"train/below/critic_loss", "train/subgoal/reach_rate"} <= set(result.metrics[0])


@pytest.mark.slow
def test_two_levels_cross_a_maze_that_one_level_does_not_on_the_same_budget():
    """Both practise rare goals, and make 750 updates of networks of the same size."""

    def success(source, out, changes):
        changes |= {"env_kwargs": {"size": 6, "distance": 14}, "eval.every": 8000, "video.every": 0}
        result = hrl.train(
            source, "hrl/WallMaze-v0", steps=8000, out=out, wandb="off",
            overrides=changes, quiet=True,
        )  # fmt: skip
        return result.evaluations[-1]["eval/success_any"]

    learner = {"updates_per_step": 0.1, "hidden": [64, 64], "batch_size": 256, "start": 500}
    flat = {f"agent.learner.{key}": value for key, value in learner.items()}
    assert success("mega", "flat", flat | {"agent.explore.3.steps": 500}) <= 0.2
    two = {"agent.below.learner.start": 500, "agent.below.explore.2.steps": 500}
    two["agent.policy.refresh"] = 500
    assert success(ROOT / "examples/wall_planner.yaml", "two", two) >= 0.8


@pytest.mark.parametrize(("env", "period"), [("FetchReach-v4", 10), ("PointMaze_UMaze-v3", 25)])
def test_the_period_shrinks_to_fit_a_short_episode_also_in_the_loaded_policy(env, period):
    result = train("hac", env, 30, agent__link__period=25, eval__every=0)
    assert result.metrics[0]["train/subgoal/length"] <= period
    assert hrl.load_policy("run")._agent.level.link.period == period


def test_a_loaded_policy_holds_its_subgoal_until_it_is_reset():
    policy = hrl.load_policy(train("hiro", LINE, 100).path)
    here, there = np.array([0.5, 0.5]), np.array([-0.7, 0.1])
    fresh = policy(there)
    policy.reset()
    policy(here)
    assert (policy(there) != fresh).any()
    policy.reset()
    assert policy(np.stack([there, here]))[0] == pytest.approx(fresh, abs=1e-5)


@pytest.mark.parametrize(
    ("source", "env", "overrides", "message"),
    [
        ("hac", POINT, ["agent.learner.type=dqn"], "needs discrete actions"),
        ("hac", POINT, ["agent.link.upper_reward=sum"], "upper_reward=last"),
        ("hac", POINT, ["agent.below=null"], "go together"),
        ("hac", POINT, ["agent.link.entries=[5]"], "only 2 entries"),
        ("hac", POINT, ["agent.link.bounds={low: [0, 0, 0], high: 1}"], "1 or 2 numbers"),
        ("hac", POINT, ["agent.stages=[hindsight-actions]"], "needs a `penalty`"),
        ("hiro", "FrozenLake-v1", [], "Discrete values"),
        ("hiro", BITS, ["agent.below={learner: dqn}"], "compares continuous actions"),
        ("hiro", POINT, ["agent.below.capacity=20"], "Raise its `capacity`"),
        ("hiro", POINT, ["agent.below.frozen=true"], "frozen.*set agent.stages=value-range"),
        ("planner", LINE, [], "needs an env with goals"),
        ("planner", POINT, ["agent.policy.edges=critic"], "reward=sparse"),
        ("her", POINT, ["agent.stages=[hindsight-actions]"], "link: subgoal"),
        ("her", POINT, ["agent.relabel=nearby"], "link: subgoal"),
        (ROOT / "examples/three_levels.yaml", POINT, ["agent.link.period=2"], "longer period"),
    ],
)
def test_a_link_that_cannot_fit_its_levels_is_refused(source, env, overrides, message):
    with pytest.raises(hrl.InputError, match=message):
        Training(resolve(source, overrides, env=env))
