"""Keeping a greedy policy out of cycles."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from hrl.core.acting import PolicyInput
from hrl.core.arrays import like, zeros
from hrl.ops.distributions import MASKED_LOGIT, mask_actions

SAME_INPUT = 1e-4
"""Signatures this close are of one input. They differ by rounding if the batch's size changes."""
PATIENCE = 8
"""An input may stay the same for this many steps, as the view along a corridor does."""


def best_untried(q: Tensor, moment: PolicyInput, carry: dict[str, Any], steps: int) -> Tensor:
    """Return the best of the actions that the latest `steps` tried least at this input, [B].

    It applies once the input has changed and come back, or has stayed the same for `PATIENCE`
    steps. `q` is masked, [B, actions].
    """
    inputs, actions = moment.inputs, q.shape[1]
    signature = inputs @ torch.arange(inputs.shape[1], device=q.device).float().cos()[:, None]
    seen = like(carry.get("signatures", zeros(moment.goal, steps)), q)
    tried = like(carry.get("tried", zeros(moment.goal, steps, actions)), q)
    same = (seen - signature).abs() < SAME_INPUT
    has_returned = ((same.cumsum(1) > 0) & ~same).any(1, keepdim=True)
    is_stuck = has_returned | (same.sum(1, keepdim=True) >= PATIENCE)
    counts = (tried * (same & is_stuck)[..., None]).sum(1)
    counts = counts.masked_fill(q <= MASKED_LOGIT, steps + 1)
    action = mask_actions(q, counts == counts.amin(1, keepdim=True)).argmax(1)
    chosen = F.one_hot(action, actions).float()[:, None]
    carry["signatures"] = like(torch.cat([seen[:, 1:], signature], 1), moment.goal)
    carry["tried"] = like(torch.cat([tried[:, 1:], chosen], 1), moment.goal)
    return action
