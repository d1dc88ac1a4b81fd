"""What the legged preset knows of a body, checked against MuJoCo's own model."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import hrl
from hrl.config.resolve import resolve
from hrl.modules import flipped
from hrl.training.step import Training
from tests.support.tools import ANT, POINT, small, train


def step_to(*observations):
    return hrl.Step(observations[0], None, observations[-1], None, None, {})


def pose(tilt, before=(0.5,)):
    turn = Rotation.from_euler("xz", [tilt, 40], degrees=True).as_quat(scalar_first=True)
    return np.array([*before, *turn, 0, 0, 0, 1])


@pytest.mark.parametrize("before", [(), (0.5,), (7, -3, 0.5)])
def test_a_fall_is_a_tilt_of_over_66_degrees_wherever_the_orientation_lies(before):
    poses = np.array([pose(tilt, before) for tilt in (0, 66, 67, 180)])
    assert flipped(step_to(poses)).tolist() == [False, False, True, True]
    assert flipped(step_to({"observation": poses[2]})) and not flipped(step_to(poses[1]))


def test_entries_that_make_a_unit_quaternion_by_accident_are_not_the_orientation():
    now = pose(0)
    now[0] = now[4]
    assert flipped(step_to(now)) and not flipped(step_to(pose(0), now))


@pytest.mark.parametrize("changes", [{}, {"task__failure": None}])
def test_an_agent_with_no_torso_is_refused(changes):
    with pytest.raises(hrl.InputError, match=r"finds no orientation.*preset `planner`"):
        train("legged-planner", POINT, **changes)


def test_the_ant_sees_the_same_whichever_way_it_faces():
    changes = small("legged-planner") | {"num_envs": 2, "agent.below.learner.start": 999}
    training = Training(resolve("legged-planner", changes, env=ANT))
    while training.step < 160:
        training.advance()
    level = training.agent.below.level
    frame, seen = level.get("normalizer"), level.replay.gather(np.arange(40, 60))
    assert (frame.orientation, frame.velocity) == (1, 13)  # after the height, and all of qpos

    plain = level.features(seen.observation, seen.goal)
    turned, yaw = plain.copy(), Rotation.from_euler("z", 2.0)
    torso = yaw * Rotation.from_quat(plain[:, 1:5], scalar_first=True)
    turned[:, 1:5] = torso.as_quat(scalar_first=True)
    turned[:, 13:16] = yaw.apply(plain[:, 13:16])
    turned[:, -2:] = plain[:, -2:] @ yaw.as_matrix()[:2, :2].T
    view = frame.normalize(plain)
    assert frame.normalize(turned) == pytest.approx(view, abs=1e-3)
    assert view[:, :27].std(0).all() and view[:, -2:].std(0).all() and not view[:, 27:33].any()
