"""A report's figures, as they go into a paper."""

import dataclasses
import itertools
import re
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.t2CharStringPen import T2CharStringPen
from matplotlib import colors, font_manager
from matplotlib.text import Text
from PIL import Image

import hrl
from hrl.reports import aggregate_figure, aggregates, curve_figure, layout
from hrl.reports.comparison import Comparison
from hrl.reports.curves import Curve
from hrl.reports.style import COLORS, Style, line_style
from tests.support.reports import made_up

LONG = "her agent.learner.target_noise_clip=0.25 agent.relabel.future=0.8"


def study_of(variants, task_names=("",), statistic="iqm"):
    """`variants` holds each seed's values, which are the same on every task."""
    found = {name: [] for name in variants}
    for name, task in itertools.product(variants, task_names):
        for seed, values in enumerate(variants[name]):
            found[name].append(curve := Curve(name, seed, task=task))
            curve.fill([{"step": 1e5 * n, "eval/success": x} for n, x in enumerate(values, 1)])
    return Comparison(found, {"eval/success": "success on the last step"}, {}, 3, statistic)


@pytest.mark.parametrize(
    ("size", "inches"),
    [
        (None, (6.75, None)), ("column", (3.25, None)), ("12.7 cm", (5, None)),
        ("289.08pt", (4, None)), ("3.5x2in", (3.5, 2)), ("Columnx50.8mm", (3.25, 2)),
    ],
)  # fmt: skip
def test_a_size_is_a_name_or_a_length_with_its_unit(size, inches):
    found = Style.parse(size, 8, True)
    assert (found.width, found.height) == pytest.approx(inches)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--size=3.25", "a width with its unit"), ("--size=1in", "a smaller --font-size"),
        ("--size=241in", "at most 40in"), ("--size=3x0in", "above 0"),
        ("--font-size=nan", "from 5 to 40"),
    ],
)  # fmt: skip
def test_a_size_that_cannot_work_is_refused_before_anything_is_read(option, message, hrl_main):
    status, _, errors = hrl_main("report", "nowhere", "--out", "report", option)
    assert (status, message in errors, Path("report").exists()) == (2, True, False)


def test_a_band_of_success_stays_within_0_and_1_and_legends_start_in_line():
    style = Style.parse("column", 8, True)
    with style.applied():
        drawn = curve_figure.draw(
            study_of({"a": [[0, 1], [0.5, 0.5]]}, statistic="mean"), "step", style
        )
        starts = [x.get_window_extent().x0 for x in drawn.legends]
    heights = drawn.axes[0].collections[0].get_paths()[0].vertices[:, 1]
    assert (heights.min(), heights.max()) == (0, 1)
    assert heights.round(3).tolist().count(round(0.75 - 0.125**0.5, 3)) == 1
    assert starts[0] == pytest.approx(starts[1], abs=1)


def postscript_font(character):
    pen = T2CharStringPen(600, None)
    pen.moveTo((0, 0)), pen.curveTo((0, 600), (500, 600), (500, 0)), pen.closePath()
    font, glyphs = FontBuilder(1000, isTTF=False), [".notdef", "arch"]
    font.setupGlyphOrder(glyphs)
    font.setupCharacterMap({ord(character): "arch"})
    font.setupCFF("Arch", {}, dict.fromkeys(glyphs, pen.getCharString()), {})
    font.setupHorizontalMetrics(dict.fromkeys(glyphs, (600, 0)))
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": "Arch", "styleName": "Regular", "psName": "Arch"})
    font.setupOS2(), font.setupPost(), font.save("arch.otf")
    return str(Path("arch.otf").resolve())


def test_files_have_the_stated_size_and_truetype_fonts_whatever_matplotlib_is_set_to():
    made_up("runs/λ-s0", "A-v0", 0, 0.5, data_note="Made here.")
    with matplotlib.rc_context({"savefig.bbox": "tight", "pdf.fonttype": 3, "text.usetex": True}):
        hrl.report("runs", "report", metrics="eval/success", size="3.5x2.5in")
    pdf = Path("report/curves-steps.pdf").read_bytes()
    assert re.search(rb"/MediaBox \[ 0 0 252 180 \]", pdf)
    assert (b"/Type3" in pdf, b"/FontFile2" in pdf) == (False, True)
    assert Image.open("report/curves-time.png").size == (1050, 750)


