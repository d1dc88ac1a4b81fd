"""The option-critic, and the greedy policy over its options."""

import numpy as np
import pydantic
import torch
import torch.nn.functional as F
from torch import Tensor

from hrl.core.acting import Decision, PolicyInput
from hrl.core.arrays import like, takes_tensors
from hrl.core.registry import register
from hrl.core.spaces import Array
from hrl.core.train_batch import TrainBatch
from hrl.learn.loss import LossValue, Scalars, loss
from hrl.learn.modes import eval_mode
from hrl.modules.learners.base import input_spec
from hrl.modules.learners.ppo import PPO
from hrl.nets.build import NetworkSpec
from hrl.roles import Link, Policy, Task, Terminator
from hrl.roles.inputs import Inputs


@register("option-critic")
class OptionCritic(PPO, Terminator):
    """The option-critic (arXiv 1609.05140) with a deliberation cost eta (arXiv 1709.04571).

    It sits under an option link, and learns each option's policy, value Q(s, o) and termination
    probability beta(s, o). Unlike in those papers, policies and values are updated by PPO (after
    arXiv 1712.00004), options share no layers, and V(s) is the maximum of Q(s, o). Advantages
    continue across a change of option.
    """

    class Config(PPO.Config):
        deliberation_cost: pydantic.NonNegativeFloat = 0.05
        """The cost eta of terminating an option, in stds of the return."""
        level_start: bool = True
        """Start V at the first rollout's mean reward / (1 - gamma), instead of at 0."""

    config: Config
    unsaved = ("option_columns",)

    def update(self, batch: TrainBatch) -> Scalars:
        """Store the gain of terminating, V(s') - eta - Q(s', o), and run PPO's update."""
        self.init_value_level(batch)
        eta = self.config.deliberation_cost * self.returns.scale.item()
        with torch.no_grad(), eval_mode(self.network):
            next_v = self.option_values(batch.next_inputs).amax(0)
            extras = batch.extras | {"gain": next_v - eta - self.value(batch.next_inputs)}
        # A sequence also continues where the next transition differs only in its option.
        state = slice(self.option_columns.start)
        joined = (batch.next_inputs[:-1, state] == batch.inputs[1:, state]).all(1).cpu().numpy()
        continues = np.asarray(batch.continues) | np.append(joined, False)
        return super().update(batch.replace(extras=extras, continues=continues))

    def next_value(self, batch: TrainBatch, next_features: Tensor) -> Tensor:
        """Return the value upon arrival, U(s', o) = (1 - beta) Q(s', o) + beta (V(s') - eta)."""
        return self.value(next_features) + self.termination(next_features) * batch.extras["gain"]

    def optimize(self, rollout: TrainBatch) -> Scalars:
        extras = rollout.extras | {"gain": rollout.extras["gain"] / self.returns.scale.item()}
        return super().optimize(rollout.replace(extras=extras))

    @loss(trains="ending", optimizer="ending_optimizer")
    def termination_loss(self, batch: TrainBatch) -> LossValue:
        """-beta(s', o) * (V(s') - eta - Q(s', o)), in stds of the return"""
        beta = self.termination(batch.next_inputs)
        gain = batch.extras["gain"] * (batch.discount > 0)
        return -(beta * gain).mean(), {"termination": beta.mean()}

    def imitation_losses(self, batch: TrainBatch) -> Scalars:
        """PPO's, and the cross-entropy between beta(s', o) and whether the labelled skill ends."""
        logits, ends = self.ending(batch.next_inputs).squeeze(-1), batch.extras["label_ends"]
        ending = F.binary_cross_entropy_with_logits(logits, ends.float())
        return {**super().imitation_losses(batch), "ending_loss": ending}

    def termination(self, inputs: Tensor) -> Tensor:
        return self.ending(inputs).squeeze(-1).sigmoid()

    def option_values(self, inputs: Tensor) -> Tensor:
        """Return Q(s, o) for every option, [options, B], whichever option `inputs` holds."""
        count = self.option_columns.stop - self.option_columns.start
        each = inputs.repeat(count, 1, 1)
        each[..., self.option_columns] = torch.eye(count, device=self.device)[:, None]
        return self.value(each)

    def setup(self) -> None:
        super().setup()
        link: Task = self.need(Task)
        inputs = input_spec(self, no_critic_only="its values choose the option")
        if inputs.switch is None or not (isinstance(link, Link) and link.asks_terminator):
            raise self.refuse(
                "works only under `link: {type: option, learned_end: true}`. Use `ppo` here."
            )
        self.option_columns = inputs.switch
        self.ending = NetworkSpec(self.config.hidden).build(inputs, 1)


@register("best-option")
class BestOption(Policy):
    """Chooses the option with the highest value under the `option-critic` of the level below."""

    @takes_tensors
    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        view = self.link.view(moment.observation, moment.goal)
        inputs = self.lower_inputs(view, view.achieved_goal)  # any option will do: all are tried
        return Decision(like(self.critic.option_values(inputs).argmax(0), moment.goal))

    def setup(self) -> None:
        self.critic: OptionCritic = self.need(OptionCritic, below=True)
        self.lower_inputs: Inputs = self.need(Inputs, below=True)
        self.link: Link = self.need(Link)
