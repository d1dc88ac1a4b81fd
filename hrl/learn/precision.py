"""Reduced precision for updates on a GPU."""

import contextlib
from collections.abc import Iterator
from typing import Literal

import torch

Precision = Literal["float32", "tf32", "bf16"]


def is_supported(device: torch.device) -> bool:
    """Return whether a device supports TF32 and bf16, as NVIDIA's GPUs do from Ampere on."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8


@contextlib.contextmanager
def tf32() -> Iterator[None]:
    """Let CUDA's matrix products round their factors to 10 bits. Captured graphs keep that."""
    flags = torch.backends.cuda.matmul
    # PyTorch 2.9 renamed the flag, and refuses to read the old one once the new one is set.
    name, on = ("fp32_precision", "tf32") if torch.__version__ >= "2.9" else ("allow_tf32", True)
    before = getattr(flags, name)
    setattr(flags, name, on)
    try:
        yield
    finally:
        setattr(flags, name, before)


def bf16(device: torch.device) -> torch.autocast:
    """Return the autocast for losses. Weights change within a graph, so casts are not cached."""
    return torch.autocast(device.type, torch.bfloat16, cache_enabled=False)
