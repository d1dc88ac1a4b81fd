"""The goal spaces that learn to count steps."""

import numpy as np
import pytest
import torch

import hrl
from hrl.learn.optim import Adam
from tests.run.test_offline import walk
from tests.support.maths import arrays, assert_adam_step, forward
from tests.support.tools import (
    IDLE,
    POINT,
    collect,
    recorded,
    resumes_exactly,
    sample,
    saved_state,
    train,
)

SPACE = {"type": "step-embedding", "size": 3, "hidden": [5], "layer_norm": False, "lr": 0.01}
TINY = SPACE | {"batch_size": 8, "start": 4, "renew": 3, "updates_per_step": 0.2}


def space_in(agent=None, data=None, steps=0, **settings):
    agent = (agent or {"learner": IDLE}) | {"goal_space": SPACE | settings}
    training = collect(agent, steps=steps, dataset=data)
    return training, training.agent.level.get("goal_space")


@pytest.mark.parametrize("detail", [0, 2])
def test_the_step_embeddings_update_matches_its_formula(detail):
    space, rng = space_in(far=9.0, detail=detail)[1], np.random.default_rng(0)
    windows, steps = rng.normal(size=(6, 4, 2)), np.array([[0, 1, 3, 3]] * 6)
    windows[:, 1] = windows[:, 0] + 0.1  # some pairs lie within a step
    old, related = arrays(space.encoder), [(i, j) for i in range(4) for j in range(i)]

    def parts(weights):
        points = 10 * forward(weights, windows.reshape(-1, 2)).reshape(6, 4, 3)
        gaps = np.array([np.linalg.norm(points[:, i] - points[:, j], axis=1) for i, j in related])
        ratios = gaps / [[max(steps[0, i] - steps[0, j], 1)] for i, j in related]
        fine = np.log(0.2 + np.minimum(np.hypot(gaps, 1e-3), 1)).mean()
        assert gaps.min() < 1 < gaps.max()
        others = [
            np.linalg.norm(points[a] - points[a - n], axis=1) for a in range(6) for n in range(1, 5)
        ]
        push = np.log(5 + np.minimum(others, 9)).mean() + detail * fine
        return np.maximum(ratios - 1, 0) ** 2, push

    def loss(weights):
        excess, push = parts(weights)
        return np.e * np.log(1 + excess).mean() - push

    extras = {"windows": torch.tensor(windows).float(), "steps": torch.tensor(steps).float()}
    logged = space.descend(hrl.TrainBatch(*torch.zeros(5, 1), extras=extras))
    excess = parts(old)[0]
    assert logged["encoder_loss"] == pytest.approx(loss(old), 1e-4)
    assert logged["excess"] == pytest.approx((excess / (1 + excess)).mean(), 1e-4)
    assert logged["excess"] > 0.02 and space.log_multiplier.item() == pytest.approx(1.01)
    assert_adam_step(old, arrays(space.encoder), loss)


def test_a_window_stays_in_its_episode_and_counts_its_steps():
    goals, steps = space_in(data=walk(range(12)))[1]._windows()
    places = goals[:, 0].reshape(steps.shape)
    assert (places - places[:, :1] == steps).all() and places.max() == 11
    assert set(np.diff(steps).ravel()) == set(range(9))


@pytest.mark.parametrize("below", [{"learner": IDLE}, {"policy": "random"}])
def test_above_a_link_it_counts_env_steps_and_not_commands(below):
    agent = {"learner": IDLE, "link": {"type": "subgoal", "period": 3}, "below": below}
    space = space_in(agent, walk(range(12)))[1]
    goals, steps = space._windows()
    places = goals[:, 0].reshape(steps.shape)
    assert (places - places[:, :1] == steps).all() and (1 in steps) == ("learner" in below)
    assert space.request.updates_by(500 + 10) == pytest.approx(0.1 * (3 * 510 - 500), abs=1)


def test_other_modules_see_a_change_only_when_the_space_is_refreshed():
    training, space = space_in(data=walk(range(12)), renew=3)
    goals, seen, told = np.float32([[2, 0], [7, 0]]), [], []
    space.on_change(space, lambda: told.append(space.gradient_steps))
    for _ in range(7):
        training.advance()
        seen.append(space.points(goals))
        space.points(goals)[:] = 0  # a caller may change what it is given
    assert told == [1, 4, 7] and len(np.unique(seen, axis=0)) == 3


def test_networks_see_a_difference_no_longer_than_the_sight():
    agent = {"learner": IDLE, "relabel": "her", "goal_inputs": ["difference"]}
    training = space_in(agent, walk(np.arange(30) / 10), sight=2)[0]
    lengths = sample(training).inputs[:, -3:].norm(dim=1)
    assert lengths.max() == pytest.approx(1) and lengths.min() < 0.5


