"""hrl with 8 envs, and the same number of updates for each step."""

from experiments.benchmark.cases import ENVS
from experiments.benchmark.libraries import hrl


class Work(hrl.Work):
    overrides = (("num_envs", ENVS),)
