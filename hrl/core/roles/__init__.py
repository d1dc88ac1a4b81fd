"""The roles that modules fill. A module may fill several."""

from hrl.core.roles.acting import Density as Density
from hrl.core.roles.acting import Evaluator as Evaluator
from hrl.core.roles.acting import Explorer as Explorer
from hrl.core.roles.acting import GoalSelector as GoalSelector
from hrl.core.roles.acting import Phase as Phase
from hrl.core.roles.acting import Policy as Policy
from hrl.core.roles.experience import Normalizer as Normalizer
from hrl.core.roles.experience import Observer as Observer
from hrl.core.roles.experience import Prioritizer as Prioritizer
from hrl.core.roles.experience import Relabeler as Relabeler
from hrl.core.roles.experience import Source as Source
from hrl.core.roles.experience import Stage as Stage
from hrl.core.roles.experience import Transform as Transform
from hrl.core.roles.goal_space import GoalSpace as GoalSpace
from hrl.core.roles.learning import Learner as Learner
from hrl.core.roles.learning import LossTerm as LossTerm
from hrl.core.roles.learning import Update as Update
from hrl.core.roles.learning import Valuer as Valuer
from hrl.core.roles.link import Link as Link
from hrl.core.roles.link import Terminator as Terminator
from hrl.core.roles.task import Task as Task

ROLES = (
    Policy, Learner, Explorer, Normalizer, Relabeler, Stage, LossTerm, Link, Observer, Valuer,
    Terminator, Phase, Evaluator, GoalSelector, Density, Prioritizer, Transform, Source,
    GoalSpace,
)  # fmt: skip
