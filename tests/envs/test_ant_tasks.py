import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from experiments.ant_routes import ROUTES, walk
from hrl.core.errors import InputError
from hrl.envs.adapters.scene import Mark, Scene
from hrl.envs.make import make_env

PUSH, FALL, KEY_CHEST = ROUTES
REST = np.zeros(8)


def step_at(env, x, y):
    env.unwrapped.data.qpos[:2] = x, y
    return env.step(REST)


def solve(env, route):
    """The last observation of a success. The trot sometimes trips, so it has five tries."""
    for seed in range(5):
        solved, state = walk(env, route, seed)
        if solved:
            return state
    pytest.fail("the route failed five times")


@pytest.mark.filterwarnings("ignore:.*Box observation space")
@pytest.mark.parametrize(("name", "size"), [(PUSH, 29), (FALL, 29), (KEY_CHEST, 30)])
def test_an_ant_task_keeps_gymnasiums_interface(name, size):
    env = gymnasium.make(name).unwrapped
    check_env(env, skip_render_check=True)
    assert env.observation_space["observation"].shape == (size,)


def test_the_ant_is_gymnasiums():
    ours, theirs = gymnasium.make(KEY_CHEST).unwrapped, gymnasium.make("Ant-v5").unwrapped
    ours.reset(seed=0)
    theirs.set_state(ours.data.qpos, ours.data.qvel)
    for action in np.random.default_rng(0).uniform(-1, 1, (10, 8)):
        seen = ours.step(action)[0]
        theirs.step(action)
    np.testing.assert_allclose(seen["observation"][:29], theirs.state_vector(), atol=1e-6)


@pytest.mark.parametrize(("kind", "rewards"), [("sparse", [-1, 0]), ("dense", [-5.5, -4.5])])
def test_the_goal_is_reached_within_five_and_the_episode_goes_on(kind, rewards):
    env = make_env(PUSH, {"reward_type": kind})
    env.reset(seed=0)
    steps = [step_at(env, 0, y) for y in (13.5, 14.5)]
    assert [x[1] for x in steps] == pytest.approx(rewards, abs=0.05)
    assert [(x[2], x[4]["success"]) for x in steps] == [(False, False), (False, True)]


def test_the_block_of_push_opens_the_way_from_the_side_and_closes_it_from_the_front():
    env = make_env(PUSH, {"observe_block": True})
    assert solve(env, ROUTES[PUSH][0])[29] > 1
    solved, state = walk(env, ROUTES[PUSH][1], 0)
    assert not solved
    assert state[30] > 1


@pytest.mark.parametrize("name", [PUSH, FALL])
def test_the_block_cannot_be_lifted(name):
    env = make_env(name, {})
    env.reset(seed=0)
    block = env.unwrapped.data.body(env.unwrapped.model.nbody - 1)
    height, block.xfrc_applied[2] = block.xpos[2], 10  # newtons, which is the ant's weight
    for _ in range(10):
        env.step(REST)
    assert block.xpos[2] < height + 0.05


def test_the_block_of_fall_bridges_the_chasm():
    env = make_env(FALL, {"observe_block": True})
    assert solve(env, ROUTES[FALL][0])[29:] == pytest.approx([8, -4], abs=0.1)
    solved, state = walk(env, ROUTES[FALL][1], 0)
    assert not solved
    assert state[2] < 2  # the platforms are 4 high


def test_the_door_is_shut_in_each_episode_until_the_key_is_fetched():
    env = make_env(KEY_CHEST, {"max_episode_steps": 200})

    class FromTheDoor(gymnasium.Wrapper):
        def reset(self, seed):
            env.reset(seed=seed)
            step_at(env, self.x, 16)
            return step_at(env, 14, 32)[::4]

    nearby = FromTheDoor(env)
    nearby.x = 4.5
    assert solve(nearby, [(0, 32)])[-1] == 1
    nearby.x = 5.5
    _, state = walk(nearby, [(0, 32)], 0)
    assert state[0] > 12
    assert state[-1] == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"layout": "maze"}, "one of push, fall, key-chest"),
        ({"reward_type": "shaped"}, "sparse or dense"),
        ({"observe_block": True}, "needs a block"),
    ],
)
def test_wrong_arguments_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        make_env(KEY_CHEST, settings)


def test_a_frame_shows_marks_in_place_at_both_ends_of_the_maze():
    env = make_env(FALL, {"width": 160, "height": 160}, render=True)
    env.reset(seed=0)
    scene = Scene(env)
    assert scene.takes_marks
    plain = scene.frame().astype(int)
    for point, pixel in [((-4, -4), (144, 48)), ((12, 28), (16, 112))]:  # 4 pixels to a unit
        marked = scene.frame([Mark(np.array([point]), (0, 0, 255), 1.0)])
        assert np.argwhere(abs(marked - plain).max(-1) > 30).mean(0) == pytest.approx(pixel, abs=2)
    scene.close()
    env.close()
