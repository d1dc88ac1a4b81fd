"""Maps of goal space, which show a level's value and action for each goal."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hrl.agent.agent import Agent
from hrl.core.batch import Observation
from hrl.core.spaces import Array
from hrl.modules.events.link import EventLink
from hrl.roles import Link
from hrl.tools.diagnostics import experience, probes
from hrl.tools.diagnostics.measure import sample_rows

STATES, CELLS, ARROWS = 1024, 32, 13
"""The stored states to show, and the number of cells and arrows along each side of a map."""
PANEL = (4.2, 3.9)
MARK: dict[str, Any] = {"color": "crimson", "edgecolors": "white", "zorder": 4, "clip_on": False}


def draw(top: Agent, walls: Array, step: int) -> list[tuple[str, Figure]]:
    """A named figure for each level whose goals have two or more float entries.

    A level that commands events has none, since each cell would need a search of its own.
    """
    with probes.undisturbed(top):
        return [*_figures(top, walls, step)]


def _figures(top: Agent, walls: Array, step: int) -> Iterator[tuple[str, Figure]]:
    for depth, agent in enumerate(top.levels()):
        level, goals = agent.level, agent.level.spec.goal
        is_real = goals.is_plain and all("float" in leaf.dtype for leaf in goals.leaves)
        fits = is_real and goals.size > 1 and experience.has_state_goals(agent)
        fits = fits and not isinstance(level.link, EventLink)
        count = STATES // (8 if level.features.has_images else 1)
        if fits and len(rows := sample_rows(agent, count)):
            if depth and not getattr(level.task, "in_goal_space", False):
                walls = walls[:0]
            figure = _Map(agent, rows, walls if goals.size == 2 else walls[:0]).figure()
            figure.suptitle(f"{level.path} at step {step:,}")
            yield "below-" * depth + "map", figure


class _Map:
    """Varies the two goal entries that vary most in replay, and keeps the others fixed."""

    def __init__(self, agent: Agent, rows: Array, walls: Array) -> None:
        replay = agent.level.replay
        assert replay is not None
        self._agent, self._walls, self._states = agent, walls, replay.observation(rows)
        goals, achieved = replay.read("goal", rows), self._states.achieved_goal
        points = np.concatenate([goals, achieved])
        self._axes = np.sort(np.argsort(-points.std(0), kind="stable")[:2])
        shown = np.concatenate([points[:, self._axes], walls.reshape(-1, 2)])
        margin = 0.03 * (np.ptp(shown, axis=0).max() or 1.0)
        self._low, self._high = shown.min(0) - margin, shown.max(0) + margin
        # The most central state and goal, so that there is something to see on every side.
        self._state = self._states[[_central(achieved)]]
        self._goal = goals[_central(goals)]

    def figure(self) -> Figure:
        panels = [self._actions]
        if probes.has_values(self._agent):
            panels = [self._goal_values, self._actions, self._state_values]
        figure = Figure((PANEL[0] * len(panels), PANEL[1]), layout="constrained")
        for index, panel in enumerate(panels, 1):
            panel(axes := figure.add_subplot(1, len(panels), index))
            corners = self._walls[:, [[0, 0], [1, 0], [1, 1], [0, 1]], [0, 1]]
            axes.add_collection(PolyCollection(list(corners), color="0.45", zorder=3))
            (left, bottom), (right, top) = self._low, self._high
            axes.set(xlim=(left, right), ylim=(bottom, top))
            axes.set(xlabel=f"goal[{self._axes[0]}]", ylabel=f"goal[{self._axes[1]}]")
            is_squarish = 1 / 3 < (right - left) / (top - bottom) < 3
            axes.set_aspect("equal" if is_squarish else (right - left) / (top - bottom))
            axes.title.set_fontsize(10)
        return figure

    def _grid(self, side: int) -> tuple[Observation, Array, Array]:
        """One state repeated, a goal for each cell, and the cells' centres, [2, side, side]."""
        ticks = self._low + (np.arange(side)[:, None] + 0.5) / side * (self._high - self._low)
        centres = np.stack(np.meshgrid(*ticks.T))
        state = self._state[np.zeros(side * side, int)]
        goals = state.achieved_goal.copy()
        goals[:, self._axes] = centres.reshape(2, -1).T
        return state, goals, centres

    def _goal_values(self, axes: Any) -> None:
        state, goals, centres = self._grid(CELLS)
        value = probes.values(self._agent, state, goals).reshape(CELLS, CELLS)
        axes.figure.colorbar(axes.pcolormesh(*centres, value), ax=axes)
        self._mark_state(axes, "Value of each goal")

    def _actions(self, axes: Any) -> None:
        level = self._agent.level
        has_choices = level.spec.actions.options > 0
        state, goals, centres = self._grid(CELLS if has_choices else ARROWS)
        action, command = probes.decide(self._agent, state, goals)
        action = level.spec.actions.separate(action)[0] if has_choices else action
        action, link = action.reshape(len(goals), -1), level.link
        if isinstance(link, Link) and link.in_goal_space and command is not None:
            offsets = (command - state.achieved_goal)[:, self._axes]
            title = "Subgoal offset for each goal"
            axes.quiver(*centres, *offsets.T, angles="xy", pivot="middle", **_scale(offsets))
        elif has_choices or action.shape[1] == 1:
            title, shown = "Action for each goal", action[:, 0].reshape(centres.shape[1:])
            count = (level.spec.actions.parts or [level.spec.actions.size])[0]
            style: dict[str, Any] = {"cmap": "coolwarm", "vmin": -1, "vmax": 1}
            if has_choices:
                colours = colormaps["turbo"].resampled(count)
                style = {"cmap": colours, "vmin": -0.5, "vmax": count - 0.5}
            bar = axes.figure.colorbar(axes.pcolormesh(*centres, shown, **style), ax=axes)
            bar.locator = MaxNLocator(integer=True)
        else:
            first, second = self._axes if self._axes[1] < action.shape[1] else (0, 1)
            title, arrows = f"Action [{first}, {second}] for each goal", action[:, [first, second]]
            axes.quiver(*centres, *arrows.T, pivot="middle", **_scale(np.ones((1, 2))))
        self._mark_state(axes, title)

    def _state_values(self, axes: Any) -> None:
        goals = np.tile(self._goal, (len(self._states), 1))
        value = probes.values(self._agent, self._states, goals)
        dots = axes.scatter(*self._states.achieved_goal[:, self._axes].T, s=12, c=value)
        axes.figure.colorbar(dots, ax=axes)
        axes.scatter(*self._goal[self._axes], s=200, marker="*", **MARK)
        axes.set_title("Value of stored states, for the star")

    def _mark_state(self, axes: Any, title: str) -> None:
        axes.scatter(*self._state.achieved_goal[0, self._axes], s=70, **MARK)
        axes.set_title(f"{title}, from the dot")


def _central(points: Array) -> int:
    return int(np.abs(points - np.median(points, axis=0)).sum(1).argmin())


def _scale(arrows: Array) -> dict[str, Any]:
    """Arguments for `quiver` that make the longest of these arrows span one cell."""
    longest = float(np.linalg.norm(arrows, axis=1).max()) or 1.0
    return {"scale": longest * ARROWS, "scale_units": "width", "width": 0.006}
