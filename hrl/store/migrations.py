"""Every change to what hrl stores, oldest first. No other file knows about an older format.

To rename, add or remove a saved attribute or a config key, add one entry to the last list of
`MIGRATIONS`. `migration_types.py` has the kinds of entry, and `docs/formats.md` has examples.
"""

import contextlib
import math
import os
import platform
from pathlib import Path
from typing import Any

import numpy as np

from hrl.agent.agent import Agent
from hrl.agent.prefetch import Prefetch
from hrl.agent.trainer import Trainer
from hrl.core.carry import Carry
from hrl.core.state import HEADER, State, Stateful, versioned_classes
from hrl.data.replay import Replay
from hrl.envs.task.env_task import EnvTask
from hrl.modules.explore.random_policy import RandomPolicy
from hrl.modules.learners.ddpg import DDPG
from hrl.modules.learners.gcivl import GCIVL
from hrl.modules.learners.hiql import HIQL
from hrl.modules.learners.normalizers import RunningNormalizer
from hrl.modules.learners.option_critic import OptionCritic
from hrl.modules.links.subgoal import Subgoal
from hrl.modules.planning.graph import LandmarkGraph
from hrl.modules.planning.landmarks import Landmarks
from hrl.modules.planning.latent_planner import LatentPlanner
from hrl.modules.planning.planner import PENALTY, Planner
from hrl.roles import Learner
from hrl.store import migration_types as m

_VERSIONED_BY_NAME = {
    "Agent", "DDPG", "EnvTask", "Landmarks", "LatentPlanner", "Learner", "Prioritized",
    "RandomPolicy", "Released", "Replay", "RunningNormalizer", "Subgoal", "Trainer",
}  # fmt: skip
"""The classes of hrl's own that the headers of format 2 name."""


def written_here(run: Path, record: m.Data) -> list[Path]:
    """Find the files that this user's training wrote here, in a run with no record of trust.

    What a run says about itself can be forged, so the file system must agree. A file's change time
    cannot be set. Unpacking a file makes it later than the modification time, and editing a file
    makes it later than the last checkpoint. Moving the folder on its disk changes neither.
    """

    def written_at(file: Path) -> float:
        with contextlib.suppress(OSError):
            status = file.lstat()
            if status.st_uid == os.getuid() and abs(status.st_ctime - status.st_mtime) < 1:
                return status.st_ctime
        return math.nan

    if record.get("format", 3) >= 3 or record.get("host") != platform.node():
        return []
    try:
        if record.get("path") and not run.samefile(record["path"]):
            return []  # it is a copy, perhaps of a colleague's run on the same machine
    except OSError as error:
        if not isinstance(error, FileNotFoundError):
            return []
    newest = max(run.glob("checkpoints/*-step-*/state.safetensors"), default=run / "none")
    config, *policies = (run / x for x in ("config.yaml", "policy/policy.json", "best/policy.json"))
    start, end = written_at(config), written_at(newest)
    return [x for x in (config, *policies) if start < end and start <= written_at(x) <= end]


def _record_path(record: m.Data) -> None:
    """The only trace of where a run was trained was the folder of an offline W&B run."""
    record.setdefault("path", str(record.get("wandb") or "").rpartition("/wandb/offline-run-")[0])


def _checkpoint_entries(checkpoint: m.Data) -> None:
    checkpoint.setdefault("seconds", {})
    checkpoint["training"].setdefault("dataset", None)
    checkpoint["training"].setdefault("cuda", None)


def _keep_own_encoders(policy: m.Data) -> None:
    """Each network had an image encoder of its own."""
    policy["contract"]["spec"].setdefault("shares_encoder", False)


def _stack_lanes(replay: State) -> None:
    """A column was a list with an array for each lane. It becomes (lanes, slots, ...)."""
    for name, lanes in replay["columns"].items():
        if isinstance(lanes, list):
            shape = (len(lanes), max(map(len, lanes)), *lanes[0].shape[1:])
            replay["columns"][name] = stacked = np.zeros(shape, lanes[0].dtype)
            for place, lane in zip(stacked, lanes, strict=True):
                place[: len(lane)] = lane


