"""What each executor asks for, checked against stand-ins for GPUs, Ray and Slurm's commands."""

import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

import hrl
from hrl.core import machine, yaml_io
from hrl.envs.backends import actors
from hrl.study import executors, slurm
from hrl.study.folder import Member
from hrl.study.job import Job
from tests.support.tools import POINT, names_in

SBATCH = """#!/bin/sh
number=$(($(ls sent | wc -l) + 1))
[ -e "refuse-$number" ] && echo 'QOSMaxSubmitJobPerUserLimit' >&2 && exit 1
cp "$1" "sent/$number" && echo "Submitted batch job $number"
"""


def jobs_on(*devices):
    Path("out").mkdir(exist_ok=True)
    members = [Member("a", i, Path(f"out/seed-{i}").absolute()) for i in range(len(devices))]
    return [Job(x, 1, 1, ".", (), device) for x, device in zip(members, devices, strict=True)]


def execute(executor, jobs, out="out"):
    Path(out).mkdir(exist_ok=True)
    return list(executor.execute(jobs, Path(out).absolute(), lambda: None))


def test_local_runs_are_spread_over_the_visible_gpus_up_to_the_limit(monkeypatch):
    events = []

    def start(command, env, **_):
        events.append(env["CUDA_VISIBLE_DEVICES"])
        assert "WANDB_RUN_ID" not in env
        return mock.Mock(poll=lambda: events.append("end") or 0, returncode=0)

    monkeypatch.setattr("hrl.study.job.subprocess", mock.Mock(Popen=start))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    monkeypatch.setenv("WANDB_RUN_ID", "one")
    jobs = jobs_on("cuda:1", "cuda:1", "cuda:1", "cuda", "auto", "cuda", "cpu")
    assert len(execute(executors.Local({"cores": 9, "runs_per_gpu": 2}), jobs)) == 7
    assert events == ["7", "7", "5", "5", "5,7", *["end"] * 5, "7", "5", "end", "end"]


@pytest.fixture
def ray(monkeypatch):
    ray = mock.Mock(nodes=lambda: [{"Resources": {"CPU": 8, "GPU": 1}}])
    ray.remote().options().remote = lambda job: job
    ray.remote().options.reset_mock()
    ray.wait = lambda owed, timeout: (owed, [])
    monkeypatch.setattr(actors, "require", lambda: ray)
    monkeypatch.setattr(actors, "cluster", lambda address: contextlib.nullcontext(ray))
    return ray


@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ({}, [1, 1, 0, 0]),
        ({"runs_per_gpu": 6}, [0.1666, 0.1666, 0.1666, 0]),
        ({"gpus": 0.5}, [0.5] * 4),
    ],
)
def test_ray_is_asked_for_a_share_of_a_gpu(ray, options, shares):
    execute(executors.Ray(options), jobs_on("cuda", "cuda:3", "auto", "cpu"))
    assert [call.kwargs["num_gpus"] for call in ray.remote().options.call_args_list] == shares


@pytest.mark.parametrize("kind", [executors.Local, executors.Ray, slurm.Slurm])
def test_a_job_that_is_added_when_the_last_one_ends_is_run_too(kind, ray, sent, monkeypatch):
    monkeypatch.setattr(Job, "start", lambda job: mock.Mock(poll=lambda: 0, returncode=0))
    first, *later = every = jobs_on("cpu", "cpu", "cpu")
    jobs, ended = [first], []
    for job in kind({}).execute(jobs, Path("out").absolute(), lambda: None):
        ended.append(job)
        jobs += later[len(ended) - 1 : len(ended)]
    assert ended == every
    assert len(sent()) == 3 * (kind is slurm.Slurm)


def test_a_ray_of_our_own_with_no_gpu_is_not_waited_for(ray):
    ray.nodes = lambda: [{"Resources": {"CPU": 8}}]
    with pytest.raises(hrl.InputError, match="no GPU"):
        execute(executors.Ray({}), jobs_on("cuda"))


def program(name, text):
    Path("bin", name).write_text(text)
    Path("bin", name).chmod(0o755)


@pytest.fixture
def sent(monkeypatch):
    """Gives the batch scripts that a Slurm with an empty queue has been sent."""
    for folder in ("bin", "sent"):
        Path(folder).mkdir()
    program("sbatch", SBATCH)
    for name in ("srun", "squeue", "scancel", "scontrol"):
        program(name, "#!/bin/sh\n")
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}:{os.environ['PATH']}")
    monkeypatch.setattr(slurm, "time", mock.Mock(monotonic=lambda: 0))
    return lambda: [Path("sent", name).read_text() for name in names_in("sent")]


def flag(name, script):
    return next(iter(re.findall(f"#SBATCH --{name}=(.*)", script)), None)


def test_a_cuda_sweep_asks_slurm_for_a_gpu_and_uses_the_one_that_it_gets(sent):
    grid = {"device": ["cuda:1", "cpu"]}
    on_gpu, _ = hrl.sweep("her", POINT, out="out", seeds=0, grid=grid, executor="slurm")
    assert [flag("gres", script) for script in sent()] == ["gpu:1", None]
    assert yaml_io.read_file(on_gpu.path.with_suffix(".yaml"))["device"] == "cuda"


