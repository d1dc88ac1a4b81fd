"""Acting at one level, as a function of arrays: (observation, goal, carry) to a new carry.

It works on all lanes at once, with masks in place of branches, on NumPy arrays or on tensors. So
the same code is compiled on a CPU, stays on the device under a batched env, and is exported.
"""

from collections.abc import Callable

import numpy as np
import torch

from hrl.agent.commands import CommandStore
from hrl.agent.level import Level
from hrl.agent.loader import require_finite
from hrl.capture.acting import ActingStep
from hrl.core.acting import Decision, PolicyInput
from hrl.core.arrays import RECORDING, blend, cast, copy, like
from hrl.core.batch import Observation
from hrl.core.carry import Carry
from hrl.core.module import Module
from hrl.core.spaces import Array
from hrl.core.state import Service
from hrl.roles import Explorer

_HELPERS = ("view", "position", "arrived", "near", "goal_at", "achieved")
"""Methods of a link or its goal space that its other methods call, and that users may override."""


class Actor(Service):
    """Runs a level's policy and explorers, and gives the result to its link as a command.

    It uses these groups of the carry: `decided` for the action and its command, `extras` for what
    is stored with them, `began` for the observation in which a command was given, and `pinned` for
    an action that takes the place of the policy's.
    """

    def __init__(self, level: Level, clock: Callable[[], int]) -> None:
        self._level, self._clock = level, clock
        self.decided, self.extras, self.began, self.pinned = (
            f"{level.path}/{group}" for group in ("decided", "extras", "began", "pinned")
        )
        self._above = f"{level.path.rpartition('.')[0]}/extras"
        self._explorers: list[Explorer] = [] if level.config.frozen else level.listed("explore")
        link, opening = level.link, []
        if link is not None and level.below is not None:
            self.commands = CommandStore(link, level.below, self.decided)
            hooks = {name: getattr(link, name) for name in self.commands.hooks}
            opening = [link.command, link.command_towards, hooks.get("on_open")]
            self.end = self._step(self.commands.end, "end", link.is_over, hooks.get("on_step"))
        exploring = [explorer.explore for explorer in self._explorers]
        self.explore = self._step(self._explore, "explore", level.policy.act, *exploring, *opening)
        self.exploit = self._step(self._exploit, "exploit", level.policy.act, *opening)

    def _step(self, function: Callable[..., None], name: str, *methods: object) -> ActingStep:
        level, called = self._level, [x for x in methods if x is not None]
        for owner in (level.link, level.link and level.link.goal_space):
            helpers = [getattr(owner, name) for name in _HELPERS if hasattr(owner, name)]
            called += [x for x in helpers if not x.__module__.startswith("hrl.")]
        config, modules = level.config, [*level.modules.values()]
        modules += [] if level.below is None else level.below.modules.values()
        modules += [x for x in (level.task, level.goal_space) if isinstance(x, Module)]
        compiles = config.compile and config.graphs is not False and level.device.type == "cpu"
        owners = modules if compiles and not level.features.has_images else None
        return ActingStep(function, f"{level.path}/{name}", called, owners)

    def _explore(
        self, observation: Observation, goal: Array, age: Array | None, carry: Carry, lanes: Array
    ) -> None:
        """Decide as in training. `age` is the number of steps under the command from above."""
        self._decide(observation, goal, age, carry, lanes, True, None)

    def _exploit(
        self,
        observation: Observation,
        goal: Array,
        age: Array | None,
        carry: Carry,
        lanes: Array,
        rng: np.random.Generator | None,
    ) -> None:
        """Take the best action, or sample one from `rng` if it is given."""
        self._decide(observation, goal, age, carry, lanes, False, rng)

    def _decide(
        self,
        observation: Observation,
        goal: Array,
        age: Array | None,
        carry: Carry,
        lanes: Array,
        exploring: bool,
        rng: np.random.Generator | None,
    ) -> None:
        level, link, policy = self._level, self._level.link, self._level.policy
        command: Array | None
        if link is not None and self.pinned in carry.groups:
            action = carry.get(self.pinned, lanes)["action"]
            command = link.command(observation, action)
        else:
            training = exploring and not level.config.frozen
            mask = observation.mask if level.spec.actions.masked else None
            moment = PolicyInput(
                observation, goal, level.inputs(observation, goal), self._clock(), training,
                policy.rng if training else rng, mask, carry.get(self._above, lanes), age,
            )  # fmt: skip
            if training and (recording := RECORDING.get()):  # for the schedules in `fresh`
                recording.before_each_run(lambda: setattr(moment, "step", self._clock()))
            with torch.no_grad():
                action, command = self._choose(moment, carry, lanes)
        carry.put(self.decided, lanes, {"action": action})
        if command is not None:
            self.commands.open(command, goal, carry, lanes, exploring, rng)
            carry.put(self.began, lanes, vars(observation))

    def _choose(
        self, moment: PolicyInput, carry: Carry, lanes: Array
    ) -> tuple[Array, Array | None]:
        """Return the actions and, above a link, the commands that they give."""
        link, policy = self._level.link, self._level.policy
        decision = policy.act(moment, own := carry.get(policy.path, lanes))
        carry.put(policy.path, lanes, own)
        carry.put(self.extras, lanes, decision.extras)
        action = proposed = self._checked(policy, decision.action, moment)
        for explorer in self._explorers if moment.training else ():
            changed = explorer.explore(copy(action), moment, own := carry.get(explorer.path, lanes))
            carry.put(explorer.path, lanes, own)
            action = self._checked(explorer, changed, moment)
        named = None if decision.command is None else self._named_command(decision, moment)
        if link is None or (named is not None and action is proposed):
            return action, named
        command = link.command_towards(moment.observation, moment.goal, action)
        if named is None:
            return action, command
        return action, blend(
            (action == proposed).reshape(action.shape[0], -1).all(1), named, command
        )

    def _named_command(self, decision: Decision, moment: PolicyInput) -> Array:
        link, policy = self._level.link, self._level.policy
        if link is None:
            raise policy.refuse("gave a `command`, but its level has no link to pass it down.")
        shape = (moment.goal.shape[0], link.goal_layout.size)
        command = _valid(policy, "commands", decision.command, shape, moment)
        return cast(command, np.dtype(link.goal_layout.dtype).name)

    def _checked(self, module: Module, action: Array, moment: PolicyInput) -> Array:
        """Return a module's actions within their range. A tensor's values are not checked."""
        actions = self._level.spec.actions
        action = _valid(module, "actions", action, (moment.goal.shape[0], *actions.shape), moment)
        action = cast(action, "int64") if actions.discrete else cast(action.clip(-1, 1), "float32")
        if moment.mask is None or not isinstance(action, np.ndarray):
            return action
        if not actions.allows(action, moment.mask).all():
            raise module.refuse("chose a forbidden action. Make it respect `moment.mask`.")
        return action


def _valid(module: Module, what: str, given: object, shape: tuple, moment: PolicyInput) -> Array:
    """Return a module's result as an array like the goal, if it has this shape and is finite."""
    values = like(given if isinstance(given, torch.Tensor) else np.asarray(given), moment.goal)
    if tuple(values.shape) != shape:
        raise module.refuse(
            f"gave {what} of shape {tuple(values.shape)}, but they must be {shape}."
        )
    if isinstance(values, np.ndarray):
        require_finite(module, what, values)
    return values
