"""What users wait for, on a small and on a large input. A command is timed from start to end."""

import functools
import itertools
import json
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch

import hrl
from experiments.benchmark.cases import PUSH
from experiments.benchmark.contestant import environment
from experiments.benchmark.settings import Settings
from experiments.clock import seconds, spread
from experiments.harness import Row
from experiments.timing.loading import made_up
from hrl.config.resolve import resolve
from hrl.core.batch import Observation
from hrl.envs.make import make_env
from hrl.training.step import Training

QUIET = "--wandb off eval.every=0 video.every=0"
_NUMBERS = itertools.count()


def command(settings: Settings, line: str, cores: int = 0) -> Callable[[], object]:
    """A function that runs `hrl LINE`. NEW in the line becomes a new name each time."""
    prefix = ["taskset", "-c", str(settings.cores()[0])] if cores == 1 else []
    prefix += [sys.executable, "-m", "hrl"]
    return lambda: subprocess.run(
        [*prefix, *line.replace("NEW", f"new-{next(_NUMBERS)}").split()],
        env=environment(), cwd=settings.folder, check=True, capture_output=True,
        timeout=settings.seconds_left(),
    )  # fmt: skip


def trained(settings: Settings) -> Path:
    """A short run of `her` on FetchPush, which is made once."""
    command(settings, f"train her --env {PUSH} --steps 1100 --out push {QUIET}")()
    return settings.folder / "push"


def fake_runs(folder: Path, count: int) -> str:
    """Finished runs of 5 seeds for each of up to 10 tasks and 10 variants, with 100 evaluations."""
    rng = np.random.default_rng(0)
    for n in range(count):
        run = folder / f"runs-{count}/task-{n // 5 % 10}/variant-{n // 50}-s{n % 5}"
        run.mkdir(parents=True)
        config = f"env: Task{n // 5 % 10}-v0\nseed: {n % 5}\nsteps: 100\nnum_envs: {1 + n // 50}\n"
        (run / "config.yaml").write_text(config)
        (run / "run.json").write_text(json.dumps({"format": 2, "status": "done", "step": 100}))
        scores = np.minimum(rng.random(100).cumsum() / 40, 1).tolist()
        rows = [
            {"step": i, "time": i, "eval/success": x, "eval/return": -x}
            for i, x in enumerate(scores, 1)
        ]
        (run / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return f"runs-{count}"


def rebuild(landmarks: int) -> Callable[[], object]:
    """A planner's rebuild of its graph, after a sweep over a square of this many landmarks."""
    settings = {"agent.policy.max_landmarks": 10_000, "num_envs": 1}
    planner = Training(resolve("planner", settings, env="hrl/WallMaze-v0")).agent.level.policy
    side = round(landmarks**0.5)
    places = np.float32([*itertools.product(range(side), repeat=2)])
    seen = Observation.zeros(planner.spec, len(places)).replace(achieved_goal=places)
    for start, end in ((seen[:-1], seen[1:]), (seen[:-side], seen[side:])):
        planner.landmarks.walk(start, end, 0.5)
    return planner.replan


def waits(name: str, settings: Settings) -> Iterator[Row]:
    folder, run = settings.folder, functools.partial(command, settings)
    trained(settings)

    def offline(episodes: int) -> Callable[[], object]:
        hrl.save_dataset(made_up(PUSH, episodes)[0], folder / f"{episodes}.h5")
        return run(f"train gcbc --env {PUSH} --steps 1 --out NEW {QUIET} dataset={episodes}.h5")

    def images(pixels: int) -> Callable[[], object]:
        env = f"--env hrl/ImageMaze-v0 env_kwargs.pixels={pixels} agent.capacity=2000"
        return run(f"train sac {env} --steps 1050 --out NEW {QUIET}")

    cases: dict[str, tuple[Callable[[int], Callable[[], object]], int, int]] = {
        "`hrl train her` for 20 steps, with {:,} Fetch env(s)": (
            lambda n: run(f"train her --env {PUSH} --steps 20 --out NEW {QUIET} num_envs={n}"),
            1, 20,
        ),
        "`hrl eval` of {:,} Fetch episodes": (lambda n: run(f"eval push --episodes {n}"), 10, 500),
        "`hrl video` of {:,} Fetch episode(s)": (
            lambda n: run(f"video push --episodes {n} --out NEW.mp4"), 1, 8,
        ),
        "`hrl train` for one update on {:,},000 steps of data": (offline, 10, 1000),
        "`hrl data make` of {:,} cube episode(s)": (
            lambda n: run(f"data make cube-single-play-v0 --episodes {n} --out NEW.npz"), 1, 10,
        ),
        "a planner's rebuild with {:,} landmarks": (rebuild, 400, 4900),
        "`hrl report` of {:,} runs": (
            lambda n: run(f"report {fake_runs(folder, n)} --out NEW"), 5, 500,
        ),
        "`hrl train sac` for 50 updates on images, at {} pixels a cell": (images, 3, 14),
    }  # fmt: skip
    for what, (prepare, *sizes) in cases.items():
        for size in sizes[:1] if settings.quick else sizes:
            work = prepare(size)
            times = [seconds(work, 1) for _ in range(min(settings.turns, 2))]
            yield spread(f"{name}: seconds for {what.format(size)}", times)
            for path in folder.glob("new-*/"):
                shutil.rmtree(path)


def policy_calls(name: str, settings: Settings) -> Iterator[Row]:
    """`load_policy` beside ONNX Runtime on the exported file, each on one thread."""
    import onnxruntime

    torch.set_num_threads(1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        hrl.export(run := trained(settings), run / "p.onnx"), options
    )
    seen = make_env(PUSH).reset(seed=0)[0]
    for count, calls in ((1, 5000), (1000, 50)):
        batch = {key: np.stack([x] * count) for key, x in seen.items()}
        ours = functools.partial(hrl.load_policy(run), seen if count == 1 else batch)
        theirs = functools.partial(session.run, None, batch)
        ours(), theirs()
        turns = [[seconds(x, calls) / calls for x in (ours, theirs)] for _ in range(settings.turns)]
        what = f"a batch of {count:,}" if count > 1 else "one observation"
        yield spread(f"{name}: microseconds for {what}", [1e6 * x for x, _ in turns])
        yield spread(f"{name}: time for {what} over ONNX Runtime's", [x / y for x, y in turns])


def two_cores(name: str, settings: Settings) -> Iterator[Row]:
    """Whole commands with default settings, so with W&B offline, evaluations and a video."""
    line = f"train her --env {PUSH} --steps {20 if settings.quick else 20_000} --out NEW"
    turns = [
        [seconds(command(settings, line, cores), 1) for cores in (1, 0)]
        for _ in range(min(settings.turns, 2))
    ]
    yield spread(f"{name}: seconds for 20,000 steps of `her` on all cores", [x for _, x in turns])
    yield spread(f"{name}: its speed over that on one core", [one / every for one, every in turns])
