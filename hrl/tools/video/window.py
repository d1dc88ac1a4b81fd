"""Playing a policy in a window, with the frames that its video would have."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hrl.core.errors import InputError
from hrl.core.spaces import Array
from hrl.evaluation.stored import open_run
from hrl.tools.video.film import live_frames

MIN_SIDE = 400
"""Smaller frames are enlarged to this many pixels."""


def watch(path: str | Path, changes: dict[str, Any]) -> None:
    """Play episodes at the env's own frame rate, until the last one ends or the user quits."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_FRAMEBUFFER_ACCELERATION", "0")  # OpenGL is left to the env
    import pygame

    with open_run(path, changes, filming=True) as run, contextlib.ExitStack() as stack:
        with contextlib.suppress(pygame.error):
            pygame.display.init()
        stack.callback(pygame.display.quit)
        driver = pygame.display.get_driver() if pygame.display.get_init() else None
        if driver in (None, "dummy", "offscreen") and driver != os.environ.get(
            "SDL_VIDEODRIVER", ""
        ):
            raise InputError("there is no display to open a window on. Record it with `hrl video`.")
        pygame.display.set_caption(f"{run.folder.name}: Space pauses, Esc quits")
        frames = stack.enter_context(contextlib.closing(live_frames(run)))
        _show(pygame, frames, run.task.env.metadata.get("render_fps") or 30)


def _show(pygame: Any, frames: Iterator[Array], fps: float) -> None:
    clock, is_paused, frame = pygame.time.Clock(), False, next(frames, None)
    while frame is not None:
        image = pygame.surfarray.make_surface(frame.swapaxes(0, 1))
        image = pygame.transform.scale_by(image, max(MIN_SIDE // max(frame.shape[:2]), 1))
        if (
            screen := pygame.display.get_surface()
        ) is None or screen.get_size() != image.get_size():
            screen = pygame.display.set_mode(image.get_size())
        screen.blit(image, (0, 0))
        pygame.display.flip()
        clock.tick(fps)
        for event in pygame.event.get():
            key = event.key if event.type == pygame.KEYDOWN else None
            if event.type == pygame.QUIT or key in (pygame.K_ESCAPE, pygame.K_q):
                return
            is_paused ^= key == pygame.K_SPACE
        frame = frame if is_paused else next(frames, None)
