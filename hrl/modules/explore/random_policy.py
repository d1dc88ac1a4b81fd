"""A policy that acts at random."""

import zlib

import numpy as np

from hrl.core.acting import Decision, PolicyInput
from hrl.core.batch import take
from hrl.core.registry import register
from hrl.core.spaces import Array
from hrl.ops.densities import hash_rows
from hrl.roles import Policy


@register("random")
class RandomPolicy(Policy):
    """Draws any allowed action. When it must be deterministic, it draws by a hash of its inputs."""

    takes_mixed_actions = True

    def restart(self, seed: int) -> None:
        self.seeds_each_row = False
        """True in policies saved by the first release, whose actions came from another hash."""
        super().restart(seed)

    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        actions, mask = self.spec.actions, moment.mask
        if moment.rng is not None:
            return Decision(actions.random(len(moment.inputs), moment.rng, mask))
        seen = np.ascontiguousarray(moment.inputs.cpu().numpy())
        if self.seeds_each_row:
            streams = (np.random.default_rng(zlib.crc32(row.tobytes())) for row in seen)
            draws = [actions.random(1, rng, take(mask, [i])) for i, rng in enumerate(streams)]
            return Decision(np.concatenate(draws))
        weights = hash_rows(np.arange(seen.shape[1])[:, None]) | np.uint64(1)
        salts = hash_rows(np.arange(actions.size)[:, None])
        keys = (seen.view(np.uint32) @ weights)[:, None] + salts
        twice = np.stack([keys.ravel()] * 2, 1)  # one round would leave the entries correlated
        uniform = hash_rows(twice).reshape(keys.shape) / 2.0**64
        return Decision(actions.from_uniform(uniform, mask))
