"""The result of probing an env, and the check that an agent can learn rightly from that env."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from hrl.core.batch import Batch, concatenate
from hrl.core.errors import InputError
from hrl.envs.config import TaskFacts
from hrl.envs.make import Env
from hrl.envs.pool import EnvStep
from hrl.envs.task.env_task import EnvTask, exact


class Statistics(NamedTuple):
    """A wrapper whose output depends on what it saw in earlier episodes."""

    wrapper: str
    of: str
    """What the wrapper keeps statistics of: `observations` or `rewards`."""
    scales: bool = False
    """Whether the wrapper is known to rescale those values, and not only to add a bonus."""

    def __str__(self) -> str:
        keeps = f"the wrapper {self.wrapper} keeps statistics of {self.of}"
        if self.of == "rewards":
            return (
                f"{keeps}, so the scale of rewards drifts, differs between envs, and starts again "
                "on a resume. Remove it, or scale by a fixed number with TransformReward."
            )
        return (
            f"{keeps}, which each copy of the env starts without, so the policy would see other "
            "numbers in evaluation and once loaded. Remove it, and set agent.normalizer=running, "
            "whose statistics are saved with the policy."
        )


@dataclass
class Findings:
    """What probing found. `task.facts` is the description that training uses."""

    task: EnvTask
    options: Mapping[str, Any] | None
    """The env's reset options."""
    steps: list[EnvStep]
    """A few random steps of the env."""
    relabels: bool
    """Whether the env was probed for an agent that relabels goals."""
    notices: list[str] = field(default_factory=list)
    """What works but could be better, each with its fix."""
    wrong_rewards: str | None = None
    """Why relabelled rewards would differ from the env's own, if they would."""
    statistics: list[Statistics] = field(default_factory=list)
    is_closed: bool = False
    """Whether the env had to be closed, so that it can only score and no longer step."""

    @property
    def env(self) -> Env:
        return self.task.env

    @property
    def has_real_goals(self) -> bool:
        """Whether goals are real numbers, so that there are goals between any two."""
        return all(np.dtype(x.dtype).kind == "f" for x in self.task.contract.spec.goal.leaves)

    def examples(self) -> Batch:
        """The first lane of `steps` as rows, with goals in the env's own precision."""
        for step in self.steps:  # a later step may show an entry of info that all rows then need
            self.task.unscored(step)
        return concatenate([exact(self.task.unscored(step), step)[:1] for step in self.steps])

    def add(self, examples: Batch | None = None, **found: Any) -> EnvTask:
        """Build the task anew with more facts, and return it. Facts in the config always win."""
        old = self.task
        given = old.config.facts.model_dump(exclude_none=True)
        facts = TaskFacts(**dict(old.facts) | found | given)
        self.task = EnvTask(old.env, old.contract, old.config, facts, old.keys_read, examples)
        self.task.cannot_relabel = old.cannot_relabel or self.task.cannot_relabel
        return self.task


def validate(findings: Findings, normalizes: bool) -> None:
    """Refuse an env from which the agent would learn wrongly, and add notices for lesser traits."""
    task = findings.task
    for kept in findings.statistics:
        relabels_scaled = kept.scales and findings.relabels and task.uses_env_reward
        if kept.of == "observations" or relabels_scaled:
            raise InputError(str(kept))
        findings.notices.append(str(kept))
    if findings.wrong_rewards and task.config.strict:
        raise InputError(findings.wrong_rewards)
    if findings.wrong_rewards:
        findings.notices.append(findings.wrong_rewards)
    leaves = task.contract.spec.state.leaves + task.contract.spec.goal.leaves
    if not normalizes and any(leaf.precise and leaf.visible for leaf in leaves):
        findings.notices.append(
            "the observations need float64, and networks take float32, which may round small "
            "changes away. Set agent.normalizer=running, which centres them first."
        )
