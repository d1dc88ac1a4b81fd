"""Datasets whose steps are labelled with skills, and the agents that start from them."""

import gymnasium
import numpy as np
import pytest

import hrl
from hrl.config.resolve import resolve
from hrl.modules.events.labelled import labelled_segments
from hrl.modules.events.segments import Trajectories
from hrl.modules.events.table import Events
from hrl.training.step import Training
from tests.support.tools import (
    BENCH,
    LINE,
    POINT,
    recorded,
    resumes_exactly,
    small,
    stored_rows,
    train,
)

PRESETS = ("option-critic", "mlsh", "diayn")
HEADINGS = np.array([[0.8, 0.0], [-0.8, 0.0]])


def pacing(observation, info):
    """Skill 0 goes right until x is over 0.5, and skill 1 goes left until it is under -0.5."""
    if abs(x := observation["achieved_goal"][0]) > 0.5:
        pacing.skill = int(x > 0)
    return HEADINGS[pacing.skill]


def paced(episodes=4):
    pacing.skill = 0
    return str(hrl.collect(pacing, POINT, out="paced.h5", episodes=episodes))


def labelled(labels, out="labelled.npz"):
    """One episode in a table, whose action at step t is t / 100."""
    steps = np.arange(len(labels))
    places = np.stack([np.append(steps, len(steps)) / 100] * 2, 1)
    arrays = {"actions": places[:-1], "timeouts": steps == steps[-1], "infos/job": np.array(labels)}
    for key in ("observation", "achieved_goal"):
        arrays |= {f"observations/{key}": places[:-1], f"next_observations/{key}": places[1:]}
    np.savez(out, **arrays)
    return out


def started(preset, dataset, labels, env=POINT, **more):
    overrides = {"dataset": dataset, "data.labels": labels, "num_envs": 1, **more}
    return Training(resolve(preset, env=env, overrides=overrides), collects=False)


def test_a_label_is_the_option_of_the_action_in_its_row_and_unlabelled_steps_are_left_out():
    data = labelled([0, 0, 0, 1, -1, -5, 1, 1, 0])
    level = started("mlsh", data, "job", **{"agent.link.period": 2}).agent.level
    steps, commands = stored_rows(level.below), stored_rows(level)
    assert (100 * steps.action[:, 0]).round().tolist() == [0, 1, 2, 3, 6, 7, 8]
    assert steps.goal[:, 0].tolist() == [0, 0, 0, 1, 1, 1, 0]
    assert steps.extras["label_ends"].tolist() == [0, 0, 1, 1, 0, 1, 0]
    assert steps.cut.tolist() == [0, 0, 0, 1, 0, 0, 1]
    assert commands.action[:, 0].tolist() == [0, 0, 1, 1, 0]
    assert commands.extras["duration"].tolist() == [2, 1, 1, 2, 1]


@pytest.mark.parametrize(
    ("preset", "labels", "settings", "message"),
    [
        ("mlsh", [0, 1], {"data__labels": None}, "Set data.labels"),
        ("option-critic", [0, 1], {"data__labels": None}, "Set data.labels"),
        ("mlsh", [0, 1], {"data__labels": "jobs"}, "no array `infos/jobs`.* infos/job\\."),
        ("mlsh", [0, 0.5], {}, "episode 0, step 1: `infos/job` is not a whole number"),
        ("mlsh", [0, np.nan], {}, "is not a whole number"),
        ("mlsh", [[0, 1], [1, 0]], {}, "A label is one whole number"),
        ("mlsh", [-1, -1], {}, "labels none"),
        ("mlsh", [0, 10**9], {}, "Number skills from 0"),
        ("mlsh", [0, 2], {}, "Set agent.link.options=3"),
        ("diayn", [0, 8], {}, "Set agent.link.skills=9"),
        ("metra", [0, 1], {}, "Set agent.link.vector=false"),
        ("gcbc", [0, 1], {}, "this agent has none of them"),
        ("mlsh", [0, 1], {"data__labels": "events"}, "found no events"),
        ("mlsh", [0, 1], {"agent__below__network__memory": "gru"}, "with a memory"),
    ],
)
def test_labels_that_cannot_work_are_refused(preset, labels, settings, message):
    with pytest.raises(hrl.InputError, match=message):
        train(preset, **{"dataset": labelled(labels), "data__labels": "job"} | settings)


def test_events_need_goals():
    with pytest.raises(hrl.InputError, match="needs goals that are numbers"):
        train("mlsh", LINE, dataset=recorded(LINE), data__labels="events")


def test_options_with_no_label_are_named():
    notices = started("option-critic", labelled([0, 2]), "infos/job").notices
    assert any("no step has the label 1 or 3" in notice for notice in notices)


@pytest.mark.parametrize("preset", PRESETS)
def test_cloned_options_go_where_their_labels_went(preset):
    lr = {"agent__below__learner__lr": 0.01}
    train(preset, steps=150, dataset=paced(20), data__labels="skill", eval__every=0, **lr)
    policy = hrl.load_policy("run")
    seen = dict.fromkeys(("observation", "achieved_goal", "desired_goal"), np.zeros(2))
    for skill, heading in enumerate(HEADINGS):
        policy.reset(skill=skill)
        assert policy(seen) == pytest.approx(heading, abs=0.15)


def test_a_cloned_option_ends_where_its_label_did():
    training = started("option-critic", paced(30), "skill", **{"agent.below.learner.lr": 0.01})
    training.agent.learn_offline(150)
    below = training.agent.level.below
    rows = stored_rows(below)
    rows = rows[~rows.cut]
    chance = below.get("learner").termination(below.inputs(rows.next_observation, rows.goal))
    has_arrived = rows.next_observation.state[:, 0] * (1 - 2 * rows.goal[:, 0]) > 0.5
    assert chance[has_arrived].mean() > 0.8 and chance[~has_arrived].mean() < 0.05


