"""hrl with `precision=tf32`."""

from experiments.benchmark.libraries import hrl


class Work(hrl.Work):
    overrides = (("precision", "tf32"),)
