"""Speeding up Gymnasium-Robotics' arms and hands, which look up joints by name on every step."""

import functools
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from hrl.core.spaces import Array


def remember_joints(env: Any) -> None:
    """Make a Fetch or Hand env cache the indices of its joints. Its results stay the same."""
    helpers: Any = getattr(env.unwrapped, "_utils", None)
    if getattr(helpers, "__name__", None) != "gymnasium_robotics.utils.mujoco_utils":
        return

    @functools.lru_cache(64)
    def indices_of(read: Any, model: Any, names: Any) -> Any:
        """Find the indices that `read` looks up, by giving it data that holds its own indices."""
        indices = SimpleNamespace(qpos=np.arange(model.nq), qvel=np.arange(model.nv))
        return read(model, indices, names)

    def robot_get_obs(model: Any, data: Any, joint_names: Any) -> tuple[Array, Array]:
        positions, velocities = indices_of(helpers.robot_get_obs, model, tuple(joint_names))
        if not positions.size:
            return helpers.robot_get_obs(model, data, joint_names)
        return data.qpos[positions], data.qvel[velocities]

    def set_joint_qpos(model: Any, data: Any, name: str, value: Any) -> None:
        data.qpos[indices_of(helpers.get_joint_qpos, model, name)] = value

    @functools.lru_cache(1)
    def welded(model: Any) -> list[int]:
        """Return the body that each mocap is welded to, or -1."""
        bodies, found = np.arange(model.nbody), np.full((model.nmocap, 1), -1)
        indices = SimpleNamespace(xpos=bodies, xquat=bodies, mocap_pos=found, mocap_quat=found)
        helpers.reset_mocap2body_xpos(model, indices)
        return found[:, 0].tolist()

    def mocap_set_action(model: Any, data: Any, action: Array) -> None:
        if len(bodies := welded(model)) != 1 or (body := bodies[0]) < 0:
            return helpers.mocap_set_action(model, data, action)
        data.mocap_pos = data.xpos[body] + action[:3]
        data.mocap_quat = data.xquat[body] + action[3:7]

    faster = {x.__name__: x for x in (robot_get_obs, set_joint_qpos, mocap_set_action)}
    env.unwrapped._utils = own = ModuleType(helpers.__name__)
    vars(own).update(vars(helpers) | faster)
