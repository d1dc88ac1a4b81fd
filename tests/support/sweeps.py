"""The configs that a sweep would train."""

import functools

from hrl.presets import Presets
from hrl.study.plan import SweepSource, for_each


def configs_of(source, grid=(), variants=None, changes=(), task=None):
    tasks = {"task": task} if task else {}
    makers = SweepSource(source, list(changes)).variants(grid, variants, tasks, 1)
    return for_each("variant", {k: functools.partial(x, Presets()) for (k, _), x in makers.items()})
