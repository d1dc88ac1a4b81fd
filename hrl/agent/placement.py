"""Whether a level's replay lives on the host or on its device."""

import torch

from hrl.agent.level import Level
from hrl.core.arrays import is_marked
from hrl.core.errors import InputError
from hrl.data.replay import Replay
from hrl.roles import Learner

DEVICE_SHARE = 0.25
"""Unless it is asked for, one level's replay takes at most this share of a GPU's free memory."""


def replay_device(level: Level, replay: Replay) -> torch.device | None:
    """The device that `device_replay` puts replay on, or None for NumPy arrays on the host."""
    wanted, device = level.config.device_replay, level.device
    if wanted is False or device.type != "cuda":
        return device if wanted else None
    needed, free = replay.bytes_for(level.spec), torch.cuda.mem_get_info(device)[0]
    if wanted and needed > free:
        raise InputError(
            f"replay would need {needed / 1e9:,.1f} GB of {device}, which has {free / 1e9:,.1f} GB "
            f"free. Lower {level.path}.capacity, or set {level.path}.device_replay=false."
        )
    return device if wanted or (needed <= DEVICE_SHARE * free and _takes_tensors(level)) else None


def reads_raw(level: Level, learner: Learner) -> bool:
    """Return whether a learner or a loss term wants `TrainBatch.raw`, which is on the host."""
    readers = [learner, *level.listed("losses")]
    return learner.request.raw or any(getattr(x, "reads_raw", False) for x in readers)


def _takes_tensors(level: Level) -> bool:
    """Return whether samples can stay on the device. Goals may still be scored on the host."""
    methods = [stage.process for stage in level.listed("stages")]
    for slot, name in (("relabel", "pairs"), ("relabel", "goals"), ("normalizer", "normalize")):
        if (module := level.get(slot)) is not None:
            methods.append(getattr(module, name))
    if level.link is not None:
        methods.append(level.link.action)
    on_host = level.listed("sources") or any(reads_raw(level, x) for x in level.filling(Learner))
    return not on_host and all(map(is_marked, methods))
