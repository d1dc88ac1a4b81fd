"""Still pictures of goal space: where each skill goes, and what modules want to show."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from PIL.Image import Image

from hrl.agent.agent import Agent
from hrl.core.batch import Observation
from hrl.core.spaces import Array
from hrl.run.evaluation.episodes import repertoire
from hrl.run.evaluation.scoring import Evaluation
from hrl.run.video import drawing

SIZE = 480


def draw(
    agent: Agent, evaluation: Evaluation, task_options: Mapping[str, Any]
) -> Iterator[tuple[str, Image]]:
    walls = evaluation.walls[: None if agent.level.spec.goal.size else 0]
    if (link := agent.level.link) is not None and len(actions := repertoire(agent)):
        commands = link.command(Observation.zeros(link.spec, len(actions)), actions)
        names = [drawing.behaviour_name(link, command) for command in commands]
        paths = dict(zip(names, evaluation.tour(agent, task_options), strict=True))
        yield "skills", _chart(paths, walls, joined=True)
    for depth, each in enumerate(agent.levels()):
        for module in each.level.modules.values():
            if sets := module.picture():
                name = "below-" * depth + module.config.type_name
                shown = walls if each.level.drawn_space.draws_raw else walls[:0]
                yield name, _chart(sets, shown, joined=False)


def _chart(sets: Mapping[str, Array], walls: Array, joined: bool) -> Image:
    points = np.concatenate([x.reshape(-1, x.shape[-1]) for x in sets.values()])
    view = drawing.GoalSpace(points, walls, None, SIZE)
    return view.chart(sets, joined)
