"""Option-level values, action chunks and the flow policy."""

import numpy as np
import pytest
import torch

import hrl
from hrl.config.resolve import resolve
from hrl.store import policy
from hrl.store.folder import RunFolder
from hrl.training.step import Training
from tests.modules.test_learners import ROWS, learner_for, values
from tests.run.test_offline import walk
from tests.support.maths import arrays, assert_adam_step, forward
from tests.support.tools import (
    BITS,
    IDLE,
    POINT,
    collect,
    moment,
    recorded,
    resumes_exactly,
    sample,
    saved_state,
    stored_rows,
    train,
)

CHUNKS = {"link": {"type": "action-chunk", "period": 3}, "below": {"policy": "chunk-player"}}
FLOW = {"type": "best-of-flow", "hidden": [5], "candidates": 4, "steps": 2, "lr": 0.01}


@pytest.mark.parametrize("on_device", [False, True])
def test_an_option_is_rewarded_and_discounted_once_and_stops_at_its_goal(on_device):
    agent = {
        "learner": IDLE | {"gamma": 0.9},
        "relabel": {"type": "her", "future": 0, "episode": 1},
        "stages": {"type": "option-values", "steps": 3},
        "device_replay": on_device,
    }
    data = {"dataset": walk(range(9), rewards=None), "task": {"ends_at_goal": True}}
    batch = sample(collect(agent, **data))
    here, goal, there = (x.numpy() for x in (*batch.inputs[:, [2, 4]].T, batch.next_inputs[:, 2]))
    arrives = (goal > here) & (goal <= here + 3)
    assert 0 < arrives.mean() < 1 and (batch.next_inputs[:, 4].numpy() == goal).all()
    assert (there == np.where(arrives, goal, np.minimum(here + 3, 8))).all()
    assert (batch.reward.numpy() == arrives - 1.0).all()
    assert batch.discount.numpy() == pytest.approx(0.9 * ~arrives)


@pytest.mark.parametrize(("paid", "rewards"), [("sum", [-3, -3, -1]), ("last", [-1, -1, -1])])
def test_a_dataset_is_cut_into_chunks_within_its_episodes(paid, rewards):
    one = hrl.load_dataset(walk(range(8), actions=np.arange(14).reshape(7, 2) / 16))
    agent = {"learner": IDLE, **CHUNKS, "link": CHUNKS["link"] | {"upper_reward": paid}}
    path = str(hrl.save_dataset([one, one], "two.h5"))
    rows = stored_rows(collect(agent, dataset=path).agent.level)
    chunks = [[0, 1, 2, 3, 4, 5], [6, 7, 8, 9, 10, 11], [12, 13, 12, 13, 12, 13]]
    assert (rows.action * 16).tolist() == 2 * chunks and rows.reward.tolist() == 2 * rewards
    assert rows.observation.achieved_goal[:, 0].tolist() == 2 * [0, 3, 6]
    assert rows.next_observation.achieved_goal[:, 0].tolist() == 2 * [3, 6, 7]


@pytest.mark.parametrize("steps", [1, 2, 6, 7])
def test_overlapping_chunks_begin_at_every_step_of_a_dataset(steps):
    one = hrl.load_dataset(
        walk(range(steps + 1), actions=np.arange(steps).repeat(2).reshape(-1, 2) / 8)
    )
    agent = {"learner": IDLE, **CHUNKS, "link": CHUNKS["link"] | {"overlap": True}}
    path = str(hrl.save_dataset([one, one], "two.h5"))
    rows = stored_rows(collect(agent, dataset=path).agent.level)
    start, end = (x.achieved_goal[:, 0] for x in (rows.observation, rows.next_observation))
    assert sorted(start) == sorted(2 * [*range(steps)])
    assert (end == np.minimum(start + 3, steps)).all()
    assert (rows.action[:, ::2] * 8 == np.minimum(start[:, None] + [0, 1, 2], steps - 1)).all()


