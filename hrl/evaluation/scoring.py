"""Scoring an agent on a fixed set of episodes."""

import functools
import logging
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from hrl.agent.agent import Agent
from hrl.config.run import RunConfig, Settings, starts_of
from hrl.core import machine
from hrl.core.batch import concatenate
from hrl.core.errors import InputError
from hrl.core.spaces import Array, Leaf
from hrl.envs.adapters.scene import walls_of
from hrl.envs.adapters.vector import FirstOf
from hrl.envs.backends.base import Backend, reset_env
from hrl.envs.backends.vector import VectorBackend
from hrl.envs.config import CollectConfig
from hrl.envs.contract.contract import Contract
from hrl.envs.layers import is_well_known
from hrl.envs.make import Env
from hrl.envs.pool import EnvPool, LocalPool
from hrl.envs.task.env_task import EnvTask
from hrl.evaluation import episodes
from hrl.evaluation.adaptation import adapted_copies
from hrl.evaluation.episodes import Played, ResetOptions
from hrl.roles import Evaluator
from hrl.training.env_factory import EnvFactory
from hrl.training.episode_stats import EpisodeStats, summarize

MAX_ENVS_NAMED = 64
"""The envs of a `VectorEnv` get a score each if there are at most this many."""
Watcher = Callable[[Played], None]
log = logging.getLogger("hrl")


