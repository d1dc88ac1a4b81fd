"""Reports of runs on several tasks."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import hrl
from hrl.ops import statistics
from hrl.reports import curve_figure, curves, layout
from hrl.reports.comparison import Comparison
from hrl.reports.style import COLORS, Style
from tests.support.reports import made_up, table

SCORES = {
    "a": {"Easy-v0": [1.0, 0.9, 0.8, 0.7], "Hard-v0": [0.3, 0.2, 0.2, 0.0]},
    "b": {"Easy-v0": [0.8, 0.6, 0.6, 0.5], "Hard-v0": [0.4, 0.4, 0.1, 0.1]},
}
NOTE = "<b>made</b> here, with 10 episodes"


def runs(scores=SCORES):
    """In folders with the names that `hrl train` gives."""
    for method, tasks in scores.items():
        for task, values in tasks.items():
            for seed, score in enumerate(values):
                made_up(f"runs/{method}-{task}-s{seed}", task, seed, score)
    return "runs"


def names(*sources):
    return {k: [x.task for x in found] for k, found in curves.load_curves(sources, False).items()}


@pytest.fixture
def undrawn(monkeypatch):
    """Saving figures takes most of a report's time. Holds the footnotes of each."""
    footnotes = []

    def save(drawn):
        footnotes.append([" ".join(x.get_text().split()) for x in drawn.texts[:-1]])
        return [("png", b"")]

    monkeypatch.setattr(layout, "save", save)
    return footnotes


@pytest.mark.parametrize("shape", [(2, 1), (3, 3), (5, 2), (4, 7)])
def test_aggregates_agree_with_scipy(shape):
    ours, theirs = np.random.default_rng(0).integers(9, size=(2, *shape))
    assert statistics.stratified_iqm(list(ours)) == pytest.approx(stats.trim_mean(ours, 0.25, None))
    wins = stats.mannwhitneyu(ours, theirs, axis=1).statistic.sum() / ours.size / shape[1]
    assert statistics.mean_improvement(list(ours), list(theirs)) == pytest.approx(wins)
    above = stats.ecdf(ours.ravel()).sf.evaluate(levels := np.arange(-1, 10))
    assert statistics.profile(list(ours), levels) == pytest.approx(above)


def test_a_task_with_more_seeds_has_no_more_weight():
    tasks = [np.array([0.0, 0.4]), np.array([0.6, 0.6, 0.6, 1, 1, 1])]
    # A quarter of the weight lies on each of 0, 0.4, 0.6 and 1.
    assert statistics.stratified_iqm(tasks) == pytest.approx(0.5)
    assert statistics.profile(tasks, np.array([0, 0.5, 0.6])) == pytest.approx([0.75, 0.5, 0.25])


def test_intervals_over_tasks_agree_with_scipy():
    """SciPy resamples each of its samples apart, which is what stratifying means."""
    centres = [[0.0], [0.4], [0.5]]
    ours, theirs = np.random.default_rng(0).normal(centres, 0.3, size=(2, 3, 12)).round(2)

    def expected(statistic, *samples):
        found = stats.bootstrap(samples, statistic, method="percentile", n_resamples=4000, rng=1)
        return pytest.approx(found.confidence_interval, abs=0.015)

    def wins(*tasks, axis):
        pairs = zip(tasks[:3], tasks[3:], strict=True)
        signs = [np.sign(x[..., None] - y[..., None, :]).mean((-1, -2)) for x, y in pairs]
        return (1 + np.mean(signs, axis=0)) / 2

    middle = expected(lambda *x, axis: stats.trim_mean(np.hstack(x), 0.25, axis), *ours)
    assert statistics.stratified_interval(list(ours)) == middle
    above = expected(lambda *x, axis: (np.hstack(x) > 0.3).mean(axis), *ours)
    assert statistics.profile_band(list(ours), np.array([0.3]))[:, 0] == above
    found = statistics.mean_improvement_interval(list(ours), list(theirs[:, :9]))
    assert found == expected(wins, *ours, *theirs[:, :9])


def test_tasks_that_differ_do_not_widen_an_interval_and_one_seed_gives_none():
    steady = [np.full(3, score) for score in (0.0, 0.2, 0.9)]
    iqm = statistics.stratified_iqm(steady)
    assert statistics.stratified_interval(steady) == pytest.approx([iqm, iqm])
    assert np.isnan(statistics.stratified_interval([*steady, np.ones(1)])).all()


