"""Reading the replay buffer in a run's last checkpoint as a dataset."""

from pathlib import Path

import numpy as np

from hrl.core.config import parse
from hrl.core.errors import InputError
from hrl.core.spaces import Array, Layout
from hrl.data.dataset import Columns, Stream, flatten, stream_of
from hrl.data.replay import Replay
from hrl.envs.contract.contract import Contract
from hrl.envs.offline.recorded import column_of, is_key
from hrl.store import checkpoints, formats
from hrl.store.folder import RunFolder


def replay_of(run: Path) -> Stream:
    """The env steps that a run stored. A hierarchy stores subgoals, so has no goals or rewards."""
    folder = RunFolder.open(run)
    if (saved := checkpoints.load(folder.checkpoints)) is None:
        raise InputError(f"{run} has no checkpoint, and so no replay.")
    described = formats.open_json(folder.policy / "policy.json", "policy")
    contract, config = parse(Contract, described["contract"]), folder.config()
    level, path, spec = config["agent"], "agent", contract.spec
    if spec.encoded:
        raise InputError(
            f"the replay of {run} holds a frozen encoder's features in place of images or text. "
            "Record its policy with `hrl data collect` instead."
        )
    while level["below"] is not None:
        if level["link"]["type"] != "subgoal" or level["link"]["entries"] or not spec.goal.size:
            raise InputError(
                f"the replay of {run} holds commands in place of the env's goals and rewards. "
                "Record its policy with `hrl data collect` instead."
            )
        level, path = level["below"], f"{path}.below"
    replay, state = Replay(1, 1), saved["training"]["replays"].get(path)
    if state is None or not any(map(len, state["columns"].get("is_row", ()))):
        raise InputError(f"{run} has stored no env steps of its own.")
    replay.dataset_slots = int(config.get("dataset") is not None)  # checkpoints omit that lane
    replay.load_state_dict(state)
    lanes = np.arange(replay.actors)
    rows = replay.between(0 * lanes, replay.head[lanes])
    is_last = replay.steps_left(rows) == 1
    ends = np.flatnonzero(is_last) + 1
    slots = np.insert(rows, ends, replay.shift(rows[is_last], 1))
    frame = Layout(leaves=spec.pixels.leaves[: len(spec.pixels.leaves) // spec.frames])
    columns = {
        **flatten(contract.units.convert(replay.read("action", rows)), "actions"),
        "lengths": np.diff(ends, prepend=0),
        "terminated": replay.read("terminated" if path == "agent" else "failed", rows[is_last]),
        **_unpack("observations", spec.state, replay.read("state", slots)),
        **_unpack("observations", frame, replay.read("pixels", slots)),
    }
    goals = {"achieved_goal": "achieved_goal"}
    if path == "agent":
        columns["rewards"], goals["desired_goal"] = replay.read("reward", rows), "goal"
    for name, column in goals.items():
        if (source := getattr(contract, name)) is not None:
            root = column_of(source) if is_key(source) else f"infos/{name}"
            columns |= _unpack(root, spec.goal, replay.read(column, slots))
    if contract.action_mask is not None:
        columns.setdefault(column_of(contract.action_mask), replay.read("mask", slots))
    starts = ends - columns["lengths"]  # the info of a reset is not stored, so it becomes 0
    for name in replay.columns:
        if name.startswith("info/") and not name.startswith("info/<"):
            columns[f"infos/{name[5:]}"] = np.insert(replay.read(name, rows), starts, 0, axis=0)
    if "by_error" in (priorities := saved["training"]["modules"].get(f"{path}.priorities", {})):
        columns["priorities"] = priorities["by_error"]["array"][divmod(rows, replay.length)]
    return stream_of(columns, str(run), "run")


def _unpack(root: str, layout: Layout, rows: Array) -> Columns:
    """Flat rows, [N, layout.size], as columns under `root`. Floats keep their stored precision."""
    columns = {}
    for leaf, span in layout.spans:
        dtype = rows.dtype if np.dtype(leaf.dtype).kind == "f" else leaf.dtype
        columns["/".join([root, *leaf.path])] = rows[:, span].reshape(-1, *leaf.shape).astype(dtype)
    return columns
