"""Times hrl against other libraries and lower bounds. It needs an idle Linux machine.

On a CPU each contestant has one core. With `--device cuda` every preset is checked too. Figures
are saved as they come, and all that are on record for this hardware are printed at the end.
"""

import argparse
import importlib.util
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import torch

from experiments import RESULTS
from experiments.benchmark import tables
from experiments.benchmark.cases import CASES
from experiments.benchmark.ogbench import beside_ogbench
from experiments.benchmark.presets import every_preset
from experiments.benchmark.race import PEERS, race
from experiments.benchmark.sampling import sampling
from experiments.benchmark.settings import Settings
from experiments.benchmark.startup import short_runs, startup
from experiments.benchmark.waits import policy_calls, two_cores, waits
from experiments.harness import Row, parser_for
from hrl.store.record import git_commit, versions

ROWS = dict.fromkeys(CASES, race) | {
    "startup": startup, "short": short_runs, "sampling": sampling, "presets": every_preset,
    "hiql-large": beside_ogbench, "policy": policy_calls, "cores": two_cores, "waits": waits,
}  # fmt: skip
USUAL = {
    "cpu": [row for row in ROWS if row not in ("hiql-large", "presets")],
    "cuda": ["hiql-large", "sac-her", "presets", "ddpg-her", "her", "ppo", "dqn"],
}
ALONE = ("rltools", "sbx")
"""The peers that have an extra of their own."""
CPU_ONLY = ("rltools", "tianshou")
TURNS, MINUTES = {"cpu": 5, "cuda": 3}, {"cpu": 40, "cuda": 7.5}


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = parser_for("experiments.benchmark", __doc__)
    parser.add_argument("--device", choices=USUAL, default="cpu")
    parser.add_argument("--rows", nargs="+", choices=ROWS, help=f"by default {USUAL}")
    parser.add_argument("--peers", nargs="*", choices=PEERS, help="by default all installed ones")
    parser.add_argument("--turns", type=int, help=f"by default {TURNS}")
    parser.add_argument("--minutes", type=float, help=f"when to give up; by default {MINUTES}")
    args = parser.parse_args(argv)
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA device. Leave --device out.")
    if args.turns is not None and args.turns < 1:
        parser.error("--turns must be 1 or more.")
    installed = [peer for peer in PEERS if importlib.util.find_spec(peer)]
    if args.peers is None:
        args.peers = [x for x in installed if args.device == "cpu" or x not in CPU_ONLY]
    for peer in set(args.peers) - set(installed):
        parser.error(f"{peer} is missing: pip install '.[{peer if peer in ALONE else 'peers'}]'")
    return args


def hardware(device: str) -> str:
    """Virtual machines hide much of a CPU's name, so its family and model are given too."""
    cpu = dict(re.findall(r"^(.+?)\t*: (.*)$", Path("/proc/cpuinfo").read_text(), re.M))
    name = f"{cpu.get('model name')} (family {cpu.get('cpu family')}, model {cpu.get('model')})"
    return f"{torch.cuda.get_device_name()} beside {name}" if device == "cuda" else name


def main(argv: list[str] | None = None) -> None:
    args = parse(argv)
    folder = (args.runs / f"{'quick-' * args.quick}benchmark").absolute()
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    deadline = time.monotonic() + 60 * (args.minutes or MINUTES[args.device])
    turns = args.turns or (1 if args.quick else TURNS[args.device])
    settings = Settings(args.device, args.peers, turns, args.quick, folder, deadline)
    table = (folder if args.quick else RESULTS / "benchmark") / f"{args.device}.csv"
    made_by = {"hardware": hardware(args.device), "commit": git_commit(), "turns": turns}
    made_by["torch"] = versions()["torch"]
    failures = []

    def report(row: Row) -> None:
        said = f"FAILED: {row['failed']}" if "failed" in row else tables.cell(row)
        print(f"{row['what']}: {said}", file=sys.stderr, flush=True)
        if "failed" in row:
            failures.append(row["what"])
        else:
            tables.record(table, row | made_by)

    for name in args.rows or USUAL[args.device]:
        try:
            for row in ROWS[name](name, settings):
                report(row)
        except subprocess.TimeoutExpired:
            report({"what": name, "failed": "out of time. Give it more --minutes."})
        except subprocess.CalledProcessError as error:
            report({"what": name, "failed": error})
    here = [row for row in tables.read(table) if row["hardware"] == made_by["hardware"]]
    print(f"On {made_by['hardware']}:\n\n{tables.markdown(here)}", end="")
    if failures:
        sys.exit(f"failed: {', '.join(failures)}")


if __name__ == "__main__":
    main()
