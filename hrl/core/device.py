"""Choosing a PyTorch device, and the global settings that apply while hrl uses it."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import torch

from hrl.core.errors import InputError

DEVICES = r"^(auto|cpu|cuda(:\d+)?)$"
_working = [torch.device("cpu")]


def choose_device(name: str) -> torch.device:
    """Return the device for a value of the config key `device`."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if not re.fullmatch(DEVICES, name):
        raise InputError(f"device: must be cpu, cuda, cuda:N or auto, not {name!r}.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"device: PyTorch finds no {name}. Use device=cpu or device=auto.")
    return device


def working_device() -> torch.device:
    """Return the device of the innermost `working_on`, or else the CPU."""
    return _working[-1]


@contextlib.contextmanager
def working_on(
    device: torch.device, seed: int | None = None, precision: str = "float32"
) -> Iterator[None]:
    """Seed PyTorch's global generators and, for a GPU, select it and configure cuDNN.

    The generators, the current GPU and cuDNN's settings are all restored afterwards.
    """
    with contextlib.ExitStack() as stack:
        _working.append(device)
        stack.callback(_working.pop)
        gpus = []
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
            stack.enter_context(repeatable_cudnn(tf32=precision != "float32"))
            gpus = [torch.cuda.current_device()]
        stack.enter_context(torch.random.fork_rng(devices=gpus))
        if seed is not None:
            torch.default_generator.manual_seed(seed)
            for gpu in gpus:
                torch.cuda.default_generators[gpu].manual_seed(seed)
        yield


@contextlib.contextmanager
def repeatable_cudnn(tf32: bool) -> Iterator[None]:
    """Make cuDNN deterministic, as exact resume needs, and let it use TF32 only if `tf32`."""
    cudnn: Any = torch.backends.cudnn
    # PyTorch 2.9 added a flag for each kind of operation. Setting `allow_tf32` overwrites them,
    # and reading it raises if they disagree with it.
    kinds = [getattr(cudnn, x) for x in ("conv", "rnn") if torch.__version__ >= "2.9"]
    precisions, allowed = [kind.fp32_precision for kind in kinds], True
    with contextlib.suppress(RuntimeError):
        allowed = cudnn.allow_tf32
    before = cudnn.deterministic, cudnn.benchmark, allowed
    cudnn.deterministic, cudnn.benchmark, cudnn.allow_tf32 = True, False, tf32
    for kind in kinds:
        kind.fp32_precision = "tf32" if tf32 else "ieee"
    try:
        yield
    finally:
        cudnn.deterministic, cudnn.benchmark, cudnn.allow_tf32 = before
        for kind, precision in zip(kinds, precisions, strict=True):
            kind.fp32_precision = precision
