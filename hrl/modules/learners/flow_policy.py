"""A flow policy, from whose samples a critic picks the best."""

import pydantic
import torch
from torch import Tensor

from hrl.core.acting import Decision, PolicyInput
from hrl.core.arrays import like, takes_tensors
from hrl.core.config import ModuleConfig
from hrl.core.limits import Count, Widths
from hrl.core.registry import register
from hrl.core.spaces import Array
from hrl.core.train_batch import TrainBatch
from hrl.modules.learners.base import ActionValuer, blueprint
from hrl.nets.build import NetworkSlot, Plan, beside
from hrl.roles import LossTerm, Policy


@register("best-of-flow")
class BestOfFlow(Policy, LossTerm):
    """Clones stored actions by flow matching, and takes the best of several (arXiv 2506.04168).

    As a level's `policy` it acts in place of the learner's actor, and learns from the learner's
    batches and main goals. Every candidate is like the data, so there is no weight of cloning to
    tune, and two good ways are not averaged into a bad one. The learner's targets stay its own.
    Outside training the candidates start from the same noise every time, so that acting repeats.
    """

    trains = ("velocity",)
    unsaved = ("_critic",)

    class Config(ModuleConfig):
        candidates: Count = 32
        """Samples for the learner's critic to choose from. With 1, it needs no critic."""
        steps: Count = 10
        """Euler steps from noise to an action."""
        actor: NetworkSlot = None
        """A network in place of the velocity's MLP. It also gets `action` and `time`."""
        hidden: Widths = (256, 256)
        """The widths of the hidden layers."""
        layer_norm: bool = False
        """Use LayerNorm in the hidden layers."""
        lr: pydantic.PositiveFloat = 1e-3
        """Adam's learning rate."""

    config: Config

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
            self._critic.consulted = True
        inputs = blueprint(self, "a critic picks its actions" if critics else None)
        self.velocity = Plan.of(self, "actor", action=size, time=1).build(inputs, size, True)
        self.fixed_noise = torch.randn(count, 1, size).to(self.device)

    @property
    def training_only(self) -> tuple[str, ...]:
        return ("optimizer",)

    def sample(self, inputs: Tensor, x: Tensor) -> Tensor:
        """Carry the noise `x`, [candidates, B, action], to actions."""
        for step in range(steps := self.config.steps):
            time = torch.full_like(x[..., :1], step / steps)
            x = x + self.velocity(beside(inputs, x, time)) / steps
        return x.clamp(-1, 1)

    @takes_tensors
    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        inputs = moment.inputs
        noise = self.fixed_noise.expand(-1, len(inputs), -1)
        if moment.rng is not None:
            noise = inputs.new_tensor(moment.rng.normal(size=noise.shape))
        actions = self.sample(inputs, noise)
        best = 0 if self._critic is None else self._critic.action_value(inputs, actions).argmax(0)
        rows = torch.arange(len(inputs), device=inputs.device)
        return Decision(like(actions[best, rows], moment.goal))

    def loss(self, action: Tensor, batch: TrainBatch) -> Tensor:
        """(v(s, x, t) - (a - noise))^2, where x lies a share t of the way from the noise to a."""
        noise = torch.randn(batch.action.shape, generator=self.generator, device=self.device)
        time = torch.rand((len(noise), 1), generator=self.generator, device=self.device)
        way = batch.action - noise
        return (self.velocity(beside(batch.inputs, noise + time * way, time)) - way).square().mean()
