"""Scoring an agent on a fixed set of episodes."""

from collections.abc import Callable
from typing import Any

from hrl.agent.agent import Agent
from hrl.core.errors import InputError
from hrl.envs.contract import Contract
from hrl.envs.pool import EnvPool, reset_env
from hrl.envs.task import EnvTask
from hrl.run.config import Settings
from hrl.run.episodes import Scores, play, summarize
from hrl.run.world import World


class Evaluator:
    """Has envs of its own. Returns are the env's, whatever reward the agent trains on."""

    def __init__(self, config: Settings, task: EnvTask) -> None:
        self._config, self._seed = config.eval, config.seed
        self._world = World.for_evaluation(config)
        self._task = task
        count = min(config.eval.num_envs, config.eval.episodes)
        self._pool = EnvPool(self._world.make, count, self._task.contract)
        for options in config.eval.scenarios.values():
            reset_env(self._pool.envs[0], 0, options)  # fail now, not at the first evaluation

    def run(self, agent: Agent, check: Callable[[], None] = lambda: None) -> dict[str, float]:
        """Mean scores: `return`, ..., and `NAME/return`, ... for each scenario.

        `check` is called on every step, and may raise to give up.
        """
        config = self._config
        results: dict[str, float] = {}
        named = {f"{name}/": options for name, options in config.scenarios.items()}
        for prefix, options in {"": self._world.options, **named}.items():
            self._pool.options = options
            scores = Scores(config.episodes)
            for played in play(
                agent, self._pool, config.episodes, self._seed, config.max_steps, config.stochastic
            ):
                check()
                outcome = played.outcome
                scores.add(played.episodes, outcome.reward, self._task.successes(outcome))
            results |= {prefix + name: value for name, value in summarize(scores.table).items()}
        return results

    def close(self) -> None:
        self._pool.close()


def fitting_task(world: World, trained_on: Contract) -> EnvTask:
    """The task of `world`, if a policy for `trained_on` can act in it."""
    task = world.probe().task
    ours, theirs = _shapes(trained_on), _shapes(task.contract)
    for name in ours:
        if ours[name] != theirs[name]:
            raise InputError(
                f"{world.name} does not fit the policy: its {name} are {theirs[name]}, and the "
                f"policy's {ours[name]}. Choose an env with the same spaces."
            )
    return task


def _shapes(contract: Contract) -> dict[str, Any]:
    spec = contract.spec
    observations = (*spec.state.leaves, *spec.pixels.leaves)
    return {
        "observations": {".".join(x.path): x.classes or x.shape for x in observations},
        "goals": {".".join(x.path): x.classes or x.shape for x in spec.goal.leaves},
        "actions": f"{spec.actions.size} {'discrete' if spec.actions.discrete else 'continuous'}",
    }
