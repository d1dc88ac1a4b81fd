"""Running one part of acting: compiled, plainly for all lanes, or in NumPy for some of them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hrl.capture.compiler import Unavailable
from hrl.capture.graphs import MAX_SHORT_LIVES, SHORT_LIFE
from hrl.capture.program import compiled
from hrl.capture.purity import Purity
from hrl.capture.tape import Tape, address, addresses
from hrl.core.arrays import RECORDING, is_marked, move
from hrl.core.batch import Observation, take
from hrl.core.carry import Carry
from hrl.core.errors import warn_once
from hrl.core.module import Module
from hrl.core.spaces import Array
from hrl.core.state import Service

COMPILE_FROM = 1000
"""A carry's first steps run plainly, so that short runs and evaluations never wait to compile. A
step counts once more for each 100 lanes."""
_CPU = torch.device("cpu")


class ActingStep(Service):
    """Calls `function(observation, goal, more, carry, lanes, *rest)`, which changes only the carry.

    `more` is an array with a row for each lane, or None. `methods` are those of the modules that
    the function calls. If one of them needs NumPy, the function gets only the rows that are due,
    and `lanes` holds their indices. Otherwise it gets all rows and a mask. On a CPU it is then
    compiled, if all the methods are hrl's own and there are `owners`, the modules that it may read.
    """

    def __init__(
        self,
        function: Callable[..., None],
        name: str,
        methods: Sequence[Any],
        owners: Sequence[Module] | None,
    ) -> None:
        self._function, self._name = function, name
        self.needs_numpy = next((x.__self__ for x in methods if not is_marked(x)), None)
        """The first module that needs NumPy arrays, if there is one."""
        self._owners = owners if all(x.__module__.startswith("hrl.") for x in methods) else None

    def __call__(
        self, observation: Observation, goal: Array, more: Any, carry: Carry, due: Array, *rest: Any
    ) -> None:
        """Run the function for the lanes that are marked in `due`. All arrays have every lane."""
        if carry.device is not None:
            return self._function(observation, goal, more, carry, due, *rest)
        if not np.count_nonzero(due):
            return None
        if self.needs_numpy is not None:
            (lanes,) = due.nonzero()
            rows = observation[lanes], goal[lanes], take(more, lanes)
            return self._function(*rows, carry, lanes, *rest)
        is_early = carry.steps * (1 + carry.lanes // 100) < COMPILE_FROM
        if self._owners is None or is_early or self._name in carry.plain:
            return self._function(observation, goal, more, carry, due, *rest)
        given = *vars(observation).values(), goal, more, due
        program = carry.programs.get(key := (self, *rest))
        if program is not None and not (changed := program.guard.change()):
            return program.run(given)
        names, old = _names(carry), program
        program = _Program(lambda *x: self._function(*x, *rest), self._owners, given, carry)
        if old is not None and carry.steps - old.made_at < SHORT_LIFE:
            program.short_lives = old.short_lives + 1
        if program.short_lives == MAX_SHORT_LIVES:
            carry.plain[self._name] = f"{changed} keeps changing"
        elif program.obstacle is not None:
            carry.plain[self._name] = program.obstacle
        elif _names(carry) == names:
            carry.programs[key] = program
        else:  # that was a trial, which has shown what the function keeps in the carry
            self(observation, goal, more, carry, due, *rest)
        return None


class _Program:
    """A recording of one call, on arrays of its own into which each call's arguments are copied.

    Making it also makes that call, by the compiled code if it can. So the rounding of a step does
    not depend on when its process was started or resumed.
    """

    def __init__(
        self, function: Callable[..., None], owners: Sequence[Module], given: Any, carry: Carry
    ) -> None:
        self.made_at, self.short_lives = carry.steps, 0
        self._before: list[Callable[[], None]] = []
        self.before_each_run = self._before.append
        self._own = [None if x is None else np.array(x, order="C") for x in given]
        *parts, goal, more, due = inputs = [move(x, _CPU) for x in self._own]
        self._tape, self._purity = Tape(_CPU, undoable=True), Purity(owners, acting=True)
        before = carry.on(_CPU)
        tensors, token = before.on(_CPU), RECORDING.set(self)
        try:
            with self._purity.watching(), self._tape as tape:
                function(Observation(*parts), goal, more, tensors, due)
                for owner, group in before.groups.items():
                    for name, kept in group.items():
                        if tensors.groups[owner][name] is not kept:
                            kept.copy_(tensors.groups[owner][name])
        finally:
            RECORDING.reset(token)
        self.guard, self.obstacle = self._purity.guard(), self._purity.obstacle or tape.obstacle
        if self.obstacle is None and _names(tensors) == _names(carry):
            used = addresses(x for op in tape.operations for x in op.tensors()) - {0}
            self._read = [i for i, x in enumerate(inputs) if x is not None and address(x) in used]
            try:
                self._play = compiled(tape, [])
                tape.undo()
                self._play()
            except Unavailable as error:
                self.obstacle = str(error)
                warn_once(f"acting is not compiled, since it cannot be compiled here: {error}")
        else:
            if self.obstacle is None:
                tape.undo()
            for owner, group in tensors.groups.items():
                new = {k: x for k, x in group.items() if k not in carry.groups.get(owner, ())}
                carry.put(owner, np.full(carry.lanes, self.obstacle is not None), new)
        del self._tape, self._purity

    def input_from(self, make: Callable[[], Any]) -> Tensor:
        """Return a tensor that holds the result of `make`, now and in every later run."""
        with self._purity.paused(), self._tape.paused():
            values = np.array(make(), order="C")
            self.before_each_run(lambda: values.__setitem__(..., make()))
            return torch.from_numpy(values)

    def run(self, given: Any) -> None:
        for i in self._read:
            self._own[i][...] = given[i]  # type: ignore[index]
        for prepare in self._before:
            prepare()
        self._play()


def _names(carry: Carry) -> int:
    return sum(map(len, carry.groups.values()))
