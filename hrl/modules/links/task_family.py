"""Training across a family of tasks, as in meta-learning shared hierarchies (MLSH)."""

from typing import Any, Self

import pydantic

from hrl.core.acting import PhaseSettings
from hrl.core.config import ModuleConfig
from hrl.core.registry import register
from hrl.roles import Phase, Task

FIRST_TRAINING_TASK = 2**20
"""Task numbers below this are reserved for evaluation."""


@register("task-family")
class TaskFamily(Phase):
    """MLSH's schedule: on each task a new master learns alone, then all levels (arXiv 1710.09767).

    Unlike in the paper, all envs run one task at a time, and the tasks come in turn. A lower-level
    rollout that is longer than `joint` spans several tasks, as the paper's gradients do. On an env
    with only one task, all levels always learn together.
    """

    class Config(ModuleConfig):
        warmup: pydantic.NonNegativeInt = 3000
        """The env steps on each task in which only the top level learns."""
        joint: pydantic.PositiveInt = 1000
        """The env steps after the warm-up in which all levels learn."""
        restart: bool = True
        """Whether the top level is reinitialised on each task."""
        tasks: tuple[dict[str, Any], ...] = ()
        """The reset options of each task. By default, the env's own family if it declares one."""
        unseen: tuple[dict[str, Any], ...] = ()
        """The reset options of the tasks to evaluate on. By default, `tasks`."""
        trials: pydantic.NonNegativeInt = 4
        """With the env's own family, the number of unseen tasks to evaluate on."""
        trial_episodes: pydantic.PositiveInt = 100
        """The episodes for which a copy of the top level adapts to a task before it is scored."""

        @pydantic.model_validator(mode="after")
        def _check_tasks(self) -> Self:
            if self.unseen and not self.tasks:
                raise ValueError("`unseen` needs `tasks`: the reset options to train on.")
            return self

    config: Config

    def setup(self) -> None:
        task: Task = self.need(Task)
        self.option = task.family
        self.first = int(self.rng.integers(FIRST_TRAINING_TASK, 2**30))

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