def test_distances_come_to_count_steps_whatever_the_units_and_the_noise():
    rng, time = np.random.default_rng(0), np.tile(np.arange(40), 30)
    places = np.stack([(time + 20.0) ** 2, 1e4 * rng.normal(size=len(time))], 1)
    seen = {"observation": places, "achieved_goal": places, "desired_goal": 0 * places}
    parts = {"actions": np.zeros((39 * 30, 2)), "rewards": -np.ones(39 * 30), "observations": seen}
    data = hrl.Dataset(lengths=np.full(30, 39), terminated=np.zeros(30, bool), **parts)
    path = str(hrl.save_dataset(data, "line.h5"))
    space = space_in(data=path, steps=251, hidden=[32], batch_size=32)[1]
    for start in (0, 25):
        gaps = space.gap(places[time == start], places[time == start + 10])
        assert gaps.mean() == pytest.approx(10, rel=0.25)
    assert space.gap(places[time == 20][:15], places[time == 20][15:]).mean() < 1


def test_the_value_distances_update_matches_its_formula():
    space, rng = space_in(type="value-distance", size=4, gamma=0.9)[1], np.random.default_rng(0)
    seen, steps = rng.normal(size=(3, 5, 2)), np.array([1, 1, 2, 3, 1])
    for weight in space.target_encoder.parameters():
        weight.data *= 0.8
    old, slow = arrays(space.encoder), arrays(space.target_encoder)

    def distance(weights, start, goal):
        gap = 10 * (forward(weights, start[None]) - forward(weights, goal[None]))[0]
        return np.hypot(*gap[:2]) + max(*gap[2:], 0)

    def loss(weights):
        total = 0
        for row, (now, following) in enumerate(zip(*seen[:2], strict=True)):
            for goal in (following, seen[2, row], seen[2, row - 1], seen[2, row - 2]):
                cost = 10 * (1 - 0.9 ** steps[row])
                later = -10 * (1 - 0.9 ** distance(slow, following, goal))
                target = -cost + 0.9 ** steps[row] * later
                value, before = (-10 * (1 - 0.9 ** distance(x, now, goal)) for x in (weights, slow))
                total += (0.9 if target > before else 0.1) * (target - value) ** 2
        return total / 20

    extras = {"seen": torch.tensor(seen).float(), "steps": torch.tensor(steps).float()}
    logged = space.descend(hrl.TrainBatch(*torch.zeros(5, 1), extras=extras))
    assert logged["encoder_loss"] == pytest.approx(loss(old), 1e-4)
    assert_adam_step(old, arrays(space.encoder), loss)


def test_the_value_distance_joins_episodes_and_learns_that_the_return_path_is_longer():
    """Each episode is three steps of a ring that is walked one way only."""
    ring = np.exp(2j * np.pi * np.arange(8) / 8).view(float).reshape(8, 2)
    places = ring[(np.arange(8)[:, None] + np.arange(4)).ravel() % 8]
    seen = {"observation": places, "achieved_goal": places, "desired_goal": 0 * places}
    parts = {"actions": np.zeros((24, 2)), "rewards": -np.ones(24), "observations": seen}
    data = hrl.Dataset(lengths=np.full(8, 3), terminated=np.zeros(8, bool), **parts)
    settings = {"type": "value-distance", "size": 32, "hidden": [32], "lr": 0.003, "tau": 0.2}
    space = space_in(data=str(hrl.save_dataset(data, "ring.h5")), steps=501, **settings)[1]
    for ahead in (2, 6):
        assert space.gap(ring, np.roll(ring, -ahead, 0)).mean() == pytest.approx(ahead, rel=0.3)


@pytest.mark.parametrize("kind", ["step-embedding", "value-distance"])
@pytest.mark.parametrize("preset", ["hac", "hiro", "hiql", "mega", "planner"])
def test_one_key_puts_a_learned_space_under_a_preset(preset, kind):
    data = {"dataset": recorded(), "steps": 12} if preset == "hiql" else {"steps": 60}
    rows = train(preset, agent__goal_space=TINY | {"type": kind}, **data).metrics
    assert rows[0][f"train/{kind}/distance"] > 0
    assert hrl.evaluate("run")["return"] == rows[-1]["eval/return"]


def test_the_value_distance_takes_images_and_resumes_exactly():
    space = TINY | {"type": "value-distance"}
    assert resumes_exactly("planner", "hrl/ImageMaze-v0", 40, 17, agent__goal_space=space)


def test_a_run_with_a_learned_space_resumes_exactly_on_a_device():
    assert resumes_exactly("her", POINT, 60, 27, agent__goal_space=TINY, agent__device_replay=True)
    assert "_uncaptured" not in saved_state("whole")["modules"]["agent.goal_space"]


@pytest.mark.parametrize("learner", ["weighted-bc", "ddpg"])
def test_learning_rate_schedules_count_gradient_steps(learner):
    lr = {"start": 0.01, "end": 0.002, "steps": 8}
    agent = {"learner": {"type": learner, "hidden": [4], "lr": lr}, "relabel": "her"}
    training, space = space_in(agent, walk(range(12)), steps=5, lr=lr)
    found = [x for y in (space, training.agent.level.get("learner")) for x in vars(y).values()]
    rates = [x.lr for x in found if isinstance(x, Adam)]
    assert sorted(rates) == pytest.approx([0.006] * (2 + (learner == "ddpg")) + [0.01])
