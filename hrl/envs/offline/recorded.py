"""Converting a dataset's episodes into replay rows for an env, and checking that they fit it."""

import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from hrl.core import code
from hrl.core.batch import LABEL_EXTRAS, Batch, Observation, take
from hrl.core.errors import InputError
from hrl.core.spaces import Array, Layout, nest
from hrl.data.dataset import (
    NOT_FINITE,
    Dataset,
    Location,
    Stream,
    columns_of,
    columns_under,
    is_text,
)
from hrl.envs.contract.actions import pack_masks
from hrl.envs.contract.contract import SUCCESS_KEYS, WHOLE, GoalSource
from hrl.envs.contract.units import ActionLeaf, join
from hrl.envs.task.env_task import ACTION, EnvTask
from hrl.envs.task.scorer import Step
from hrl.nets import frozen
from hrl.roles.task import euclidean

REWARD_SAMPLE = 2**14
"""About how many steps are used to test whether a dataset's rewards came from another reward."""
_FIX = (
    "Name the env that recorded it, with the same env_kwargs and wrappers, or make the data fit "
    "with data.transform."
)


def transitions(stream: Stream, task: EnvTask, relabels_rewards: bool = False) -> Iterator[Batch]:
    """Batches of whole episodes, in order. Any assumption is added to `stream.notices`."""
    differing, sample, sampled = 0, [], 0
    for piece, location in stream:
        batch = _Converter(piece, location, task, stream.notices).batch()
        differing += int((np.abs(batch.goal_free_reward) > 1e-3).sum())
        if relabels_rewards and sampled < REWARD_SAMPLE and task.contract.spec.goal.size:
            distance = euclidean(batch.next_observation.achieved_goal, batch.goal)
            sample.append(np.stack([distance, batch.goal_free_reward]))
            sampled += len(batch)
        yield batch
        del batch, piece  # or they would stay in memory while the next piece is decoded
    if differing <= stream.steps / 100:
        return
    seen = f"{differing / stream.steps:.0%} of the rewards in {stream.name} differ from the env's"
    if sample and _is_function_of(*np.hstack(sample)):
        raise InputError(
            f"{seen} compute_reward, by an amount that depends on the distance to the goal. "
            "Relabelled rewards would be wrong. Name the env that recorded the data, or replace "
            "its rewards by setting task.radius or task.reward."
        )
    stream.notices.append(f"{seen} compute_reward. Relabelling keeps the difference.")


def absorb(
    stream: Stream, task: EnvTask, store: Callable[[Batch], None], relabels_rewards: bool
) -> int:
    """Pass all transitions to `store`. Returns a checksum, which checkpoints keep instead."""
    checksum, done = zlib.crc32(stream.misreading.encode()), 0
    for steps in transitions(stream, task, relabels_rewards):
        labels = [x[done : done + len(steps)] for x in stream.labels or ()]
        steps.extras |= dict(zip(LABEL_EXTRAS, labels, strict=False))
        observed, done = vars(steps.next_observation).values(), done + len(steps)
        exact = () if task.contract.spec.encoded else observed  # machines round features apart
        for values in (*exact, steps.action, steps.cut, steps.reward.round(3), *labels):
            checksum = zlib.crc32(np.ascontiguousarray(values).data, checksum)
        store(steps)
        del steps, observed, exact
    return checksum


def why_changed(stream: Stream) -> str:
    """The error message for a run whose stored checksum does not match `stream`."""
    changed = f"{stream.name} has changed since this run began"
    if not stream.misreading:
        return f"{changed}. Put the old one back, or choose another --out."
    return (
        f"{changed}, or an earlier hrl began the run and read it wrongly: {stream.misreading}. Its "
        "policy still loads. To train, choose another --out."
    )


def column_of(source: GoalSource) -> str:
    """The column of a dataset that a goal or mask is read from."""
    if not is_key(source) or source == WHOLE:
        return "observations"
    if (text := str(source)).startswith("info."):
        return f"infos/{text.removeprefix('info.')}"
    return f"observations/{text.replace('.', '/')}"


