"""A planner that keeps a separate map for each phase of a task, such as before and after a push.

The maps lie side by side along x, so that `planner` sees one plane and needs few changes.
"""

import dataclasses

import numpy as np

import hrl


def stumbled(step: hrl.Step):
    """A failure on AntFall: the torso tilts by over 40 degrees, or has sunk below the platform."""
    height, _, x, y = np.moveaxis(step.next_observation["observation"][..., 2:6], -1, 0)
    return (1 - 2 * (x * x + y * y) < np.cos(np.radians(40))) | (height < 4)


@hrl.register("phase-planner")
class PhasePlanner(hrl.modules.Planner):
    """Tells apart visits to one place by which of some observation entries exceed a threshold.

    The planner finds out for itself where phases change, and in which one the goal can be reached.
    """

    class Config(hrl.modules.Planner.Config):
        entries: tuple[int, ...]
        """The entries of the observation that define the phase."""
        threshold: float = 0.1
        """An entry counts as changed if it is farther than this from 0."""
        width: float = 100.0
        """The distance between maps. It must be over twice the greatest |x|."""
        caution: float = 4.0
        """The weight of the risk that a move changes the phase in another way than planned."""

    def setup(self):
        super().setup()
        if not all(0 <= x < self.spec.state.size for x in self.config.entries):
            raise self.refuse(f"has `entries` beyond the observation's {self.spec.state.size}.")

    def phase(self, points):
        return np.round(points[:, 0] / self.config.width).astype(int)

    def moved(self, points, phase):
        """The same places, [N, 2], on the maps of these phases."""
        shift = np.outer(phase - self.phase(points), [self.config.width, 0])
        return (points + shift).astype(points.dtype)

    def ahead(self, target, position):
        """A target in an earlier phase is sought in the present one."""
        return self.moved(target, np.maximum(self.phase(position), self.phase(target)))

    def on_map(self, observation):
        changed = abs(observation.state[:, self.config.entries]) > self.config.threshold
        phase = changed @ 2 ** np.arange(changed.shape[1])
        return observation.replace(achieved_goal=self.moved(observation.achieved_goal, phase))

    def act(self, moment, carry):
        seen = self.on_map(moment.observation)
        return super().act(dataclasses.replace(moment, observation=seen), carry)

    def observe(self, batch):
        start, end = self.on_map(batch.observation), self.on_map(batch.next_observation)
        super().observe(batch.replace(observation=start, next_observation=end))

    def route(self, observation, goal):
        position = self.on_map(observation).achieved_goal
        path = self.planned_path(position, self.ahead(self.final_subgoal(position, goal), position))
        return None if path is None else self.moved(path, 0)

    def final_subgoal(self, position, goal):
        """The goal in the phase that has come nearest to it, if that was near enough to count."""
        phase, marks = self.phase(position), self.graph.goals
        if len(marks):
            nearest, gap = self.space.nearest(goal, self.moved(marks, 0))
            phase = np.where(gap < self.task.radius, self.phase(marks)[nearest], phase)
        return self.moved(goal, phase)

    def follow(self, position, target, plan):
        subgoal, extras = super().follow(position, self.ahead(target, position), plan)
        return self.moved(subgoal, self.phase(position)), extras

    def draw_frontier(self, position, visits):
        """Every phase gets the same share of exploration, however large its map is."""
        phase = self.phase(self.graph.goals)
        total = 1 / (visits + 1.0) ** 2 @ (phase[:, None] == phase)
        return super().draw_frontier(position, (visits + 1) * np.sqrt(total) - 1)

    def replan(self):
        """A change of phase is one-way, and a move is risky where the phase may change wrongly."""
        super().replan()
        graph, marks = self.graph, self.landmarks
        (a, b), phase, places = graph.edges, self.phase(graph.goals), self.moved(graph.goals, 0)
        gaps, is_in = marks.gaps(), np.eye(phase.max() + 1)[phase]
        length = graph.length * (self.space.between(places[a], places[b]) + 1e-3) / gaps[a, b]
        # The moves from around each landmark into each phase, [landmarks, phases].
        moves = (gaps <= 2.5 * marks.spacing) @ (marks.travelled * (gaps > 0) @ is_in)
        rivals = moves.sum(1)[a] - (phase[a] != phase[b]) * moves[a, phase[a]]
        chance = (
            np.exp(-graph.risk) * ((moves[a, phase[b]] + 1) / (rivals + 1)) ** self.config.caution
        )
        kept = (phase[a] == phase[b]) | (marks.travelled[a, b] > 0)
        graph.join(graph.edges[:, kept], length[kept], chance[kept], graph.penalty)