def _stack_levels_lanes(checkpoint: m.Data) -> None:
    """The replays of levels are also read with no agent to load them into."""
    for replay in checkpoint["training"]["replays"].values():
        _stack_lanes(replay)


def _split_priorities(checkpoint: m.Data) -> None:
    """Priorities were a whole sum tree. They become (lanes, slots), with a dataset's apart."""
    for path, replay in checkpoint["training"]["replays"].items():
        saved = checkpoint["training"]["modules"].get(f"{path}.priorities", {})
        if {"tree", "by_error"} <= saved.keys():
            by_error, counters = saved["by_error"]["array"], replay["counters"]
            weights = saved.pop("tree")["object"]["levels"][0]["array"].ravel()[: len(by_error)]
            lanes = len(counters["head"]["array"]) - bool(checkpoint["training"]["dataset"])
            end = lanes * counters["length"]
            for name, flat in {"weights": weights, "by_error": by_error}.items():
                saved[name] = {"array": flat[:end].reshape(lanes, -1)}
                saved[f"dataset_{name}"] = {"array": flat[end:]}


def _add_header(owner: Stateful, state: State) -> None:
    """State had no header, so any empty list may be one of services, and any attribute late."""
    if state[HEADER].pop("absent", False):
        state[HEADER]["gone"] = [k for k, x in vars(owner).items() if isinstance(x, list) and not x]
        state[HEADER]["late"] = [] if owner._declared is None else list(state)


def _key_versions(owner: Stateful, state: State) -> None:
    """Versions were keyed by class name, and hrl's own classes had them too."""
    keys = {cls.__name__: key for key, cls in versioned_classes(owner).items()}
    state[HEADER]["versions"] = {
        keys.get(name, name): version
        for name, version in state[HEADER].get("versions", {}).items()
        if name in keys or name not in _VERSIONED_BY_NAME
    }


def _key_batches(owner: Prefetch, state: State) -> None:
    """A waiting batch, and each of its parts, was tagged with the name of its class."""
    keys = {"TrainBatch": "train", "GoalSet": "goals", "Batch": "transitions"}

    def retag(node: Any) -> Any:
        if isinstance(node, list) and len(node) == 2 and node[0] is None:
            return [None, keys.get(node[1], node[1].lower())]
        if isinstance(node, dict):
            return {key: retag(item) for key, item in node.items()}
        return [retag(item) for item in node] if isinstance(node, list) else node

    state["waiting"] = retag(state["waiting"])


def _add_stalls(owner: Landmarks, state: State) -> None:
    state.setdefault("stalls", {"array": np.zeros_like(state["visits"]["array"])})


def _rename_plan_keys(owner: Carry, state: State) -> None:
    """A planner's carry called its `mode` an errand, and the `end` of its path `there`."""
    for _, group in state["groups"]["dict"]:
        names = {name for name, _ in group["dict"]}
        if names >= {"errand", "left", "target"} or names >= {"there", "best", "waited"}:
            renamed = {"errand": "mode", "there": "end"}
            group["dict"] = [[renamed.get(name, name), array] for name, array in group["dict"]]


def _count_moves(owner: Landmarks, state: State) -> None:
    """It was only known whether a move had been made."""
    state["travelled"] = {"array": state["travelled"]["array"].astype(np.int32)}


def _edges_from_routes(owner: LandmarkGraph, state: State) -> None:
    """`planner` kept the cost and the next landmark of all shortest paths, and not their edges."""
    if "next" in state:
        cost, following = state.pop("cost")["array"], state.pop("next")["array"]
        start, end = edges = np.array(np.nonzero((following == np.arange(len(cost))) & (cost > 0)))
        length = cost[start, end].astype(float)
        state["goals"], state["edges"] = state.pop("points"), {"array": edges}
        state["length"], state["risk"] = {"array": length}, {"array": 0 * length}
        state["penalty"] = PENALTY * float(np.median(length)) if len(length) else 0.0


def _move_visits(owner: LatentPlanner, state: State) -> None:
    """The visits of each landmark were kept in the graph."""
    if "visits" in (graph := state["graph"]["object"]):
        state["visits"] = graph.pop("visits")


