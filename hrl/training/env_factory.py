"""The envs that a config describes."""

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hrl.agent.config import AgentConfig
from hrl.config.run import RunConfig, Settings
from hrl.core import code, registry
from hrl.core.errors import InputError, RunError
from hrl.envs.adapters.team import Team
from hrl.envs.adapters.text import arrays_only
from hrl.envs.adapters.vector import FirstOf
from hrl.envs.backends import actors, remote
from hrl.envs.backends.base import Backend
from hrl.envs.backends.process import ProcessWorker
from hrl.envs.backends.teams import in_process
from hrl.envs.backends.vector import Vectored
from hrl.envs.checks.findings import Findings
from hrl.envs.checks.probe import STEPS, probe
from hrl.envs.config import CollectConfig, TaskConfig
from hrl.envs.contract.contract import Contract
from hrl.envs.layers import is_well_known
from hrl.envs.make import Env, is_registered, make_env, make_vector
from hrl.envs.offline.data_spaces import DataSpaces
from hrl.envs.offline.no_env import Playback
from hrl.roles import Learner
from hrl.training.dataset import open_dataset

SHARED = "copies of {} in one process drive the same simulator, so each needs a process of its own."


@dataclass(frozen=True)
class EnvFactory:
    """Makes the env of a config: alone, as a back end for training, or to probe it."""

    name: str
    kwargs: Mapping[str, Any]
    wrappers: tuple[Mapping[str, Any], ...]
    options: Mapping[str, Any]
    task: TaskConfig

    @classmethod
    def for_training(cls, config: Settings) -> "EnvFactory":
        """For a run with a dataset and no env, it makes a stand-in from that dataset."""
        if config.env is None and config.dataset and isinstance(config, RunConfig):
            return DatasetFactory(config.dataset, {}, (), {}, config.task, config)
        if config.env is None:
            raise InputError("no env is named. Add --env, such as --env FetchReach-v4.")
        return cls(
            config.env, config.env_kwargs, config.wrappers, config.reset_options, config.task
        )

    @classmethod
    def for_evaluation(cls, config: Settings) -> "EnvFactory":
        if (own := config.eval).env is not None:
            return cls(own.env, own.env_kwargs, config.wrappers, {}, config.task)
        if config.env is None and config.dataset:
            raise InputError(
                "this run learns from a dataset with no env, so there is none to play in. Name "
                "one, with --env ID or env=ID."
            )
        training = cls.for_training(config)
        kwargs = {**training.kwargs, **own.env_kwargs}
        return cls(training.name, kwargs, config.wrappers, training.options, config.task)

    def make(self, render: bool = False) -> Env:
        return make_env(self.name, self.kwargs, self.wrappers, render)

    def collection(self, config: Settings, findings: Findings) -> CollectConfig:
        """`config.collect`, but with a process for each env if they would share a simulator."""
        own, count = config.collect, config.num_envs
        alone = count == 1 and not (config.eval.every or config.video.every)
        if not findings.task.facts.shares_simulator or alone:
            return own
        if own.backend == "vector" or isinstance(findings.env, FirstOf):
            raise InputError(
                f"{SHARED.format(self.name)} Name a single env, with collect.backend=process."
            )
        try:
            code.require_importable([self.name, self.wrappers], "env worker")
        except InputError as error:
            raise InputError(
                f"{SHARED.format(self.name)} But {error} Or use one env alone, with num_envs=1 "
                "eval.every=0 video.every=0."
            ) from None
        changes = {} if own.has_workers else {"backend": "process", "overlap": False}
        return own.model_copy(update={**changes, "workers": count})

    def check_backend(self, config: Settings, probed: Env) -> None:
        if config.collect.has_workers and isinstance(probed, FirstOf):
            raise InputError(f"{self.name} is a VectorEnv already. Set collect.backend=vector.")
        if config.collect.backend != "local" and isinstance(probed, Team):
            raise InputError("PettingZoo envs run in this process. Set collect.backend=local.")
        if config.collect.backend == "ray":
            actors.require()

    def backend(self, config: Settings, findings: Findings, stack: contextlib.ExitStack) -> Backend:
        """The envs to train in. `stack` closes them."""
        own, count = self.collection(config, findings), config.num_envs
        made, probed = (self.name, self.kwargs, self.wrappers), findings.env
        settings = findings.task.settings.addresses
        self.check_backend(config, probed)
        backend: Backend
        if own.has_workers:
            recipe = remote.recipe(*made, config.imports) | {"settings": settings}
            start: Any = functools.partial(
                ProcessWorker, recipe, arrays_only(probed.observation_space)
            )
            if own.backend == "ray":
                stack.enter_context(actors.cluster(own.address))
                start = functools.partial(actors.ActorWorker, recipe)
            backend = remote.Remote(start, count, own, probed.observation_space)
        elif own.backend == "vector" or isinstance(probed, FirstOf):
            backend = Vectored(make_vector(*made, count), settings)
        else:
            backend = in_process([self.make() for _ in range(count)], settings)
        stack.callback(backend.close)
        return backend

    def probe(self, like: Contract | None = None, agent: AgentConfig | None = None) -> Findings:
        """Try a copy of the env. With `like`, observations are encoded as for that policy."""
        env = self.make()
        make_copy = None if is_registered(self.name) and is_well_known(env) else self.make
        try:
            return probe(env, self.task, self.options, like, _relabels(agent), make_copy)
        except RunError as error:
            raise RunError(f"{self.name}, in its first {STEPS} steps: {error}") from error


