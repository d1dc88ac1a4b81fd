"""Proximal policy optimisation."""

import numpy as np
import pydantic
import torch
from torch import Tensor

from hrl.core.arrays import like, takes_tensors
from hrl.core.batch import places_in_runs
from hrl.core.limits import Count
from hrl.core.registry import register
from hrl.core.schedule import Probability, Scheduled
from hrl.core.spaces import Array
from hrl.core.train_batch import TrainBatch
from hrl.modules.learners.a2c import A2C
from hrl.nets.memory import Recurrent
from hrl.ops.objectives import clipped_surrogate


@register("ppo")
class PPO(A2C):
    """Proximal policy optimisation with generalised advantages (arXiv 1707.06347).

    Unlike in the paper, layers use ReLU, the deviation of continuous actions depends on the state,
    and the critic predicts returns standardised by their running mean and deviation. A continuous
    sample is clipped to its bounds for the env, and learned from as it was drawn. For mixed actions
    one ratio covers the whole action, where H-PPO (arXiv 1903.01344) clips its two parts apart.
    """

    class Config(A2C.Config):
        gae_lambda: Probability = 0.95
        """How far advantages trust rewards over values."""
        rollout: pydantic.PositiveInt = 2048
        """Transitions of this level between updates, over all envs."""
        lr: Scheduled = 3e-4
        """Adam's learning rate."""
        epochs: Count = 10
        """Passes over each rollout."""
        batch_size: pydantic.PositiveInt = 256
        """About how many rows are in a gradient step."""
        clip: pydantic.PositiveFloat = 0.2
        """How far the probability of an action may change before it stops paying."""
        window: pydantic.PositiveInt = 32
        """With a memory: the most rows that are learned as one sequence, from its stored state."""

    config: Config

    @takes_tensors
    def behaviour(self, outputs: Tensor, sample: Array) -> dict[str, Array]:
        if self.spec.actions.kind == "discrete":  # the same, in a third of the time
            rows = like(np.arange(len(sample)), sample)
            return {"log_prob": like(outputs.log_softmax(-1), sample)[rows, sample]}
        log_prob, _ = self.log_prob_and_entropy(
            outputs, torch.as_tensor(sample, device=self.device)
        )
        return {"log_prob": like(log_prob, sample)}

    def learn(self, rollout: TrainBatch) -> dict[str, Tensor]:
        """`epochs` passes over shuffled minibatches, in which sequences stay whole."""
        c, count, results = self.config, len(rollout.reward), []
        window = c.window if isinstance(self.memory, Recurrent) else 1
        rollout = rollout.replace(continues=_cut(np.asarray(rollout.continues), window))
        run = np.cumsum(np.append(0, ~np.asarray(rollout.continues)[:-1]))
        parts = np.array_split(np.arange(count), max(round(count / c.batch_size), 1))
        for _ in range(c.epochs):
            rank = self.rng.permutation(run[-1] + 1).argsort()
            shuffled = rollout[rank[run].argsort(kind="stable")]
            results += [self.descend(shuffled[part[0] : part[-1] + 1]) for part in parts]
        return {name: torch.stack([r[name] for r in results]).mean() for name in results[0]}

    def actor_loss(self, log_prob: Tensor, batch: TrainBatch) -> dict[str, Tensor]:
        """-min(ratio * A, clip(ratio) * A), where ratio = pi(a | s) / old pi(a | s)."""
        clip, ratio = self.config.clip, (log_prob - batch.extras["log_prob"]).clamp(max=20).exp()
        return {
            "actor_loss": -clipped_surrogate(ratio, batch.extras["advantage"], clip).mean(),
            "clipped": ((ratio - 1).abs() > clip).float().mean(),
        }


def _cut(continues: Array, window: int) -> Array:
    """So that no run has more than `window` rows."""
    return continues & ((places_in_runs(~continues) + 1) % window > 0)
