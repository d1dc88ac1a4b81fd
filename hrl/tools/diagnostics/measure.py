"""The diagnostics of one evaluation, for every level."""

import logging
from collections.abc import Callable
from functools import partial

import numpy as np

from hrl.agent.agent import Agent
from hrl.core.batch import Batch
from hrl.core.errors import describe
from hrl.core.spaces import Array
from hrl.tools.diagnostics import episodes, experience, networks, probes
from hrl.tools.diagnostics.trace import Trace

STORED_ROWS, NETWORK_ROWS, MAX_INPUTS = 1024, 128, 2**19
"""The rows of replay to sample, the rows that networks run on, and a cap on their entries."""
Numbers = dict[str, float]
log = logging.getLogger("hrl")


class Diagnostics:
    """Measures an agent. A measure that fails is left out with a notice, and training goes on."""

    def __init__(self, agent: Agent) -> None:
        self._agent, self._reported = agent, set[str]()

    def measure(self, trace: Trace) -> Numbers:
        """The diagnostics by name. Each level below the top adds the prefix `below/`."""
        found: Numbers = {}
        with probes.undisturbed(self._agent), np.errstate(all="ignore"):
            try:
                views = trace.views()
            except Exception as error:
                views = []
                self._report_failure(self._agent, error)
            for depth, agent in enumerate(self._agent.levels()):
                for measure in _measures(agent, views[depth:]):
                    try:
                        found |= {"below/" * depth + name: x for name, x in measure().items()}
                    except Exception as error:
                        self._report_failure(agent, error)
        return found

    def _report_failure(self, agent: Agent, error: Exception) -> None:
        if (path := agent.level.path) not in self._reported:
            self._reported.add(path)
            log.info("some diagnostics of %s are left out (%s).", path, describe(error))


def sample_rows(agent: Agent, count: int) -> Array:
    """Draw rows from a level's replay with a fixed seed. There are none if it is empty."""
    if not (replay := agent.level.replay):
        return np.empty(0, int)
    rows = replay.draw(count, np.random.default_rng(0))
    return rows[replay.stackable(rows)] if replay.frames > 1 else rows


def _measures(agent: Agent, views: list[Batch]) -> list[Callable[[], Numbers]]:
    measures: list[Callable[[], Numbers]] = [partial(networks.gradient_norms, agent)]
    if len(rows := sample_rows(agent, STORED_ROWS)):
        measures += [partial(x, agent, rows) for x in (experience.stored, _network_health)]
        measures += [partial(experience.sampled, agent)]
    measures += [partial(episodes.value_and_return, agent, view) for view in views[:1]]
    return measures + [partial(episodes.subgoals, agent, view) for view in views[1:2]]


def _network_health(agent: Agent, rows: Array) -> Numbers:
    replay = agent.level.replay
    assert replay is not None
    rows = rows[: min(NETWORK_ROWS, max(MAX_INPUTS // (agent.level.inputs.size or 1), 16))]
    found = networks.network_health(agent, replay.observation(rows), replay.read("goal", rows))
    learner = agent.level.get("learner")
    return found | ({"updates": agent.trainer.updates[learner.path]} if learner else {})
