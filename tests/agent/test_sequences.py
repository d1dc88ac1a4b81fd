"""Windows and whole episodes from replay, and the memory that learns from them."""

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
import torch
from scipy import special

import hrl
from tests.support.maths import arrays, forward
from tests.support.tools import BITS, COUNTING, LINE, POINT, collect, resumes_exactly, train

IDLE = {"type": "dqn", "start": 10**9, "hidden": [4], "batch_size": 12}


def remembering(env=COUNTING, steps=200, cell="gru", learner=(), envs=2, **slots):
    network = {"memory": cell, "memory_size": 3}
    agent = {"learner": IDLE | dict(learner), "network": network, **slots}
    return collect(agent, env, steps, num_envs=envs).agent


def windows(agent):
    return agent.trainer.loaders[agent.level.policy].windows()[0]


def runs_of(batch):
    return np.split(np.arange(len(batch.reward)), np.flatnonzero(~batch.continues)[:-1] + 1)


@hypothesis.settings(max_examples=20)
@hypothesis.given(st.none() | st.integers(1, 9), st.integers(0, 4), st.integers(8, 300))
def test_a_window_and_its_lead_in_stay_within_one_episode(window, burn_in, capacity):
    agent = remembering(learner={"window": window, "burn_in": burn_in}, capacity=capacity)
    batch, replay = windows(agent), agent.level.replay
    leads = batch.lead_in.inputs.split(batch.lead_in.lengths.tolist())
    for run, lead in zip(runs_of(batch), leads, strict=True):
        name, time = torch.cat([lead, batch.inputs[run], batch.next_inputs[run[-1:]]]).T
        assert len(set(name.tolist())) == 1 and (time.diff() == 1).all()
        before = replay.steps_before(batch.rows[run])[0]
        assert len(lead) == min(burn_in, before) and len(run) <= (window or 99)
        assert window or (before == 0 and replay.steps_left(batch.rows[run])[-1] == 1)
    assert len(leads) == 12


def test_episodes_are_drawn_equally_often_whatever_their_length():
    agent = remembering(learner={"window": None, "batch_size": 3000}, steps=60, envs=1)
    batch = windows(agent)
    _, counts = np.unique(batch.rows[~batch.continues], return_counts=True)
    assert counts / 3000 == pytest.approx(np.full(len(counts), 1 / len(counts)), abs=0.025)


def test_an_episode_has_one_priority_and_one_weight():
    learner = {"window": None, "start": 100, "updates_per_step": 0.2}
    priorities = {"type": "prioritized", "alpha": 1.0, "beta": 1.0, "epsilon": 0.5}
    agent = remembering(learner=learner, steps=100, priorities=priorities)
    ranked, seen = agent.level.get("priorities"), []

    def update(batch):
        batch.critic_loss(batch.reward, batch.inputs[:, 1])  # each row's error is its step
        seen.append((batch, ranked.by_error[batch.rows]))
        return {}

    agent.level.policy.update = update
    agent.trainer.catch_up(150)
    batch, before = seen[-1]
    assert len(set(before)) > 2 and batch.weights.numpy() == pytest.approx(before.min() / before)
    for run in runs_of(batch):
        last = len(run) - 1
        assert ranked.by_error[batch.rows[run]] == pytest.approx(0.9 * last + 0.1 * last / 2 + 0.5)


def test_hindsight_gives_a_window_one_goal_and_no_stored_state():
    agent = remembering(BITS, relabel={"type": "her", "future": 1.0}, explore="warmup")
    batch = windows(agent)
    leads = batch.lead_in.inputs.split(batch.lead_in.lengths.tolist())
    for run, lead in zip(runs_of(batch), leads, strict=True):
        assert len(torch.cat([lead, batch.inputs[run]])[:, 15:].unique(dim=0)) == 1
    assert batch.lead_in.memory is None and (batch.reward == 0).sum() >= 6


@pytest.mark.parametrize("cell", ["gru", "lstm"])
@pytest.mark.parametrize("burn_in", [0, 3])
def test_learning_sees_what_acting_saw(cell, burn_in):
    agent = remembering("CartPole-v1", cell=cell, learner={"window": 4, "burn_in": burn_in})
    batch, memory = windows(agent), agent.level.policy.memory
    seen, next_seen = memory.unroll(batch)
    with torch.no_grad():
        carry = {"memory": batch.extras["memory"].numpy()}
        steps = [memory.step(inputs, carry)[0] for inputs in (batch.inputs, batch.next_inputs)]
    assert torch.allclose(torch.stack([seen, next_seen]), torch.stack(steps), atol=1e-6)
    starts = torch.tensor(agent.level.replay.steps_before(batch.rows) == 0)
    assert starts.any() and (batch.extras["memory"].any(1) == ~starts).all()


