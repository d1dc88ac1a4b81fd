import csv
import json
from pathlib import Path

import pytest

import hrl
from experiments import floors
from hrl.envs.make import make_env
from hrl.reports import layout
from hrl.reports.table import escape_markdown
from hrl.study import suites
from hrl.study import sweep as sweeping
from hrl.tools.datasets import make
from tests.support.pages import InThisProcess
from tests.support.sweeps import configs_of
from tests.support.tools import POINT, as_arguments, names_in, small

TINY = small("her") | {"num_envs": 1, "video.every": 0, "eval.max_steps": 3, "wandb.mode": "off"}
SUITE = f"""
metrics: [eval/return]
env: {POINT}
steps: 4
eval: {{episodes: 2, max_steps: 3}}
tasks:
  near: {{scale: [-10, 0]}}
  far/away: {{steps: 6, scale: [-5, 0]}}
published:
  credit: <i>Somebody</i>, 8 seeds.
  learner: {{batch_size: 1024, hidden: [16]}}
  scores:
    near: {{Old: -2.5}}
"""


@pytest.fixture(autouse=True)
def _quickly(monkeypatch):
    monkeypatch.setitem(sweeping.EXECUTORS, "local", InThisProcess)
    monkeypatch.setattr(layout, "save", lambda *_: [("png", b"")])


def sweep(text=SUITE, source="her", overrides=(), **settings):
    Path("mine.yaml").write_text(text)
    settings = {"out": "sweep", "seeds": 0, "suite": "mine.yaml"} | settings
    return hrl.sweep(source, overrides=TINY | dict(overrides), **settings)


def table(name, *columns):
    with Path("report", f"{name}.csv").open(newline="") as file:
        return [tuple(row[x] for x in columns) for row in csv.DictReader(file)]


def test_a_suite_trains_each_task_on_its_budget_and_goes_on_where_it_was(hrl_main):
    (near,) = sweep(tasks="near")
    written = (near.path / "run.json").stat().st_mtime_ns
    line = "sweep her --suite mine.yaml --seeds 0 --out sweep"
    status, output, _ = hrl_main(*line.split(), *as_arguments(TINY))
    assert (status, "her      far/away  0     done   6/6" in output) == (0, True)
    assert (near.path / "run.json").stat().st_mtime_ns == written
    found = json.loads(hrl_main("status", "sweep", "--json")[1])
    assert [(x["variant"], x["task"], x["step"]) for x in found] == [
        ("her", "near", 4),
        ("her", "far/away", 6),
    ]
    assert near.path == Path("sweep/her/near/seed-0").resolve()
    for other in ({"suite": None, "env": POINT}, {"suite": "fetch"}):
        with pytest.raises(hrl.InputError, match="holds a sweep of the suite mine"):
            sweep(**other)


def test_a_report_credits_published_scores_and_says_how_our_runs_differ():
    variants = {"plain": {}, "cheap": {"steps": 4, "eval.episodes": 1}}
    for run in sweep(variants=variants):
        (run.path / "metrics.jsonl").write_text(
            json.dumps({"step": run.step, "time": 1, "eval/return": -2, "eval/success": 0}) + "\n"
        )
    record = json.loads((run.path / "run.json").read_text())
    (run.path / "run.json").write_text(json.dumps(record | {"data_note": "Made here."}))
    Path("mine.yaml").rename("moved.yaml")
    page = hrl.report("sweep", "report").read_text()
    assert "Published scores: &lt;i&gt;Somebody&lt;/i&gt;, 8 seeds." in page
    batch = "batch_size 16, not 1,024"
    cheap = f"eval.episodes 1, not 2; {batch}; not the published data (far/away); 4 steps, not 6"
    assert table("by-task", "variant", "near", "far/away", "notes") == [
        ("plain", "-2", "-2", batch),
        ("cheap", "-2", "-2", f"{cheap} (far/away)"),
        ("Old (published)", "-2.5", "", ""),
    ]
    assert f"(a) {batch}.</p>" in page
    assert table("over-tasks", "IQM") == [("0.7",)] * 2  # of 8 / 10 and 3 / 5
    hrl.report("report/curves.csv", "report", suite="moved.yaml")
    assert table("by-task", "notes")[0] == ("other settings unknown",)
    assert table("by-task", "near")[-1] == ("-2.5",)
    with pytest.raises(hrl.InputError, match="no run is on a task of the suite fetch"):
        hrl.report("sweep", "report", suite="fetch")


def test_a_suite_that_has_not_begun_is_reported_as_missing(monkeypatch):
    monkeypatch.setattr(InThisProcess, "execute", lambda *_: (job for job in ()))
    sweep()
    hrl.report("sweep", "report")
    assert table("seeds", "task", "state") == [("near", "missing"), ("far/away", "missing")]
    assert table("by-task", "near", "notes") == [("", "some seeds missing"), ("-2.5", "")]


def test_one_name_for_two_envs_is_not_pooled():
    sweep(tasks="near")
    sweep(SUITE.replace(POINT, "hrl/WallMaze-v0"), tasks="near", out="other")
    with pytest.raises(hrl.InputError, match="'near' is one env in the suite mine, and another"):
        hrl.report(["sweep", "other"], "report")


