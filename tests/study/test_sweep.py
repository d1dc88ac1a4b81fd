import json
import shutil
import subprocess
from pathlib import Path

import pytest

import hrl
from hrl.core import machine
from hrl.envs.backends import actors
from hrl.study import executors
from hrl.study.folder import SweepFolder
from hrl.study.plan import read_seeds
from tests.support.sweeps import configs_of
from tests.support.tools import (
    HELD,
    POINT,
    as_arguments,
    command,
    held_command,
    names_in,
    small,
    train,
    wait_until,
)

TINY = small("her") | {"num_envs": 1, "video.every": 0, "eval.episodes": 1, "eval.every": 100}
GRID = {"agent.learner.gamma": [0.9, 0.95]}
POISON = """
import hrl

@hrl.register("poison")
class Poison(hrl.Explorer):
    def explore(self, action, moment, carry):
        return action * float("nan")
"""


def sweep(out="sweep", source="her", steps=20, seeds="0", overrides=(), **settings):
    overrides = TINY | dict(overrides)
    return hrl.sweep(
        source,
        HELD,
        out=out,
        seeds=seeds,
        steps=steps,
        wandb="off",
        overrides=overrides,
        **settings,
    )


def policies(out):
    return {
        (x.variant, x.seed): (x.path / "policy/weights.safetensors").read_bytes()
        for x in hrl.status(out)
    }


TWO_BY_TWO = {"seeds": "0-1", "grid": GRID, "steps": 200, "overrides": {"checkpoint.every": 100}}
ITS_COMMAND = (
    f"sweep her --env {HELD} --seeds 0-1 --steps 200 --wandb off checkpoint.every=100".split()
)
ITS_COMMAND += ["--grid", "agent.learner.gamma=0.9,0.95", *as_arguments(TINY)]


@pytest.mark.slow
def test_a_sweep_is_the_same_locally_and_on_ray():
    sweep("local", **TWO_BY_TWO)
    actors.require()  # as a check of the config does, before any cluster is started
    with actors.cluster(None) as ray:
        address = f"address={ray.get_runtime_context().gcs_address}"
        assert address.startswith("address=127.0.0.1:")
        joined = command(*ITS_COMMAND, "--out", "ray", "--executor", "ray", "--option", address)
    assert joined.returncode == 0, joined.stderr
    assert policies("ray") == policies("local")


@pytest.mark.slow
def test_a_sweep_is_the_same_after_a_kill():
    settings, line = TWO_BY_TWO, ITS_COMMAND
    assert {run.state for run in sweep("local", **settings)} == {"done"}
    assert len(set(policies("local").values())) == 4
    one_at_a_time = *line, "--out", "killed", "--option", "cores=1"
    with held_command("killed/*/seed-1/checkpoints/*-step-100", *one_at_a_time) as process:
        process.kill()
    wait_until(lambda: all(run.state != "running" for run in hrl.status("killed")))
    halfway = hrl.status("killed")
    assert [(run.state, run.step) for run in halfway] == [
        ("done", 200), ("stopped", 101), ("done", 200), ("waiting", 0),
    ]  # fmt: skip
    done = {x.path: (x.path / "run.json").stat().st_mtime_ns for x in halfway if x.state == "done"}
    sweep("killed", **settings)
    assert policies("killed") == policies("local")
    assert done == {path: (path / "run.json").stat().st_mtime_ns for path in done}


def test_one_failed_run_stops_no_other_and_the_exit_status_says_so(hrl_main):
    Path("study").mkdir()
    Path("study/poison.py").write_text(POISON)
    Path("study/sweep.yaml").write_text(
        "extends: ddpg\nseeds: [3]\nvariants:\n"
        "  ../bad: {imports: [poison.py], agent: {explore: [poison]}}\n  good:\n"
    )
    line = f"--env {POINT} --steps 10 --out out --wandb off video.every=0 eval.episodes=1"
    status, output, errors = hrl_main("sweep", "study/sweep.yaml", *line.split())
    assert (status, "1 of 2 runs did not finish" in errors, "NaN" in output) == (1, True, True)
    bad, good = json.loads(hrl_main("status", "out", "--json")[1])
    assert (bad["variant"], bad["state"], good["state"], good["step"]) == (
        "../bad",
        "failed",
        "done",
        10,
    )
    assert "agent.explore.0 (poison)" in bad["cause"] and "return" in good["scores"]
    assert names_in() == ["out", "study"]
    groups = [
        hrl.config.resolve.resolve(f"{x['path']}/config.yaml").wandb.group for x in (bad, good)
    ]
    assert groups[0] == groups[1] is not None


class Recorded:
    """A process that ends when it is first asked."""

    def __init__(self, job, running, peaks):
        self.job, self.running, self.returncode = job, running, -9
        running.append(job.cores)
        peaks.append(sum(running))

    def poll(self):
        self.running.remove(self.job.cores)
        return self.returncode