@pytest.mark.parametrize("pause", [15, 75])
@pytest.mark.parametrize("preset", PRESETS)
def test_a_run_from_labels_goes_online_and_resumes_exactly(preset, pause):
    data = {"dataset": paced(), "data__labels": "skill", "data__offline_steps": 30}
    assert resumes_exactly(preset, steps=120, pause=pause, **data)


def test_a_rollout_holds_none_of_the_dataset():
    overrides = {"dataset": paced(), "data.labels": "skill", "data.offline_steps": 0}
    overrides |= {"num_envs": 1, "agent.below.learner.rollout": 8}
    training = Training(resolve("option-critic", env=POINT, overrides=overrides))
    while training.step < 8:
        training.advance()
    assert training.agent.level.below.get("learner").steps == 8


def test_a_family_of_tasks_starts_from_labels_and_adapts_without_the_dataset():
    family = {"agent__phases__tasks": [{"goal": [1, 0]}, {"goal": [-1, 0]}]}
    data = {"dataset": paced(), "data__labels": "skill", "data__offline_steps": 70}
    assert resumes_exactly("mlsh", steps=200, pause=130, **data, **family)


def test_a_run_does_not_resume_on_other_labels():
    train("mlsh", steps=2, dataset=labelled([0, 1, 1]), data__labels="job", eval__every=0)
    with pytest.raises(hrl.InputError, match="has changed since this run began"):
        train("mlsh", steps=4, dataset=labelled([0, 0, 1]), data__labels="job", eval__every=0)


def test_found_events_label_the_steps_as_the_script_did():
    data = recorded(BENCH, episodes=10)
    found = stored_rows(started("option-critic", data, "events", BENCH).agent.level.below)
    scripted = stored_rows(started("option-critic", data, "skill", BENCH).agent.level.below)
    skills = {
        x.tobytes(): int(k)
        for x, k in zip(scripted.observation.state, scripted.goal[:, 0], strict=True)
    }
    table = np.zeros((4, 4))
    for state, kind in zip(found.observation.state, found.goal[:, 0], strict=True):
        if state.tobytes() in skills:
            table[skills[state.tobytes()], int(kind)] += 1
    assert sorted(table.argmax(1)) == [0, 1, 2, 3] and table.max(1).sum() > 0.85 * table.sum()


def test_the_object_planner_numbers_its_kinds_by_the_labels_online_too():
    overrides = {"dataset": recorded(BENCH, episodes=10), "data.labels": "skill", "num_envs": 1}
    overrides |= {"data.offline_steps": 4, "agent.modules.0.refresh": 20}
    overrides = small("object-planner") | overrides
    training = Training(resolve("object-planner", env=BENCH, overrides=overrides))
    while training.step < 300:
        training.advance()
    finder = training.agent.level.link.finder
    assert finder.searched_at > 0
    names = [finder.events.name(kind) for kind in finder.events.kinds]
    assert names == ["entries 0-1", "entries 2-3", "entry 4", "entry 5"]


def test_labels_bound_events_and_a_skill_that_changes_nothing_is_an_approach():
    # A reach (0), and a push (1) that a pull (2) follows at once. Then the push moves entry 1.
    labels = [0, 0, 1, 1, 2, 2] * 3 + [0, 0, 1, 1] * 2 + [2, 2, -1, -1]
    changes = [[0, 0], [0, 0], [1, 0], [1, 0], [-1, 0], [-1, 0]] * 3
    changes += [[0, 0], [0, 0], [0, 1], [0, 1]] * 2
    changes += [[0, 0], [-1, 0], [0, 0], [0, 1]]  # the agent's own, each an episode
    after = np.cumsum(changes, 0, float)
    steps = Trajectories(after - changes, after, np.isin(np.arange(30), [25, 27, 29]))
    events = Events(2, 8)
    events.tolerance[:], events.still[:] = 0.5, 0.1
    found = labelled_segments(steps, events, 0, np.array(labels), np.arange(30) < 26)
    assert found.masks.tolist() == [[0, 0], [1, 0], [1, 0], [0, 1]]
    assert found.kind.tolist() == [1, 2, 1, 2, 1, 2, 3, 3, 2, 3]
    assert [x[:3].tolist() for x in (found.lead, found.first, found.last)] == [
        [0, 4, 6], [2, 4, 8], [3, 5, 9],
    ]  # fmt: skip


@pytest.mark.slow
def test_options_cloned_at_the_workbench_each_move_their_own_object():
    data = recorded(BENCH, episodes=100, noise=0.1)
    overrides = {"dataset": data, "data.labels": "skill", "eval.every": 0, "video.every": 0}
    hrl.train("option-critic", BENCH, steps=3000, out="run", wandb="off", overrides=overrides)
    policy, env, moved = hrl.load_policy("run"), gymnasium.make(BENCH), np.zeros((4, 20, 6), bool)
    for skill, episode in np.ndindex(4, 20):
        seen, _ = env.reset(seed=1000 + episode)
        env.unwrapped.is_on = True  # which unlocks the lid
        start = np.append(seen["achieved_goal"][:5], 1)
        policy.reset(skill=skill)
        for _ in range(50):
            seen, *_ = env.step(policy(seen))
            moved[skill, episode] |= np.abs(seen["achieved_goal"] - start) > 0.5
    shares = np.logical_or.reduceat(moved, [0, 2, 4, 5], 2).mean(1)
    assert (shares.diagonal() >= 0.5).all() and (shares[~np.eye(4, dtype=bool)] <= 0.1).all()
