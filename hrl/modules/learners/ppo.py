"""Proximal policy optimisation."""

from typing import Any

import numpy as np
import pydantic
import torch
from torch import Tensor

from hrl.core.arrays import like, pick
from hrl.core.batch import places_in_runs
from hrl.core.limits import Count
from hrl.core.registry import register
from hrl.core.schedule import Probability, Scheduled
from hrl.core.spaces import Array
from hrl.core.train_batch import TrainBatch
from hrl.learn.loss import Scalars
from hrl.modules.learners.a2c import A2C
from hrl.nets.memory import Recurrent
from hrl.ops.objectives import clipped_surrogate


@register("ppo")
class PPO(A2C):
    """Proximal policy optimisation (arXiv 1707.06347): `a2c` with a clipped loss and many epochs.

    Unlike in the paper, layers use ReLU, the std of continuous actions depends on the state, and
    the critic predicts returns that are standardised by their running mean and std. For mixed
    actions one ratio covers the whole action, where H-PPO (arXiv 1903.01344) clips two.
    """

    class Config(A2C.Config):
        gae_lambda: Probability = 0.95
        """GAE's lambda: 0 gives one-step TD errors, and 1 gives Monte Carlo advantages."""
        rollout: pydantic.PositiveInt = 2048
        """The number of transitions of this level between updates, over all envs."""
        lr: Scheduled = 3e-4
        """Adam's learning rate. A schedule counts transitions."""
        epochs: Count = 10
        """The number of passes over each rollout."""
        batch_size: pydantic.PositiveInt = 256
        """The approximate number of transitions in a minibatch."""
        clip: pydantic.PositiveFloat = 0.2
        """Epsilon: the probability ratio is clipped to [1 - clip, 1 + clip]."""
        window: pydantic.PositiveInt = 32
        """With a memory: the longest sequence that is unrolled from one stored state."""

    config: Config

    def optimize(self, rollout: TrainBatch) -> Scalars:
        """Make `epochs` passes over minibatches. Sequences are shuffled as wholes."""
        c, count, results = self.config, len(rollout.reward), list[Any]()
        window = c.window if isinstance(self.memory, Recurrent) else 1
        continues = np.asarray(rollout.continues)
        continues = continues & ((places_in_runs(~continues) + 1) % window > 0)
        rollout = rollout.replace(continues=continues)
        sequence = np.cumsum(np.append(0, ~continues[:-1]))  # the sequence of each transition
        parts = np.array_split(np.arange(count), max(round(count / c.batch_size), 1))
        is_even = count % len(parts) == 0
        for _ in range(c.epochs):
            order = self.rng.permutation(sequence[-1] + 1)
            shuffled = rollout[
                order if window == 1 else order.argsort()[sequence].argsort(kind="stable")
            ]
            made = self._driver.replayed(shuffled, len(parts[0]), range(len(parts) * is_even))
            results += made + [self.descend(shuffled[x[0] : x[-1] + 1]) for x in parts[len(made) :]]
        join: Any = torch.tensor if self.device.type == "cpu" else torch.stack  # of any floats too
        return {name: join([r[name] for r in results]).mean() for name in results[0]}

    def actor_loss(self, log_prob: Tensor, batch: TrainBatch) -> dict[str, Tensor]:
        """-min(ratio * A, clip(ratio) * A), where ratio = pi(a | s) / pi_old(a | s)"""
        clip, ratio = self.config.clip, (log_prob - batch.extras["log_prob"]).clamp(max=20).exp()
        return {
            "actor_loss": -clipped_surrogate(ratio, batch.extras["advantage"], clip).mean(),
            "clipped": ((ratio - 1).abs() > clip).float().mean(),
        }

    def behaviour_extras(self, params: Tensor, sample: Array) -> dict[str, Array]:
        """Store log pi_old(a | s) under the policy that drew the action, in eval mode."""
        if self.spec.actions.kind == "discrete":  # three times as fast as the general case
            return {"log_prob": pick(like(params.log_softmax(-1), sample), sample)}
        log_prob, _ = self.log_prob_and_entropy(params, torch.as_tensor(sample, device=self.device))
        return {"log_prob": like(log_prob, sample)}
