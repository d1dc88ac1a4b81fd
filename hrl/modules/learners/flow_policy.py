"""A flow-matching policy whose samples a critic ranks."""

import pydantic
import torch
from torch import Tensor

from hrl.core.acting import Decision, PolicyInput
from hrl.core.arrays import fresh, like, pick, takes_tensors
from hrl.core.limits import Count, Widths
from hrl.core.registry import register
from hrl.core.spaces import Array
from hrl.core.train_batch import TrainBatch
from hrl.modules.learners.base import ActionValuer, input_spec
from hrl.nets.build import NetworkSlot, NetworkSpec, cat_inputs
from hrl.nets.mlp import LayersConfig
from hrl.roles import LossTerm, Policy


@register("best-of-flow")
class BestOfFlow(Policy, LossTerm):
    """Clones stored actions by flow matching, and acts by rejection sampling (arXiv 2506.04168).

    As a level's `policy`, it acts in place of the learner's actor and trains on the learner's
    batches. The learner's targets do not change. Every candidate resembles the data, so there is no
    cloning weight to tune, and two good modes are not averaged into a bad action. Outside training
    the candidates start from fixed noise, so that acting is deterministic.
    """

    class Config(LayersConfig):
        candidates: Count = 32
        """The number of samples that the learner's critic ranks. With 1, no critic is needed."""
        steps: Count = 10
        """The number of Euler steps from noise to an action."""
        actor: NetworkSlot = None
        """A network in place of the velocity field's MLP. It also gets `action` and `time`."""
        hidden: Widths = (256, 256)
        """The widths of the hidden layers."""
        lr: pydantic.PositiveFloat = 1e-3
        """Adam's learning rate."""

    config: Config
    trains = ("velocity",)
    unsaved = ("_critic",)

    def loss(self, action: Tensor, batch: TrainBatch) -> Tensor:
        """(v(s, x_t, t) - (a - x_0))^2, with x_0 ~ N(0, 1) and x_t = x_0 + t * (a - x_0)"""
        x_0 = torch.randn(batch.action.shape, generator=self.generator, device=self.device)
        t = torch.rand((len(x_0), 1), generator=self.generator, device=self.device)
        target = batch.action - x_0
        return (
            (self.velocity(cat_inputs(batch.inputs, x_0 + t * target, t)) - target).square().mean()
        )

    def sample(self, inputs: Tensor, x: Tensor) -> Tensor:
        """Integrate the flow from the noise `x`, [candidates, B, action], to actions."""
        for step in range(steps := self.config.steps):
            t = torch.full_like(x[..., :1], step / steps)
            x = x + self.velocity(cat_inputs(inputs, x, t)) / steps
        return x.clamp(-1, 1)

    @takes_tensors
    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        inputs, rng = moment.inputs, moment.rng
        noise = self.fixed_noise.expand(-1, inputs.shape[0], -1)
        if rng is not None:
            shape = tuple(noise.shape)
            noise = fresh(lambda: rng.standard_normal(shape, "float32"), inputs)
        actions = self.sample(inputs, noise)
        if self._critic is None:
            return Decision(like(actions[0], moment.goal))
        best = self._critic.action_value(inputs, actions).argmax(0)
        return Decision(like(pick(actions.transpose(0, 1), best), moment.goal))

    def setup(self) -> None:
        if self.spec.actions.discrete:
            raise self.refuse("needs continuous actions, and these are discrete. Remove it.")
        count, size = self.config.candidates, self.spec.actions.size
        critics: list[ActionValuer] = self.find(ActionValuer) if count > 1 else []
        if count > 1 and not critics:
            raise self.refuse(
                "needs a learner that values actions, such as gciql, qrl, crl or td3. Or set "
                f"{self.path}.candidates=1."
            )
        self._critic = critics[0] if critics else None
        if self._critic is not None:
            self._critic.critic_acts = True
        inputs = input_spec(self, no_critic_only="a critic picks its actions" if critics else None)
        velocity = NetworkSpec.of(self, "actor", action=size, time=1)
        self.velocity = velocity.build(inputs, size, for_actor=True)
        self.fixed_noise = torch.randn(count, 1, size).to(self.device)

    @property
    def training_only(self) -> tuple[str, ...]:
        return ("optimizer",)
