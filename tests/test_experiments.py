"""Every experiment runs in its quick mode, so that none can rot."""

import math
import re
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

import hrl.presets
from experiments import RESULTS, catalogue, clips
from experiments.__main__ import main
from experiments.benchmark import __main__ as benchmark
from experiments.benchmark import ogbench, presets, race, tables
from experiments.benchmark.cases import CASES
from experiments.benchmark.libraries import products
from experiments.benchmark.settings import Settings
from experiments.harness import Experiment, read_table, write_table
from experiments.manipulation import markdown as arms_table
from experiments.ogbench import markdown as ogbench_table
from experiments.suite import table
from tests.support import tools
from tests.support.models import DINO, MINI_LM, downloaded
from tests.support.tools import ROOT, names_in

PUBLISHED = (ROOT / "docs/results.md").read_text()
PRESETS = len(hrl.presets.files())
CATALOGUE = catalogue()
SECTIONS = {name: section for name, (section, _) in CATALOGUE.items()}
SLOW = ("faults", "preemption", "speed", "peer_recipe", "loading")
SLOW += ("skills", "suite", "medium_maze", "bandits", "wall_maze", "offline_mazes", "tuning")
SLOW += (
    "ant_fall",
    "ant_maze",
    "ant_push",
    "image_maze",
    "arms",
    "plans",
    "panda_stack",
    "arm_floors",
)
SLOW += ("go_to_local", "camera_reach", "frozen_update", "half_cheetah")


def files_in(folder):
    return {path.name for path in Path(folder).iterdir() if path.is_file()}


def recorded(name, suffix=""):
    return read_table(RESULTS / SECTIONS[name] / f"{name}{suffix}.csv")


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * (x in SLOW)) for x in SECTIONS]
)
def test_an_experiment_runs_and_has_the_results_that_the_docs_give(name):
    if name.endswith("floors") or name in ("offline_mazes", "ogbench", "arms", "plans"):
        pytest.importorskip("ogbench", reason="the extra needs Python 3.12 or earlier")
    if name in ("panda_stack", "arm_floors"):
        pytest.importorskip("panda_gym", reason="docs/results.md says how to install it")
    if SECTIONS[name] == "inputs":
        downloaded(DINO, MINI_LM)
    if name == "camera_reach":  # its env must choose OpenGL before MuJoCo is first imported
        command = [
            sys.executable,
            "-m",
            "experiments",
            name,
            "--quick",
            "--runs",
            Path.cwd() / "runs",
        ]
        subprocess.run(command, cwd=ROOT, check=True)
    else:
        main([name, "--quick"])
    made = files_in(f"runs/quick-{name}")
    assert set() < made <= files_in(RESULTS / SECTIONS[name])
    assert f"`{name}`" in PUBLISHED


def test_clips_are_made_from_experiments():
    clips.main(["--quick"])
    assert set() < files_in("runs/quick-clips") <= files_in(ROOT / "videos")
    for name, variant, _ in clips.CLIPS.values():
        assert variant in [x.name for x in clips.experiment_named(name).variants]


def test_only_trains_one_run_of_an_experiment():
    main(["ppo_cart_pole", "--quick", "--only", "ppo", "1"])
    assert names_in("runs/quick-ppo_cart_pole") == ["ppo-s1"]


def test_recorded_runs_can_be_kept_while_the_others_are_trained(tmp_path):
    experiment = CATALOGUE["recall"][1]
    for suffix in ("", "_summary"):
        rows = [row for row in recorded("recall", suffix) if row["variant"] != "ppo"]
        write_table(tmp_path / f"recall{suffix}.csv", rows, ["older versions"])
    experiment.main(["--quick", "--keep"], tmp_path)
    assert [x.name for x in Path("runs/quick-recall").glob("*-s1")] == ["ppo-s1"]
    *kept, new = read_table(Path("runs/quick-recall/recall_summary.csv"))
    assert (kept, new["variant"]) == (rows, "ppo")
    assert "# older versions" in Path("runs/quick-recall/recall.csv").read_text()


def test_the_published_floors_are_the_recorded_ones():
    rows = [*recorded("floors"), *recorded("detours"), *recorded("hard_floors")]
    for env, episodes, *scores in (row.values() for row in rows):
        cells = " | ".join(score and f"{float(score):.2f}" for score in scores)
        if "WallMaze" in env:
            assert cells == "0.00 | 0.00"
        else:
            assert f"| {env} | {episodes} | {cells} |" in PUBLISHED
    for env, *scores in (x.values() for x in recorded("ant_floors") + recorded("robot_floors")):
        assert f"| {env} | {' | '.join(f'{float(x):.2f}' for x in scores)} |" in PUBLISHED
    assert {row["random"] for row in recorded("arm_floors")} == {"0.0"}


