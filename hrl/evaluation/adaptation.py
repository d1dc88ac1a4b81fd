"""Adapting copies of an agent to new tasks, to evaluate how fast it transfers."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from hrl.agent.agent import Agent
from hrl.config.run import DataConfig, RunConfig
from hrl.core.seeds import spawn
from hrl.envs.config import CollectConfig
from hrl.evaluation.episodes import DEFAULT_LIMIT
from hrl.roles import Phase, Prioritizer
from hrl.training.step import Training


def adapted_copies(
    config: RunConfig, agent: Agent, check: Callable[[], None]
) -> Iterator[tuple[Agent, Mapping[str, Any]]]:
    """Yield a trained copy for each of the agent's trials, with its task's reset options."""
    phases: Phase | None = agent.level.get("phases")
    for number, (phase, episodes) in enumerate([] if phases is None else phases.trials()):
        seed, lanes = spawn(config.seed, "trial", number), min(config.num_envs, episodes)
        changes = {"seed": seed, "num_envs": lanes, "collect": CollectConfig()}
        changes |= {"dataset": None, "data": DataConfig()}
        like = getattr(agent.level.task, "contract", None)
        with contextlib.closing(Training(config.model_copy(update=changes), phase, like)) as copy:
            for ours, theirs in zip(copy.agent.modules(), agent.modules(), strict=True):
                if not isinstance(ours, Prioritizer):  # the copy's replay is empty
                    ours.load_state_dict(theirs.state_dict(without=("rng", "generator")))
            for level, original in zip(copy.agent.levels(), agent.levels(), strict=True):
                level.clock = original.clock
            copy.restart_levels()
            max_steps = episodes * (config.eval.max_steps or DEFAULT_LIMIT)
            # `copy.episodes` counts the episodes that have started.
            while copy.episodes[:: copy.pool.team].sum() <= episodes and copy.step < max_steps:
                check()
                copy.advance()
        yield copy.agent, phase.options
