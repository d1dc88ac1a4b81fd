"""The networks' inputs, made on the device from the observations that replay keeps there."""

import numpy as np
import torch
from torch import Tensor

from hrl.agent.level import Level
from hrl.core.batch import Observation
from hrl.core.errors import InputError
from hrl.core.roles import Link
from hrl.core.spaces import Array
from hrl.core.state import Service
from hrl.data.replay import Replay


class DeviceInputs(Service):
    """As `Inputs`, for observations that hold slots of replay in place of states and images.

    Rows, goals and rewards are still worked out on the host, where the env's functions run.
    """

    def __init__(self, level: Level, replay: Replay) -> None:
        self._level, self._replay, self._normalizer = level, replay, level.get("normalizer")
        spec, link = level.spec, level.link
        obstacles = {
            "its rewards read observations": level.task.reads_observations,
            "its link reads observations": link is not None and not link.in_goal_space,
            "its observations or goals hold classes, or its goals images": not (
                spec.state.is_plain and spec.goal.is_plain
            ),
            **{f"{x} reads observations": x.reads_observations for x in level.listed("stages")},
            **{f"{x} makes rows of its own": True for x in level.listed("sources")},
            f"{self._normalizer} runs on NumPy": self._normalizer
            and not self._normalizer.as_affine(),
        }
        for why in (why for why, holds in obstacles.items() if holds):
            raise InputError(
                f"{level.path} needs its samples on the host: {why}. Set "
                f"{level.path}.device_replay=false."
            )
        replay.mirror_on(level.device)

    def __call__(self, seen: Observation, goal: Array) -> Tensor:
        level, mirror = self._level, self._replay.mirror
        slots = self._tensor(seen.state)
        state = mirror["state"][slots[:, -1]]
        if isinstance(level.task, Link):
            state = state * self._tensor(level.task.conceal(np.ones(state.shape[1], np.float32)))
        goals = level.features.of_goals(seen.achieved_goal, goal)
        numbers = torch.cat([state, *map(self._tensor, goals)], 1)
        if self._normalizer is not None:
            mean, factor, clip = self._normalizer.as_affine()
            numbers = ((numbers - self._tensor(mean)) * self._tensor(factor)).clamp(-clip, clip)
        by_size: dict[tuple[int, ...], list[Tensor]] = {}
        for planes in level.spec.pixels.images(mirror["pixels"][slots].flatten(1)):  # type: ignore[arg-type]
            by_size.setdefault(planes.shape[2:], []).append(torch.as_tensor(planes))
        return torch.cat(
            [*(torch.cat(x, 1).flatten(1) / 255 for x in by_size.values()), numbers], 1
        )

    def _tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self._level.device, non_blocking=True)
