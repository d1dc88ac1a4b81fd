"""Still pictures: the path of each skill, and whatever modules return from `picture`."""

import io
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import PIL.Image
from PIL.Image import Image

from hrl.agent.agent import Agent
from hrl.core.batch import Observation
from hrl.core.module import Module
from hrl.core.spaces import Array
from hrl.evaluation.episodes import repertoire
from hrl.evaluation.scoring import Evaluation
from hrl.tools.video import drawing

SIZE = 480


def draw(
    agent: Agent, evaluation: Evaluation, task_options: Mapping[str, Any]
) -> Iterator[tuple[str, Image]]:
    walls = evaluation.walls[: None if agent.level.spec.goal.size else 0]
    if (link := agent.level.link) is not None and len(actions := repertoire(agent)):
        commands = link.command(Observation.zeros(link.spec, len(actions)), actions)
        names = [drawing.behaviour_name(link, command) for command in commands]
        paths = dict(zip(names, evaluation.skill_paths(agent, task_options), strict=True))
        yield "skills", _chart(paths, walls, joined=True)
    for depth, each in enumerate(agent.levels()):
        for module in each.level.modules.values():
            shown = walls if each.level.drawn_space.draws_raw else walls[:0]
            for name, picture in _of_module(module, shown):
                yield "below-" * depth + name, picture


def as_image(value: Any) -> Image | None:
    """Convert a PIL image, a Matplotlib figure or a uint8 array to RGB, or return None."""
    if isinstance(value, np.ndarray):
        has_colours = value.ndim == 3 and value.shape[1] != 2 and value.shape[2] in (3, 4)
        value = PIL.Image.fromarray(value) if has_colours and value.dtype == np.uint8 else None
    elif hasattr(value, "savefig"):
        value.savefig(buffer := io.BytesIO(), format="png", pil_kwargs={"compress_level": 0})
        if pyplot := sys.modules.get("matplotlib.pyplot"):  # which would keep every figure
            pyplot.close(value)
        value = PIL.Image.open(buffer)
    if not isinstance(value, Image):
        return None
    paper = PIL.Image.new("RGBA", value.size, "white")
    return PIL.Image.alpha_composite(paper, value.convert("RGBA")).convert("RGB")


def _of_module(module: Module, walls: Array) -> Iterator[tuple[str, Image]]:
    given, name, sets = module.picture(), module.config.type_name, {}
    named = given if isinstance(given, Mapping) else {} if given is None else {None: given}
    for key, value in named.items():
        if (image := as_image(value)) is not None:
            yield name if key is None else f"{name}-{key}", image
        elif key is not None and _are_points(value):
            sets[key] = value
        else:
            what = (
                f"{value.dtype} {value.shape}" if hasattr(value, "shape") else type(value).__name__
            )
            raise module.refuse(
                f"gave {what} from `picture`. Give a Matplotlib figure, a PIL image, a uint8 array "
                "[height, width, 3], or a dict of those or of points [N, size]."
            )
    if sets:
        yield name, _chart(sets, walls, joined=False)


def _are_points(value: Any) -> bool:
    """Whether `value` holds points [N, size] or lines [N, 2, size], and is not an image."""
    shape: Any = getattr(value, "shape", ())
    return len(shape) == 2 or (len(shape) == 3 and (shape[1] == 2 or shape[2] not in (3, 4)))


def _chart(sets: Mapping[str, Array], walls: Array, joined: bool) -> Image:
    points = np.concatenate([x.reshape(-1, x.shape[-1]) for x in sets.values()])
    view = drawing.GoalMap(points, walls, None, SIZE)
    return view.chart(sets, joined)
