"""The preset `object-planner`, and its modules, on the workbench and in another world."""

import itertools
import json
import types

import gymnasium
import numpy as np
import pytest
import torch

import hrl
from hrl.config.resolve import resolve
from hrl.tools.diagnostics import maps
from hrl.tools.video import drawing
from hrl.tools.video.film import VideoRequest, write_videos
from hrl.training.step import Training
from tests.support.ferry import BELL, LEFT, porter
from tests.support.maths import arrays, forward
from tests.support.tools import (
    BENCH,
    POINT,
    recorded,
    resumes_exactly,
    sample,
    small,
    stored_rows,
    train,
)
from tests.support.towers import Towers, is_legal

FERRY, TOWERS = "tests.support.ferry:Ferry", "tests.support.towers:Towers"
SWITCH, LID, RED = [5], [4], [0, 1]


@pytest.fixture(scope="module")
def play(tmp_path_factory):
    path = tmp_path_factory.mktemp("play") / "play.h5"
    return str(hrl.collect("tinker", BENCH, out=path, episodes=100, noise=0.1))


def started(dataset, env=BENCH, **more):
    overrides = small("object-planner", dataset=dataset) | more
    config = resolve("object-planner", overrides, env=env, dataset=dataset)
    return Training(config, collects=False)


@pytest.fixture(scope="module")
def training(play):
    return started(play, **{"agent.below.learner.layer_norm": False})


def kind_of(events, entries):
    return next(x for x in events.kinds if np.flatnonzero(events.masks[x]).tolist() == entries)


def planned(planner, start, goal, failed=()):
    events = planner.link.events
    failures = np.reshape(failed, (len(failed), 2 * len(start) + 1))
    return planner.search(events.scaled(np.array(start)), events.scaled(np.array(goal)), failures)


def learned(env, steps, **overrides):
    overrides = {key.replace("__", "."): x for key, x in overrides.items()} | {"video.every": 0}
    settings = {"steps": steps, "seed": 7, "out": "run", "wandb": "off", "quiet": True}
    return hrl.train("object-planner", env, overrides=overrides, **settings).evaluations


def test_it_finds_that_the_box_must_be_unlocked_opened_filled_closed_and_locked(training):
    planner = training.agent.level.policy
    plan = planned(planner, [2, 2, 7, 3, 0, 0], [3, 8.5, 7, 3, 0, 0])
    moved = [np.flatnonzero(planner.link.events.masks[x]).tolist() for x in plan.kinds]
    assert moved == [SWITCH, LID, RED, LID, SWITCH]


@pytest.mark.parametrize("heights", [False, True])
def test_it_finds_the_rules_of_the_towers_of_hanoi(heights):
    settings, world = {"env_kwargs.heights": heights}, Towers(heights=heights)
    data = hrl.collect("random", TOWERS, out="towers.h5", episodes=100, overrides=settings)
    planner = started(str(data), TOWERS, **settings).agent.level.policy
    events, size = planner.link.events, 1 + heights
    for *pegs, disc, peg in itertools.product(range(3), repeat=5):
        after = [*pegs[:disc], peg, *pegs[disc + 1 :]]
        before, after = (events.scaled(world.places(x))[None] for x in (pegs, after))
        kind = events.masks[:, size * disc].argmax()
        penalty = planner.model.penalty(kind, before, after)[0]
        assert (penalty < 1) == is_legal(pegs, disc, peg) or peg == pegs[disc]
        if is_legal(pegs, disc, peg):  # two heights are only 1.33 tolerances apart
            assert np.abs(planner.model.outcomes(kind, before) - after).max(-1).min() < 0.1
    assert len(planned(planner, world.places([0, 0, 0]), world.places([2, 2, 2])).kinds) == 7


def test_a_plan_names_its_places_as_finely_as_the_tolerance(training, monkeypatch):
    planner = training.agent.level.policy
    monkeypatch.setattr(planner.link.events, "tolerance", np.float32([15, 3e-5, 1, 1, 1, 1]))
    step = np.float32([52200.4, 0.000212, 0, 0, 0, 0, kind_of(planner.link.events, RED)])
    carry = {"steps": step[None, None], "length": [1], "done": [0], "has_plan": [True]}
    assert planner.plan_steps(carry, None) == (["entries 0-1 to 52200, 0.00021"], 0)


def test_no_map_runs_a_search_for_each_of_its_cells(training):
    assert maps.draw(training.agent, np.zeros((0, 2, 2)), 0) == []


def test_the_very_step_that_failed_costs_more_each_time(training):
    planner, start, goal = training.agent.level.policy, [2, 2, 7, 3, 0, 0], [4, 4, 7, 3, 0, 0]
    events, plan = planner.link.events, planned(planner, start, goal)
    step = events.scaled(np.array([start])), plan.kinds, plan.states
    failure = np.hstack([step[0], step[2], step[1][:, None]])
    assert planner.step_costs(np.tile(failure, (3, 1)), *step)[0] - plan.costs[0] == pytest.approx(
        np.log(4.05 / 1.05), abs=0.05
    )
    assert planner.step_costs(failure + 3 * np.eye(13)[0], *step) == plan.costs


