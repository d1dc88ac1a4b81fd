"""The default goal space."""

from hrl.core.registry import register
from hrl.roles import GoalSpace


@register("coordinates")
class Coordinates(GoalSpace):
    """Measures Euclidean distance in the goals' own coordinates. It is the default goal space."""
