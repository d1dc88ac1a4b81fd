"""Turning a dataset's episodes into replay rows for an env, and checking that they fit it."""

import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from hrl.core import code
from hrl.core.batch import Batch, Observation, take
from hrl.core.spaces import Array, Layout, Leaf
from hrl.data.dataset import NOT_FINITE, Columns, Dataset, Place, Stream, actions_of, columns_of
from hrl.envs.contract.actions import pack_masks
from hrl.envs.contract.contract import WHOLE, GoalSource
from hrl.envs.contract.units import ActionLeaf, join
from hrl.envs.task.env_task import ACTION, EnvTask
from hrl.envs.task.scorer import Step

_FIX = (
    "Name the env that recorded it, with the same env_kwargs and wrappers, or make the data fit "
    "with data.transform."
)


def transitions(stream: Stream, task: EnvTask) -> Iterator[Batch]:
    """Batches of whole episodes, in order. Any assumption is added to `stream.notices`."""
    differing = longest = 0
    for piece, place in stream:
        batch = _Piece(piece, place, task, stream.notices).batch()
        differing += int((np.abs(batch.goal_free_reward) > 1e-3).sum())
        longest = max(longest, int(piece.lengths.max()))
        yield batch
    if not stream.shows_cuts and task.time_limit and longest >= task.time_limit:
        stream.notices.append(
            f"{stream.name} has no `timeouts`, and its episodes reach the env's time limit of "
            f"{task.time_limit} steps. Time-outs in it count as terminations, or join two "
            "episodes. Add `timeouts`."
        )
    if differing > stream.steps / 100:
        stream.notices.append(
            f"{differing / stream.steps:.0%} of the rewards in {stream.name} are not those of the "
            "env's compute_reward. The difference is kept under relabelling. If another reward "
            "recorded them, name that env, or set task.radius."
        )


def absorb(stream: Stream, task: EnvTask, store: Callable[[Batch], None]) -> int:
    """Pass all transitions to `store`. Returns a checksum, since checkpoints leave them out."""
    checksum = zlib.crc32(stream.correction.encode())
    for steps in transitions(stream, task):
        seen = steps.next_observation
        for values in (*vars(seen).values(), steps.action, steps.cut, steps.reward.round(3)):
            checksum = zlib.crc32(np.ascontiguousarray(values).tobytes(), checksum)
        store(steps)
    return checksum


def why_changed(stream: Stream) -> str:
    """The message for a run whose stored checksum is not that of `stream`."""
    if not stream.correction:
        return (
            f"{stream.name} has changed since this run began. Put the old one back, or choose "
            "another --out."
        )
    return (
        f"{stream.name} has changed since this run began, or an earlier hrl began the run and read "
        f"it wrongly: {stream.correction}. Its policy still loads. To train, choose another --out."
    )


