import numpy as np
import pytest
import torch

from hrl import InputError, Schedule
from hrl.core.schedule import total_at, value_at
from tests.support.tools import BITS, IDLE, LINE, collect, moment

N = 20_000


def explorer(config):
    return collect({"learner": IDLE, "explore": [config]}, LINE).agent.level.get("explore.0")


def explored(module, step=0, carry=None):
    return module.explore(
        np.zeros((N, 2), np.float32), moment(N, step), {} if carry is None else carry
    )


def test_a_schedule_has_the_right_value_at_each_step():
    linear = Schedule(start=1, end=0.2, steps=100, after=50)
    assert [value_at(linear, n) for n in (0, 50, 100, 999)] == pytest.approx([1, 1, 0.6, 0.2])
    assert value_at(Schedule(start=1, end=0.01, steps=10, shape="exponential"), 5) == pytest.approx(
        0.1
    )


@pytest.mark.parametrize("shape", ["linear", "exponential"])
@pytest.mark.parametrize("step", [20, 100, 400])
def test_a_schedules_total_is_the_sum_of_its_values(shape, step):
    rate = Schedule(start=2, end=0.5, steps=100, after=50, shape=shape)
    summed = sum(value_at(rate, n + 0.5) for n in range(step))
    assert total_at(rate, step) == pytest.approx(summed, rel=1e-4)


def test_gaussian_noise_follows_its_schedule():
    module = explorer({"type": "gaussian", "std": {"start": 0.4, "end": 0.0, "steps": 100}})
    assert [explored(module, n).std() for n in (0, 50, 100)] == pytest.approx(
        [0.4, 0.2, 0], abs=0.01
    )


def test_ornstein_uhlenbeck_noise_fades_by_theta():
    module, carry = explorer({"type": "ou", "std": 0.2, "theta": 0.25}), {}
    first, second = explored(module, carry=carry), explored(module, carry=carry)
    assert (first.std(), (second - 0.75 * first).std()) == pytest.approx((0.2, 0.2), rel=0.02)


def test_epsilon_holds_a_random_action():
    module, carry = explorer({"type": "epsilon", "p": 0.1, "hold": 2}), {}
    first, second, third = (explored(module, carry=carry)[:, 0] for _ in range(3))
    started = first != 0
    assert started.mean() == pytest.approx(0.1, abs=0.01)
    assert (second[started] == first[started]).all()
    assert (third[started] != first[started]).all()


@pytest.mark.parametrize(("entries", "std"), [(None, 0.2), (4, 0.2), (1, 0.2 / 2**0.5)])
def test_correlated_noise_keeps_its_length_over_many_entries(entries, std):
    module = explorer({"type": "ou", "std": 0.2, "theta": 1, "entries": entries})
    assert explored(module).std() == pytest.approx(std, rel=0.02)


def test_warmup_counts_decisions_not_vector_steps():
    module = explorer({"type": "warmup", "steps": 100})
    assert [np.count_nonzero(explored(module, n)[:, 0]) for n in (0, 96, 100)] == [100, 4, 0]


def test_noise_is_refused_for_discrete_actions():
    with pytest.raises(InputError, match=r"agent.explore.0 \(gaussian\).*epsilon"):
        collect({"learner": "dqn", "explore": ["gaussian"]}, BITS)


@pytest.mark.parametrize("env", [LINE, "CartPole-v1"])
def test_the_random_policys_best_action_is_even_and_depends_only_on_its_own_row(env):
    policy = collect({"policy": "random"}, env).agent.level.policy
    inputs = torch.arange(8000.0).reshape(4000, 2)
    action = policy.act(moment(inputs=inputs), {}).action
    assert (policy.act(moment(inputs=inputs[5:9]), {}).action == action[5:9]).all()
    assert np.abs((action > 0).mean(0) - 0.5).max() < 0.03
    if action.ndim == 2:
        assert abs(np.corrcoef(action.T)[0, 1]) < 0.05