def test_commands_that_keep_failing_become_a_rule(play):
    level = started(play).agent.level
    model, events, rng = level.policy.model, level.link.events, np.random.default_rng(0)
    starts = np.column_stack([rng.uniform(1, 5.5, (200, 4)), np.zeros(200), np.ones(200)])
    starts[:, 2], red = 9.9, kind_of(events, RED)
    targets = np.hstack([rng.uniform(1, 5.5, (200, 2)), starts[:, 2:]])
    step = red, events.scaled(starts), events.scaled(targets)
    assert np.median(model.penalty(*step)) < 1
    model.failures = np.column_stack([starts, targets, np.full(200, red)])
    level.link.finder.search()
    assert np.median(model.penalty(*step)) > 10


def test_a_sample_aims_for_the_event_that_followed(training):
    link, below = training.agent.level.link, training.agent.level.below
    rows, goals = below.get("relabel").pairs(lambda count: np.zeros(count, int), 500)
    replay = below.replay
    later = replay.shift(rows, np.minimum(np.arange(1, 60)[:, None], replay.steps_left(rows)))
    assert np.any([link.near(replay.read("achieved_goal", x), goals) for x in later], 0).all()
    assert set(goals[:, -1]) == set(link.events.kinds)


def test_the_skill_does_not_copy_the_pauses_on_the_way_to_an_event():
    script, rng = porter(), np.random.default_rng(0)

    def dawdle(observation, info):  # LEFT does nothing at the bell
        return (
            LEFT if info["env"].cell == BELL and rng.random() < 0.8 else script(observation, info)
        )

    data = hrl.collect(dawdle, FERRY, out="slow.h5", episodes=20)
    level = started(str(data), FERRY).agent.level
    replay = level.below.replay
    rows, goals = level.below.get("relabel").pairs(lambda count: np.zeros(count, int), 2000)
    has_arrived = level.link.near(replay.read("achieved_goal", rows), goals)
    waits = (replay.read("state", rows)[:, 0] == BELL) & (replay.read("action", rows) == LEFT)
    assert waits[has_arrived].any()
    assert not waits[~has_arrived].any()


def test_where_episodes_end_early_makes_no_rule_against_the_goal_itself(play):
    level = started(play).agent.level
    model, events = level.policy.model, level.link.events
    lid = events.kind == kind_of(events, LID)
    before, goal = events.before[lid], events.after[lid]
    goal[:, LID] = np.sign(goal[:, LID]) * 2.5
    events.after[lid, LID] = goal[:, LID[0]] - np.sign(goal[:, LID[0]]) * 0.8  # stopped short
    found = types.SimpleNamespace(last=np.arange(len(events)))
    for is_cut in (False, True):
        model._learn(types.SimpleNamespace(ends=lid & is_cut), found, None)
        assert (np.median(model.penalty(kind_of(events, LID), before, goal)) < 1) == is_cut


def test_hindsight_gives_a_goal_the_kind_of_what_moved(training):
    link = training.agent.level.link
    start = np.tile(np.float32([2, 2, 7, 3, 0, 0, -1]), (3, 1))
    later = start + np.float32([[2, 0, 0, 0, 0, 0, 0], [0, 0, 0, 0, 2, 0, 0], [0] * 6 + [1]])
    kinds = [kind_of(link.events, RED), kind_of(link.events, LID), 0]
    assert link.goals_from(start, later).tolist() == np.column_stack([later[:, :6], kinds]).tolist()


def test_the_reward_below_is_a_cost_for_each_step_and_for_disturbing_plus_progress(training):
    link, batch = training.agent.level.link, stored_rows(training.agent.level.below)[:3]
    batch.goal[:] = [4, 2, 0, 0, 0, 0, kind_of(link.events, RED)]
    batch.observation.achieved_goal[:, :6] = [[2, 2, 7, 3, 0, 0]] * 2 + [[4, 2, 7, 3, 0, 0]]
    batch.next_observation.achieved_goal[:] = batch.observation.achieved_goal
    batch.next_observation.achieved_goal[[0, 1], [0, 2]] += 0.5
    assert link.reward(batch) == pytest.approx([-1 + 3 * np.log(5 / 4), -1.25, 0], abs=1e-3)