def test_the_loss_of_drqn():
    settings = {"window": 4, "burn_in": 2, "n_step": 2, "gamma": 0.9, "dueling": False}
    agent = remembering("CartPole-v1", learner=settings | {"double": False})
    batch, learner = windows(agent), agent.level.policy
    w_in, w_state, b_in, b_state = arrays(learner.memory)

    def gru(x, h):
        (r1, z1, n1), (r2, z2, n2) = (
            np.split(w_in @ x + b_in, 3),
            np.split(w_state @ h + b_state, 3),
        )
        keep = special.expit(z1 + z2)
        return (1 - keep) * np.tanh(n1 + special.expit(r1 + r2) * n2) + keep * h

    losses, leads = [], batch.lead_in.inputs.split(batch.lead_in.lengths.tolist())
    for run, lead, h in zip(runs_of(batch), leads, batch.lead_in.memory.numpy(), strict=True):
        inputs = torch.cat([lead, batch.inputs[run], batch.next_inputs[run[-1:]]]).numpy()
        q = forward(arrays(learner.q), [h := gru(x, h) for x in inputs], inputs)[len(lead) :]
        for t, row in enumerate(run):
            n = min(2, len(run) - t)
            ahead = 0.9**n * q[t + n].max() * (batch.discount[run[t + n - 1]] > 0).item()
            losses.append(special.huber(1, (1, 1.9)[n - 1] + ahead - q[t, batch.action[row]]))
    assert learner.update(batch)["critic_loss"] == pytest.approx(np.mean(losses), 1e-4)


def test_recurrent_ppo_starts_each_update_from_the_policy_that_acted():
    learner = {"type": "ppo", "rollout": 60, "batch_size": 20, "window": 7, "clip": 1e-4}
    config = {"learner": learner | {"lr": 1e-12}, "network": {"memory": "lstm"}}
    assert collect(config, LINE, 120, num_envs=2).drain_metrics()["train/clipped"] == 0


@pytest.mark.parametrize("preset", ["acer", "pcl"])
@pytest.mark.parametrize("env", [LINE, COUNTING])
def test_learners_with_stored_behaviour_take_a_memory_and_priorities(preset, env):
    changes = {"agent__network__memory": "lstm", "agent__priorities": "prioritized"}
    assert resumes_exactly(preset, env, 60, 26, agent__learner__burn_in=2, num_envs=2, **changes)


def test_memories_work_at_both_levels_of_a_hierarchy():
    level = {"network": {"memory": "gru"}, "normalizer": "running"}
    below = {"learner": "ppo", **level}
    agent = {"learner": "iqn", "explore": "epsilon", "link": "option", "below": below, **level}
    assert resumes_exactly({"agent": agent}, POINT, 100, 45)


def test_priorities_cover_a_ring_that_a_rollout_has_enlarged():
    agent = {"learner": {"type": "acer", "rollout": 20, "start": 0}, "priorities": "prioritized"}
    level = collect(agent | {"capacity": 10}, COUNTING, 200, num_envs=2).agent.level
    assert len(level.get("priorities").by_error) == len(level.replay) == 2 * 42


def test_a_loaded_policy_remembers_until_it_is_reset(caplog):
    train("ppo-recurrent", LINE, 60)
    policy, seen = hrl.load_policy("run"), np.array([0.5, -0.5])
    first, second = policy(seen), policy(seen)
    policy.reset()
    assert (policy(seen) == first).all() and (first != second).any()
    policy(np.stack([seen, seen]))
    assert "begins anew" in caplog.text


@pytest.mark.parametrize(("steps", "distinct"), [(400, 100), (110, 100), (40, 40)])
def test_a_batch_without_replacement_repeats_no_row_if_it_can(steps, distinct):
    agent = collect({"learner": IDLE | {"replacement": False}}, COUNTING, steps).agent
    batches = [agent.trainer.loaders[agent.level.policy].rows(100).rows for _ in range(60)]
    assert {len(set(rows)) for rows in batches} == {distinct}
    assert len(set(np.concatenate(batches))) == steps
