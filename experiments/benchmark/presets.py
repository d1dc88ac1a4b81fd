"""Checks that every preset trains on the device, and resumes exactly, with captured updates.

Each is made tiny as the tests make it, and has a process of its own, since an error in CUDA spoils
the process that meets it. On a GPU, the tests that need one run beside them.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import torch

from experiments import ROOT
from experiments.benchmark.contestant import environment
from experiments.benchmark.settings import Settings
from experiments.harness import Row
from hrl import presets
from hrl.capture.graphs import Graphs
from hrl.core import machine

MOST_AT_ONCE = 12
TESTS = ("capture/test_launches.py", "agent/test_devices.py", "envs/test_tensor_envs.py")
"""The tests of several updates in a launch, of TF32 and bf16, and of envs that use tensors."""


def check(preset: str, device: str) -> int:
    """Returns how many times a CUDA graph was launched. Exits with the cause of any fault."""
    from tests.support import tools
    from tests.test_presets import ENVS

    env, offline = ENVS.get(preset, tools.POINT), preset in tools.OFFLINE
    more = {"device": device} | ({"dataset": tools.recorded(env)} if offline else {})
    graph, update = torch.cuda.CUDAGraph, Graphs.update

    def checked(graphs: Graphs, batch: object) -> object:
        scalars = update(graphs, batch)
        if graphs.status.startswith("not compiled"):
            sys.exit(f"no graph: {graphs.status.partition('since ')[2]}")
        return scalars

    with (
        mock.patch.object(graph, "replay", autospec=True, side_effect=graph.replay) as launches,
        mock.patch.object(Graphs, "update", autospec=True, side_effect=checked) as recorded,
    ):
        if not tools.resumes_exactly(preset, env, *((40, 17) if offline else (300, 157)), **more):
            sys.exit("the resumed run differs from the whole one")
    if device != "cpu" and recorded.called and not launches.call_count:
        sys.exit("no CUDA graph was launched")
    return launches.call_count


def outcome(name: str, settings: Settings) -> Row:
    """Check one preset, or run the tests for this device in one file of `TESTS`."""
    (folder := settings.folder / "presets" / name).mkdir(parents=True)
    command, figure = [__name__, name, settings.device], "resumes exactly; launches of CUDA graphs"
    if name in TESTS:
        command = ["pytest", ROOT / "tests" / name, "-qk", settings.device, "--basetemp", "tmp"]
        figure = "passes; tests"
    try:
        done = subprocess.run(
            [sys.executable, "-m", *command], capture_output=True, text=True,
            env=environment(), cwd=folder, timeout=settings.seconds_left(),
        )  # fmt: skip
    except subprocess.TimeoutExpired:
        return {"what": f"presets: {name}", "failed": "out of time. Give it more --minutes."}
    count = re.search(r"^(\d+)( passed|$)", done.stdout, re.M)
    if done.returncode or count is None:
        (log := folder / "errors.txt").write_text(said := done.stdout + done.stderr)
        return {"what": f"presets: {name}", "failed": f"{said.strip()[-200:]} ({log})"}
    return {"what": f"presets: {name} {figure}", "median": int(count[1])}


def every_preset(name: str, settings: Settings) -> Iterator[Row]:
    names = ["planner"] if settings.quick else list(presets.files())
    names = [*TESTS, *names] if settings.device == "cuda" else names  # the longest first
    with ThreadPoolExecutor(min(machine.cores(), MOST_AT_ONCE)) as pool:
        yield from pool.map(outcome, names, [settings] * len(names))


if __name__ == "__main__":
    print(check(*sys.argv[1:]))