def test_chunks_are_cloned_by_the_pinball_loss_and_a_group_lasso(training):
    learner, rng = training.agent.level.below.get("learner"), np.random.default_rng(0)
    weights = arrays(learner.actor)
    inputs, chunk = rng.normal(size=(5, weights[0].shape[1])), rng.uniform(-1, 1, (5, 8, 3))
    mask = np.arange(8) < np.array([[8], [8], [3], [1], [8]])
    batch = sample(training, 5, depth=1)
    batch.inputs, batch.chunk, batch.chunk_mask = (
        torch.tensor(x).float() for x in (inputs, chunk, mask)
    )
    errors = chunk[:, None] - forward(weights, inputs).reshape(5, 3, 8, 3)
    tau = np.array([0.1, 0.5, 0.9])[:, None, None]
    pinball = np.where(errors > 0, tau * errors, (tau - 1) * errors) * mask[:, None, :, None]
    assert learner.actor_loss(batch)[0].item() == pytest.approx(pinball.mean(), 1e-5)
    lasso = 0.001 * np.linalg.norm(weights[0], axis=0).sum()
    assert learner.input_penalty(batch)[0].item() == pytest.approx(lasso, 1e-5)


def test_data_with_no_events_is_refused(hrl_main):
    with pytest.raises(hrl.InputError, match=r"found no events.*latent-planner"):
        train("object-planner", POINT, dataset=(data := recorded(episodes=20)))
    assert "No events were found" in hrl_main("data", "info", data, "--env", POINT)[1]


def test_data_info_lists_the_kinds_of_event(play, hrl_main):
    status, out, _ = hrl_main("data", "info", play, "--env", BENCH, "--json")
    kinds = json.loads(out)["events"]["kinds"]
    assert (status, {x["name"] for x in kinds}) == (0, {"red block", "blue block", "lid", "switch"})
    assert min(x["count"] for x in kinds) > 100


@pytest.mark.parametrize("more", [{}, {"data.offline_steps": 20}, {"dataset": None}])
def test_a_run_resumes_exactly(more):
    data = {"dataset": recorded(BENCH, episodes=3), "agent.modules.rest-events.refresh": 50}
    assert resumes_exactly("object-planner", BENCH, eval__max_steps=9, **data | more)


def test_the_skill_is_cloned_with_a_dataset_and_learned_in_hindsight_without():
    def skill(**settings):
        return resolve("object-planner", **settings).agent.below.learner.type_name

    assert skill(env=BENCH) == skill(env="scene-play-v0", overrides={"dataset": None}) == "ddpg"
    assert skill(env=BENCH, dataset="a.h5") == skill(env="scene-play-v0") == "chunk-bc"


def test_any_goal_conditioned_learner_can_be_the_skill(play):
    result = train(
        "object-planner", BENCH, 20, dataset=play, eval__max_steps=9,
        agent__below__learner__type="gciql", agent__below__relabel="her",
    )  # fmt: skip
    assert any(row.get("train/below/updates") for row in result.metrics)


def test_it_solves_the_workbench_and_a_video_shows_the_plan(play, monkeypatch, caplog):
    assert learned(BENCH, 3000, dataset=play, eval__episodes=10)[-1]["eval/success"] >= 0.9
    shown, draw = [], drawing.beside_plan
    monkeypatch.setattr(drawing, "beside_plan", lambda *x: shown.append(x[1:]) or draw(*x))
    write_videos(VideoRequest("run", "clip.mp4", {"video.episodes": 1}))
    names, current = shown[0]
    assert current == 0 and {"lid", "switch"} < {x.partition(" to ")[0] for x in names}
    assert max(step for _, step in shown) >= 3

    policy, (seen, _) = hrl.load_policy("run"), gymnasium.make(BENCH).reset(seed=0)
    assert "found no plan" not in caplog.text
    policy(seen | {"desired_goal": np.float32([3, 3, 3, 3, 9, 0])})
    assert "found no plan for a goal, of at most max_steps=32" in caplog.text


def test_it_solves_a_world_with_other_units_other_actions_and_another_order():
    data = hrl.collect(porter(), FERRY, out="ferry.h5", episodes=100)
    assert learned(FERRY, 3000, dataset=str(data))[-1]["eval/success"] >= 0.9


@pytest.mark.slow
def test_practice_makes_up_for_little_data():
    data = recorded(BENCH, episodes=25, noise=0.1)
    rows = learned(BENCH, 40_000, dataset=data, data__offline_steps=5000, eval__every=5000)
    assert np.mean([row["eval/success"] for row in rows[-3:]]) > rows[0]["eval/success"] + 0.3


@pytest.mark.slow
def test_with_no_dataset_it_finds_the_order_by_itself():
    """The rule needs a dozen moves of the second crate by chance, which only some seeds make."""
    source, settings = "examples/discrete_objects.yaml", {"video.every": 0, "eval.every": 10_000}

    def solves(seed):
        result = hrl.train(
            source, FERRY, steps=120_000, seed=seed, out=f"run-{seed}", wandb="off",
            overrides=settings, until=lambda rows: rows[-1]["eval/success"] >= 0.9,
        )  # fmt: skip
        return result.evaluations[-1]["eval/success"] >= 0.9

    assert any(map(solves, range(101, 105)))
