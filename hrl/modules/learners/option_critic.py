"""Options that learn what to do and when to end, and the policy that chooses among them."""

import numpy as np
import pydantic
import torch
from torch import Tensor

from hrl.core.acting import Decision, PolicyInput
from hrl.core.registry import register
from hrl.core.spaces import Array
from hrl.core.train_batch import TrainBatch
from hrl.learn.loss import LossValue, loss
from hrl.modules.learners.base import blueprint
from hrl.modules.learners.ppo import PPO
from hrl.nets.build import Plan
from hrl.roles import Link, Policy, Task, Terminator
from hrl.roles.inputs import Inputs


@register("option-critic")
class OptionCritic(PPO, Terminator):
    """The option-critic (arXiv 1609.05140) with a deliberation cost (arXiv 1709.04571).

    It sits under an option link, and holds each option's policy, value and termination. Unlike in
    those papers, policies and values are updated as in PPO (after arXiv 1712.00004), options share
    no layers, and the value of choosing anew is that of the best option. Advantages run on through
    a change of option.
    """

    class Config(PPO.Config):
        deliberation_cost: pydantic.NonNegativeFloat = 0.05
        """What ending an option costs, in deviations of the return."""
        level_start: bool = True
        """Start values at the first rollout's mean reward, paid for ever, and not at 0."""

    config: Config

    def setup(self) -> None:
        super().setup()
        link: Task = self.need(Task)
        inputs = self.inputs = blueprint(self, "its values choose the option")
        if inputs.switch is None or not (isinstance(link, Link) and link.asks_terminator):
            raise self.refuse(
                "works only under `link: {type: option, learned_end: true}`. Use `ppo` here."
            )
        self.ending = Plan(self.config.hidden).build(inputs, 1)

    def termination(self, inputs: Tensor) -> Tensor:
        return self.ending(inputs).squeeze(-1).sigmoid()

    def option_values(self, inputs: Tensor) -> Tensor:
        """The value of each option in these situations, (options, rows)."""
        switch = self.inputs.switch
        assert switch is not None
        count = switch.stop - switch.start
        each = inputs.repeat(count, 1, 1)
        each[..., switch] = torch.eye(count, device=self.device)[:, None]
        return self.value(each)

    def gain_of_ending(self, inputs: Tensor) -> Tensor:
        """V(s) - cost - Q(s, option)"""
        cost = self.config.deliberation_cost * self.returns.scale.item()
        return self.option_values(inputs).amax(0) - cost - self.value(inputs)

    def next_value(self, batch: TrainBatch, arrival: Tensor) -> Tensor:
        """The value upon arrival: (1 - beta) Q + beta (V - cost)."""
        return self.value(arrival) + self.termination(arrival) * batch.extras["gain"]

    def update(self, batch: TrainBatch) -> dict[str, Tensor]:
        self.begin_values(batch)
        with torch.no_grad():
            gain = self.gain_of_ending(batch.next_inputs)
        extras = batch.extras | {"gain": gain}
        return super().update(batch.replace(extras=extras, continues=self.goes_on(batch)))

    def goes_on(self, batch: TrainBatch) -> Array:
        """Whether the next row starts where each row arrived, under any option, [B]."""
        assert self.inputs.switch is not None
        seen = slice(self.inputs.switch.start)
        same = (batch.next_inputs[:-1, seen] == batch.inputs[1:, seen]).all(1).cpu().numpy()
        return np.asarray(batch.continues) | np.append(same, False)

    def learn(self, rollout: TrainBatch) -> dict[str, Tensor]:
        extras = rollout.extras | {"gain": rollout.extras["gain"] / self.returns.scale.item()}
        return super().learn(rollout.replace(extras=extras))

    @loss(trains="ending", optimizer="ending_optimizer")
    def termination_loss(self, batch: TrainBatch) -> LossValue:
        """-beta(s') * the gain of ending there, in deviations of the return."""
        chance = self.termination(batch.next_inputs)
        gain = batch.extras["gain"] * (batch.discount > 0)
        return -(chance * gain).mean(), {"termination": chance.mean()}


@register("best-option")
class BestOption(Policy):
    """Chooses the option that the option-critic below values most."""

    def setup(self) -> None:
        self.critic: OptionCritic = self.need(OptionCritic, below=True)
        self.lower_inputs: Inputs = self.need(Inputs, below=True)
        self.link: Link = self.need(Link)

    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        seen = self.link.view(moment.observation, moment.goal)
        inputs = self.lower_inputs(seen, seen.achieved_goal)  # for any option: all are tried
        return Decision(self.critic.option_values(inputs).argmax(0).cpu().numpy())
