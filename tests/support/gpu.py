"""Stand-ins for a GPU."""

import contextlib
from collections import Counter

import torch
from torch.overrides import TorchFunctionMode

from hrl.agent.level import Level
from hrl.capture.playback import bound
from hrl.capture.tape import Tape

READS = {"cpu", "numpy", "tolist", "item", "__array__", "__bool__", "__float__", "__int__"}


class HostReads(TorchFunctionMode):
    """Counts the calls for which the host would have to wait for a GPU."""

    def __init__(self):
        super().__init__()
        self.calls = Counter()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if (name := getattr(func, "__name__", "")) in READS:
            self.calls[name] += 1
        return func(*args, **kwargs or {})


def pretend(monkeypatch):
    """Have agents take the CPU for a GPU. Returns a list that gets a graph at each launch.

    As in CUDA, capturing runs the Python and changes no tensor, a launch runs no Python and works
    on the same memory, and a graph may neither read a tensor nor draw from an unknown generator.
    """
    launched = []

    class Graph:
        def __init__(self):
            self.generators = set()

        def register_generator_state(self, generator):
            self.generators.add(generator._cdata)

        def replay(self):
            launched.append(self)
            with torch.no_grad():
                for call in self.calls:
                    call()

    @contextlib.contextmanager
    def capture(graph, stream):
        with Tape(torch.device("cpu"), undoable=True) as tape:
            yield
        assert tape.obstacle is None
        drawn = [op.named().get("generator") for op in tape.operations]
        assert {x._cdata for x in drawn if x is not None} <= graph.generators
        tape.undo()
        graph.calls = [bound(op) for op in tape.operations]

    monkeypatch.setattr(Level, "on_gpu", True)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "graph", capture)
    monkeypatch.setattr("hrl.capture.cuda._side_stream", lambda device: None)
    return launched
