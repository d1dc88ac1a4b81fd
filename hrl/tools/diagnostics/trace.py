"""Recording the first steps of an evaluation, to analyse them as each level saw them."""

import numpy as np

from hrl.agent.agent import Agent
from hrl.core.batch import Batch, concatenate
from hrl.core.carry import Carry
from hrl.envs.task.env_task import EnvTask
from hrl.evaluation.episodes import Played

MAX_STEPS, MAX_ROWS, MAX_BYTES = 250, 4096, 2**25
"""Limits on what is kept: steps of each episode, rows in all, and bytes of observations."""


class Trace:
    """Records the steps of one call of `play`, for the episodes that begin first."""

    def __init__(self, agent: Agent, task: EnvTask) -> None:
        self._agent, self._task = agent, task
        self._groups = [each.actor.decided for each in agent.levels()]
        self._steps: list[Batch] = []
        self._decided: list[dict[str, dict[str, np.ndarray]]] = []
        self._rows = self._bytes = 0
        self._error: Exception | None = None

    def add(self, played: Played) -> None:
        """Record one step. An error is kept for `views` to raise, so that evaluation continues."""
        count = len(self._steps)
        is_full = count >= MAX_STEPS or self._rows >= MAX_ROWS or self._bytes >= MAX_BYTES
        if not (is_full or self._error) and (kept := played.lengths == count + 1).any():
            try:
                self._keep(played, kept)
            except Exception as error:
                self._error = error

    def _keep(self, played: Played, kept: np.ndarray) -> None:
        step, task = played.step, self._task
        if task.uses_env_reward:
            batch = task.unscored(step)
        else:
            batch, reward = task.scored(step)
            batch.reward = reward.astype(np.float32)
        batch.extras = {"episode": played.agent_episodes, "success": task.successes(step) == 1}
        self._steps.append(batch if kept.all() else batch[kept])
        self._decided.append({x: played.carry.get(x, played.lanes[kept]) for x in self._groups})
        self._rows += int(kept.sum())
        self._bytes += 2 * sum(x.nbytes for x in vars(self._steps[-1].observation).values())

    def views(self) -> list[Batch]:
        """The steps as each level sees them, from the top, one episode after another.

        `extras["begins"]` marks where a level's task begins: an episode, or a command from above.
        Above a link, `action` is the command and `extras["age"]` its age, from 1. The last kept
        step of each episode is `cut`.
        """
        if self._error is not None:
            raise self._error
        if not self._steps:
            return []
        steps = concatenate(self._steps)
        steps = steps[order := np.argsort(steps.extras["episode"], kind="stable")]
        begins = np.diff(steps.extras["episode"], prepend=-1) != 0
        at_goal = steps.extras["success"] & bool(steps.goal.shape[1])
        steps.failed, steps.cut = steps.terminated & ~at_goal, np.append(begins[1:], True)
        steps.terminated = steps.terminated | (at_goal & bool(self._task.config.ends_at_goal))
        carry = Carry(len(steps))
        for group, arrays in concatenate(self._decided).items():
            carry.groups[group] = {name: x[order] for name, x in arrays.items()}
        views = self._agent.recorder.views(steps.replace(extras={}), carry, np.arange(len(steps)))
        for view in views:
            view.extras = {**view.extras, "begins": begins}
            begins = view.extras.get("age", 0) == 1
        return views
