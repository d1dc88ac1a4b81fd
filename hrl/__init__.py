"""Hierarchical and goal-conditioned reinforcement learning in PyTorch.

The names here and in `hrl.modules` are the public interface. They are imported when first used,
so that the command line starts without PyTorch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hrl import modules as modules
    from hrl.agent.config import AgentConfig as AgentConfig
    from hrl.core.acting import Decision as Decision
    from hrl.core.acting import PhaseSettings as PhaseSettings
    from hrl.core.acting import PolicyInput as PolicyInput
    from hrl.core.arrays import takes_tensors as takes_tensors
    from hrl.core.batch import Batch as Batch
    from hrl.core.batch import Observation as Observation
    from hrl.core.config import ModuleConfig as ModuleConfig
    from hrl.core.errors import InputError as InputError
    from hrl.core.errors import RunError as RunError
    from hrl.core.errors import Stopped as Stopped
    from hrl.core.module import Module as Module
    from hrl.core.network import Network as Network
    from hrl.core.network import Sizes as Sizes
    from hrl.core.registry import register as register
    from hrl.core.schedule import Schedule as Schedule
    from hrl.core.spaces import Actions as Actions
    from hrl.core.spaces import Layout as Layout
    from hrl.core.spaces import Leaf as Leaf
    from hrl.core.train_batch import GoalSet as GoalSet
    from hrl.core.train_batch import Request as Request
    from hrl.core.train_batch import TrainBatch as TrainBatch
    from hrl.core.train_batch import Windows as Windows
    from hrl.data.dataset import Dataset as Dataset
    from hrl.data.replay import Replay as Replay
    from hrl.envs.task.scorer import Step as Step
    from hrl.learn.loss import loss as loss
    from hrl.nets.build import NetworkSlot as NetworkSlot
    from hrl.nets.build import build_network as build_network
    from hrl.nets.mlp import MLP as MLP
    from hrl.reports.write import report as report
    from hrl.roles import Density as Density
    from hrl.roles import Evaluator as Evaluator
    from hrl.roles import Explorer as Explorer
    from hrl.roles import GoalSelector as GoalSelector
    from hrl.roles import GoalSpace as GoalSpace
    from hrl.roles import Learner as Learner
    from hrl.roles import Link as Link
    from hrl.roles import LossTerm as LossTerm
    from hrl.roles import Normalizer as Normalizer
    from hrl.roles import Observer as Observer
    from hrl.roles import Phase as Phase
    from hrl.roles import Policy as Policy
    from hrl.roles import Prioritizer as Prioritizer
    from hrl.roles import Relabeler as Relabeler
    from hrl.roles import Source as Source
    from hrl.roles import Stage as Stage
    from hrl.roles import Task as Task
    from hrl.roles import Terminator as Terminator
    from hrl.roles import Transform as Transform
    from hrl.roles import Valuer as Valuer
    from hrl.roles.inputs import Features as Features
    from hrl.roles.inputs import Inputs as Inputs
    from hrl.roles.link import Commands as Commands
    from hrl.run.api import evaluate as evaluate
    from hrl.run.api import record as record
    from hrl.run.api import rollout as rollout
    from hrl.run.api import train as train
    from hrl.run.runner import Result as Result
    from hrl.store.policy import load_policy as load_policy
    from hrl.study.status import status as status
    from hrl.study.sweep import sweep as sweep
    from hrl.tools.datasets.collect import collect as collect
    from hrl.tools.datasets.files import load_dataset as load_dataset
    from hrl.tools.datasets.files import save_dataset as save_dataset
    from hrl.tools.export.api import export as export
    from hrl.tools.whole_agent import LoadedAgent as LoadedAgent
    from hrl.tools.whole_agent import load_agent as load_agent

    Moment, Stint = PolicyInput, PhaseSettings

_HOMES = {
    "agent.config": "AgentConfig",
    "core.acting": "Decision PhaseSettings PolicyInput",
    "core.arrays": "takes_tensors",
    "core.batch": "Batch Observation",
    "core.config": "ModuleConfig",
    "core.errors": "InputError RunError Stopped",
    "roles.inputs": "Features Inputs",
    "learn.loss": "loss",
    "core.network": "Network Sizes",
    "core.module": "Module",
    "core.registry": "register",
    "roles": (
        "Density Evaluator Explorer GoalSelector GoalSpace Learner Link LossTerm Normalizer "
        "Observer Phase Policy Prioritizer Relabeler Source Stage Task Terminator Transform Valuer"
    ),
    "roles.link": "Commands",
    "core.schedule": "Schedule",
    "core.spaces": "Actions Layout Leaf",
    "core.train_batch": "GoalSet Request TrainBatch Windows",
    "data.dataset": "Dataset",
    "data.replay": "Replay",
    "envs.task.scorer": "Step",
    "nets.build": "NetworkSlot build_network",
    "nets.mlp": "MLP",
    "run.api": "evaluate record rollout train",
    "tools.datasets.collect": "collect",
    "tools.datasets.files": "load_dataset save_dataset",
    "store.policy": "load_policy",
    "tools.whole_agent": "LoadedAgent load_agent",
    "tools.export.api": "export",
    "run.runner": "Result",
    "reports.write": "report",
    "study.status": "status",
    "study.sweep": "sweep",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}
_ALIASES = {"Moment": "PolicyInput", "Stint": "PhaseSettings"}
"""Names from earlier releases."""
__all__ = sorted([*_HOME_OF, *_ALIASES, "modules"])


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("hrl")
    if name not in __all__:
        raise AttributeError(f"module 'hrl' has no attribute {name!r}")
    modules = importlib.import_module("hrl.modules")  # built-in names are taken before any other
    if name == "modules":
        return modules
    name = _ALIASES.get(name, name)
    return getattr(importlib.import_module(f"hrl.{_HOME_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