@dataclass(frozen=True)
class DatasetFactory(EnvFactory):
    """For a run with no env: it makes a `Playback` of the dataset, which training never steps."""

    config: RunConfig

    def __post_init__(self) -> None:
        if self.config.data.offline_steps is not None:
            raise InputError(
                "data.offline_steps says when the run goes online, and that needs an env. Add "
                "--env, or remove it."
            )
        if self.config.collect != CollectConfig():
            raise InputError("`collect` says where envs run, and this run has none. Remove it.")

    @functools.cached_property
    def _found(self) -> DataSpaces:
        with open_dataset(self.config, None) as dataset:
            assert dataset is not None
            return DataSpaces(dataset, self.task)

    def make(self, render: bool = False) -> Env:
        return Playback(self._found, self.task)

    def probe(self, like: Contract | None = None, agent: AgentConfig | None = None) -> Findings:
        """As for an env, but that only `task.radius` or `task.reward` can score another goal.

        `like` only fixes the action ids, since a run resumes only on the same data.
        """
        playback = Playback(self._found, self.task, like)
        try:
            findings = probe(playback, self.task, relabels=_relabels(agent))
        except InputError as error:
            raise InputError(f"with no env, the spaces are those of the dataset: {error}") from None
        task, found = findings.task, self._found
        task.time_limit, task.needs_rewards = found.time_limit, _reads_rewards(self.config.agent)
        has_goals, is_scored = task.contract.spec.goal.size > 0, not task.uses_env_reward
        keys = "task.radius or task.reward" if has_goals else "task.reward"
        if task.needs_rewards and not is_scored and found.sample.rewards is None:
            raise InputError(f"{self.name} has no rewards, and no env computes them. Set {keys}.")
        if not has_goals:
            task.cannot_relabel = (
                f"{self.name} has no observations `achieved_goal` and `desired_goal`. Name them, "
                "as in task.achieved_goal=. task.desired_goal=info.goal."
            )
        elif not (is_scored or task.needs_rewards):
            task.cannot_relabel = None
        elif not is_scored:
            task.cannot_relabel = (
                "with no env, nothing says when a goal is reached. Set task.radius to that "
                "distance, or task.reward to a function."
            )
        later = "" if self.config.eval.env else " To score the policy: hrl eval RUN --env ID."
        findings.notices += [
            f"no env is named, so the spaces are those of the dataset, with "
            f"{task.contract.spec.actions} actions.{later}",
        ]
        return findings


def _relabels(agent: AgentConfig | None) -> bool:
    return agent is not None and (agent.relabel is not None or agent.goals is not None)


def _reads_rewards(agent: AgentConfig | None) -> bool:
    """Whether a learner at this level, or at one below, learns from rewards."""
    if agent is None:
        return False
    kinds = [registry.lookup(module.type_name) for _, module in agent.slots()]
    reads = any(issubclass(kind, Learner) and kind.reads_rewards for kind in kinds)
    return (reads and not agent.frozen) or _reads_rewards(agent.below)
