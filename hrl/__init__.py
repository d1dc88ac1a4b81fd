"""Hierarchical and goal-conditioned reinforcement learning in PyTorch.

The public interface is `hrl.modules` and the names in `__init__.pyi`. Each is imported when it is
first used, so that the command line starts without PyTorch.
"""

import importlib
from typing import Any

import lazy_loader

_public_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("hrl")
    return _public_name(name)
