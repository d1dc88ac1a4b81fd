import csv
import errno
import os
import re
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from matplotlib import font_manager
from scipy import stats

import hrl
from hrl.ops import statistics
from hrl.ops.statistics import improvement, interquartile_mean
from hrl.reports import curve_figure
from hrl.reports.comparison import Comparison
from hrl.reports.curves import Curve
from hrl.reports.style import Style
from hrl.study.folder import SweepFolder
from tests.support.reports import made_up, no_figures  # noqa: F401
from tests.support.tools import names_in, train

NAME = "<b>=1+1"


def table(name):
    with Path("report", f"{name}.csv").open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("count", [1, 3, 4, 5, 10, 11])
def test_the_statistics_agree_with_scipy(count):
    ours, theirs = np.split(np.random.default_rng(count).integers(9, size=count + 7), [count])
    assert interquartile_mean(ours) == pytest.approx(stats.trim_mean(ours, 0.25))
    wins = stats.mannwhitneyu(ours, theirs).statistic
    assert improvement(ours, theirs) == pytest.approx(wins / (7 * count))


def test_the_intervals_agree_with_scipy():
    ours, theirs = np.random.default_rng(0).normal([[0.5], [0]], size=(2, 20)).round(1)

    def expected(statistic, *samples):
        ends = stats.bootstrap(samples, statistic, method="percentile", rng=1).confidence_interval
        return pytest.approx(ends, abs=0.03)

    middle = expected(lambda x, axis: stats.trim_mean(x, 0.25, axis), ours)
    assert statistics.interquartile_interval(ours) == middle
    assert statistics.interquartile_band(np.stack([theirs, ours]))[:, 1] == middle
    wins = expected(
        lambda x, y, axis: stats.mannwhitneyu(x, y, axis=axis).statistic / 300, ours, theirs[:15]
    )
    assert statistics.improvement_interval(ours, theirs[:15]) == wins
    assert np.isnan(statistics.interquartile_interval(ours[:1])).all()