def test_a_font_of_postscript_outlines_is_never_embedded_as_truetype(monkeypatch):
    own = [x for x in font_manager.fontManager.ttflist if x.name == "DejaVu Sans"]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", own)
    font_manager.fontManager.addfont(postscript_font("弓"))
    with Style().applied(["弓"]):
        assert matplotlib.rcParams["font.family"][-1] == "Arch"
        assert matplotlib.rcParams["pdf.fonttype"] == 3


def test_a_figure_names_its_task_and_marks_the_median_steps_of_the_table():
    study = study_of({"a": [[0, 1, 1, 1, 1]], "b": [[0, 0, 0, 0, 1]]}, ["Reach-v0"])
    study = dataclasses.replace(study, thresholds={"eval/success": 0.9})
    (panel,) = curve_figure.draw(study, "step", Style()).axes
    ticks = [x.get_xydata().tolist() for x in panel.lines if x.get_marker() == "|"]
    assert (panel.get_title(), ticks) == ("Reach-v0", [[[4e5, 0.9]]])
    assert [(x["median steps to it"], x["curve crosses at"]) for x in study.summary()] == [
        (4e5, 2e5),
        (np.inf, 5e5),
    ]


@pytest.mark.parametrize("kind", ["curves", "overview"])
def test_in_a_column_all_text_is_readable_inside_the_figure_and_apart(kind):
    scores = {LONG: [[0.1, 0.9], [0.3]], "b": [[0.2, 0.4]] * 2}
    study = study_of(scores, ["pointmaze-teleport-navigate-v0", "B", "C"])
    style = Style(
        3.25, for_print=True, title=f"On {LONG}", footnotes=[f"Data of {LONG}: made here."]
    )
    with style.applied():
        if kind == "curves":
            drawn = curve_figure.draw(study, "step", style)
        else:
            drawn = aggregate_figure.draw(study, aggregates.over_tasks(study)[0], style)
        texts, draw = [], Text.draw
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Text, "draw", lambda x, on: texts.append(x) or draw(x, on))
            drawn.draw_without_rendering()
        texts = [x for x in dict.fromkeys(texts) if x.get_text() and x.get_visible()]
        boxes = [x.get_window_extent() for x in texts]
    assert (drawn.get_figwidth(), {x.get_fontsize() for x in texts}) == (3.25, {7, 8})
    assert all(drawn.bbox.contains(*x.p0) and drawn.bbox.contains(*x.p1) for x in boxes)
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


def test_a_figure_that_needs_more_than_the_stated_height_says_so(monkeypatch, caplog):
    monkeypatch.setattr(layout, "save", lambda _: [])
    made_up("runs/a-s0", "A-v0", 0, 0.5)
    hrl.report("runs", "report", size="columnx1in")
    assert "taller than 1in: curves-steps (2." in caplog.text


def test_lines_can_be_told_apart_with_no_colour():
    styles = [line_style(number) for number in range(42)]
    assert len({(x["ls"], x["marker"]) for x in styles}) == 42
    assert len({x["ls"] for x in styles[:6]}) == 6
    greys = [np.dot(colors.to_rgb(x["color"]), [0.3, 0.59, 0.11]) for x in styles]
    assert np.diff(sorted(greys[:4])).min() > 0.15 and max(greys) < 0.65


def test_the_mean_has_a_band_of_one_deviation_and_hollow_marks_once_a_seed_has_ended():
    study = study_of({"a": [[0.0], [0.0, 0.1], [0.0, 0.1], [0.8, 0.2]]}, statistic="mean")
    (panel,) = curve_figure.draw(study, "step", Style(seed_curves=False)).axes
    whole, held = panel.lines
    assert held.get_ydata() == pytest.approx([0.2, 0.1])
    assert (whole.get_mfc(), held.get_mfc()) == (COLORS[0], "white")
    heights = panel.collections[0].get_paths()[0].vertices[:, 1]
    assert (heights.min(), heights.max()) == pytest.approx((0, 0.2 + 0.4))
