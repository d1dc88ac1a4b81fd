"""One env step of a policy as a pure function: inputs and state in, action and next state out."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import optree
from torch import Tensor, nn

from hrl.agent.agent import Agent
from hrl.agent.commands import CommandStore, hooks_of
from hrl.core.batch import Observation
from hrl.core.carry import Carry
from hrl.core.errors import InputError
from hrl.core.spaces import Array, Leaf
from hrl.envs.contract.contract import Contract
from hrl.roles.link import Commands
from hrl.tools.export.arrays import Traced, as_tensor
from hrl.tools.export.inputs import NEXT, STATE, EnvInputs
from hrl.tools.export.tracing import tracing

SKILL = "skill"
STARTED, FRAMES = f"{STATE}started", f"{STATE}frames"
NO_EXPLORING = np.zeros(1, bool)
"""One entry stands for all lanes, so that code can branch on it."""


class Step(nn.Module):
    """One call of the policy that `load_policy` gives, through the same modules' code.

    A graph cannot select only the envs whose command has ended, as `Agent.act` does. So every level
    decides for every env, and a decision is kept only where one was due.
    """

    def __init__(
        self, agent: Agent, contract: Contract, declared: Sequence[Leaf], skill: bool
    ) -> None:
        super().__init__()
        self._agent, spec = agent, contract.spec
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
        with tracing(count := tensors[0].shape[0]):
            names = [*self.inputs, *self.state]
            arrays: dict[str, Any] = {x: Traced(y) for x, y in zip(names, tensors, strict=True)}
            contract, observations, infos = self.given.stacks(arrays)
            seen, goal = contract.read(observations, infos)
            if FRAMES in arrays:
                last = seen.replace(pixels=arrays[FRAMES]), goal
                later, _ = contract.read(observations, infos, last)
                seen.pixels = arrays[FRAMES] = _blend(arrays[STARTED], later.pixels, seen.pixels)
            carry, lanes = _TracedCarry(count), np.arange(count)
            for group, name in self._kept:
                carry.groups.setdefault(group, {})[name] = arrays[_name(group, name)]
            self._agent.advance(seen, goal, carry, lanes, over=~arrays[STARTED])
            action = _act(self._agent, seen, goal, carry, lanes, None, arrays.get(SKILL))
            arrays |= {_name(*key): carry.groups[key[0]][key[1]] for key in self._kept}
            arrays[STARTED] = np.ones(count, bool)
            actions = named_actions(contract.units.convert(action)).values()
            return tuple(as_tensor(x).clone() for x in (*actions, *map(arrays.get, self.state)))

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


class _TracedCarry(Carry):
    """A carry that is always read and written for all lanes."""

    def get(self, owner: str, lanes: Array) -> dict[str, Array]:
        return {name: array.copy() for name, array in self.groups.get(owner, {}).items()}

    def put(self, owner: str, lanes: Array, values: Mapping[str, Array]) -> None:
        for name, value in values.items():
            old = self.groups.setdefault(owner, {}).get(name, value)
            self.groups[owner][name] = np.full((self.lanes, *old.shape[1:]), value, old.dtype)

    @contextlib.contextmanager
    def only(self, due: Array) -> Iterator[None]:
        """Within this block, writes take effect only in the lanes that are `due`, [N]."""
        before = {owner: dict(group) for owner, group in self.groups.items()}
        yield
        for owner, group in before.items():
            for name, old in group.items():
                if (new := self.groups[owner][name]) is not old:
                    self.groups[owner][name] = _blend(due, new, old)


def _act(
    agent: Agent,
    seen: Observation,
    goal: Array,
    carry: _TracedCarry,
    lanes: Array,
    age: Array | None,
    skill: Array | None = None,
) -> Array:
    """`Agent.act` with no exploring and no branch. With `skill`, that is this level's action."""
    link, group = agent.level.link, f"{agent.level.path}/decided"
    if link is None or agent.below is None:
        agent.actor.decide(seen, goal, carry, lanes, NO_EXPLORING, None, agent.clock, age)
        return carry.get(group, lanes)["action"]

    store, count = CommandStore(link, group), len(lanes)
    with carry.only(store.due(carry, lanes)):
        if skill is None:
            agent.actor.decide(seen, goal, carry, lanes, NO_EXPLORING, None, agent.clock, age)
            command = agent.actor.commands(link, seen, goal, carry, lanes)
        else:
            command = link.command(seen, skill)
        zero = np.zeros(count, np.int64)
        opened = Commands(lanes, command, goal, zero, zero.astype(np.float32), zero == 0, {})
        for hook in hooks_of(link, agent.below.level):
            hook.on_open(opened, NO_EXPLORING, None)
        store.write(carry, opened)
    held = store.read(carry, lanes)
    carry.put(group, lanes, {"age": held.age + 1})
    return _act(agent.below, link.view(seen, goal), held.command, carry, lanes, held.age)


def _blend(where: Array, new: Array, old: Array) -> Array:
    """The rows of `new` in the lanes `where`, [N], and those of `old` elsewhere."""
    return np.where(where[(..., *[None] * (new.ndim - 1))], new, old)


def _kept_by(agent: Agent, contract: Contract) -> dict[tuple[str, str], Leaf]:
    """The arrays that the agent keeps in its carry, by group and name. It acts once to see them."""
    seen, carry, lanes = Observation.zeros(contract.spec, 1), Carry(1), np.arange(1)
    agent.act(seen, seen.achieved_goal, carry, lanes, NO_EXPLORING)
    agent.advance(seen, seen.achieved_goal, carry, lanes)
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
