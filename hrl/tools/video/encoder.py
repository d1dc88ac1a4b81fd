"""Streaming frames into a file."""

import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import imageio.v2 as imageio
import numpy as np

from hrl.core.spaces import Array
from hrl.store import files

_PALETTE = "split[a][b];[a]palettegen=stats_mode=diff[p];[b][p]paletteuse=dither=none"
FORMATS: dict[str, dict[str, Any]] = {
    ".mp4": {"codec": "libx264", "output_params": ["-crf", "26", "-preset", "veryfast"]},
    ".gif": {"codec": "gif", "pixelformat": "pal8", "output_params": ["-vf", _PALETTE]},
}
MAX_GIF_FPS = 50
"""Browsers slow down a GIF that asks for more."""


def write(frames: Iterable[Array], path: Path, fps: float) -> None:
    """Write an mp4, a GIF or, for `.npy`, an array of shape [time, channel, height, width]."""
    suffix = path.suffix.lower()
    with files.replacing(path) as partial:
        if suffix == ".npy":
            np.save(partial, np.stack(list(frames)).transpose(0, 3, 1, 2))
            return
        settings = {"macro_block_size": 1, "quality": None, **FORMATS[suffix]}
        fps = min(fps, MAX_GIF_FPS) if suffix == ".gif" else fps
        # imageio checks the suffix, and knows no GIF for ffmpeg, which goes by `-f` instead.
        settings["output_params"] = [*settings["output_params"], "-f", suffix[1:]]
        scratch = partial.resolve().with_name(f"{partial.name}.mp4")
        try:
            writer = imageio.get_writer(scratch, fps=fps, **settings)
            with contextlib.closing(writer):
                for frame in frames:
                    writer.append_data(pad_to_even(frame))
            scratch.replace(partial)
        finally:
            scratch.unlink(missing_ok=True)


def pad_to_even(frame: Array) -> Array:
    """Pad a frame to the even height and width that H.264 needs."""
    height, width = frame.shape[:2]
    return np.pad(frame, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