def test_a_chunk_is_played_in_order_and_then_another_is_chosen():
    training = collect({"learner": IDLE, **CHUNKS})
    agent, seen, goal = training.agent, training.pool.observation, training.pool.goal
    lanes = np.ones(1, bool)
    for shift in (0, 0.5):
        inputs = agent.level.inputs(seen, goal + shift)
        for planned in np.tanh(forward(arrays(agent.level.policy.actor), inputs)).reshape(3, 2):
            action = agent.act(seen, goal + shift, training.carry, lanes).copy()
            agent.advance(seen, goal, training.carry, lanes, ~lanes)
            assert action[0] == pytest.approx(planned, abs=1e-6)


def test_the_flow_learns_the_path_from_noise_to_the_action_and_the_critic_picks():
    flow, b = learner_for("td3", slots={"policy": FLOW}, actor_every=1)
    learner, old, generator = flow.need(hrl.Learner), arrays(flow.velocity), torch.Generator()
    generator.set_state(flow.generator.get_state())
    noise = torch.randn((ROWS, 2), generator=generator).numpy()
    time, action = torch.rand((ROWS, 1), generator=generator).numpy(), b.action.numpy()

    def loss(weights):
        velocity = forward(weights, b.inputs, (1 - time) * noise + time * action, time)
        return np.mean((velocity - (action - noise)) ** 2)

    assert learner.update(b)["best-of-flow"] == pytest.approx(loss(old), 1e-4)
    assert_adam_step(old, arrays(flow.velocity), loss)

    def carried(x):
        for t in (0, 0.5):
            x = x + forward(arrays(flow.velocity), b.inputs, x, np.full((ROWS, 1), t)) / 2
        return x.clip(-1, 1)

    drawn = np.random.default_rng(3).standard_normal((4, ROWS, 2), "float32")
    fixed = flow.fixed_noise.numpy().repeat(ROWS, 1)
    for rng, starts in ((None, fixed), (np.random.default_rng(3), drawn)):
        options = np.array([carried(x) for x in starts])
        picked = np.argmax([values(learner.critics, b.inputs, x).min(0) for x in options], 0)
        with torch.no_grad():
            action = flow.act(moment(inputs=b.inputs, rng=rng), {}).action
        assert action == pytest.approx(options[picked, range(ROWS)], abs=1e-5)
    assert len(set(picked)) > 1


@pytest.mark.parametrize(
    ("preset", "more"),
    [
        ("crl", {}),
        ("qrl", {}),
        ("gciql", {"agent__learner__critic": {"type": "mlp", "hidden": [7]}}),
        ("gcbc", {"agent__policy__candidates": 1}),
    ],
)
def test_an_exported_flow_keeps_the_critic_that_it_asks(preset, more):
    train(preset, POINT, 5, dataset=recorded(), agent__policy=FLOW, **more)
    whole = Training(resolve("run/config.yaml"))
    whole.restore(saved_state("run"))
    inputs = torch.randn((50, whole.agent.level.inputs.size), generator=torch.Generator())
    with torch.no_grad():
        trained, exported = (
            agent.level.policy.act(moment(inputs=inputs), {}).action
            for agent in (whole.agent, policy.load(RunFolder.open("run"))[0])
        )
    assert (trained == exported).all()


def test_chunks_flows_and_option_values_work_together_online_and_resume_exactly():
    slots = {f"agent__{key}": x for key, x in (CHUNKS | {"policy": FLOW}).items()}
    assert resumes_exactly("sac", POINT, 90, 50, agent__stages="option-values", **slots)


@pytest.mark.parametrize(
    ("agent", "env", "message"),
    [
        ({"stages": ["value-range", "option-values"]}, POINT, "Put it first"),
        ({"stages": "option-values", "learner": IDLE | {"n_step": 2}}, POINT, "n_step=1"),
        ({"stages": "option-values", "learner": "ppo"}, POINT, "needs single transitions"),
        ({"relabel": "her", **CHUNKS}, POINT, "upper_reward=last"),
        (CHUNKS, BITS, "needs continuous actions"),
        ({"policy": "chunk-player"}, POINT, "below `link: action-chunk`"),
        ({"policy": FLOW, "learner": "gcivl", "relabel": "her"}, POINT, "candidates=1"),
        ({"policy": FLOW, "learner": "dqn"}, BITS, "needs continuous actions"),
    ],
)
def test_what_cannot_work_is_refused(agent, env, message):
    with pytest.raises(hrl.InputError, match=message):
        collect({"learner": IDLE} | agent, env)
