"""Writes small datasets with LeRobot's own writer, in an environment that has LeRobot.

    python make.py FOLDER

`2.1.tar.xz` was made with LeRobot 0.3.3, and `3.0.tar.xz` with 0.7.1. Each holds
`videos/` and `images/`, with the same episodes. In 3.0, `read.npz` is what LeRobot reads back.
"""

import inspect
import sys
from pathlib import Path

import numpy as np

LENGTHS = (9, 14, 6, 11, 8)
TASKS = ("push the block left", "pousse le cube à droite: {vite}")
CAMERAS = {"observation.images.front": (64, 96, 3), "observation.images.wrist": (64, 64, 3)}


def task_of(episode, step):
    """The task changes within episode 1."""
    return TASKS[(episode + (episode == 1 and step >= 7)) % 2]


def frame_of(episode, step):
    """Every value tells its episode and step, so that a shift by one frame shows."""
    frame = {
        "observation.state": np.array([episode, step, 0.5], np.float32),
        "action": np.array([episode / 10, step / 20], np.float32),
        "next.reward": np.array([step / 2], np.float32),
        "next.done": np.array([step == LENGTHS[episode] - 1]),
        "next.success": np.array([episode % 2 == 0 and step >= LENGTHS[episode] - 2]),
    }
    for number, (key, shape) in enumerate(CAMERAS.items()):
        frame[key] = np.full(shape, (30 + 40 * episode, 20 + 15 * step, 200 * number), np.uint8)
        frame[key][:16, :16] = 255
    return frame


def write(root, kind):
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    features = {
        key: {"dtype": kind if key in CAMERAS else x.dtype.name, "shape": x.shape, "names": None}
        for key, x in frame_of(0, 0).items()
    }
    for key in CAMERAS:
        features[key]["names"] = ["height", "width", "channels"]
    is_old = "task" in inspect.signature(LeRobotDataset.add_frame).parameters
    data = LeRobotDataset.create("hrl/test", 30, features, root, use_videos=kind == "video")
    for episode, length in enumerate(LENGTHS):
        if episode == 3 and not is_old:  # recording again begins new files
            data.finalize()
            data = LeRobotDataset.resume("hrl/test", root)
        for step in range(length):
            frame, task = frame_of(episode, step), task_of(episode, step)
            data.add_frame(*(frame, task) if is_old else (frame | {"task": task},))
        data.save_episode()
    if is_old:
        return
    data.finalize()
    data = LeRobotDataset("hrl/test", root, video_backend="pyav")
    rows = [data[index] for index in range(len(data))]
    read = {key: np.stack([np.asarray(x[key]) for x in rows]) for key in (*features, "task")}
    for key in CAMERAS:
        read[key] = (255 * read[key]).round().astype(np.uint8).transpose(0, 2, 3, 1)
    np.savez_compressed(root / "read.npz", **read)


if __name__ == "__main__":
    for kind in ("video", "image"):
        write(Path(sys.argv[1], f"{kind}s").absolute(), kind)