class Evaluation:
    """Scores agents in its own envs, by the env's own reward. `check` may raise to interrupt it."""

    def __init__(
        self,
        config: Settings,
        task: EnvTask,
        check: Callable[[], None] = lambda: None,
        times: int = 1,
    ) -> None:
        """`times` is how often it will be run, which decides whether workers are worth starting."""
        self._config, self._seed, self._check = config.eval, config.seed, check
        self.task, self._factory = task, EnvFactory.for_evaluation(config)
        self._envs: list[Env]
        self._vector: EnvPool | None = None
        self._workers: Backend | None = None
        if isinstance(task.env, FirstOf):  # its envs may differ, so all are played
            count = config.eval.env_kwargs.get("num_envs", config.num_envs)
            self._envs = [vector := self._factory.make_vector(count)]
            self._vector = EnvPool(VectorBackend(vector), task.contract, name=self._name)
        else:
            self._envs = [self._factory.make_tracked()]
        is_alone = task.facts.shares_simulator or self._vector is not None
        self._count = 1 if is_alone else min(config.eval.num_envs, config.eval.episodes)
        self.walls = walls_of(first := self._envs[0])
        self._limit = episodes.episode_limit(config.eval, first)
        self._limit_is_final = config.eval.max_steps is not None
        for scenario in (config.eval.tasks | config.eval.scenarios).values():
            for options in starts_of(scenario):
                reset_env(first, 0, options)  # fail now, not at the first evaluation
        if not is_well_known(first):
            self._make_all()
        self._imports, workers = config.imports, 0 if config.collect.workers == 0 else None
        self._collect = CollectConfig(workers=workers, restarts=0)
        kinds = (len(config.eval.tasks) or 1) + len(config.eval.scenarios)
        self._steps = times * kinds * config.eval.episodes * (task.time_limit or 100)
        """About how many env steps it will take in all."""

    def run(
        self, agent: Agent, task_options: Mapping[str, Any], watch: Watcher | None = None
    ) -> dict[str, float]:
        """Return mean scores such as `return`, and `NAME/return` for each task and scenario.

        `watch` gets each step of the ordinary episodes or, if there are tasks, of the first task.
        """
        watchers = iter([watch])

        def score(scenario: Any) -> dict[str, float]:
            options = [{**x, **task_options} for x in starts_of(scenario)]
            return self._score(agent, options, next(watchers, None))

        tasks, scenarios = self._config.tasks, self._config.scenarios
        ordinary = None if tasks else score(self._factory.options)
        named = {name: score(options) for name, options in (tasks | scenarios).items()}
        return (ordinary or _means([named[name] for name in tasks])) | _prefixed(named)

    def run_trials(self, config: RunConfig, agent: Agent) -> dict[str, float]:
        """Adapt a copy of the agent to each of its trials, if any, and average their scores."""
        copies = adapted_copies(config, agent, self._check)
        return _means([self.run(copy, options) for copy, options in copies])

    def skill_paths(self, agent: Agent, task_options: Mapping[str, Any]) -> list[Array]:
        """Return the path, [steps, size], that each option or skill takes from the same start."""
        actions, options = episodes.repertoire(agent), [{**self._factory.options, **task_options}]
        paths: list[list[Array]] = [[] for _ in actions]
        for played in self._play(agent, len(actions), options, self._limit, pinned=actions):
            step = played.step
            points = episodes.position(agent, step.batch.next_observation, step.batch.next_goal)
            for episode, first in zip(*np.unique(played.episodes, return_index=True), strict=True):
                paths[episode].append(points[first])
        return [np.array(path) for path in paths]

    def close(self) -> None:
        if self._workers is not None:
            self._workers.close()
        for env in self._envs:
            env.close()

    @property
    def _name(self) -> str:
        return f"{self._factory.name}, in evaluation"

    def _make_all(self) -> None:
        while len(self._envs) < self._count:
            self._envs.append(self._factory.make_tracked())

    @functools.cached_property
    def _pool(self) -> EnvPool:
        """Copies of a well-known env are made only on first use, so that training starts sooner."""
        copies = self._envs[0], self._count
        own = self._factory.on_spare_cores(self._collect, *copies, self._steps, machine.cores())
        if (own.workers or 0) > 1:  # this process only waits meanwhile
            self._workers = self._factory.in_workers(own, *copies, self._imports)
            return EnvPool(self._workers, self.task.contract, name=self._name)
        self._make_all()
        make = iter(self._envs).__next__
        return LocalPool(make, self._count, self.task.contract, name=self._name)

    def _score(
        self, agent: Agent, options: ResetOptions, watch: Watcher | None
    ) -> dict[str, float]:
        count, width = self._config.episodes, 1
        if self._vector is not None:
            width = self._vector.count
            count = width * max(math.ceil(count / width), len(options))
        evaluators = [each.level.filling(Evaluator) for each in agent.levels()]
        stats, views, cut = EpisodeStats(count * self._pool.team), [], list[int]()
        for played in self._play(agent, count, options, self._limit):
            stats.add(
                played.agent_episodes, played.step.own_reward, self.task.successes(played.step)
            )
            if played.lengths.max() >= self._limit:
                cut += played.episodes[(played.lengths >= self._limit) & ~played.ended].tolist()
            if watch is not None:
                watch(played)
            if any(evaluators):
                transitions = self.task.unscored(played.step)
                transitions.extras["episode"] = played.agent_episodes
                views.append(agent.recorder.views(transitions, played.carry, played.lanes))
        if cut and not self._limit_is_final and self._extend_limit(agent, options, cut[0]):
            return self._score(agent, options, None)
        scores = summarize(stats.table)
        if 1 < width <= MAX_ENVS_NAMED:
            names = self._envs[0].metadata.get("env_names") or [f"env-{i}" for i in range(width)]
            played_in = np.resize(names, len(stats.table))
            scores |= _prefixed({x: summarize(stats.table[played_in == x]) for x in names})
        for depth, modules in enumerate(evaluators):
            for module in modules:
                with torch.no_grad():
                    own = module.evaluate(concatenate([view[depth] for view in views]))
                scores |= _prefixed({"below/" * depth + module.config.type_name: own})
        return scores

    def _extend_limit(self, agent: Agent, options: ResetOptions, episode: int) -> bool:
        """Replay an episode that was cut, with ten times the limit. Keep that limit if it ends."""
        self._limit_is_final, longer = True, 10 * self._limit
        width = 1 if self._vector is None else self._vector.count
        count = width * (episode // width + 1)
        for played in self._play(agent, count, options, longer, first=episode):
            if (played.ended & (played.episodes == episode)).any():
                self._limit = longer
                return True
        log.warning(
            "%s did not end an episode within %s steps, so evaluation scores the first %s. Set "
            "eval.max_steps to choose that length.",
            self._factory.name, f"{longer:,}", f"{self._limit:,}",
        )  # fmt: skip
        return False

    def _play(
        self, agent: Agent, count: int, options: ResetOptions, limit: int, **more: Any
    ) -> Iterator[Played]:
        settings = count, self._seed, limit, self._config.stochastic
        if self._vector is None or "pinned" in more:
            steps = episodes.play(agent, self._pool, *settings, options=options, **more)
        else:
            steps = episodes.play_vector(agent, self._vector, *settings, options)
        for played in steps:
            self._check()
            yield played


def fitting_task(factory: EnvFactory, trained_on: Contract) -> EnvTask:
    """Probe the env of `factory`, and refuse it unless a policy for `trained_on` can act in it."""
    findings = factory.probe(trained_on)
    task = findings.task
    for kept in findings.statistics:
        if kept.of == "observations":
            log.warning("these scores depend on eval.num_envs: %s", kept)
    ours, theirs = _shapes(trained_on), _shapes(task.contract)
    for name in ours:
        if ours[name] != theirs[name]:
            raise InputError(
                f"{factory.name} does not fit the policy: its {name} are {theirs[name]}, and the "
                f"policy's {ours[name]}. Choose an env with the same spaces."
            )
    return task


def evaluation_task(config: Settings, trained_on: EnvTask) -> EnvTask:
    """Return the task to evaluate on, without repeating a costly test of the training env."""
    factory = EnvFactory.for_evaluation(config)
    if config.eval.env is None and not trained_on.facts.shares_simulator:
        facts = factory.task.facts.model_copy(update={"shares_simulator": False})
        factory = replace(factory, task=factory.task.model_copy(update={"facts": facts}))
    return fitting_task(factory, trained_on.contract)


def _prefixed(groups: Mapping[str, Mapping[str, Any]]) -> dict[str, float]:
    return {f"{name}/{key}": float(x) for name, each in groups.items() for key, x in each.items()}


def _means(parts: list[dict[str, float]]) -> dict[str, float]:
    names = {name: None for scores in parts for name in scores}
    return {name: float(np.mean([x[name] for x in parts if name in x])) for name in names}


def _form(leaf: Leaf) -> Any:
    return leaf.shape if leaf.is_image else leaf.classes or leaf.shape


def _shapes(contract: Contract) -> dict[str, Any]:
    spec = contract.spec
    observations = (*spec.state.leaves, *spec.pixels.leaves)
    return {
        "observations": {".".join(x.path): _form(x) for x in observations},
        "goals": {".".join(x.path): _form(x) for x in spec.goal.leaves},
        "actions": f"{spec.actions}{', masked' * spec.actions.masked}",
        "frames": spec.frames,
    }
