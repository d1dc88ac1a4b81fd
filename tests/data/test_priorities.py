import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import hrl
from hrl.core import state, state_file
from hrl.data.sum_tree import SumTree
from tests.support.tools import BITS, COUNTING, IDLE, POINT, collect, resumes_exactly, train

DQN = {**IDLE, "type": "dqn"}


@hrl.register("test-silent")
class Silent(hrl.modules.DDPG):
    def update(self, batch):
        return {}


@given(st.integers(1, 700), st.integers(0, 2**32))
def test_the_tree_finds_what_a_running_sum_finds(size, seed):
    rng, tree, plain = np.random.default_rng(seed), SumTree(size), np.zeros(size)
    for _ in range(4):
        indices = rng.integers(size, size=size // 2 + 1)
        plain[indices] = rng.integers(0, 4, len(indices)) ** 5
        plain[indices[0]] += 1
        tree.set(indices, plain[indices])
        shares = np.append(rng.random(50), [0, np.nextafter(1, 0)])
        expected = np.searchsorted(plain.cumsum(), shares * plain.sum(), side="right")
        assert (tree.find(shares) == expected.clip(max=np.flatnonzero(plain)[-1])).all()


def test_chances_and_weights_are_those_of_the_paper():
    settings = {"type": "prioritized", "alpha": 0.5, "beta": 0.5, "epsilon": 1e-9}
    agent = {"learner": DQN, "priorities": settings}
    training = collect(agent, COUNTING, 3, env_kwargs={"length": 9})
    module = training.agent.level.get("priorities")
    module.reprioritize(np.arange(3), np.array([1.0, 4, 16]))
    training.advance()  # a new row has the highest priority
    chances = np.array([1, 2, 4, 4]) / 11
    assert np.bincount(module.draw(20_000)) / 20_000 == pytest.approx(chances, abs=0.01)
    weights = (4 * chances) ** -0.5
    assert module.weights(np.arange(4)) == pytest.approx(weights / weights.max())


@pytest.mark.parametrize("capacity", [6, 23, 1000])
def test_only_rows_are_drawn_while_the_ring_wraps(capacity):
    agent = {"learner": DQN, "priorities": "prioritized", "capacity": capacity}
    training = collect(agent, COUNTING, num_envs=2)
    level = training.agent.level
    for _ in range(40):
        training.advance()
        drawn = level.get("priorities").draw(2000)
        assert set(drawn) == set(np.flatnonzero(level.replay.columns["is_row"]))


def test_the_loss_is_weighted_and_the_errors_come_back():
    batch = hrl.TrainBatch(*[None] * 5, weights=torch.tensor([1, 0.5]), errors=torch.zeros(2))
    errors = torch.tensor([[1.0, -2], [-3, 4]])
    assert batch.critic_loss(errors.square(), errors) == (1 + 2 + 9 + 8) / 4
    assert batch.errors.tolist() == [2, 3]


def test_a_rows_priority_is_its_error_under_hindsight_and_n_steps():
    learner = {"type": "dqn", "start": 30, "n_step": 3, "batch_size": 64, "hidden": [4]}
    agent = {"learner": learner, "relabel": {"type": "her", "future": 0, "final": 1}}
    agent |= {"explore": "warmup", "priorities": {"type": "prioritized", "alpha": 1}}
    training = collect(agent, BITS, 30, env_kwargs={"bits": 12})
    level = training.agent.level
    for network in (level.policy.q, level.policy.target_q):
        for weight in network.parameters():
            weight.data.zero_()
    training.advance()
    priority = level.get("priorities").by_error[level.replay.columns["is_row"]] - 1e-3
    returns = {0, 1, 1.99, 2.97}  # misses before the final goal, at gamma 0.99
    assert set(priority.astype(float).round(2)) - {1.0} == returns - {1}


def test_rare_goals_are_favoured_and_weights_do_not_undo_it():
    priorities = {"type": "prioritized", "alpha": 0, "rarity": 1}
    agent = {"learner": IDLE, "priorities": priorities, "modules": "histogram", "explore": "warmup"}
    level = collect(agent, POINT, 600).agent.level
    module, rows = level.get("priorities"), np.flatnonzero(level.replay.columns["is_row"])
    module.reprioritize(rows, np.ones(len(rows)))

    def commonness(drawn):
        return np.exp(module.density.log_density(level.replay.achieved_by(drawn))).mean()

    assert commonness(module.draw(5000)) < 0.85 * commonness(rows)
    assert (module.weights(rows) == 1).all()


@pytest.mark.parametrize(("preset", "env"), [("her", POINT), ("sac-her", POINT), ("dqn-her", BITS)])
def test_prioritized_runs_resume_exactly(preset, env):
    assert resumes_exactly(preset, env, agent__priorities="prioritized", agent__learner__n_step=3)


def test_a_learner_that_reports_no_errors_is_told_so():
    with pytest.raises(hrl.InputError, match="critic_loss"):
        train(agent__priorities="prioritized", agent__learner__type="test-silent")


def test_only_the_priorities_of_stored_rows_are_saved(tmp_path):
    level = collect({"learner": DQN, "priorities": "prioritized"}, COUNTING, 40).agent.level
    state_file.write(state.save(level.get("priorities")), tmp_path / "file")
    assert (tmp_path / "file").stat().st_size < 10_000
