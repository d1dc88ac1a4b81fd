"""Policies that do not learn."""

import zlib

import numpy as np

from hrl.core.batch import Decision, Moment
from hrl.core.registry import register
from hrl.core.roles import Policy
from hrl.core.spaces import Array


@register("random")
class RandomPolicy(Policy):
    """Acts uniformly at random. Asked for its best action, it draws one fixed by what it sees."""

    def act(self, moment: Moment, carry: dict[str, Array]) -> Decision:
        if moment.rng is not None:
            return Decision(self.spec.actions.random(len(moment.inputs), moment.rng))
        seeds = [zlib.crc32(row.tobytes()) for row in moment.inputs.cpu().numpy()]
        draws = [self.spec.actions.random(1, np.random.default_rng(seed)) for seed in seeds]
        return Decision(np.concatenate(draws))
