"""The roles that modules fill. A module may fill several."""

from hrl.roles.acting import Density as Density
from hrl.roles.acting import Evaluator as Evaluator
from hrl.roles.acting import Explorer as Explorer
from hrl.roles.acting import GoalSelector as GoalSelector
from hrl.roles.acting import Phase as Phase
from hrl.roles.acting import Policy as Policy
from hrl.roles.experience import Normalizer as Normalizer
from hrl.roles.experience import Observer as Observer
from hrl.roles.experience import Prioritizer as Prioritizer
from hrl.roles.experience import Relabeler as Relabeler
from hrl.roles.experience import Source as Source
from hrl.roles.experience import Stage as Stage
from hrl.roles.experience import Transform as Transform
from hrl.roles.goal_space import GoalSpace as GoalSpace
from hrl.roles.learning import Learner as Learner
from hrl.roles.learning import LossTerm as LossTerm
from hrl.roles.learning import Valuer as Valuer
from hrl.roles.link import Link as Link
from hrl.roles.link import Terminator as Terminator
from hrl.roles.optimizing import Optimizer as Optimizer
from hrl.roles.optimizing import StepHook as StepHook
from hrl.roles.task import Task as Task

ROLES = (
    Policy, Learner, Explorer, Normalizer, Relabeler, Stage, LossTerm, Link, Observer, Valuer,
    Terminator, Phase, Evaluator, GoalSelector, Density, Prioritizer, Transform, Source,
    GoalSpace, Optimizer, StepHook,
)  # fmt: skip