def test_a_task_overrides_the_source_and_yields_to_variants_and_the_command():
    Path("suite").mkdir()
    Path("suite/helper.py").touch()
    Path("suite/s.yaml").write_text(
        "imports: [helper.py]\neval: {every: 7, episodes: 8}\nagent.explore.0.std: 0.5\n"
        f"tasks:\n  {POINT}:\n  b: {{env: {POINT}, eval.every: 9, agent.learner.tau: 0.5}}\n"
    )
    first, second = suites.read("suite/s.yaml")[1].values()
    source = {"extends": "her", "env": "Other-v0", "steps": 3, "eval": {"every": 1}}
    variants = {"a": {}, "b": {"eval": {"every": 2}, "agent": {"learner": {"tau": 0.25}}}}
    configs = [
        config
        for task in (first, second)
        for config in configs_of(source, (), variants, [("eval.episodes", 4)], task).values()
    ]
    assert [(x.eval.every, x.agent.learner.tau) for x in configs[1:]] == [
        (2, 0.25), (9, 0.5), (2, 0.25),
    ]  # fmt: skip
    assert configs[0].eval.every == 7
    assert {(x.env, x.steps, x.eval.episodes, x.agent.explore[0].std) for x in configs} == {
        (POINT, 3, 4, 0.5)
    }
    assert configs[0].imports == (str(Path("suite/helper.py").resolve()),)


def test_the_built_in_suites_are_listed_and_have_budgets(hrl_main):
    listed = {x["name"]: x["tasks"] for x in json.loads(hrl_main("list", "suites", "--json")[1])}
    assert [*map(len, listed.values())] == [5, 4, 3, 18, 7, 8]
    assert listed["fetch"][1] == "FetchPush-v4"
    for name, tasks in listed.items():
        suite, _ = suites.read(name)
        assert [*suite.tasks] == tasks
        for task in suite.tasks.values():
            assert task.protocol["steps"] >= 10 * task.protocol["eval.every"]
            assert task.protocol["eval.episodes"] >= 50


@pytest.mark.slow
def test_the_detours_of_the_mazes_defeat_steering_straight():
    for name, task in suites.read("mazes")[0].tasks.items():
        env, pairs = make_env(name, {}), task.protocol["eval.scenarios"]["detour"]
        assert not any(floors.succeeds(env, floors.straight, 0, pair) for pair in pairs)
        assert task.protocol["eval.episodes"] % len(pairs) == 0


def test_an_ogbench_sweep_has_the_published_scores_and_says_that_its_data_is_not_theirs():
    pytest.importorskip("ogbench", reason="the extra needs Python 3.12 or earlier")
    task = "pointmaze-large-stitch-v0"
    make.make(task, 1, workers=1)
    source = {"extends": "gcbc", "dataset": "of-an-earlier-run.npz"}
    brief = small("gcbc") | {"eval.episodes": 1, "eval.max_steps": 2, "video.every": 0}
    (run,) = hrl.sweep(
        source, suite="ogbench-point", tasks=task, seeds=0, steps=2, out="sweep", wandb="off",
        overrides=brief,
    )  # fmt: skip
    assert "task5/success" in run.scores
    hrl.report("sweep", "report")
    assert escape_markdown(run.data_note) in Path("report/report.md").read_text()
    ours, *theirs = table("by-task", "variant", task, "notes")
    assert theirs[3] == ("QRL (published)", "0.84", "")
    assert ours[2].split("; ") == [
        "not the published data", "2 steps, not 1,000,000", "eval.max_steps 2, not unset",
        "eval.episodes 1, not 50", "batch_size 16, not 1,024", "hidden [16], not [512, 512, 512]",
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        (SUITE, {"suite": "fecth"}, "Did you mean 'fetch'"),
        (SUITE, {"suite": "nope.yaml"}, "no suite file"),
        (SUITE, {"tasks": ["neat"]}, "Did you mean 'near'"),
        (SUITE, {"suite": None, "tasks": ["near"]}, "Add --suite"),
        (SUITE, {"env": POINT}, "names its own envs"),
        (SUITE, {"grid": ["env=A-v0,B-v0"]}, "names its own envs"),
        (SUITE, {"overrides": {"dataset": "a.h5"}}, "all 2 tasks of the suite the same dataset"),
        (SUITE, {"source": {"extends": "her", "eval": {"env": POINT}}}, "the same eval.env"),
        (SUITE, {"seeds": "1-6000"}, "12,000 runs"),
        (SUITE.replace("    near: {O", "    neer: {O"), {}, "published.scores: unknown task"),
        (SUITE.replace("return", "success"), {}, "write success from 0 to 1"),
        (SUITE.replace("eval/return", "return"), {}, "a logged key"),
        (SUITE.replace("metrics", "# "), {}, "say what `published` and `scale` are in"),
        (SUITE.replace("-5, 0", "0, 0"), {}, "must be above the first"),
        (SUITE.replace("steps: 6", "stesp: 6"), {}, "^suite mine.yaml: task 'far/away'.*'steps'"),
        ("steps: 5", {}, "it needs `tasks`"),
        ("tasks: [A-v0, A-v0]", {}, "listed twice"),
        ("tasks: [{env: A-v0}]", {}, "with no dash"),
        ("tasks: {A-v0: 5000}", {}, "write its settings as keys"),
        ("tasks: [A-v0]\nseeds: 0-4", {}, "`seeds` is for the sweep"),
        (f"tasks: ['{POINT}', Nope-v0]", {}, "unknown env"),
    ],
)
def test_a_suite_is_checked_before_anything_is_made(text, settings, message):
    with pytest.raises(hrl.InputError, match=message):
        sweep(text, **settings)
    assert names_in() == ["mine.yaml"]
