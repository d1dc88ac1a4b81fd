"""The default goal space."""

from hrl.core.registry import register
from hrl.roles import GoalSpace


@register("coordinates")
class Coordinates(GoalSpace):
    """Goals are their own coordinates, and distance is Euclid's. An empty slot means the same."""
