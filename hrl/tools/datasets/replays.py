"""The replay in a run's last checkpoint, as a dataset."""

from pathlib import Path

import numpy as np

from hrl.core.config import parse
from hrl.core.errors import InputError
from hrl.data.dataset import Stream, flatten, stream_of
from hrl.data.replay import Replay
from hrl.envs.contract.contract import Contract
from hrl.envs.offline.recorded import goal_columns, leaf_columns
from hrl.store import checkpoints, formats
from hrl.store.folder import RunFolder


def replay_of(run: Path) -> Stream:
    """The env steps that a run stored. A hierarchy stores subgoals, so no goals or rewards."""
    folder = RunFolder.open(run)
    if (saved := checkpoints.load(folder.checkpoints)) is None:
        raise InputError(f"{run} has no checkpoint, and so no replay.")
    described = formats.open_json(folder.policy / "policy.json", "policy")
    contract = parse(Contract, described["contract"])
    config = folder.config()
    level, path, spec = config["agent"], "agent", contract.spec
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
    replay.dataset_slots = int(config.get("dataset") is not None)  # whose rows are not stored here
    replay.load_state_dict(state)
    lanes = np.arange(replay.actors)
    rows = replay.between(0 * lanes, replay.head[lanes])
    is_last = replay.steps_left(rows) == 1
    ends = np.flatnonzero(is_last) + 1
    slots = np.insert(rows, ends, replay.shift(rows[is_last], 1))
    frame = type(spec.pixels)(leaves=spec.pixels.leaves[: len(spec.pixels.leaves) // spec.frames])
    columns = {
        **flatten(contract.units.convert(replay.read("action", rows)), "actions"),
        "lengths": np.diff(ends, prepend=0),
        "terminated": replay.read("terminated" if path == "agent" else "failed", rows[is_last]),
        **leaf_columns("observations", spec.state, replay.read("state", slots)),
        **leaf_columns("observations", frame, replay.read("pixels", slots)),
    }
    goals = {"achieved_goal": "achieved_goal"}
    if path == "agent":
        columns["rewards"], goals["desired_goal"] = replay.read("reward", rows), "goal"
    for name, column in goals.items():
        columns |= goal_columns(
            getattr(contract, name), name, spec.goal, replay.read(column, slots)
        )
    if (mask := contract.action_mask) is not None:
        key = f"infos/{mask[5:]}" if mask.startswith("info.") else f"observations/{mask}"
        columns.setdefault(key, replay.read("mask", slots))
    for name in replay.columns:
        if name.startswith("info/") and not name.startswith("info/<"):  # a reset's is not stored
            starts = ends - columns["lengths"]
            columns[f"infos/{name[5:]}"] = np.insert(replay.read(name, rows), starts, 0, axis=0)
    if "by_error" in (ranked := saved["training"]["modules"].get(f"{path}.priorities", {})):
        columns["priorities"] = ranked["by_error"]["array"][divmod(rows, replay.length)]
    return stream_of(columns, str(run), "run")