def test_the_published_steps_and_last_scores_are_the_recorded_ones():
    rows = re.findall(r"^\| \[`(\w+)`\] \| (\S+) \|.*? \| (\d+)k \| (.*) \|$", PUBLISHED, re.M)
    assert len(rows) > 50
    for name, variant, budget, cells in rows:
        published, at_the_end = cells.split(" | ")
        summary = recorded(name, "_summary")
        steps = [float(row["steps to target"]) for row in summary if row["variant"] == variant]
        rounded = ["never" if x == math.inf else f"{round(x, -2) / 1000:g}k" for x in steps]
        assert published == ", ".join(rounded)
        last = {row["seed"]: row for row in recorded(name) if row["variant"] == variant}.values()
        assert {round(int(row["step"]), -3) for row in last} == {1000 * int(budget)}
        scores = [min(float(row[x]) for x in CATALOGUE[name][1].metrics) for row in last]
        assert at_the_end == ", ".join(f"{x:.{2 * (abs(x) < 2)}f}" for x in scores)


def test_the_readme_gives_the_same_targets_and_steps_as_the_results_page():
    readme = (ROOT / "README.md").read_text()
    rows = re.findall(r"\| ([\d.]+) \| ((?:[\d.]+k|never)[^|]*) \|$", readme, re.M)
    assert rows
    for target, steps in rows:
        assert re.search(rf"\| {target} \| \d+k \| {steps} \|", PUBLISHED), steps


def test_the_published_flat_baselines_are_the_recorded_ones():
    for row in recorded("tuning"):
        found = re.search(rf"^\| {row['task']} \| {int(row['steps']) // 1000}k .*", PUBLISHED, re.M)
        assert f"`{row['candidate']}` {float(row['success']):.2f}" in found[0]


def test_the_published_suite_is_the_recorded_one():
    assert table.markdown(recorded("suite")) in PUBLISHED


def test_the_published_scores_on_ogbench_are_the_recorded_ones():
    assert ogbench_table(recorded("ogbench")) in PUBLISHED


def test_the_published_scores_on_the_arms_are_the_recorded_ones():
    table = arms_table(recorded("arms"))
    assert table in PUBLISHED
    readme = re.findall(r"^\| (\S+-play) \| \*\*([\d.]+)", (ROOT / "README.md").read_text(), re.M)
    assert readme
    for dataset, score in readme:
        assert re.search(rf"\| {dataset} \| coordinates \| \d+ \| \*\*{score}", table)


def test_a_cell_of_the_suite_has_each_seeds_last_evaluation():
    run = {"task": "CartPole", "variant": "ppo"}
    rows = [run | {"seed": seed, "score": x} for seed, x in ((1, 9), (1, 400), (2, 500), (2, 300))]
    assert "| 350 (300), 100k, 2 seeds |" in table.markdown(rows)


def test_the_published_speeds_are_the_recorded_ones():
    assert tables.markdown(tables.read(RESULTS / "benchmark/cpu.csv")) in PUBLISHED


def test_a_target_is_reached_by_three_evaluations_in_a_row_in_every_metric():
    experiment = Experiment("", "", {"a": "", "b": ""}, 0.9, [], every=10)
    scores = [(1, 0), (1, 1), (0.7, 1), (1, 1), (1, 1)]
    rows = [{"step": 10 * i, "a": a, "b": b} for i, (a, b) in enumerate(scores, 1)]
    assert (experiment.reached_at(rows), experiment.reached_at(rows[:3])) == (40, math.inf)


@pytest.mark.parametrize(
    ("target", "last", "steps"),
    [(0.9, 0.8, 3), (0.9, 0.78, math.inf), (-200, -220, 3), (-200, -221, math.inf)],
)
def test_a_run_that_collapses_afterwards_has_not_reached_its_target(target, last, steps):
    rows = [{"step": i, "a": a} for i, a in enumerate([target] * 3 + [last], 1)]
    assert Experiment("", "", {"a": ""}, target, [], every=1).reached_at(rows) == steps


def run_benchmark(line):
    benchmark.main(["--quick", *line.split()])
    return {row["what"] for row in tables.read(Path("runs/quick-benchmark/cpu.csv"))}


@pytest.mark.slow
def test_the_benchmark_races_its_peers(capsys):
    figures = run_benchmark("--rows dqn sampling --peers stable_baselines3 tianshou")
    for other in ("stable_baselines3", "tianshou"):
        assert f"dqn: steps a second, hrl over {other}" in figures
    assert "sampling: our ms for one batch" in figures
    assert "| `dqn` | " in capsys.readouterr().out


