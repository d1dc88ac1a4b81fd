"""Checks that every preset trains on the device, and resumes exactly, with captured updates.

Each is made tiny as the tests make it, and has a process of its own, since an error in CUDA spoils
the process that meets it.
"""

import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import torch

from experiments.benchmark.contestant import environment
from experiments.benchmark.settings import Settings
from experiments.harness import Row
from hrl import presets
from hrl.core import machine
from hrl.run.resolve import resolve

MOST_AT_ONCE = 12


def check(preset: str, device: str) -> int:
    """Returns how many times a CUDA graph was launched. Exits if the resumed run differs."""
    from tests.support import tools
    from tests.test_presets import ENVS

    env, offline = ENVS.get(preset, tools.POINT), preset in tools.OFFLINE
    more = {"device": device} | ({"dataset": tools.recorded(env)} if offline else {})
    level, path = resolve(preset).agent, "agent"
    while level is not None:
        more |= {f"{path}.graphs": True} if level.learner is not None else {}
        level, path = level.below, f"{path}.below"
    graph = torch.cuda.CUDAGraph
    with mock.patch.object(graph, "replay", autospec=True, side_effect=graph.replay) as launches:
        if not tools.resumes_exactly(preset, env, *((40, 17) if offline else (300, 157)), **more):
            sys.exit("the resumed run differs from the whole one")
    return launches.call_count


def outcome(preset: str, settings: Settings) -> Row:
    (folder := settings.folder / "presets" / preset).mkdir(parents=True)
    done = subprocess.run(
        [sys.executable, "-m", __name__, preset, settings.device],
        capture_output=True, text=True, env=environment(), cwd=folder,
        timeout=settings.seconds_left(),
    )  # fmt: skip
    if done.returncode:
        (log := folder / "errors.txt").write_text(done.stderr)
        return {"what": f"presets: {preset}", "failed": f"{done.stderr.strip()[-200:]} ({log})"}
    what = f"presets: {preset} resumes exactly; launches of CUDA graphs"
    return {"what": what, "median": int(done.stdout.split()[-1])}


def every_preset(name: str, settings: Settings) -> Iterator[Row]:
    names = ["planner"] if settings.quick else list(presets.files())
    with ThreadPoolExecutor(min(machine.cores(), MOST_AT_ONCE)) as pool:
        yield from pool.map(outcome, names, [settings] * len(names))


if __name__ == "__main__":
    print(check(*sys.argv[1:]))
