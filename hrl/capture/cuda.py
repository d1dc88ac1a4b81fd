"""The rules that capturing a CUDA graph must follow."""

import contextlib
import functools
import warnings
from collections.abc import Iterable, Iterator

import torch

from hrl.capture.purity import without_gc


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """Return a device's one stream for warm-ups and captures. Every stream holds memory."""
    return torch.cuda.Stream(device)


@contextlib.contextmanager
def warming_up(device: torch.device) -> Iterator[list[str]]:
    """Run an update on the side stream, as those before a capture must be.

    Afterwards, the list that it gives holds a reason if the host had to wait for the GPU, which
    would crash a capture. On a CPU this does nothing.
    """
    waits: list[str] = []
    if device.type != "cuda":
        yield waits
        return
    stream, mode = _side_stream(device), torch.cuda.get_sync_debug_mode()
    stream.wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.stream(stream), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield waits
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    torch.cuda.synchronize(device)
    if any("called a synchronizing" in str(warning.message) for warning in caught):
        waits.append("its update makes the host wait for the GPU")


@contextlib.contextmanager
def capturing(
    device: torch.device, generators: Iterable[torch.Generator]
) -> Iterator[torch.cuda.CUDAGraph]:
    """Capture a graph. The Python inside the block runs, but none of its kernels does."""
    graph = torch.cuda.CUDAGraph()
    if torch.__version__ < "2.14":  # later versions find the generators themselves
        for generator in {x._cdata: x for x in generators}.values():  # type: ignore[attr-defined]
            graph.register_generator_state(generator)
    with without_gc(), torch.cuda.graph(graph, stream=_side_stream(device)):
        yield graph
