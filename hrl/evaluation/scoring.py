"""Scoring an agent on a fixed set of episodes."""

import functools
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from hrl.agent.agent import Agent
from hrl.config.run import RunConfig, Settings, starts_of
from hrl.core.batch import concatenate
from hrl.core.errors import InputError
from hrl.core.spaces import Array, Leaf
from hrl.envs.adapters.scene import walls_of
from hrl.envs.backends.base import reset_env
from hrl.envs.checks.copies import freeze_reward_statistics
from hrl.envs.contract.contract import Contract
from hrl.envs.layers import is_well_known
from hrl.envs.pool import LocalPool
from hrl.envs.task.env_task import EnvTask
from hrl.evaluation.adaptation import adapted_copies
from hrl.evaluation.episodes import Played, Scores, Starts, place, play, repertoire, summarize
from hrl.roles import Evaluator
from hrl.training.env_factory import EnvFactory

Watcher = Callable[[Played], None]
log = logging.getLogger("hrl")


class Evaluation:
    """Has envs of its own. Returns are the env's, whatever reward the agent trains on."""

    def __init__(
        self, config: Settings, task: EnvTask, check: Callable[[], None] = lambda: None
    ) -> None:
        """`check` is called on every step, and may raise to give up."""
        self._config, self._seed, self._check = config.eval, config.seed, check
        self._factory = EnvFactory.for_evaluation(config)
        self.task = task
        # A simulator that copies share is left to one env here, as training then uses workers.
        self._count = (
            1 if task.facts.shares_simulator else min(config.eval.num_envs, config.eval.episodes)
        )
        self._envs = [freeze_reward_statistics(self._factory.make())]
        self.walls = walls_of(first := self._envs[0])
        for scenario in (config.eval.tasks | config.eval.scenarios).values():
            for options in starts_of(scenario):
                reset_env(first, 0, options)  # fail now, not at the first evaluation
        if not is_well_known(first):
            self._make_all()

    def _make_all(self) -> None:
        while len(self._envs) < self._count:
            self._envs.append(freeze_reward_statistics(self._factory.make()))

    @functools.cached_property
    def _pool(self) -> LocalPool:
        """Copies of a well-known env are made only now, so that training starts sooner."""
        self._make_all()
        name = f"{self._factory.name}, in evaluation"
        return LocalPool(iter(self._envs).__next__, self._count, self.task.contract, name=name)

    def run(
        self, agent: Agent, task_options: Mapping[str, Any], watch: Watcher | None = None
    ) -> dict[str, float]:
        """Mean scores: `return`, ..., and `NAME/return`, ... for each task and scenario.

        `watch` is shown each step of the ordinary episodes or, with tasks, of the first task's.
        """
        watchers = iter([watch])

        def score(scenario: Any) -> dict[str, float]:
            starts = [{**x, **task_options} for x in starts_of(scenario)]
            return self._score(agent, starts, next(watchers, None))

        tasks, scenarios = self._config.tasks, self._config.scenarios
        ordinary = None if tasks else score(self._factory.options)
        named = {name: score(options) for name, options in (tasks | scenarios).items()}
        apart = {f"{name}/{key}": x for name, scores in named.items() for key, x in scores.items()}
        return (ordinary or _means([named[name] for name in tasks])) | apart

    def run_trials(self, config: RunConfig, agent: Agent) -> dict[str, float]:
        """The mean scores of copies of the agent, each adapted to one trial, if it has any."""
        copies = adapted_copies(config, agent, self._check)
        return _means([self.run(copy, options) for copy, options in copies])

    def tour(self, agent: Agent, task_options: Mapping[str, Any]) -> list[Array]:
        """The path of each option or skill, from one start."""
        actions = repertoire(agent)
        paths: list[list[Array]] = [[] for _ in actions]
        start = {**self._factory.options, **task_options}
        for played in self._play(agent, len(actions), [start], actions):
            points = place(agent, played.outcome.next_observation, played.outcome.next_goal)
            for episode, first in zip(*np.unique(played.episodes, return_index=True), strict=True):
                paths[episode].append(points[first])
        return [np.array(path) for path in paths]

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _score(self, agent: Agent, starts: Starts, watch: Watcher | None) -> dict[str, float]:
        judges = [each.level.filling(Evaluator) for each in agent.levels()]
        scores, views = Scores(self._config.episodes * self._pool.team), []
        for played in self._play(agent, self._config.episodes, starts):
            scores.add(played.lives, played.outcome.reward, self.task.successes(played.outcome))
            if watch is not None:
                watch(played)
            if any(judges):
                step = self.task.unscored(played.outcome)
                step.extras["episode"] = played.lives
                views.append(agent.views(step, played.carry, played.lanes))
        results = summarize(scores.table)
        for depth, modules in enumerate(judges):
            for module in modules:
                with torch.no_grad():
                    own = module.evaluate(concatenate([view[depth] for view in views]))
                prefix = f"{'below/' * depth}{module.config.type_name}/"
                results |= {prefix + name: float(value) for name, value in own.items()}
        return results

    def _play(
        self, agent: Agent, count: int, starts: Starts, pinned: Array | None = None
    ) -> Iterator[Played]:
        c, pool = self._config, self._pool
        for played in play(
            agent, pool, count, self._seed, c.max_steps, c.stochastic, pinned, starts
        ):
            self._check()
            yield played


def fitting_task(factory: EnvFactory, trained_on: Contract) -> EnvTask:
    """The task of `factory`, if a policy for `trained_on` can act in it."""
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
