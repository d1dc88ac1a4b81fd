"""The inputs of an exported policy: parts of the env's observation, and entries of its `info`."""

from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np

from hrl.core.errors import InputError
from hrl.core.spaces import Layout, Leaf
from hrl.envs.contract.contract import WHOLE, Contract, keys_of
from hrl.envs.stacks import Path

STATE, NEXT = "state.", "next_"


class EnvInputs:
    """Names the arrays that the env gives, and reads a batch of them as `load_policy` does."""

    def __init__(self, contract: Contract, declared: Sequence[Leaf], taken: Set[str]) -> None:
        """`declared` are the leaves of the observation space, if the stored policy lists them.

        A key whose name is `taken`, or looks like recurrent state, gets the prefix `observation.`.
        """
        spec, self._contract = contract.spec, contract
        known = {x.path: x for x in _read_by(contract)}
        for part in declared:
            if not (leaf := known.get(part.path, part)).precise:  # else it needs more precision
                known[part.path] = leaf.model_copy(
                    update={"shape": part.shape, "dtype": part.dtype}
                )
        names = [".".join(path) for path in known]
        paths = sorted(known, key=lambda path: [x.zfill(9 * x.isdigit()) for x in path])
        leaves = [known[x] for x in paths if not _is_nested(".".join(x), names)]
        firsts = {x.path[0] for x in leaves if x.path}
        root = ("observation",) if _are_positions(firsts) else ()
        goal = Leaf(shape=(spec.goal.size,), dtype="float64")
        wanted = [(x, goal) for x in (contract.achieved_goal, contract.desired_goal)]
        wanted.append((contract.action_mask, Leaf(shape=(spec.mask_size,), dtype="bool")))
        self.informed = {
            name: leaf.model_copy(update={"path": (name.removeprefix("info."),)})
            for name, leaf in wanted
            if isinstance(name, str) and name.startswith("info.")
        }
        """The entries of `info` that the policy reads, by the names of their inputs."""
        self.observed: dict[str, Leaf] = {}
        """The parts of the observation, by the names of their inputs."""
        for leaf in leaves:
            name = ".".join(root + leaf.path)
            reserved = {*taken, *self.informed, *self.observed, *set(names) - {name}}
            while name in reserved or name.startswith((STATE, NEXT + STATE)):
                name = f"observation.{name}"
            self.observed[name] = leaf
        self.leaves = self.observed | self.informed
        if not declared:
            self._require_all_keys()

    def nested(self, arrays: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Rebuild the observation and the `info` from these inputs."""
        info = {leaf.path[0]: arrays[name] for name, leaf in self.informed.items()}
        return _nest({leaf.path: arrays[name] for name, leaf in self.observed.items()}), info

    def _require_all_keys(self) -> None:
        seen, info = self.nested({x: np.ones(y.shape, y.dtype) for x, y in self.leaves.items()})
        try:
            self._contract.read([seen], [info])
        except (LookupError, TypeError, ValueError):
            raise InputError(
                "this policy was saved by an earlier hrl, which did not list the keys that its "
                "goals are read from. Train it for a few more steps, with a larger --steps."
            ) from None


def _read_by(contract: Contract) -> list[Leaf]:
    """The parts of the observation that a contract itself describes."""
    spec, found = contract.spec, list[Leaf]()
    for source in (contract.achieved_goal, contract.desired_goal):
        if source == WHOLE or keys_of(source) == [source]:
            root = () if source == WHOLE else tuple(str(source).split("."))
            found += _under(root, spec.goal)
    for key in keys_of(contract.action_mask):
        found.append(Leaf(path=tuple(key.split(".")), shape=(spec.mask_size,), dtype="int8"))
    return [*found, *spec.state.leaves, *spec.pixels.leaves]


def _are_positions(keys: Collection[str]) -> bool:
    return set(keys) == set(map(str, range(len(keys))))


def _nest(arrays: dict[Path, Any]) -> Any:
    """Arrays by their paths as nested dicts, or as tuples where the keys are positions."""
    if () in arrays:
        return arrays[()]
    keys = dict.fromkeys(path[0] for path in arrays)
    items = {key: _nest({x[1:]: y for x, y in arrays.items() if x[0] == key}) for key in keys}
    return tuple(items[key] for key in sorted(items, key=int)) if _are_positions(items) else items


def _is_nested(key: str, names: Iterable[str]) -> bool:
    """Whether a dotted key holds several of the named arrays, as a mask for each choice does."""
    return any(name.startswith(f"{key}.") for name in names)


def _under(root: Path, layout: Layout) -> list[Leaf]:
    return [x.model_copy(update={"path": root + x.path}) for x in layout.leaves]