@pytest.mark.parametrize(
    ("option", "gres"),
    [
        ("gres=gpu:a100:1", "gpu:a100:1"),
        ("gres=tmp:5G", "tmp:5G,gpu:1"),
        ("gpus_per_node=1", None),
        ("additional_parameters={gpus: 1}", None),
        ("mem_per_gpu=8G", "gpu:1"),
    ],
)
def test_the_users_own_request_for_a_gpu_is_kept(sent, option, gres):
    execute(slurm.Slurm([option]), jobs_on("cuda"))
    assert flag("gres", sent()[0]) == gres


def test_runs_that_share_a_gpu_are_one_slurm_job(sent):
    jobs = jobs_on(*["cuda"] * 5)
    assert len(execute(slurm.Slurm({"runs_per_gpu": 3}), jobs)) == 5
    assert [job.member.job_file.read_text() for job in jobs] == ["1_0"] * 3 + ["1_1"] * 2
    assert [flag(name, sent()[0]) for name in ("gres", "cpus-per-task")] == ["gpu:1", "3"]


def test_a_task_runs_its_jobs_together_and_gives_each_failure_its_cause(sent, monkeypatch):
    def start(job):
        status = 3 * job.member.seed
        return mock.Mock(poll=lambda: status, returncode=status)

    monkeypatch.setattr(Job, "start", start)
    jobs = jobs_on("cuda", "cuda")
    assert slurm.JobGroup(jobs)() == [0, 3]
    assert [job.member.error() for job in jobs] == [None, "its process ended with exit status 3."]


@pytest.mark.parametrize(
    ("config", "count", "arrays"),
    [("", 1003, ["0-999%4", "0-2%3"]), ("MaxArraySize   = 6", 12, ["0-5%4", "0-5%4"])],
)
def test_a_large_sweep_is_split_into_arrays_that_slurm_takes(sent, config, count, arrays):
    program("scontrol", f"#!/bin/sh\necho '{config}'\n")
    ended = execute(slurm.Slurm({"array_parallelism": 8}), jobs_on(*["cpu"] * count))
    assert [flag("array", script) for script in sent()] == arrays
    assert len({job.member.job_file.read_text() for job in ended}) == count


def test_an_array_that_slurm_refuses_does_not_cancel_those_that_it_took(sent):
    Path("refuse-2").touch()
    program("scancel", "#!/bin/sh\ntouch cancelled\n")
    taken, refused = jobs = jobs_on("cuda", "cpu")
    assert execute(slurm.Slurm({}), jobs) == [refused, taken]
    assert "QOSMaxSubmit" in refused.member.error() and not Path("cancelled").exists()


def test_setup_lines_are_text_or_a_list_and_add_up(sent):
    options = ["setup=module load cuda", "setup=[a, b=1]", "srun_args=-v --cpu-bind=none"]
    execute(slurm.Slurm([*options, "exclusive=false"]), jobs_on("cpu"))
    (script,) = sent()
    assert "\nmodule load cuda\na\nb=1\n" in script and " -v --cpu-bind=none " in script
    assert "exclusive" not in script


def test_without_srun_the_warning_of_the_time_limit_reaches_python(sent, monkeypatch):
    """Slurm sends a `B:` signal to the batch script alone, as the stand-in for Python does."""
    waits = "trap 'touch saved; exit 3' USR2\nkill -s USR2 $PPID\nwhile :; do sleep 0.01; done"
    program("python", f"#!/bin/sh\n{waits}\n")
    monkeypatch.setattr(sys, "executable", str(Path("bin/python").absolute()))
    execute(slurm.Slurm(["use_srun=false", "teardown=echo $? > status"]), jobs_on("cpu"))
    assert flag("signal", sent()[0]) == "B:USR2@120"
    subprocess.run(["bash", "sent/1"], check=True, timeout=60)
    assert Path("saved").exists() and Path("status").read_text() == "3\n"


def test_slurms_logs_reach_a_folder_with_a_percent_sign(sent):
    execute(slurm.Slurm({}), jobs_on("cpu", "cpu"), out="50%j%a")
    assert "%" not in str(Path(flag("output", sent()[0])).parent)
    assert "1_1_submitted.pkl" in names_in("50%j%a/.slurm")
    assert names_in() == ["50%j%a", "bin", "out", "sent"]


@pytest.mark.parametrize(
    "files",
    [
        {
            "own": "0::/job/step",
            "job/memory.max": "4096", "job/step/memory.max": "max",
            "job/cpu.max": "150000 100000", "job/step/cpu.max": "max 100000",
        },
        {
            "own": "5:memory:/job/step\n3:cpu,cpuacct:/job\n0::/",
            "memory/job/memory.limit_in_bytes": "4096",
            "memory/job/step/memory.limit_in_bytes": "9223372036854771712",
            "cpu/job/cpu.cfs_quota_us": "150000", "cpu/job/cpu.cfs_period_us": "100000",
            "cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000",
        },
    ],
    ids=["v2", "v1"],
)  # fmt: skip
def test_the_limits_of_a_control_group_are_found(files, monkeypatch):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{text}\n")
    monkeypatch.setattr(machine, "_OWN_GROUPS", Path("own"))
    monkeypatch.setattr(machine, "_GROUPS", Path())
    assert (machine.memory(), machine.cores()) == (4096, 1)