@pytest.mark.slow
def test_every_row_of_the_benchmark_runs():
    figures = run_benchmark(f"--rows {' '.join(benchmark.ROWS)}")
    assert {what.partition(":")[0] for what in figures} == set(benchmark.ROWS)


@pytest.mark.slow
def test_the_check_for_a_gpu_runs_on_a_cpu_and_notices_an_inexact_resume(monkeypatch):
    assert run_benchmark("--rows presets") == {
        "presets: planner resumes exactly; launches of CUDA graphs"
    }
    monkeypatch.setattr(tools, "resumes_exactly", lambda *_, **__: False)
    with pytest.raises(SystemExit, match="differs"):
        presets.check("her", "cpu")


def test_the_check_notices_updates_that_ran_without_a_graph(monkeypatch):
    def brief(preset, env, *_, device, **more):
        return tools.train(preset, env, 16, f"run-{device}", **more)

    monkeypatch.setattr(tools, "resumes_exactly", brief)
    with pytest.raises(SystemExit, match="no CUDA graph was launched"):
        presets.check("ddpg", "cuda")
    monkeypatch.setattr("hrl.capture.tape._obstacle", Mock(return_value="it reads a tensor"))
    with pytest.raises(SystemExit, match="no graph: it reads a tensor"):
        presets.check("ddpg", "cpu")


def test_on_a_gpu_all_presets_and_its_own_tests_are_run_and_a_skip_is_no_pass(monkeypatch):
    def run(command, **_):
        if "hiro" in command:
            raise subprocess.TimeoutExpired(command, 1)
        said = "..\n2 passed in 1s\n" if "pytest" in command else "5\n"
        skips = "test_devices" in str(command)
        return subprocess.CompletedProcess(command, 0, "ss\n2 skipped\n" if skips else said, "")

    monkeypatch.setattr(subprocess, "run", run)
    rows = [*presets.every_preset("presets", Settings("cuda", [], 1, False, Path(), 0))]
    failed = [row["what"] for row in rows if "failed" in row]
    assert failed == ["presets: agent/test_devices.py", "presets: hiro"]
    assert [row["median"] for row in rows if "median" in row] == [2, 2] + [5] * (PRESETS - 1)


def test_on_a_gpu_hiql_is_set_against_a_figure_that_says_where_it_is_from(monkeypatch):
    settings = Settings("cuda", ["sbx"], 1, False, Path(), 0)
    assert [*race.entrants("sac-her", settings)] == ["hrl", "sbx", "hrl with TF32"]
    rates = {"hrl": 480, "hrl with TF32": 720}
    turns = [{who: {"steps a second": rate} for who, rate in rates.items()}]
    monkeypatch.setattr(ogbench, "race", lambda name, _: race.rows(name, turns))
    rows = [x for x in ogbench.beside_ogbench("hiql-large", settings) if "OGBench" in x["what"]]
    assert [row["median"] for row in rows] == [2, 3]
    assert "(an H100, not run here) | 2.00" in tables.markdown(rows)


def test_rows_that_fail_or_run_out_of_time_are_named_and_the_rest_is_kept(monkeypatch):
    def broken(name, settings):
        raise subprocess.CalledProcessError(1, name)

    monkeypatch.setitem(benchmark.ROWS, "her", broken)
    monkeypatch.setitem(benchmark.ROWS, "ppo", lambda *_: [{"what": "ppo: x", "median": 1}])
    with pytest.raises(SystemExit, match=r"^failed: her, dqn, presets: planner$"):
        run_benchmark("--rows her dqn presets ppo --peers --minutes 0.0001")
    assert [row["what"] for row in tables.read(Path("runs/quick-benchmark/cpu.csv"))] == ["ppo: x"]


def test_a_ratio_is_the_median_of_those_within_turns():
    turns = [{"hrl": {"peak MB": a}, "old": {"peak MB": b}} for a, b in ((2, 1), (3, 6), (9, 3))]
    *_, ratio = race.rows("her", turns)
    assert list(ratio.values()) == ["her: peak MB, hrl over old", 2, 0.5, 3]


def test_a_new_figure_replaces_only_its_like_on_the_same_hardware():
    for what, hardware, median in ("ax1", "bx2", "ay3", "ax4"):
        tables.record(Path("t.csv"), {"what": what, "hardware": hardware, "median": median})
    assert ["".join(row.values()) for row in tables.read(Path("t.csv"))] == ["ax4", "bx2", "ay3"]


def test_the_floor_of_a_sac_update_has_sixteen_passes_through_each_wide_layer():
    """Targets take 3, training two critics and the actor 9, and the actor's gradient 4."""
    shapes = products.shapes(CASES["sac-her"])
    assert shapes.count((256, 256, 256)) == 2 * 16
