"""Making the envs that a config describes."""

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from hrl.agent.config import AgentConfig
from hrl.config.run import RunConfig, Settings
from hrl.core import code, machine
from hrl.core.errors import InputError, RunError
from hrl.envs.adapters.team import Team
from hrl.envs.adapters.text import arrays_only
from hrl.envs.adapters.vector import FirstOf
from hrl.envs.backends import actors, remote
from hrl.envs.backends.base import Backend
from hrl.envs.backends.process import ProcessWorker
from hrl.envs.backends.teams import in_process
from hrl.envs.backends.vector import VectorBackend
from hrl.envs.checks.findings import Findings
from hrl.envs.checks.probe import STEPS, probe
from hrl.envs.config import CollectConfig, TaskConfig
from hrl.envs.contract.contract import Contract
from hrl.envs.layers import is_well_known
from hrl.envs.make import Env, is_registered, make_env, make_tracked, make_vector
from hrl.envs.offline.data_spaces import DataSpaces
from hrl.envs.offline.no_env import Playback
from hrl.roles import Learner
from hrl.training import spare_cores
from hrl.training.dataset import open_dataset

SHARED = "copies of {} in one process drive the same simulator, so each needs a process of its own."


@dataclass(frozen=True)
class EnvFactory:
    """Makes a config's env: as one copy, as a back end for training, or to probe it."""

    name: str
    kwargs: Mapping[str, Any]
    wrappers: tuple[Mapping[str, Any], ...]
    options: Mapping[str, Any]
    task: TaskConfig
    score_wrapped: bool = field(default=False, kw_only=True)
    """Whether reported returns include what `wrappers` do to the reward."""

    @classmethod
    def for_training(cls, config: Settings) -> "EnvFactory":
        """Without an env, the factory makes a stand-in from the dataset."""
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
            factory = cls(own.env, own.env_kwargs, config.wrappers, {}, config.task)
        elif config.env is None and config.dataset:
            raise InputError(
                "this run learns from a dataset with no env, so there is none to play in. Name "
                "one, with --env ID or env=ID."
            )
        else:
            factory = cls.for_training(config)
            factory = replace(factory, kwargs={**factory.kwargs, **own.env_kwargs})
        if own.wrappers is None:
            return factory
        return replace(factory, wrappers=own.wrappers, score_wrapped=True)

    def make(self, render: bool = False) -> Env:
        return make_env(self.name, self.kwargs, self.wrappers, render)

    def make_tracked(self, render: bool = False) -> Env:
        """Make an env that also reports its own reward, for returns that are shown to the user."""
        return make_tracked(self.name, self.kwargs, self.wrappers, render, self.score_wrapped)

    def make_vector(self, count: int) -> FirstOf:
        return make_vector(self.name, self.kwargs, self.wrappers, count)

    def collection(self, config: Settings, findings: Findings) -> CollectConfig:
        """Return `config.collect`, with a process for each env if they would share a simulator."""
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

    def on_spare_cores(
        self, own: CollectConfig, env: Env, count: int, steps: float, cores: int
    ) -> CollectConfig:
        """Return `own`, with workers if it leaves that open and `steps` steps would gain by it."""
        if own.backend != "local" or own.workers == 0 or self.wrappers:
            return own
        workers = spare_cores.workers_for(self.name, env, count, steps, cores)
        return own.model_copy(update={"backend": "process", "workers": workers}) if workers else own

    def in_workers(
        self, own: CollectConfig, env: Env, count: int, imports: Any = (), settings: Any = ()
    ) -> Backend:
        recipe = remote.recipe(env, self.name, self.kwargs, self.wrappers, imports, settings)
        start: Any = functools.partial(ProcessWorker, recipe, arrays_only(env.observation_space))
        if own.backend == "ray":
            start = functools.partial(actors.ActorWorker, recipe)
        return remote.Remote(start, count, own, env.observation_space)

    def backend(self, config: Settings, findings: Findings, stack: contextlib.ExitStack) -> Backend:
        """Make the envs to train in. `stack` closes them."""
        own, count = self.collection(config, findings), config.num_envs
        probed, spare = findings.env, machine.cores() - config.threads
        is_online = not config.is_offline_at(config.steps - 1)
        steps = config.steps - (config.data.offline_steps or 0) if is_online and own.overlap else 0
        own = self.on_spare_cores(own, probed, count, steps, spare)
        settings = findings.task.settings.addresses
        self.check_backend(config, probed)
        backend: Backend
        if own.has_workers:
            if own.backend == "ray":
                stack.enter_context(actors.cluster(own.address))
            backend = self.in_workers(own, probed, count, config.imports, settings)
        elif own.backend == "vector" or isinstance(probed, FirstOf):
            backend = VectorBackend(self.make_vector(count), settings)
        else:
            backend = in_process([self.make_tracked() for _ in range(count)], settings)
        stack.callback(backend.close)
        if isinstance(backend, VectorBackend) and backend.count != count:
            raise InputError(
                f"{self.name} makes {backend.count} envs, but num_envs is {count}. Set "
                f"num_envs={backend.count}, or give the function a parameter `num_envs`."
            )
        return backend

    def probe(self, like: Contract | None = None, agent: AgentConfig | None = None) -> Findings:
        """Probe a copy of the env for `agent`. With `like`, keep that stored policy's encoding."""
        env = self.make()
        make_copy = None if is_registered(self.name) and is_well_known(env) else self.make
        try:
            return probe(env, self.task, self.options, like, _relabels(agent), make_copy)
        except RunError as error:
            raise RunError(f"{self.name}, in its first {STEPS} steps: {error}") from error


@dataclass(frozen=True)
class DatasetFactory(EnvFactory):
    """Stands in for a missing env with a `Playback` of the dataset, which training never steps."""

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

    def make_tracked(self, render: bool = False) -> Env:
        return self.make()

    def probe(self, like: Contract | None = None, agent: AgentConfig | None = None) -> Findings:
        """Probe the dataset. Only `task.radius` or `task.reward` can score a new goal.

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


def _reads_rewards(agent: AgentConfig) -> bool:
    """Whether a learner at any level learns from rewards."""
    classes = [x for level in agent.levels() if not level.frozen for x in level.classes()]
    return any(issubclass(x, Learner) and x.reads_rewards for x in classes)
