"""The inputs of an exported policy: parts of the env's observation, and entries of its `info`."""

from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np
import torch

from hrl.core.errors import InputError
from hrl.core.spaces import Layout, Leaf
from hrl.envs.contract.contract import WHOLE, Contract, keys_of
from hrl.envs.stacks import Entry, Listed, Path, Stack
from hrl.tools.export.arrays import Traced, as_tensor

STATE, NEXT = "state.", "next_"
SIDES = ("achieved_goal", "desired_goal")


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

    def stacks(self, arrays: Mapping[str, Traced]) -> tuple[Contract, Stack, Stack]:
        """A contract, and the observations and infos for its `read`.

        Goal functions and nested masks, which `read` handles row by row, are computed here instead.
        """
        contract, count = self._contract, len(arrays[next(iter(self.observed))])
        (observation, info), moved = self.nested(arrays), {}
        for side, read in zip(SIDES, contract.goal_readers, strict=True):
            if isinstance(source := getattr(contract, side), str) and ":" in source:
                moved[side] = f"info.{side}()"
                info[f"{side}()"] = self._for_each_row(read, arrays)
        if (mask := contract.action_mask) and _is_nested(
            mask, (".".join(x.path) for x in self.observed.values())
        ):
            moved["action_mask"] = "info.mask()"
            info["mask()"] = self._flat_mask(mask, arrays, count)
        fields = {
            name: moved.get(name) or getattr(contract, name) for name in Contract.model_fields
        }
        return (
            Contract.model_validate(fields),
            _BatchStack(observation, count),
            _BatchStack(info, count),
        )

    def _require_all_keys(self) -> None:
        seen, info = self.nested({x: np.ones(y.shape, y.dtype) for x, y in self.leaves.items()})
        try:
            self._contract.read([seen], [info])
        except (LookupError, TypeError, ValueError):
            raise InputError(
                "this policy was saved by an earlier hrl, which did not list the keys that its "
                "goals are read from. Train it for a few more steps, with a larger --steps."
            ) from None

    def _flat_mask(self, key: str, arrays: Mapping[str, Traced], count: int) -> Any:
        """Flatten a nested mask to [N, options]. A choice with no mask allows every option."""
        parts: list[Any] = []
        for choice in (x for x in self._contract.action_leaves if x.counts):
            own = ".".join((key, *choice.keys))
            found = [arrays[name] for name, x in self.observed.items() if x.is_under([own])]
            everything = np.ones((count, choice.actions.size), bool)
            parts += [x.reshape(count, -1).astype(bool) for x in found] or [everything]
        return np.concatenate(parts, 1)

    def _for_each_row(self, read: Any, arrays: Mapping[str, Traced]) -> Traced:
        """Apply a function of one observation and `info` to all rows."""
        errors = []

        def one(row: dict[str, torch.Tensor]) -> torch.Tensor:
            try:
                return as_tensor(read(*self.nested({name: Traced(x) for name, x in row.items()})))
            except Exception as error:  # raised in here, it would leave PyTorch inside `vmap`
                errors.append(error)
                return next(iter(row.values()))

        rows = torch.vmap(one)({name: arrays[name].tensor for name in self.leaves})
        for error in errors:
            raise error
        return Traced(rows)


class _BatchStack(Stack):
    """A stack that holds one nested value whose leaves have a batch axis."""

    def __init__(self, tree: Any, count: int) -> None:
        self._tree, self._count = Listed([tree]), count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, row: int) -> Any:
        raise IndexError("a traced batch has no single rows")

    def entry(self, path: Path) -> Entry:
        return None, self._tree.entry(path)[1][0]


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