def _progress_as_landmark(owner: Carry, state: State) -> None:
    """The best progress of `latent-planner` was a cost. Its count of stalls starts again."""
    for _, group in state["groups"]["dict"]:
        arrays = dict(group["dict"])
        if {"end", "best", "waited"} <= arrays.keys() and arrays["best"]["array"].dtype.kind == "f":
            arrays["best"]["array"] = np.zeros_like(arrays["end"]["array"])


def _rename_fate(owner: Carry, state: State) -> None:
    """The threshold at which an option ends was called its fate."""
    for _, group in state["groups"]["dict"]:
        if {name for name, _ in group["dict"]} >= {"fate", "survival"}:
            group["dict"] = [["end_threshold" if k == "fate" else k, x] for k, x in group["dict"]]


MIGRATIONS: dict[int, list[m.Migration]] = {
    # The entries under N apply to files whose version is below N.
    2: [
        m.EditFile("run", _record_path),
        m.EditState(Stateful, _add_header),
    ],
    3: [
        m.EditState(Stateful, _key_versions),
        m.EditFile("label", lambda label: label.setdefault("run", {})),
        m.EditFile("policy", lambda policy: policy.setdefault("observation", [])),
        m.EditFile("checkpoint", _checkpoint_entries),
        #
        # The agent
        m.RemovedAttribute(Agent, "_pursuit"),
        m.RemovedAttribute(Agent, "_ring_below"),
        m.RemovedAttribute(Agent, "_terminator"),
        m.NewAttribute(Agent, "_goal_state"),
        m.RenamedAttribute(Agent, "resting", "paused"),
        m.EditState(Carry, _rename_fate),
        m.NewAttribute(Trainer, "offline"),
        m.NewAttribute(Trainer, "prefetched"),
        m.EditState(Prefetch, _key_batches),
        #
        # Envs and tasks
        m.MovedCode("hrl.envs.ogbench", "hrl.envs.adapters.ogbench"),
        m.NewKey("task", "strict", False),
        m.NewAttribute(EnvTask, "keys_read"),
        m.NewAttribute(EnvTask, "monitor"),
        m.NewAttribute(EnvTask, "worst_success", math.inf),
        m.NewAttribute(EnvTask, "nearest_miss", math.inf),
        #
        # Replay and datasets
        m.EditFile("checkpoint", _stack_levels_lanes),
        m.EditState(Replay, lambda _, state: _stack_lanes(state)),
        m.EditFile("checkpoint", _split_priorities),
        #
        # Learners and normalizers
        m.EditFile("policy", _keep_own_encoders),
        m.RenamedAttribute(DDPG, "updates", "gradient_steps"),
        m.NewAttribute(Learner, "gradient_steps", 0),
        m.RemovedAttribute(Learner, "terms"),
        m.RenamedAttribute(GCIVL, "judges", "value_nets"),
        m.RenamedAttribute(GCIVL, "target_judges", "target_value_nets"),
        m.RenamedAttribute(HIQL, "judges", "value_nets"),
        m.RenamedAttribute(HIQL, "target_judges", "target_value_nets"),
        m.NewKey(OptionCritic, "level_start", False),
        m.NewAttribute(RunningNormalizer, "sampled"),
        m.NewAttribute(RunningNormalizer, "samples"),
        m.NewAttribute(RunningNormalizer, "follows_samples", False),
        #
        # Links, planners and exploration
        m.NewAttribute(Subgoal, "farthest"),
        m.NewAttribute(Subgoal, "anchors"),
        m.EditState(Landmarks, _add_stalls),
        m.EditState(Carry, _rename_plan_keys),
        m.NewAttribute(LatentPlanner, "achieved"),
        m.EditState(Landmarks, _count_moves),
        m.RenamedAttribute(Planner, "routes", "graph"),
        m.NewAttribute(Planner, "move_duration"),
        m.EditState(LandmarkGraph, _edges_from_routes),
        m.EditState(LatentPlanner, _move_visits),
        m.NewAttribute(LandmarkGraph, "generation", 1),
        m.EditState(Carry, _progress_as_landmark),
        m.NewAttribute(RandomPolicy, "seeds_each_row", True),
        #
        # Training, evaluation and the rest of a run's config
        #
        # Sweeps and searches
    ],
}
