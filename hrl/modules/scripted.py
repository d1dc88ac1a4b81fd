"""Policies that do not learn."""

import zlib

import numpy as np

from hrl.core.acting import Decision, PolicyInput
from hrl.core.batch import take
from hrl.core.registry import register
from hrl.core.roles import Policy
from hrl.core.spaces import Array


@register("random")
class RandomPolicy(Policy):
    """Draws any allowed action. Asked for its best, it draws one that is fixed by what it sees."""

    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        actions, mask = self.spec.actions, moment.mask
        if moment.rng is not None:
            return Decision(actions.random(len(moment.inputs), moment.rng, mask))
        draws = [
            actions.random(1, np.random.default_rng(zlib.crc32(row.tobytes())), take(mask, [i]))
            for i, row in enumerate(moment.inputs.cpu().numpy())
        ]
        return Decision(np.concatenate(draws))
