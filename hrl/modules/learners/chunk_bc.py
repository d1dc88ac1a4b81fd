"""Behavioural cloning of action chunks, which keeps rare one-step actions such as a press."""

import numpy as np
import pydantic
import torch
from torch import Tensor

from hrl.core.acting import Decision, PolicyInput
from hrl.core.arrays import blend, fresh, like, namespace, pick, takes_tensors, zeros
from hrl.core.limits import Count
from hrl.core.registry import register
from hrl.core.schedule import Probability
from hrl.core.spaces import Array
from hrl.core.train_batch import Request, TrainBatch, Windows
from hrl.learn.loss import LossValue, loss
from hrl.modules.learners.base import ReplayConfig, input_spec, replay_request
from hrl.nets.build import NetworkSlot, NetworkSpec
from hrl.nets.mlp import MLP
from hrl.ops.distributions import categorical, log_softmax_parts, mask_actions
from hrl.roles import Learner, Policy

QUANTILES = (0.1, 0.5, 0.9)
FAR = 0.5
"""An outer quantile is a separate action if it is this far from every median in the chunk."""


@register("chunk-bc")
class ChunkBC(Learner, Policy):
    """Clones the next `chunk` actions (arXiv 2304.13705), and takes `play` before it looks again.

    It learns the 0.1, 0.5 and 0.9 quantiles of each continuous entry, and takes the median. A
    median alone never takes an action that the data makes for one step, at a moment that varies, so
    the policy would stall before it. So in a share `sampling` of its steps it takes an outer
    quantile that the medians never come near. Discrete choices are made anew in each step, and are
    sampled in that same share. Outside training, the steps are chosen by a fixed sequence.

    Unlike in the paper, the network is an MLP with no latent variable, and chunks are not averaged.
    A second step in each update, on a group lasso, makes it ignore inputs that it does not need.
    """

    class Config(ReplayConfig):
        actor: NetworkSlot = None
        """A network in place of the actor's MLP."""
        chunk: Count = 8
        """The number of actions that it learns to predict."""
        play: Count = 4
        """The number of continuous actions that it takes from each chunk."""
        sampling: Probability = 0.25
        """The share of steps that may take another action than the most usual one."""
        sparsity: pydantic.NonNegativeFloat = 0.001
        """The weight of a penalty on each input that the MLP uses. It helps most with few demos."""
        exploration: pydantic.NonNegativeFloat = 0.25
        """In training, the std of noise on actions, as a share of the outer quantiles' distance."""

        @pydantic.model_validator(mode="after")
        def _check_play(self) -> "ChunkBC.Config":
            if self.play > self.chunk:
                raise ValueError("play cannot be above chunk.")
            return self

    config: Config
    reads_rewards = False
    takes_mixed_actions = True

    @loss(trains="actor", optimizer="optimizer")
    def actor_loss(self, batch: TrainBatch) -> LossValue:
        """max(tau (a - q), (tau - 1) (a - q)) for numbers, and -log pi(a | s) for choices"""
        assert batch.chunk is not None and batch.chunk_mask is not None
        actions, (logits, quantiles) = self.spec.actions, self.predict(batch.inputs, batch.mask)
        if actions.discrete:
            losses = -categorical(logits, batch.action, actions.parts)[0]
            return batch.critic_loss(losses, losses), {}
        errors = batch.chunk[:, None, :, actions.options :] - quantiles
        pinball = (self.levels - 0.5) * errors + 0.5 * errors.abs()
        losses = (pinball.mean((1, 3)) * batch.chunk_mask).mean(1)
        if actions.is_mixed:
            chosen = batch.action[:, : actions.options]
            losses = losses - (chosen * log_softmax_parts(logits, actions.parts)).sum(-1)
        return batch.critic_loss(losses, losses), {}

    @loss(trains="actor", optimizer="optimizer")
    def input_penalty(self, batch: TrainBatch) -> LossValue:
        """sparsity * sum_j |W_j|, where W_j are the first layer's weights for input j"""
        layers = [part.layers[0] for part in self.actor.modules() if isinstance(part, MLP)]
        if not (layers and self.config.sparsity):
            return None, {}
        weights = torch.cat([next(layer.parameters()) for layer in layers], 1)
        return self.config.sparsity * (weights.square().sum(0) + 1e-8).sqrt().sum(), {}

    def predict(self, inputs: Tensor, mask: Tensor | Array | None) -> tuple[Tensor, Tensor]:
        """Return the choices' logits, [B, options], and the quantiles, [B, 3, chunk, numbers]."""
        actions, outputs = self.spec.actions, self.actor(inputs)
        shape = (inputs.shape[0], len(QUANTILES), self.config.chunk, actions.numbers)
        quantiles = outputs[:, actions.options :].reshape(shape)
        return mask_actions(outputs[:, : actions.options], mask), quantiles

    @takes_tensors
    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        c, actions, rng, xp = self.config, self.spec.actions, moment.rng, namespace(moment.goal)
        logits, quantiles = (like(x, moment.goal) for x in self.predict(moment.inputs, moment.mask))
        nothing, count = zeros(moment.goal, dtype="int64"), moment.goal.shape[0]
        steps = carry["steps"] = carry.get("steps", nothing) + 1
        if rng is None:  # multiples of irrational numbers spread evenly over [0, 1)
            uniform = steps[:, None] * fresh(lambda: self.irrationals, steps) % 1
        else:
            uniform = fresh(lambda: rng.random((count, len(self.irrationals))), steps)
        samples = uniform[:, :1] < c.sampling
        if actions.options:
            gumbel = -xp.log(-xp.log(uniform[:, 1:].clip(1e-9, 1 - 1e-9)))
            choice = (actions.choices if actions.is_mixed else actions).best(
                logits + samples * gumbel
            )
            if actions.discrete:
                return Decision(choice)

        left, age = carry.get("left", nothing), moment.command_age
        is_due = (left == 0) if age is None else (left == 0) | (age == 0)
        held = carry["chunk"] = blend(is_due, quantiles, carry.get("chunk", quantiles))
        left = xp.where(is_due, c.play, left)
        low, median, high = (pick(held[:, i], c.play - left) for i in range(len(QUANTILES)))
        lean, medians = high + low - 2 * median, held[:, 1]
        up = samples & (lean > FAR) & (high > xp.amax(medians, 1) + FAR)
        down = samples & (lean < -FAR) & (low < xp.amin(medians, 1) - FAR)
        carry["left"] = xp.where((up | down).any(1), 0, left - 1)
        numbers = xp.where(up, high, xp.where(down, low, median))
        if moment.training and rng is not None:
            noise = fresh(lambda: rng.standard_normal((count, actions.numbers), "float32"), steps)
            numbers = numbers + c.exploration * (high - low) * noise
        if actions.is_mixed:
            return Decision(xp.concatenate([actions.choices.encode(choice), numbers], 1))
        return Decision(numbers)

    def setup(self) -> None:
        actions, chunk = self.spec.actions, self.config.chunk
        outputs = actions.options + len(QUANTILES) * chunk * actions.numbers
        self.actor = NetworkSpec.of(self, "actor").build(input_spec(self), outputs, for_actor=True)
        self.levels = torch.tensor(QUANTILES, device=self.device)[:, None, None]
        self.irrationals = np.log(np.arange(actions.options + 1) + 5.0)

    @property
    def request(self) -> Request:
        length = self.config.chunk if self.spec.actions.numbers else 1
        return replay_request(
            self, self.config, windows=Windows(length, chunked=True, scored=False)
        )