def test_local_runs_share_the_cores_and_a_killed_one_has_its_cause(monkeypatch):
    running, peaks = [], []
    monkeypatch.setattr(executors.Job, "start", lambda job: Recorded(job, running, peaks))
    workers = {"collect.backend": "process", "threads": 2}
    runs = sweep(seeds="0-3", variants={"small": {}, "large": workers}, options={"cores": 5})
    assert max(peaks) == 5
    assert {(run.state, "signal 9" in run.cause) for run in runs} == {("failed", True)}


def test_a_run_of_a_sweep_is_told_its_share_of_the_cores(monkeypatch):
    shares = []

    def start(process, command, begin=subprocess.Popen.__init__, **options):
        if "hrl.study.job" not in command:
            return begin(process, command, **options)
        shares.append(options["env"]["HRL_CORES"])
        raise hrl.RunError("enough")

    monkeypatch.setattr(subprocess.Popen, "__init__", start)
    with pytest.raises(hrl.RunError, match="enough"):
        sweep(seeds="0", variants={"two": {"threads": 2}}, options={"cores": 8})
    assert shares == ["2"]


def test_time_left_comes_from_the_recent_pace():
    from hrl.study.status import _seconds_left

    rows = [{"step": 100 * i, "time": 1000 + 2.0 * i} for i in range(1, 31)]
    assert _seconds_left(rows, 4000) == 20


def test_variants_the_grid_and_overrides_combine():
    variants = {"a": {"extends": "sac-her"}, "b": {"agent.explore.0.std": 0.5}}
    grid = ["agent.learner.hidden=[8, 8],[16]", "wandb.project='x,y'"]
    configs = configs_of({"extends": "her", "steps": 7}, grid, variants, [("num_envs", 3)])
    found = [(x.agent.learner.type_name, x.agent.learner.hidden) for x in configs.values()]
    assert found == [("sac", (8, 8)), ("sac", (16,)), ("ddpg", (8, 8)), ("ddpg", (16,))]
    assert {(x.steps, x.num_envs, x.wandb.project) for x in configs.values()} == {(7, 3, "x,y")}
    assert configs["b agent.learner.hidden=[16] wandb.project=x,y"].agent.explore[0].std == 0.5


def test_a_variant_can_have_a_grid_of_its_own():
    weights = {"agent.losses.cloning.weight": [1, 30]}
    variants = {"base": None, "idea": {"agent.losses+": "cloning", "grid": weights}}
    configs = configs_of("her", ["num_envs=2"], variants, [])
    assert {name: [x.weight for x in config.agent.losses] for name, config in configs.items()} == {
        "base num_envs=2": [0.03],
        "idea agent.losses.cloning.weight=1 num_envs=2": [0.03, 1],
        "idea agent.losses.cloning.weight=30 num_envs=2": [0.03, 30],
    }
    with pytest.raises(hrl.InputError, match="so does the grid"):
        configs_of("her", weights, variants, [])
    for key in ("agent.losses.cloning.weight", "agent.losses.1.weight"):
        with pytest.raises(hrl.InputError, match=r"^variant 'base .*`grid` inside that variant"):
            configs_of("her", {key: [1]}, {"base": None, "idea": {"agent.losses+": "cloning"}}, [])


def test_a_variant_swaps_the_preset_and_names_do_not_depend_on_the_order_of_the_grid():
    grid, variants = ["threads=1", "num_envs=2"], {"a": {}, "b": {"extends": "dqn"}}
    configs = configs_of("ppo", grid, variants, [])
    assert [x.agent.learner.type_name for x in configs.values()] == ["ppo", "dqn"]
    assert configs_of("ppo", grid[::-1], variants, []) == configs


def test_files_that_a_sweep_names_are_found_beside_it():
    Path("study").mkdir()
    Path("study/mine.py").touch()
    Path("study/s.yaml").write_text("extends: her\ngrid: {eval.env: ['mine.py:make']}")
    (config,) = configs_of("study/s.yaml", (), None, []).values()
    assert config.eval.env == f"{Path('study/mine.py').resolve()}:make"


@pytest.mark.slow
def test_an_extension_that_fails_has_its_cause_and_a_sweep_is_no_run_folder():
    (run,) = sweep()
    next(run.path.glob("checkpoints/*/state.safetensors")).write_bytes(b"")
    (run,) = sweep(steps=40)
    assert (run.state, "damaged" in run.cause) == ("failed", True)
    with pytest.raises(hrl.InputError, match="holds a sweep"):
        hrl.train("her", POINT, out="sweep")


def test_seeds_and_folder_names():
    assert read_seeds(" 3-5, 1,4") == read_seeds([3, 4, 5, 1]) == [3, 4, 5, 1]
    folder = SweepFolder(Path("sweep"))
    variants = ("HER", "her", "a/b", "a b", "..", "<b>=1+1", "é" * 300)
    names = [folder.member(variant, 0).path.parent.name for variant in variants]
    assert names[0] == "HER"
    assert len({name.lower() for name in names}) == 7
    assert all(name[0].isalnum() and "/" not in name and len(name) < 70 for name in names)


