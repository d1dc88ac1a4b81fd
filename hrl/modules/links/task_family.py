"""Training across a family of tasks."""

from typing import Any, Self

import pydantic

from hrl.core.acting import PhaseSettings
from hrl.core.config import ModuleConfig
from hrl.core.registry import register
from hrl.roles import Phase, Task

RESERVED = 2**20
"""Task numbers under this are kept for evaluation."""


@register("task-family")
class TaskFamily(Phase):
    """MLSH's schedule: on each new task a fresh master learns alone, then all (arXiv 1710.09767).

    Unlike in the paper, all envs are on one task at a time, and tasks come in turn. A lower
    rollout that is longer than `joint` spans several tasks, as the paper's gradients do. On an env
    with one task, it does nothing.
    """

    class Config(ModuleConfig):
        warmup: pydantic.NonNegativeInt = 3000
        """Env steps on each task in which the top level learns alone."""
        joint: pydantic.PositiveInt = 1000
        """Env steps after those in which all levels learn."""
        restart: bool = True
        """Whether the top level starts afresh on each task."""
        tasks: tuple[dict[str, Any], ...] = ()
        """The reset options of each task. By default the env's own family, if it has one."""
        unseen: tuple[dict[str, Any], ...] = ()
        """Beside `tasks`: those to evaluate on. By default the same ones."""
        trials: pydantic.NonNegativeInt = 4
        """In an env's own family: how many unseen tasks to evaluate on."""
        trial_episodes: pydantic.PositiveInt = 100
        """For how many episodes a copy of the top level adapts to each before it is scored."""

        @pydantic.model_validator(mode="after")
        def _check_tasks(self) -> Self:
            if self.unseen and not self.tasks:
                raise ValueError("`unseen` needs `tasks`: the reset options to train on.")
            return self

    config: Config

    def setup(self) -> None:
        task: Task = self.need(Task)
        self.option = task.family
        self.first = int(self.rng.integers(RESERVED, 2**30))

    def at(self, step: int) -> PhaseSettings:
        c = self.config
        if not c.tasks and self.option is None:
            return PhaseSettings()
        index, into = divmod(step, c.warmup + c.joint)
        number = self.first + index
        options = c.tasks[number % len(c.tasks)] if c.tasks else {str(self.option): number}
        return PhaseSettings(index, options, (0,) * c.restart, 1 if into < c.warmup else None)

    def trials(self) -> list[tuple[PhaseSettings, int]]:
        c = self.config
        own = [{self.option: number} for number in range(c.trials)] if self.option else []
        return [
            (PhaseSettings(0, options, (0,) * c.restart, 1), c.trial_episodes)
            for options in c.unseen or c.tasks or own
        ]