class _Piece:
    """Some whole episodes. A slot is a row of their observations: T + 1 for T steps."""

    def __init__(self, data: Dataset, place: Place, task: EnvTask, notices: list[str]) -> None:
        self.data, self.place, self.task, self.notices = data, place, task, notices
        self.columns: Columns = columns_of(data)
        self.slots = len(data) + len(data.lengths)
        self.episode = np.repeat(np.arange(len(data.lengths)), data.lengths)
        self.before = np.arange(len(data)) + self.episode
        self.ends = np.cumsum(data.lengths + 1) - 1
        """The slot of each episode's last observation."""

    def batch(self) -> Batch:
        data, task, before, after = self.data, self.task, self.before, self.before + 1
        contract, spec = task.contract, task.contract.spec
        achieved = self._goal(contract.achieved_goal, "achieved_goal", required=True)
        named = self._goal(contract.desired_goal, "desired_goal", data.rewards is not None)
        assert achieved is not None
        goal = achieved[np.repeat(self.ends, data.lengths + 1)] if named is None else named
        state = self._packed(spec.state, data.observations, "observations")
        seen = Observation(state, self._pixels(), achieved, self._masks())
        cut = after == self.ends[self.episode]
        ended = cut & data.terminated.astype(bool)[self.episode]
        batch = Batch(
            seen[before], goal[before], self._actions(), np.zeros(len(data), np.float32),
            seen[after], goal[after], np.zeros(len(data), np.float32), ended, ended, cut,
            {key: self._info(key)[after].astype(np.float64) for key in task.facts.info_keys or ()},
        )  # fmt: skip
        if task.config.reward is not None:
            batch.info[ACTION] = contract.units.pack(contract.units.convert(batch.action))
        if data.priorities is not None:
            batch.extras["priority"] = data.priorities.astype(np.float32)
        self._score(batch, has_goals=named is not None)
        return batch

    def _score(self, batch: Batch, has_goals: bool) -> None:
        """With no goals on record, each episode counts as having aimed for where it ended."""
        task, paid = self.task, self.data.rewards
        if paid is not None and has_goals and task.uses_env_reward:
            batch.reward = paid.astype(np.float32)
            if task.reward_fn is not None:
                steady = (batch.goal == batch.next_goal).all(1)
                batch.goal_free_reward = ((paid - task.reward(batch)) * steady).astype(np.float32)
        elif task.reward_fn is not None or task.config.radius is not None:
            batch.reward = task.reward(batch).astype(np.float32)
            self.place.refuse_any("rewards", ~np.isfinite(batch.reward), NOT_FINITE)
        elif task.needs_rewards:
            problem = "or goals are missing, and the env cannot compute rewards. Set task.reward."
            raise self.place.fault("rewards", problem)
        if self.data.masks is not None:
            solved = self.data.masks == 0
            if not task.contract.spec.goal.size:
                batch.failed = batch.terminated = batch.terminated | solved
            elif has_goals and task.uses_env_reward:  # else they belong to another goal or reward
                batch.terminated = batch.terminated | solved
        if task.contract.spec.goal.size:
            at_goal = task.reached(batch)
            if has_goals:
                task.count_endings(at_goal, batch.terminated)
            at_goal &= task.ends_at_goal
            batch.failed, batch.terminated = batch.failed & ~at_goal, batch.terminated | at_goal
        if task.failure_fn is not None:
            known, data = task.steps(batch), self.data
            steps = Step(
                take(data.observations, self.before), task.contract.units.convert(batch.action),
                take(data.observations, self.before + 1), known.achieved_goal, known.goal,
                take(data.infos, self.before + 1),
            )  # fmt: skip
            batch.failed = batch.failed | (task.failure_fn.many(steps, len(batch)) != 0)
            batch.terminated = batch.terminated | batch.failed

    def _actions(self) -> Array:
        leaves = self.task.contract.action_leaves
        wanted = {"/".join(["actions", *leaf.keys]): leaf for leaf in leaves}
        there = list(actions_of(self.columns))
        for key in sorted(wanted.keys() ^ there):
            problem = f"does not fit: the data has {', '.join(there)}, and the env has"
            raise self.place.fault(key, f"{problem} {', '.join(wanted)}. {_FIX}")
        reverted = [self._reverted(key, leaf) for key, leaf in wanted.items()]
        return join(self.task.contract.spec.actions, leaves, reverted)

    def _reverted(self, key: str, leaf: ActionLeaf) -> Array:
        """One array of the action in the agent's units, [steps, entries]."""
        given, (low, top) = self.columns[key].reshape(len(self.data), -1), leaf.bounds
        if given.shape[1] != len(low):
            problem = f"has {given.shape[1]} entries, and the env's have {len(low)}. {_FIX}"
            raise self.place.fault(key, problem)
        action, amiss = leaf.units.revert(given)
        if leaf.counts:
            amiss |= (action < 0) | (action >= leaf.counts)
        if amiss.any():
            row, entry = np.argwhere(amiss)[0]
            problem = (
                f"is {given[row, entry]:g}, out of the env's bounds, {low[entry]:g} to "
                f"{top[entry]:g}{' in whole numbers' * bool(leaf.counts)}. Clip the actions, or "
                "name another env."
            )
            raise self.place.fault(key, problem, row)
        return action

    def _packed(self, layout: Layout, tree: Any, root: str) -> Array:
        for leaf in layout.leaves:
            key = "/".join([root, *leaf.path])
            if (values := _find(tree, leaf.path)) is None or isinstance(values, dict):
                there = ", ".join(x for x in self.columns if x.startswith("observations"))
                raise self.place.fault(key, f"is no array here, where there is {there}. {_FIX}")
            shape = values.shape[1:]
            if values[0].size != leaf.size or (leaf.is_image and shape != leaf.shape):
                raise self.place.fault(
                    key, f"has shape {shape}, and the env's {leaf.shape}. {_FIX}"
                )
            if leaf.is_bytes and values.dtype != np.uint8 and not _are_bytes(values):
                raise self.place.fault(key, f"is {values.dtype}, and the env's is uint8. {_FIX}")
            if leaf.classes:
                known = np.isin(values, np.arange(leaf.classes) + leaf.start)
                self.place.refuse_any(key, ~known, f"is none of the env's values. {_FIX}")
        with np.errstate(over="ignore"):
            rows = layout.pack_batch(tree, self.slots)
        self.place.refuse_any(root, ~np.isfinite(rows), NOT_FINITE)
        return rows

    def _pixels(self) -> Array:
        spec = self.task.contract.spec
        frame = Layout(leaves=spec.pixels.leaves[: len(spec.pixels.leaves) // spec.frames])
        newest = self._packed(frame, self.data.observations, "observations")
        starts = np.repeat(self.ends - self.data.lengths, self.data.lengths + 1)
        shown = np.arange(self.slots)[:, None] - np.arange(spec.frames)[::-1]
        return newest[np.maximum(shown, starts[:, None])].reshape(self.slots, spec.pixels.size)

    def _masks(self) -> Array:
        if (source := self.task.contract.action_mask) is None:
            return np.ones((self.slots, 0), bool)
        if (masks := self._read(source)) is None:
            raise self.place.fault(_key(source), "is missing. Set task.action_mask=null.")
        contract, each = self.task.contract, [take(masks, slot) for slot in range(self.slots)]
        return pack_masks(each, contract.spec.actions, contract.units, source)

    def _info(self, key: str) -> Array:
        if (name := f"infos/{key}") not in self.columns:
            raise self.place.fault(name, "is missing, and the reward function reads it. Record it.")
        self.place.refuse_any(name, ~np.isfinite(self.columns[name]), NOT_FINITE)
        return self.columns[name]

    def _goal(self, source: GoalSource | None, name: str, required: bool) -> Array | None:
        """Goals, [slots, goal], from `source` or else from `infos[name]`. None if not recorded."""
        layout = self.task.contract.spec.goal
        if source is None:
            return np.empty((self.slots, 0), layout.dtype)
        if (found := self.data.infos.get(name)) is None or _is_direct(source):
            found = self._read(source)
        is_optional = name == "desired_goal" and _key(source).startswith("infos/")
        if is_optional and isinstance(found, np.ndarray) and found[0].size != layout.size:
            notice = (
                f"{self.place.name}: `{_key(source)}` has {found[0].size} entries and the env's "
                f"goal {layout.size}, so the data's goals and rewards are not used."
            )
            self.notices += [notice] * (notice not in self.notices)
            return None
        if found is not None:
            return self._packed(layout, found, _key(source))
        if required and not is_optional:
            raise self.place.fault(_key(source), f"is missing, and is the {name}. {_FIX}")
        return None

    def _read(self, source: GoalSource) -> Any:
        if isinstance(source, tuple):
            if not isinstance(source[0], str):
                return np.tile(source, (self.slots, 1))
            parts = [self._read(str(key)) for key in source]
            if any(part is None for part in parts):
                return None
            return np.hstack([part.reshape(self.slots, -1) for part in parts])
        if ":" in source:
            function, seen = code.resolve(source), self.data.observations
            return np.array([function(take(seen, slot)) for slot in range(self.slots)])
        return _find(vars(self.data), tuple(_key(source).split("/")))


def _are_bytes(values: Array) -> bool:
    """Whether these are uint8 values in another type, as OGBench's loader gives by default."""
    return bool(values.max() > 1 and (np.clip(values, 0, 255).round() == values).all())


def _is_direct(source: GoalSource) -> bool:
    return isinstance(source, str) and ":" not in source


def _key(source: GoalSource) -> str:
    """The column that a source reads."""
    if not _is_direct(source) or source == WHOLE:
        return "observations"
    text = str(source)
    if text.startswith("info."):
        return f"infos/{text.removeprefix('info.')}"
    return f"observations/{text.replace('.', '/')}"


def _find(tree: Any, path: tuple[str, ...]) -> Any:
    for key in path:
        tree = tree.get(key) if isinstance(tree, dict) else None
    return tree


def goal_columns(source: GoalSource | None, name: str, layout: Layout, rows: Array) -> Columns:
    """For export: replay's goals, [slots, goal], as the columns that `source` reads."""
    if source is None:
        return {}
    return leaf_columns(_key(source) if _is_direct(source) else f"infos/{name}", layout, rows)


def leaf_columns(root: str, layout: Layout, rows: Array) -> Columns:
    def of(leaf: Leaf, span: slice) -> Array:
        kind = rows.dtype if np.dtype(leaf.dtype).kind == "f" else leaf.dtype
        return rows[:, span].reshape(len(rows), *leaf.shape).astype(kind)

    return {"/".join([root, *leaf.path]): of(leaf, span) for leaf, span in layout.spans}