def test_a_report_over_tasks_has_the_numbers_worked_out_by_hand(undrawn):
    hrl.report(runs(), "report")
    assert table("by-task", "variant", "Easy-v0", "Hard-v0", "mean")[:2] == [
        ("a", "0.85", "0.175", "0.5125"),
        ("b", "0.625", "0.25", "0.4375"),
    ]
    # The middle four of a are 0.2, 0.3, 0.7 and 0.8. Returns have no common scale.
    assert table("over-tasks", "metric", "variant", "IQM") == [
        ("eval/success", "a", "0.5"),
        ("eval/success", "b", "0.475"),
    ]
    # Of 16 pairs, a wins 14.5 on the easy task, and 6 on the hard one.
    assert table("improvement", "task", "probability")[::2] == [
        ("Easy-v0", "0.90625"),
        ("Hard-v0", "0.375"),
    ]
    assert table("over-tasks-improvement", "probability") == [("0.640625",)] * 2
    profile = table("over-tasks-profile", "variant", "score", "share above")
    assert {("a", "0", "0.875"), ("a", "0.3", "0.5"), ("b", "0.6", "0.125")} < set(profile)
    first = Path("report/report.md").read_text()
    assert "eval/return has no IQM or profile over tasks" in first
    hrl.report("report/curves.csv", "report")
    assert Path("report/report.md").read_text() == first


def test_each_task_has_a_panel_with_its_own_curves_in_the_colours_of_the_legend():
    scores = {"a": {"Easy-v0": [0.9]}, "b": {"Easy-v0": [0.5], "Hard-v0": [0.1]}}
    study = Comparison(
        curves.load_curves([runs(scores)], False), {"eval/success": "success"}, {}, 3
    )
    assert {
        panel.get_title(): {(x.get_color(), y) for x in panel.lines for y in x.get_ydata()}
        for panel in curve_figure.draw(study, "step", Style()).axes
    } == {"Easy-v0": {(COLORS[0], 0.9), (COLORS[1], 0.5)}, "Hard-v0": {(COLORS[1], 0.1)}}


def test_a_task_that_a_method_lacks_is_left_out_for_all_and_the_report_says_so(undrawn):
    made_up("runs/a-Extra-v0-s0", "Extra-v0", 0, 1.0)
    hrl.report(runs(), "report", metrics="eval/success")
    assert table("over-tasks", "tasks", "IQM") == [("2", "0.5"), ("2", "0.475")]
    assert table("by-task", "Extra-v0", "mean") == [("1", "0.675"), ("", "")]
    assert "leaves out Extra-v0" in Path("report/report.md").read_text()


def test_a_report_of_one_task_has_no_aggregates_even_where_an_earlier_one_had(undrawn):
    hrl.report(runs(), "report", metrics="eval/success")
    hrl.report("runs/a-Easy-v0-s0", "report", metrics="eval/success")
    assert [*Path("report").glob("*task*")] == []
    assert Path("report/summary.csv").read_text().startswith("metric,variant,")


def test_the_task_is_the_env_that_a_run_is_scored_in_and_leaves_its_name():
    for name, env in (("her env=hrl_A-v0", "hrl_A-v0"), ("her env=m:B-v0 x=1", "m:B-v0")):
        made_up(f"grid/{name}", env, 0, 1)
    made_up("grid/transfer", "C-v0", 0, 1, "eval:\n  every: 5\n  env: hrl_A-v0\n")
    assert names("grid") == {"her": ["hrl_A-v0"], "her x=1": ["m:B-v0"], "transfer": ["hrl_A-v0"]}
    made_up("first/her-s0", "A-v0", 0, 1)
    made_up("second/her-s0", "B-v0", 0, 1)
    assert names("first", "second") == {"her": ["A-v0", "B-v0"]}
    Path("old.csv").write_text("variant,seed,step,time,eval/success\nold,0,1,1,1\n")
    assert names("first", "old.csv")["old"] == ["A-v0"]
    assert names("first", "second", "old.csv")["old"] == ["unknown task"]


def test_tasks_may_have_files_of_their_own_without_splitting_a_method():
    for env in ("a.py:make", "b.py:make"):
        code = [{"step": 0, "files": {env: env}}]
        made_up(f"runs/{env[0]}/her-s0", f"/home/{env}", 0, 1, code=code)
    assert names("runs") == {"her": ["a.py:make", "b.py:make"]}


@pytest.mark.parametrize("several", [False, True])
def test_a_note_on_the_data_is_on_the_page_and_every_figure_and_survives_a_table(several, undrawn):
    made_up("runs/a-Easy-v0-s9", "Easy-v0", 9, 1.0, data_note=NOTE)
    for source in (runs() if several else "runs", "report/curves.csv"):
        page = hrl.report(source, "report", metrics="eval/success")
        assert "&lt;b&gt;made&lt;/b&gt; here, with 10" in page.read_text()
        assert r"\<b\>made\</b\> here" in Path("report/report.md").read_text()
        assert table("seeds", "data_note").count((NOTE,)) == 1
    assert undrawn == [[f"Data{' of a on Easy-v0' * several}: {NOTE}"]] * 2 * (2 + several)


def test_awkward_names_stay_text_in_every_figure_and_table():
    lines = ["variant,seed,step,time,eval/success,task,data_note"]
    lines += [f"{x},0,1,1,0.5,{task},$^$" for x in ("$a^$", "b") for task in ("=$x^$", "variant")]
    Path("curves.csv").write_text("\n".join(lines))
    hrl.report("curves.csv", "report")
    assert table("by-task", "variant", "'=$x^$", "task variant")[0] == ("$a^$", "0.5", "0.5")
    assert Path("report/over-tasks.pdf").read_bytes().startswith(b"%PDF")
