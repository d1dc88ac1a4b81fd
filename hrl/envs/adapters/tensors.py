"""Calling a `VectorEnv` that may work in tensors, from code that works in NumPy.

Env workers import this file and must not import PyTorch, so it is looked up in `sys.modules`.
"""

import copy
import sys
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import optree
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorEnv

from hrl.envs.stacks import copied, map_leaves


class Bridge:
    """Calls a `VectorEnv`, and passes it tensors if its observations are tensors."""

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        self._env = env
        self._accepted: dict[str, list[Any]] = {}
        """For each of the env's methods, the device whose arrays it accepted, or None for NumPy."""
        self._result: Any = None
        self.device: Any = None
        """The device of the env's observations, known after a reset. None means NumPy."""
        self.observations: Any = None
        """The latest observations, as the env gave them."""

    def reset(self, seed: Any, options: dict[str, Any] | None) -> Any:
        """Reset the env, and return the result as NumPy arrays."""
        mask = (options or {}).get("reset_mask")
        self._run_pending_autoresets(mask)

        def reset(mask: Any) -> Any:
            given = options if mask is None else {**(options or {}), "reset_mask": mask}
            return self._env.reset(seed=seed, options=given)

        result = reset(None) if mask is None else self._call("reset", reset, mask)
        self.observations = result[0]
        self.device = next((x.device for x in _flatten(result[0])[0] if _is_tensor(x)), None)
        return self.on_host(result)

    def step(self, actions: Any) -> Any:
        """Step the env, and return the result as the env gave it."""
        self._result = result = self._call("step", self._env.step, actions)
        self.observations = result[0]
        return result

    def on_host(self, result: Any) -> Any:
        return result if self.device is None else on_host(result)

    def goal_function(self, name: str) -> Callable[..., Any]:
        """Wrap a method such as `compute_reward`. Goals are on the CPU, so that is tried first."""
        function = getattr(self._env.unwrapped, name)
        return lambda *values: self.on_host(self._call(name, function, *values, first=("cpu",)))

    def _run_pending_autoresets(self, mask: Any) -> None:
        """Let the workers of an `AsyncVectorEnv` whose episodes have just ended reset themselves.

        Without shared memory, `reset` does not cancel an autoreset. It would replace the first
        step of the new episode.
        """
        inner: Any = self._env.unwrapped
        if not isinstance(inner, AsyncVectorEnv) or inner.shared_memory or self._result is None:
            return
        observations, rewards, terminated, truncated, infos = self._result
        ended = np.logical_or(terminated, truncated)
        due = ended if mask is None else ended & mask
        self._result = observations, rewards, ended & ~due, False, infos
        if inner.autoreset_mode == AutoresetMode.NEXT_STEP:
            for index in np.flatnonzero(due):
                inner.parent_pipes[index].send(("step", inner.single_action_space.sample()))
                inner.parent_pipes[index].recv()

    def _call(self, name: str, function: Any, *values: Any, first: tuple[str, ...] = ()) -> Any:
        """Some envs return tensors but take NumPy, so try each kind and remember which works."""
        if self.device is None:
            return function(*values)
        errors = []
        for device in self._accepted.get(name, [*first, self.device, None]):
            try:
                result = function(*(_moved(value, device) for value in values))
            except (TypeError, AttributeError, RuntimeError) as error:
                errors.append(error)
            else:
                self._accepted[name] = [device]
                return result
        raise errors[min(len(first), len(errors) - 1)]


def on_host(tree: Any) -> Any:
    """Convert the tensors in a nested value to NumPy arrays, with one transfer for each dtype."""
    (leaves, structure), groups = _flatten(tree), defaultdict(list)
    for i, leaf in enumerate(leaves):
        if _is_tensor(leaf):
            groups[leaf.device, leaf.dtype].append(i)
    for (_, dtype), indices in groups.items():
        torch, tensors = sys.modules["torch"], [leaves[i].detach() for i in indices]
        flat = torch.cat([x.reshape(-1) for x in tensors])
        flat = (flat.float() if dtype == torch.bfloat16 else flat).cpu().numpy()
        parts = np.split(flat, np.cumsum([x.numel() for x in tensors])[:-1])
        for i, part in zip(indices, parts, strict=True):
            leaves[i] = part.reshape(leaves[i].shape)
    return structure.unflatten(leaves) if groups else tree


def cloned(tree: Any) -> Any:
    """Copy the arrays and tensors in a nested value, each on its own device."""
    return map_leaves(lambda x: x.detach().clone() if _is_tensor(x) else copied(x), tree)


def _is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _flatten(tree: Any) -> tuple[list[Any], optree.PyTreeSpec]:
    return optree.tree_flatten(map_leaves(lambda leaf: leaf, tree))


def _moved(value: Any, device: Any) -> Any:
    """Convert the arrays in a nested value to tensors on `device`, or to NumPy for None."""
    if type(value) is tuple:
        return tuple(_moved(item, device) for item in value)
    if isinstance(value, dict):  # keep its class, since an `info` records which keys are read
        (shell := copy.copy(value)).update({k: _moved(x, device) for k, x in value.items()})
        return shell
    if device is None:
        return on_host(value) if _is_tensor(value) else value
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return sys.modules["torch"].tensor(value, device=device)
    return value
