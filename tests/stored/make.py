"""Makes an archive of what one release stores: runs, a sweep, a search and datasets.

Check out the release beside this tree, and give its path. Never replace an existing archive.

    PYTHONPATH=../release python tests/stored/make.py release-COMMIT [PRESET ...]

`calls.json` in the archive has the arguments that made each folder, so that tests can repeat them.
"""

import contextlib
import inspect
import json
import os
import platform
import shutil
import signal
import sys
import tempfile
import threading
from pathlib import Path

import hrl
from hrl import presets
from hrl.data.formats import FORMATS
from hrl.envs.make import make_env
from tests.support.tools import OFFLINE, recorded, small, wait_until

MAZE, BITS = "hrl/WallMaze-v0", "hrl/BitFlip-v0"
ENVS = dict.fromkeys(("dqn", "acer", "discrete-bcq"), "CartPole-v1")
ENVS |= {"dqn-her": BITS, "mlsh": "hrl/MovementBandits-v0", "iqn": "hrl/Catch-v0"}
ENVS |= {"drqn": "hrl/Recall-v0"}
MORE = {"play": {"agent.learner.actor.hidden": [16]}}
FINISHED = ("omega", "hiro", "planner", "gciql")
"""The presets that get a finished run too, besides an interrupted one."""
QUICK = {"num_envs": 2, "video.every": 0, "eval.episodes": 2, "eval.max_steps": 5}
OWN_MODULE = """
import hrl


@hrl.register("stored-visits")
class Visits(hrl.Observer):
    state_version = 2

    def setup(self):
        self.steps = 0

    def observe(self, batch):
        self.steps += len(batch)
"""


def first_actions(run, env):
    policy, made = hrl.load_policy(run), make_env(env)
    return [policy(made.reset(seed=seed)[0]).tolist() for seed in range(3)]


def interrupt(*_):
    os.kill(os.getpid(), signal.SIGTERM)


def store_run(out, preset, until=None, **more):
    """A run of 80 steps. `until` is called at its first evaluation, which is at step 60."""
    env = ENVS.get(preset, MAZE)
    overrides = small(preset) | QUICK | MORE.get(preset, {}) | more
    overrides |= {"eval.every": 60, "checkpoint.every": 1000 if until is interrupt else 50}
    if preset in OFFLINE:
        overrides["dataset"] = recorded(env, f"{env.rpartition('/')[2]}.h5", 2)
    call = {"source": preset, "env": env, "steps": 80, "wandb": "off", "overrides": overrides}
    with contextlib.suppress(hrl.Stopped):
        hrl.train(**call, out=out, until=until, quiet=True)
    return {out: {"train": call, "actions": first_actions(out, env)}}


def store_killed_run(preset):
    """A folder as a kill leaves it: still `running`, and with metrics past its checkpoint."""

    def copy(rows):
        if not Path("killed").exists():
            shutil.copytree("original", "killed")

    call = store_run("original", preset, copy)["original"]["train"]
    shutil.rmtree("original")
    return {"killed": {"train": call, "actions": first_actions("killed", call["env"])}}


def store_studies():
    """A sweep with a finished, an interrupted and a waiting run, and a finished search."""
    overrides = small("omega") | QUICK | {"checkpoint.every": 50}
    common = {"source": "omega", "env": MAZE, "wandb": "off", "overrides": overrides}
    calls = {"sweep": common | {"seeds": "0-2", "steps": 400, "options": {"cores": 1}}}

    def stop_the_second_run():
        wait_until(lambda: any(Path("sweep").glob("*/seed-1/checkpoints/0*")))
        interrupt()

    threading.Thread(target=stop_the_second_run).start()
    with contextlib.suppress(hrl.Stopped):
        hrl.sweep(**calls["sweep"], out="sweep")
    if "search" in inspect.signature(hrl.sweep).parameters:
        calls["search"] = common | {"search": ["agent.learner.lr=1e-4:1e-2:log"], "seeds": 0}
        calls["search"] |= {"steps": 40, "trials": 2, "finalists": 1, "confirm": 1}
        hrl.sweep(**calls["search"], out="search")
    return {out: {"sweep": call} for out, call in calls.items()}


def forget_this_machine():
    for path in [*Path().rglob("*.log"), *Path().rglob("*.pyc")]:
        path.unlink()
    for path in Path().rglob("run.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"host": "", "command": []}))
    for path in [*Path().rglob("*.json"), *Path().rglob("*.yaml")]:
        path.write_text(path.read_text().replace(str(Path.cwd()), "/stored"))
    for path in filter(Path.is_file, Path().rglob("*")):
        for private in (str(Path.cwd()), str(Path(hrl.__file__).parents[1]), platform.node()):
            assert len(private) < 6 or private.encode() not in path.read_bytes(), (path, private)


def main(name, *chosen):
    archive = Path(__file__).parent.resolve() / name
    assert not archive.with_suffix(".tar.xz").exists(), "an archive is never replaced"
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        calls = store_killed_run("her")
        for preset in chosen or sorted(presets.files().keys() - {"legged-planner"}):
            calls |= store_run(preset, preset, interrupt)
            calls |= store_run(f"{preset}-done", preset) if preset in FINISHED else {}
        Path("visits.py").write_text(OWN_MODULE)
        own = {"imports": ["visits.py"], "agent.modules": "stored-visits"}
        calls |= store_run("own-module", "sac", interrupt, **own)
        calls |= store_studies()
        pendulum = recorded("Pendulum-v1", "datasets/hrl.h5", steps=30)
        for format in FORMATS[1:]:
            hrl.save_dataset(pendulum, f"datasets/{format}", format)
        Path("calls.json").write_text(json.dumps(calls))
        forget_this_machine()
        shutil.make_archive(str(archive), "xztar", owner="root", group="root")


if __name__ == "__main__":
    main(*sys.argv[1:])
