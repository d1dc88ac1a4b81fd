"""One env step of a policy as a pure function: inputs and state in, action and next state out."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import optree
import torch
from torch import Tensor, nn

from hrl.agent.agent import Agent
from hrl.core.arrays import blend
from hrl.core.batch import Observation
from hrl.core.carry import Carry
from hrl.core.errors import InputError
from hrl.core.spaces import Leaf
from hrl.envs.contract.contract import Contract
from hrl.envs.contract.tensors import read_tensors
from hrl.tools.export.inputs import NEXT, STATE, EnvInputs

SKILL = "skill"
STARTED, FRAMES = f"{STATE}started", f"{STATE}frames"


class Step(nn.Module):
    """One call of the policy that `load_policy` gives: `Agent.advance` and `Agent.act`."""

    def __init__(
        self, agent: Agent, contract: Contract, declared: Sequence[Leaf], skill: bool
    ) -> None:
        super().__init__()
        self._agent, self._contract, spec = agent, contract, contract.spec
        action = np.zeros((1, *spec.actions.shape), int if spec.actions.discrete else np.float32)
        self.actions = [*named_actions(contract.units.convert(action))]
        """The names of the outputs that come before the next state."""
        skills = {SKILL: _skill_of(agent)} if skill else {}
        self.given = EnvInputs(contract, declared, {*self.actions, *skills})
        self.inputs = self.given.leaves | skills
        """All inputs but the state, by name."""
        self._kept = _kept_by(agent, contract)
        self.state = {_name(*key): leaf for key, leaf in self._kept.items()}
        """The inputs that hold recurrent state, by name. They are zeros when an episode starts."""
        self.state[STARTED] = Leaf(shape=(), dtype="bool")
        if spec.frames > 1:
            dtype = np.dtype(spec.pixels.dtype).name
            self.state[FRAMES] = Leaf(shape=(spec.pixels.size,), dtype=dtype)
        for module in agent.modules():  # so that weights keep their names
            for name, value in vars(module).items():
                if isinstance(value, nn.Module):
                    self._adopt(f"{module.path}.{name}", value)

    @property
    def can_take_skill(self) -> bool:
        return getattr(self._agent.level.link, "names_behaviour", False)

    @property
    def outputs(self) -> list[str]:
        return [*self.actions, *(NEXT + name for name in self.state)]

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        """From `inputs` and then `state`, each with a batch axis in front, to `outputs`."""
        agent, contract = self._agent, self._contract
        arrays: dict[str, Any] = dict(zip([*self.inputs, *self.state], tensors, strict=True))
        started, every = arrays[STARTED], torch.ones_like(arrays[STARTED])
        seen, goal = read_tensors(contract, *self.given.nested(arrays), every)
        if FRAMES in arrays:
            frame = contract.spec.pixels.size // contract.spec.frames
            later = torch.cat([arrays[FRAMES][:, frame:], seen.pixels[:, -frame:]], 1)
            seen.pixels = arrays[FRAMES] = blend(started, later, seen.pixels)
        carry: Any = Carry(every.shape[0], every.device)
        for group, name in self._kept:
            carry.groups.setdefault(group, {})[name] = arrays[_name(group, name)].clone()
        if SKILL in self.inputs and SKILL not in self.given.leaves:
            agent.pin(carry, True, arrays[SKILL])
        agent.advance(seen, goal, carry, True, ~started)
        actions = named_actions(contract.units.convert(agent.act(seen, goal, carry, True)))
        arrays |= {_name(*key): carry.groups[key[0]][key[1]] for key in self._kept}
        arrays[STARTED] = every
        return tuple(x.clone() for x in (*actions.values(), *(arrays[x] for x in self.state)))

    def _adopt(self, path: str, network: nn.Module) -> None:
        *parents, last = path.split(".")
        parent: nn.Module = self
        for name in parents:
            if name not in parent._modules:
                parent.add_module(name, nn.Module())
            parent = parent.get_submodule(name)
        parent.add_module(last, network)


def named_actions(action: Any) -> dict[str, Any]:
    """An env's action by the names of its outputs: `action`, or `action.KEY` for each part."""
    paths, parts, _ = optree.tree_flatten_with_path(action)
    return {".".join(map(str, ("action", *x))): y for x, y in zip(paths, parts, strict=True)}


def _kept_by(agent: Agent, contract: Contract) -> dict[tuple[str, str], Leaf]:
    """The arrays that the agent keeps in its carry, by group and name. It acts once to see them."""
    seen, carry, lanes = Observation.zeros(contract.spec, 1), Carry(1), np.ones(1, bool)
    agent.act(seen, seen.achieved_goal, carry, lanes)
    agent.advance(seen, seen.achieved_goal, carry, lanes, ~lanes)
    return {
        (group, name): Leaf(shape=array.shape[1:], dtype=str(array.dtype))
        for group, arrays in carry.groups.items()
        for name, array in arrays.items()
        if not group.endswith("/began")  # only training reads it
    }


def _name(group: str, name: str) -> str:
    return f"{STATE}{group.removesuffix('/decided').replace('/', '.')}.{name}"


def _skill_of(agent: Agent) -> Leaf:
    if (link := agent.level.link) is None or not link.names_behaviour:
        raise InputError("this policy has no options or skills. Export it without --skill-input.")
    if link.actions.discrete:
        return Leaf(shape=(), dtype="int64", classes=link.actions.size)
    return Leaf(shape=(link.actions.size,))
