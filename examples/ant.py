"""What an ant needs beyond the planner: to see from where it stands, and to know a fall."""

import numpy as np

import hrl


def rotation(quaternions):
    """From the body's frame to the world's, (..., 3, 3)."""
    w, x, y, z = np.moveaxis(quaternions, -1, 0)
    entries = [
        [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)],
        [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)],
        [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)],
    ]
    return np.moveaxis(np.array(entries), (0, 1), (-2, -1))


def fallen(step: hrl.Step):
    return rotation(step.next_observation["observation"][..., 1:5])[..., 2, 2] < 0.4


@hrl.register("ant-view")
class AntView(hrl.Normalizer):
    """Velocity and subgoal in the ant's own frame, so that one gait serves every heading.

    Contact forces are left out. The level's `goal_inputs` must be `[difference]`.
    """

    def normalize(self, features):
        turned, offset = rotation(features[:, 1:5]), features[:, -2:]
        distance = np.linalg.norm(offset, axis=1, keepdims=True)
        parts = [
            (features[:, :1] - 0.55) * 8,  # height
            (turned[:, 2] - [0, 0, 1]) * 4,  # tilt
            (features[:, 5:13] - [0, 0.87, 0, -0.87, 0, -0.87, 0, 0.87]) * 3,  # joints
            np.einsum("ni,nij->nj", features[:, 13:16], turned) * 1.5,
            features[:, 16:27] * 0.5,  # turning speeds, of the body and the joints
            np.einsum("ni,nij->nj", offset / (distance + 0.1), turned[:, :2, :2]) * 2,
            distance.clip(max=2) - 1,
        ]
        seen = np.hstack(parts, dtype=np.float32)
        return np.pad(seen, ((0, 0), (0, features.shape[1] - seen.shape[1])))
