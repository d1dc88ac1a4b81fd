"""Showing how episodes ended: in a caption, or as a failed episode beside a solved one.

A `table` is that of `EpisodeStats`, with a row for each episode.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image, ImageDraw

from hrl.core.spaces import Array
from hrl.training.episode_stats import LENGTH, RETURN, SUCCESS, reports_success

MAX_SIZE, MAX_NAMED = 480, 4
LABELS = (("failed", (190, 45, 45)), ("solved", (20, 130, 50)))


def failed_and_solved(table: Array) -> tuple[int, int] | None:
    """Return the first failed episode and the first solved one, if there are both."""
    failed, solved = (table[:, LENGTH] > 0) & (table[:, SUCCESS] != 1), table[:, SUCCESS] == 1
    return (int(failed.argmax()), int(solved.argmax())) if failed.any() and solved.any() else None


def caption(table: Array, episodes: Sequence[int] | None = None) -> str:
    """Describe episodes, as in "episode 1 solved (return -4), episode 2 failed (return -50)"."""
    has_success = reports_success(table)
    if len(table) > MAX_NAMED:
        solved = f", {(table[:, SUCCESS] == 1).sum()} solved" * has_success
        return f"{len(table)} episodes{solved} (mean return {table[:, RETURN].mean():.4g})"
    parts = []
    for episode, (total, _, last, ever) in zip(episodes or range(len(table)), table, strict=True):
        ending = "solved" if last == 1 else "reached the goal and left" if ever == 1 else "failed"
        parts.append(f"episode {episode + 1}{f' {ending}' * has_success} (return {total:.4g})")
    return ", ".join(parts)


def shrunk(frame: Array) -> Array:
    """Shrink a frame to `MAX_SIZE`, since both episodes of a pair are held in memory."""
    image = Image.fromarray(frame)
    image.thumbnail((MAX_SIZE, MAX_SIZE))
    return np.asarray(image)


def side_by_side(failed: Sequence[Array], solved: Sequence[Array]) -> Iterator[Array]:
    """Yield frames of two labelled episodes. The shorter one stays on its last frame."""
    height, width = failed[0].shape[:2]
    letters, gap = max(width // 22, 9), max(width // 80, 2)
    top = round(1.5 * letters)
    image = Image.new("RGB", (2 * width + gap, top + height), "white")
    draw = ImageDraw.Draw(image)
    for left, (label, colour) in zip((0, width + gap), LABELS, strict=True):
        draw.rectangle((left, 0, left + width - 1, top), colour)
        draw.text((left + width / 2, top / 2), label, "white", anchor="mm", font_size=letters)
    for time in range(max(len(failed), len(solved))):
        for left, clip in ((0, failed), (width + gap, solved)):
            image.paste(Image.fromarray(clip[min(time, len(clip) - 1)]), (left, top))
        yield np.asarray(image)
