"""Decoding the frames of one camera in one episode, as uint8 [frames, height, width, 3]."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from hrl.core import machine
from hrl.core.errors import InputError
from hrl.core.spaces import Array
from hrl.data.dataset import reading

Size = tuple[int, int] | None
"""The (height, width) to scale frames to, or None to keep their size."""


def from_video(path: Path, start: float, seconds: Array, fps: float, size: Size) -> Array:
    """The frames that an MP4 file shows at `start + seconds`, [frames]."""
    av = machine.extra("lerobot", "av", "a LeRobot dataset with video")
    wanted, frames, count = np.rint(seconds * fps), np.empty(0, np.uint8), 0
    scaling = {"height": size[0], "width": size[1], "interpolation": "AREA"} if size else {}
    converter = av.video.reformatter.VideoReformatter()
    # The format is fixed, since FFmpeg would follow a playlist to other files and hosts.
    with reading(str(path), av.FFmpegError, IndexError), av.open(str(path), format="mp4") as file:
        video = file.streams.video[0]
        video.codec_context.options = {"err_detect": "explode"}  # do not paint over damage
        file.seek(int((start + (wanted[0] + 0.5) / fps) / video.time_base), stream=video)
        for frame in file.decode(video):
            number = round((frame.time - start) * fps)
            while count < len(wanted) and wanted[count] == number and not frame.is_corrupt:
                image = converter.reformat(frame, format="rgb24", **scaling).to_ndarray()
                frames = frames if count else np.empty((len(wanted), *image.shape), np.uint8)
                frames[count], count = image, count + 1
            if count == len(wanted) or number > wanted[count]:
                break
    if count < len(wanted):
        raise InputError(
            f"{path} has no frame at {start + seconds[count]:.3f} s, so it is damaged or cut "
            "short. Copy or download it again."
        )
    return frames


def from_images(cells: Iterable[Any], size: Size) -> Array:
    """The frames of a Parquet column whose cells hold the bytes of image files."""
    frames = []
    for cell in cells:
        image = Image.open(io.BytesIO(cell["bytes"].as_py()), formats=("PNG", "JPEG"))
        rgb = image.convert("RGB")
        frames.append(np.asarray(rgb.resize(size[::-1], Image.Resampling.BOX) if size else rgb))
    return np.stack(frames)
