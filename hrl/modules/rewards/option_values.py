"""Temporally abstract values, as in OTA (arXiv 2505.12737)."""

from hrl.core.arrays import takes_tensors
from hrl.core.batch import Batch
from hrl.core.config import ModuleConfig
from hrl.core.limits import Span
from hrl.core.registry import register
from hrl.data.replay import Replay
from hrl.data.transitions import Transitions
from hrl.roles import Learner, Link, Relabeler, Source, Stage, Task


@register("option-values")
class OptionValues(Stage):
    """Treats `steps` stored steps as one step of the value function (OTA, arXiv 2505.12737).

    A transition bootstraps from `steps` steps later, or from where it reaches its goal or its
    episode ends if that is sooner. It is discounted once and gets only the last step's reward, so
    it suits rewards that say whether a goal is reached. Distant goals then keep distinct values.
    Unlike in the paper, `hiql` trains both of its actors on this one value.
    """

    unsaved = ("_transitions", "_relabels")

    class Config(ModuleConfig):
        steps: Span = 5
        """The number of this level's decisions in an option."""

    config: Config

    def setup(self) -> None:
        learner: Learner = self.need(Learner)
        task: Task = self.need(Task)
        request = learner.request
        if not self.path.endswith(".stages.0"):
            raise self.refuse("replaces the rewards of earlier stages. Put it first in `stages`.")
        if request.n_step > 1:
            raise self.refuse(f"takes the place of n-step returns. Set {learner.path}.n_step=1.")
        if request.rollout or request.windows is not None or self.find(Source):
            raise self.refuse(
                "needs single transitions: no rollouts, sequences or `sources`. Remove it."
            )
        self._relabels, self._learner = bool(self.find(Relabeler)), learner
        holds_goal = self._relabels or isinstance(task, Link)
        self._transitions = Transitions(self.need(Replay), task, holds_goal)

    @takes_tensors
    def process(self, batch: Batch) -> Batch:
        reader, goals = self._transitions, batch.goal if self._relabels else None
        gamma = self._learner.request.gamma
        lengths = reader.n_step(batch.rows, goals, gamma, self.config.steps)[1]
        last = reader.single(reader.replay.shift(batch.rows, lengths - 1), goals, gamma)
        outcome = "reward discount next_observation next_goal failed terminated cut"
        return batch.replace(**{name: getattr(last, name) for name in outcome.split()})
