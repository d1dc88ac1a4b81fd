"""Arms and hands that remember their joints, against those that Gymnasium makes."""

import gymnasium
import numpy as np
import pytest

from hrl.envs.make import make_env


@pytest.mark.parametrize("name", ["FetchPush-v4", "HandManipulateBlock-v1"])
def test_they_give_the_same_bits_and_search_for_fewer_names(name, monkeypatch):
    ours, theirs = make_env(name), gymnasium.make(name)
    mujoco, searches = ours.unwrapped._mujoco, []
    search = mujoco.mj_name2id
    monkeypatch.setattr(mujoco, "mj_name2id", lambda *x: searches.append(x) or search(*x))

    def episode(env):
        actions = np.random.default_rng(0).uniform(-1, 1, (10, *env.action_space.shape))
        searches.clear()
        return [env.reset(seed=1), *map(env.step, actions)], len(searches)

    (found, few), (wanted, many) = episode(ours), episode(theirs)
    np.testing.assert_equal(found, wanted)
    assert few < many / 2