@pytest.mark.parametrize("stored", [["HER.d3162c", "her"], ["HER", "her.354cbf"]])
def test_a_variant_keeps_the_folder_that_it_has(stored):
    for name in stored:
        Path("sweep", name).mkdir(parents=True)
    folder = SweepFolder(Path("sweep"))
    assert [folder.member(x, 0).path.parent.name for x in ("her", "HER")] == stored[::-1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extends: hre\nvariants: {a: , b: {extends: sac}}", "^s.yaml: unknown preset 'hre'"),
        ("extends: her\nstesp: 3\nvariants: {a: , b: }", "^(?!variant).*stesp"),
        ("extends: her\nenv: Nope-v0\nvariants: {a: , b: }", "^unknown env"),
        ("extends: her\nvariants: {a: {extends: sca}, b: }", "^variant 'a': unknown preset"),
    ],
)
def test_a_variant_is_blamed_only_for_its_own_mistakes(text, message):
    Path("s.yaml").write_text(text)
    with pytest.raises(hrl.InputError, match=message):
        hrl.sweep("s.yaml", out="sweep", seeds=0)


def test_a_module_on_the_grid_keeps_the_settings_that_are_fixed_under_it():
    configs = configs_of("her", ["agent.learner=td3,sac"], None, [("agent.learner.gamma", 0.5)])
    found = [(x.agent.learner.type_name, x.agent.learner.gamma) for x in configs.values()]
    assert found == [("td3", 0.5), ("sac", 0.5)]


def test_on_windows_what_needs_signals_is_refused_and_videos_are_still_made(monkeypatch):
    monkeypatch.setattr(machine, "_SYSTEM", "nt")
    monkeypatch.setattr(machine, "child_command", None)
    with pytest.raises(hrl.InputError, match=r"a sweep needs Linux or macOS.*WSL"):
        sweep()
    with pytest.raises(hrl.InputError, match="backend=process needs Linux"):
        train(out="workers", collect__backend="process")
    assert train(steps=10, video__every=1000).video.is_file()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"grid": ["agent.learner.gamma=0.9,7"]}, "variant 'agent.learner.gamma=7'"),
        ({"variants": {"ok": {}, "last": {"agent.learner.type": "dqn"}}}, "'last'.*discrete"),
        ({"variants": {"huge": {"agent.capacity": 10**12}}}, "GB"),
        ({"grid": [f"env_kwargs.k{i}=1,2,3,4,5,6,7,8,9,10" for i in range(30)]}, "narrow the grid"),
        ({"seeds": "0-999999999999"}, "at most"),
        ({"seeds": "4-0"}, "a range"),
        ({"seeds": None}, "needs seeds"),
        ({"grid": ["agent.learner.gamma"]}, "KEY=A,B"),
        ({"grid": ["agent.learner.gamma=0.9,0.90"]}, "twice"),
        ({"grid": ["seed=1,2"]}, "--seeds"),
        ({"grid": ["num_envs=1,2"]}, "both swept and fixed"),
        ({"variants": {"a": {"eval": {"every": 7}}}}, "would erase"),
        (
            {"source": {"agent": {"learner": "td3"}}, "variants": {"a": {"extends": "sac"}}},
            "names an agent",
        ),
        ({"executor": "slurm", "options": ["time=04:00:00"]}, "whole minutes"),
        ({"options": ["runs_per_gpu=0.5"]}, "whole number"),
        ({"executor": "ray", "options": ["gpus=1", "runs_per_gpu=2"]}, "Drop one"),
        ({"executor": "slurm", "options": ["additional_parameters=x"]}, "maps sbatch's flags"),
        ({"options": ["runs_per_gpu=2"], "overrides": {"device": "cpu"}}, "Add device=cuda"),
        ({"options": ["core=2"]}, "Did you mean 'cores'"),
        ({"overrides": {"task.failure": lambda step: False}}, "Move it to a file"),
    ],
)
def test_every_config_is_checked_before_anything_is_made(settings, message):
    with pytest.raises(hrl.InputError, match=message):
        sweep(**settings)
    assert names_in() == []


def test_without_slurm_the_cause_is_named(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    with pytest.raises(hrl.InputError, match="no sbatch"):
        sweep(executor="slurm")


def test_a_slurm_task_that_runs_out_of_time_saves_its_run_and_asks_for_a_requeue(monkeypatch):
    from hrl.study import slurm

    jobs = []
    with monkeypatch.context() as patch:
        patch.setattr(
            executors.Local, "execute", lambda _, given, *__: (x for x in jobs.extend(given) or ())
        )
        sweep(steps=10**7)
    monkeypatch.setenv("HOLD_AT", "sweep/*/*/run.json")
    monkeypatch.setattr(slurm, "KILL_DELAY", 300)
    task = slurm.JobGroup(jobs)
    task.processes = [jobs[0].start()]
    try:
        wait_until(Path("held").exists)
    finally:
        again = task.checkpoint()
    (run,) = hrl.status("sweep")
    assert (run.state, run.cause, again.function.jobs) == ("stopped", None, jobs)
    assert names_in(run.path / "checkpoints")[-1].endswith("step-1") and run.step == 1