def is_key(source: GoalSource) -> bool:
    """Whether a source names one array, and not a function, a constant or several keys."""
    return isinstance(source, str) and ":" not in source


class _Converter:
    """Converts a piece of a dataset. A slot is an observation's index: T + 1 for T steps."""

    def __init__(self, data: Dataset, where: Location, task: EnvTask, notices: list[str]) -> None:
        self.data, self.where, self.task, self.notices = data, where, task, notices
        self.contract, self.columns = task.contract, columns_of(data)
        self.slots = len(data) + len(data.lengths)
        self.memo: frozen.Memo = {}
        self.episode = np.repeat(np.arange(len(data.lengths)), data.lengths)
        self.before = np.arange(len(data)) + self.episode
        """The slot of the observation before each step, [steps]."""
        self.ends = np.cumsum(data.lengths + 1) - 1
        """The slot of each episode's last observation, [episodes]."""

    def batch(self) -> Batch:
        data, contract, before, after = self.data, self.contract, self.before, self.before + 1
        achieved = self._goal(contract.achieved_goal, "achieved_goal", required=True)
        desired = self._goal(contract.desired_goal, "desired_goal", data.rewards is not None)
        assert achieved is not None
        # With no recorded goals, each episode counts as having aimed for the state it ended in.
        goal = achieved[np.repeat(self.ends, data.lengths + 1)] if desired is None else desired
        for key in SUCCESS_KEYS if contract.spec.goal.is_text else ():  # as `Contract.read` does
            if key in data.infos:
                achieved = np.where(data.infos[key].reshape(-1, 1) == 1, goal, achieved)
        state = self._pack(contract.spec.state, data.observations, "observations")
        seen = Observation(state, self._pixels(), achieved, self._masks())
        cut = after == self.ends[self.episode]
        ended = cut & data.terminated.astype(bool)[self.episode]
        # Images of one episode may be large, and slices do not copy them.
        is_large = len(data.lengths) == 1 and seen.pixels.size > 0
        now, then = (slice(-1), slice(1, None)) if is_large else (before, after)
        batch = Batch(
            seen[now], goal[before], self._actions(), np.zeros(len(data), np.float32),
            seen[then], goal[after], np.zeros(len(data), np.float32), ended, ended, cut,
        )  # fmt: skip
        for key in self.task.facts.info_keys or ():
            batch.info[key] = self._info(key)[after].astype(np.float64)
        if self.task.config.reward is not None:
            batch.info[ACTION] = contract.units.pack(contract.units.convert(batch.action))
        if data.priorities is not None:
            batch.extras["priority"] = data.priorities.astype(np.float32)
        self._set_rewards(batch, has_goals=desired is not None)
        self._set_terminations(batch, has_goals=desired is not None)
        return batch

    def _set_rewards(self, batch: Batch, has_goals: bool) -> None:
        task, rewards = self.task, self.data.rewards
        if rewards is not None and has_goals and task.uses_env_reward:
            batch.reward = rewards.astype(np.float32)
            if task.reward_fn is not None:
                rest = (rewards - task.reward(batch)) * (batch.goal == batch.next_goal).all(1)
                batch.goal_free_reward = rest.astype(np.float32)
        elif task.reward_fn is not None or task.config.radius is not None:
            batch.reward = task.reward(batch).astype(np.float32)
            self.where.reject("rewards", ~np.isfinite(batch.reward), NOT_FINITE)
        elif task.needs_rewards:
            problem = "or goals are missing, and the env cannot compute rewards. Set task.reward."
            raise self.where.error("rewards", problem)

    def _set_terminations(self, batch: Batch, has_goals: bool) -> None:
        task, data = self.task, self.data
        solved = False if data.masks is None else data.masks == 0
        if not self.contract.spec.goal.size:
            batch.failed = batch.terminated = batch.terminated | solved
        else:
            if has_goals and task.uses_env_reward:  # else masks belong to another goal or reward
                batch.terminated = batch.terminated | solved
            at_goal = task.reached(batch)
            if has_goals:
                task.count_endings(at_goal, batch.terminated)
            at_goal &= task.ends_at_goal
            batch.failed, batch.terminated = batch.failed & ~at_goal, batch.terminated | at_goal
        if task.failure_fn is not None:
            goals, after = task.steps(batch), self.before + 1
            steps = Step(
                take(data.observations, self.before), self.contract.units.convert(batch.action),
                take(data.observations, after), goals.achieved_goal, goals.goal,
                take(data.infos, after),
            )  # fmt: skip
            batch.failed = batch.failed | (task.failure_fn.many(steps, len(batch)) != 0)
            batch.terminated = batch.terminated | batch.failed

    def _actions(self) -> Array:
        leaves, present = self.contract.action_leaves, columns_under("actions", self.columns)
        wanted = {"/".join(["actions", *leaf.keys]): leaf for leaf in leaves}
        for key in sorted(wanted.keys() ^ present):
            problem = f"does not fit: the data has {', '.join(present)}, and the env has"
            raise self.where.error(key, f"{problem} {', '.join(wanted)}. {_FIX}")
        parts = [self._action_part(key, leaf) for key, leaf in wanted.items()]
        return join(self.contract.spec.actions, leaves, parts)

    def _action_part(self, key: str, leaf: ActionLeaf) -> Array:
        """One array of the action in the agent's units, [steps, entries]."""
        given, (low, high) = self.columns[key].reshape(len(self.data), -1), leaf.bounds
        if given.shape[1] != len(low):
            problem = f"has {given.shape[1]} entries, and the env's have {len(low)}. {_FIX}"
            raise self.where.error(key, problem)
        action, invalid = leaf.units.revert(given)
        if leaf.counts:
            invalid |= (action < 0) | (action >= leaf.counts)
        if invalid.any():
            row, entry = np.argwhere(invalid)[0]
            problem = (
                f"is {given[row, entry]:g}, out of the env's bounds, {low[entry]:g} to "
                f"{high[entry]:g}{' in whole numbers' * bool(leaf.counts)}. Clip the actions, or "
                "name another env."
            )
            raise self.where.error(key, problem, row)
        return action

    def _pack(self, layout: Layout, tree: Any, root: str) -> Array:
        """Check nested arrays against `layout`, and flatten them to [slots, layout.size]."""
        numbers = []
        for stored in layout.leaves:
            key, leaf = "/".join([root, *stored.path]), stored.given
            if (values := _find(tree, stored.path)) is None or isinstance(values, dict):
                present = ", ".join(columns_under("observations", self.columns))
                raise self.where.error(key, f"is not an array. The data has {present}. {_FIX}")
            shape = values.shape[1:]
            if is_text(values) != leaf.is_text:
                kinds = ("text", "numbers") if is_text(values) else ("numbers", "text")
                raise self.where.error(key, "holds {}, and the env's {}. ".format(*kinds) + _FIX)
            if values[:1].size != leaf.size or (leaf.is_image and shape != leaf.shape):
                problem = f"has shape {shape}, and the env's {leaf.shape}. {_FIX}"
                raise self.where.error(key, problem)
            if leaf.is_bytes and values.dtype != np.uint8 and not _are_bytes(values):
                raise self.where.error(key, f"is {values.dtype}, and the env's is uint8. {_FIX}")
            if leaf.classes:
                known = np.isin(values, np.arange(leaf.classes) + leaf.start)
                self.where.reject(key, ~known, f"is none of the env's values. {_FIX}")
            values = frozen.encode(stored, values, self.memo) if stored.encoder else values
            numbers.append((stored.path, values))
        with np.errstate(over="ignore"):
            rows = layout.pack_batch(nest(numbers), self.slots)
        if rows.dtype.kind == "f":
            self.where.reject(root, ~np.isfinite(rows), NOT_FINITE)
        return rows

    def _pixels(self) -> Array:
        """Stacked frames, [slots, pixels]. An episode's first frame pads its first stacks."""
        spec = self.contract.spec
        frame = Layout(leaves=spec.pixels.leaves[: len(spec.pixels.leaves) // spec.frames])
        newest = self._pack(frame, self.data.observations, "observations")
        if spec.frames == 1:
            return newest
        starts = np.repeat(self.ends - self.data.lengths, self.data.lengths + 1)
        stacked = np.arange(self.slots)[:, None] - np.arange(spec.frames)[::-1]
        return newest[np.maximum(stacked, starts[:, None])].reshape(self.slots, spec.pixels.size)

    def _masks(self) -> Array:
        if (source := self.contract.action_mask) is None:
            return np.ones((self.slots, 0), bool)
        if (masks := self._read(source)) is None:
            raise self.where.error(column_of(source), "is missing. Set task.action_mask=null.")
        each = [take(masks, slot) for slot in range(self.slots)]
        return pack_masks(each, self.contract.spec.actions, self.contract.units, source)

    def _info(self, key: str) -> Array:
        if (name := f"infos/{key}") not in self.columns:
            raise self.where.error(name, "is missing, and the reward function reads it. Record it.")
        self.where.reject(name, ~np.isfinite(self.columns[name]), NOT_FINITE)
        return self.columns[name]

    def _goal(self, source: GoalSource | None, name: str, required: bool) -> Array | None:
        """Goals, [slots, goal], from `source` or else from `infos[name]`. None if not recorded."""
        layout = self.contract.spec.goal
        if source is None:
            return np.empty((self.slots, 0), layout.dtype)
        if (found := self.data.infos.get(name)) is None or is_key(source):
            found = self._read(source)
        key = column_of(source)
        is_optional = name == "desired_goal" and key.startswith("infos/")
        size = sum(leaf.given.size for leaf in layout.leaves)
        if is_optional and isinstance(found, np.ndarray) and found[:1].size != size:
            notice = (
                f"{self.where.name}: `{key}` has {found[:1].size} entries and the env's goal "
                f"{size}, so the data's goals and rewards are not used."
            )
            self.notices += [notice] * (notice not in self.notices)
            return None
        if found is None and layout.is_text and name == "achieved_goal":
            found = np.full(self.slots, "")
        if found is None and required and not is_optional:
            raise self.where.error(key, f"is missing, and is the {name}. {_FIX}")
        return None if found is None else self._pack(layout, found, key)

    def _read(self, source: GoalSource) -> Any:
        """The values of a goal or mask for every slot, or None if they are not recorded."""
        if isinstance(source, tuple):
            if not isinstance(source[0], str):
                return np.tile(source, (self.slots, 1))
            parts = [self._read(str(key)) for key in source]
            if any(part is None for part in parts):
                return None
            return np.hstack([part.reshape(self.slots, -1) for part in parts])
        if ":" in source:
            function, observations = code.resolve(source), self.data.observations
            return np.array([function(take(observations, slot)) for slot in range(self.slots)])
        return _find(vars(self.data), tuple(column_of(source).split("/")))


def _is_function_of(x: Array, y: Array) -> bool:
    """Whether `y` varies, and `x` explains 90% of its variance. Neighbours in `x` then agree."""
    residual = np.square(np.diff(y[np.argsort(x)])).sum() / (2 * len(y))
    return bool(y.std() > 1e-3 and residual < 0.1 * y.var())


def _are_bytes(values: Array) -> bool:
    """Whether these are uint8 values in another dtype, as OGBench's loader gives by default."""
    return bool(values.max() > 1 and (np.clip(values, 0, 255).round() == values).all())


def _find(tree: Any, path: tuple[str, ...]) -> Any:
    for key in path:
        tree = tree.get(key) if isinstance(tree, dict) else None
    return tree