def test_the_intervals_of_many_seeds_take_little_memory():
    curves = np.random.default_rng(0).normal(size=(300, 100))
    tracemalloc.start()
    statistics.interquartile_band(curves)
    statistics.improvement_interval(curves[0], curves[1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6  # all resamples of the curves would take 480 MB


def one_curve(name="a"):
    text = f"variant,seed,step,time,eval/success\n{name},0,1,1,0.5\n"
    Path("curves.csv").write_text(text, encoding="utf-8")
    return "curves.csv"


@pytest.mark.parametrize(
    ("option", "label"),
    [("success", "success"), ("eval/success = Share (k=3)", "Share (k=3)")],
)
def test_a_metric_takes_a_label_and_needs_no_threshold(option, label, hrl_main):
    line = ["report", one_curve(), "--out", "report", "--metric", option]
    for flags, has_steps in (([], True), (["--no-threshold"], False)):
        assert hrl_main(*line, *flags)[0] == 0
        for name in ("summary.tex", "seeds.tex", "report.md", "index.html"):
            text = re.sub('base64,[^"]*', "", Path("report", name).read_text())
            assert (label in text, "eval/" in text, "steps to" in text) == (True, False, has_steps)
        assert [(x["metric"], x["label"]) for x in table("summary")] == [("eval/success", label)]
    assert hrl_main(*line, "--no-threshold", "--threshold=1")[0] == 2


def test_a_long_legend_does_not_stretch_the_panels():
    def panel_height(count):
        curves = {f"variant {i}": [Curve("", 0)] for i in range(count)}
        study = Comparison(curves, {"eval/success": "success"}, {}, 3)
        drawn = curve_figure.draw(study, "step", Style())
        drawn.draw_without_rendering()
        assert min(x.get_window_extent().y0 for x in drawn.legends) >= 0
        return drawn.axes[0].get_window_extent().height

    assert panel_height(60) == pytest.approx(panel_height(2), rel=0.4)


@pytest.mark.usefixtures("no_figures")
def test_a_report_with_no_title_still_names_its_env():
    made_up("runs/a-s0", "Reach-v0", 0, 0.5)
    assert "<h1>" not in hrl.report("runs", "report", title="").read_text()
    for name in ("index.html", "report.md", "summary.tex", "seeds.tex"):
        assert "Task: Reach-v0." in Path("report", name).read_text()


@pytest.mark.parametrize("installed", [True, False])
def test_a_name_is_drawn_with_an_installed_font_or_there_is_one_notice(
    installed, monkeypatch, caplog, recwarn
):
    names = ["DejaVu Sans", *["STIXGeneral"] * installed]  # both come with Matplotlib
    known = [font for font in font_manager.fontManager.ttflist if font.name in names]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", known)
    hrl.report(one_curve("の"), "report")
    assert (b"STIXGeneral" in Path("report/curves-steps.pdf").read_bytes()) == installed
    assert caplog.text.count("knows has the characters の") == (not installed)
    assert [str(x.message) for x in recwarn if "Glyph" in str(x.message)] == []


def test_a_full_disk_gives_a_message_and_leaves_the_earlier_report(monkeypatch, hrl_main):
    hrl.report(one_curve(), "report")
    before = {path: path.read_bytes() for path in Path("report").iterdir()}
    write = Path.write_bytes

    def until_full(path, content):
        if path.name.endswith("report.md"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(path, content)

    monkeypatch.setattr(Path, "write_bytes", until_full)
    status, _, errors = hrl_main("report", one_curve("b"), "--out", "report")
    assert (status, "No space left on device. Free some space" in errors) == (1, True)
    assert {path: path.read_bytes() for path in Path("report").iterdir()} == before


def test_a_table_of_curves_gives_scores_worked_out_by_hand():
    lines = ["variant,seed,step,time,eval/success"]
    for variant, seed, values in [
        ("a", 0, [0, 1, 1, 1]), ("a", 1, [1, 1, 0.5, 0.5]),
        ("a", 2, [0.25]), ("b", 0, [0, 0, 0.5, 0.5]),
    ]:  # fmt: skip
        lines += [f"{variant},{seed},{10 * i},{i},{x}" for i, x in enumerate(values, 1)]
    Path("curves.csv").write_text("\r\n".join(lines), encoding="utf-16")
    hrl.report("curves.csv", "report", window=2)
    a, b = table("summary")
    assert float(a["IQM"]) == pytest.approx((1 + 0.5 + 0.25) / 3)
    assert [a[key] for key in ("seeds", "complete", "reached", "median steps to it")] == [
        "3",
        "2",
        "2",
        "30",
    ]
    assert (b["low"], b["median steps to it"]) == ("", "inf")
    hrl.report("curves.csv", "brief", window=9, threshold=0.25)
    assert "| b | 1 | 0.25 | 40 (1/1) | 30 |" in Path("brief/report.md").read_text()
    assert table("improvement")[0]["probability"] == "0.5"
    assert [row["state"] for row in table("seeds")] == ["done", "done", "short", "done"]


@pytest.fixture
def page():
    """Of a sweep with a whole, a short, a failed and a missing seed, under awkward names."""
    folder = SweepFolder(Path("sweep"))
    members = [*(folder.member(NAME, seed) for seed in range(4)), folder.member("=$x^|_", 0)]
    for member, steps in zip(members, (60, 20, 40, 0, 60), strict=True):
        if steps:
            filmed = 1000 * (member is members[0])
            train(
                steps=steps, out=member.path, seed=member.seed, eval__every=20, video__every=filmed
            )
    (members[2].path / "metrics.jsonl").write_text("{oops\n")
    folder.add(members)
    return hrl.report("sweep", "report")


def test_no_seed_is_dropped_and_text_stays_text(page):
    assert [(row["variant"], row["state"]) for row in table("seeds")] == [
        (NAME, "done"), (NAME, "short"), (NAME, "failed"), (NAME, "missing"), ("'=$x^|_", "done"),
    ]  # fmt: skip
    assert (table("summary")[0]["seeds"], table("summary")[0]["with data"]) == ("4", "2")
    assert r"| \<b\>=1+1 | 3 | missing |" in Path("report/report.md").read_text()
    assert Path("report/curves-time.pdf").read_bytes().startswith(b"%PDF")
    summary = table("summary")
    hrl.report("report/curves.csv", "report")
    assert table("summary") == summary


def test_the_page_works_offline_in_a_browser(page):
    from playwright.sync_api import sync_playwright

    if (browser := shutil.which("chromium")) is None:
        assert "CI" not in os.environ
        pytest.skip("there is no chromium")
    alone = Path(shutil.copy(page, "alone.html")).resolve()
    with sync_playwright() as playwright:
        quiet = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        tab = playwright.chromium.launch(executable_path=browser, args=quiet).new_page(offline=True)
        fetched = []
        tab.on("request", lambda request: fetched.append(request.url))
        tab.goto(alone.as_uri())
        assert tab.locator("td").get_by_text(NAME, exact=True).count() >= 4
        assert tab.locator("b").count() == 0
        assert tab.locator("figcaption").inner_text() == f"{NAME}, seed 0"
        assert tab.evaluate("[...document.images].map(x => x.naturalWidth > 500)") == [True, True]
        assert (
            tab.locator("video").evaluate("async x => { await x.play(); return x.videoWidth }")
            == 102
        )
        assert [url for url in fetched if not url.startswith("data:")] == [alone.as_uri()]


def test_loose_runs_are_grouped_by_name_and_clashing_ones_kept_apart(hrl_main):
    for out, seed in (("a/her-s0", 0), ("a/her-s1", 1), ("b/her-s0", 0)):
        train(steps=10, out=out, seed=seed)
    assert hrl_main("report", "a", "b", "--out", "report", "--metric", "train/updates")[0] == 0
    assert [(x["variant"], x["seeds"]) for x in table("summary")] == [
        ("a: her", "2"),
        ("b: her", "1"),
    ]
    status, _, errors = hrl_main("report", "a", "--out", "other", "--metric", "eval/sucess")
    assert (status, "Did you mean 'eval/success'" in errors) == (2, True)


def test_somebody_elses_files_are_not_overwritten():
    train(steps=10)
    Path("index.html").write_text("mine")
    with pytest.raises(hrl.InputError, match="would overwrite"):
        hrl.report("run", ".")
    assert (Path("index.html").read_text(), names_in()) == ("mine", ["index.html", "run"])
