"""Reading a batch of observations that are tensors, on a device or in an exported policy."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import optree
import torch
from torch import Tensor

from hrl.core.arrays import cast, zeros
from hrl.core.batch import Observation
from hrl.core.spaces import Layout, value_under
from hrl.envs.contract.contract import Contract, reader


def read_tensors(
    contract: Contract, observations: Any, infos: Mapping[str, Any], like: Tensor
) -> tuple[Any, Any]:
    """Do what `Contract.read` does at an episode's first step, without reading any value.

    Every array in the nested `observations` and `infos` has a row for each row of `like`, and the
    results are on its device.
    """
    spec, count = contract.spec, like.shape[0]

    def joined(parts: list[Any], dtype: Any) -> Any:
        kind = np.dtype(dtype).name
        flat = [
            cast(torch.as_tensor(x, device=like.device), kind).reshape(count, -1) for x in parts
        ]
        return torch.cat(flat, 1).detach() if flat else zeros(like, 0, dtype=kind)

    def packed(layout: Layout, root: tuple[str, ...] = ()) -> Any:
        parts = [value_under(root + leaf.path, observations) for leaf in layout.leaves]
        return joined(parts, layout.dtype)

    def goals(side: int) -> Any:
        source = (contract.achieved_goal, contract.desired_goal)[side]
        if (root := contract.goal_roots[side]) is not None:
            return packed(spec.goal, root)
        if isinstance(source, str) and ":" in source:  # a function of one observation
            read = contract.goal_readers[side]
            parts = [torch.vmap(lambda row: torch.as_tensor(read(row, {})))(observations)]
        elif isinstance(source, tuple) and not isinstance(source[0], str):
            parts = [torch.tensor(source, dtype=torch.float64).expand(count, -1)]
        else:
            keys: Any = source if isinstance(source, tuple) else [source]
            parts = [reader(key)(observations, infos) for key in keys]
        return joined(parts, spec.goal.dtype)

    masks: list[Any] = []
    if contract.action_mask is not None:
        given = reader(contract.action_mask)(observations, infos)
        masks = [given] if isinstance(given, Tensor) else _each_mask(contract, given, like)
        choices: Any = spec.actions.split(joined(masks, bool))
        masks = [x | ~x.any(1)[:, None] for x in choices]  # none allowed means all
    seen = Observation(packed(spec.state), packed(spec.pixels), goals(0), joined(masks, bool))
    return seen, goals(1)


def _each_mask(contract: Contract, given: Any, like: Tensor) -> list[Any]:
    """Return the parts of a nested mask in order. A choice with no mask allows every option."""
    masks = []
    for choice in (x for x in contract.action_leaves if x.counts):
        try:
            masks += optree.tree_leaves(choice.pick(given))
        except LookupError:
            masks.append(zeros(like, choice.actions.size) == 0)
    return masks
