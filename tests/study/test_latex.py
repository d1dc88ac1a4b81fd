"""A report's tables as LaTeX."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

import hrl
from hrl.reports import latex
from hrl.reports.table import Cell, Table
from tests.support.reports import made_up, no_figures, table  # noqa: F401

AWKWARD = '[a_b] 5% & #$ {x} ~^\\ <|> "c" d--e'
SUITE = """
metrics: [eval/success]
tasks: [A-v0, B-v0]
published: {credit: Somebody & Co, scores: {A-v0: {Old: 0.25}, B-v0: {Old: 0.75}}}
"""


def rows(name):
    """The cells of each row, with only ± and brackets left of their markup."""
    text = Path("report", f"{name}.tex").read_text().replace(r"$\pm$", "±").replace("$-$", "-")
    text = re.sub(r"\\,|\\scriptsize|[{}]", "", text.replace(r"\textsuperscript", "^"))
    return [line[:-3].split(" & ") for line in text.splitlines() if line.endswith(r" \\")]


def runs(**tasks):
    for task, scores in tasks.items():
        for seed, score in enumerate(scores):
            made_up(f"runs/{task}/a-s{seed}", f"{task}-v0", seed, score)
    return "runs"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a_b 5% & #$ {x}", r"a\_b 5\% \& \#\$ \{x\}"),
        ("~^\\input", r"\textasciitilde{}\textasciicircum{}\textbackslash{}input"),
        ("[1]\n\na--b", r"{}[1] a-\kern0pt -b"),
        ("nai\u0308ve λ≤1", r"naïve $\lambda$$\leq$1"),
        ("の\x00", r"\hrlchar{の}{306E}[U+0000]"),
    ],
)
def test_text_stays_text(text, expected):
    assert latex.escape(text) == expected


@pytest.mark.usefixtures("no_figures")
def test_scores_are_the_iqm_or_else_the_mean_with_its_deviation():
    hrl.report(runs(A=[0.2, 0.2, 0.2, 1.0]), "report")
    iqm = ["a", "4", "0.20[0.20, 1.00]", "-40.0[-40.0, 0.0]", "never(1/4)"]
    assert rows("summary")[1] == iqm
    hrl.report("runs", "report", statistic="mean")
    assert rows("summary")[1][2:4] == ["0.40±0.40", "-30.0±20.0"]
    assert table("summary", "IQM", "mean", "std")[0] == ("0.2", "0.4", "0.4")
    with pytest.raises(hrl.InputError, match="Did you mean 'mean'"):
        hrl.report("runs", "report", statistic="means")


@pytest.mark.usefixtures("no_figures")
def test_over_tasks_a_table_has_means_deviations_and_published_scores_with_their_credit():
    Path("suite.yaml").write_text(SUITE)
    runs(A=[0.0, 0.3, 0.6], B=[0.1, 0.5, 0.9])
    hrl.report("runs", "report", suite="suite.yaml", statistic="mean")
    # The mean of two runs with deviations of 0.3 and 0.4 has one of 0.5 / 2.
    assert rows("by-task")[2:] == [
        ["A-v0", "0.30±0.30", "0.25"], ["B-v0", "0.50±0.40", "0.75"], ["mean", "0.40±0.25", "0.50"],
    ]  # fmt: skip
    mark = rows("by-task")[0][2].removeprefix("Old^")
    assert rf"{{{mark}}}Published scores: Somebody \& Co" in Path("report/by-task.tex").read_text()
    assert rows("over-tasks")[1] == ["a", "0.40±0.25"]
    hrl.report("runs/A", "report")
    assert sorted(x.name for x in Path("report").glob("*.tex")) == ["seeds.tex", "summary.tex"]


@pytest.mark.usefixtures("no_figures")
def test_failed_seeds_and_notes_on_data_go_with_the_table():
    made_up("runs/b-s0", "A-v0", 0, 0.0, status="failed", data_note="Made here.")
    hrl.report(runs(A=[0.5]), "report")
    assert [row[:2] for row in rows("summary")[1:]] == [["a", "1"], ["b", "1^a"]]
    for name in ("summary", "improvement"):
        text = Path("report", f"{name}.tex").read_text()
        assert "1 run, 1 failed" in text and "Data of b: Made here." in text


def test_columns_that_have_no_room_continue_below():
    wide = Table.of(["task", *"ABCDEF"])
    wide.add(["FetchPickAndPlace", *(Cell("0.50", f"±0.0{n}") for n in range(6))])
    assert r" & A & B & C & D & E & F \\" in latex.as_latex(wide, 6.75)
    heads = re.findall(r"^ & (.*) \\\\", latex.as_latex(wide, 3.25), re.M)
    assert heads == ["A & B & C", "D & E & F"]


@pytest.mark.usefixtures("no_figures")
def test_a_table_that_the_user_has_made_their_own_is_kept(caplog):
    hrl.report(runs(A=[0.5]), "report")
    for name in ("summary", "by-task"):
        Path("report", f"{name}.tex").write_text("mine")
    hrl.report("runs", "report")
    assert {Path("report", f"{x}.tex").read_text() for x in ("summary", "by-task")} == {"mine"}
    assert caplog.text.count("is your own file") == 1


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="there is no LaTeX")
def test_every_figure_and_table_compiles_in_a_column_and_fits():
    lines = ["variant,seed,step,time,task,eval/success"]
    for name in (AWKWARD, "naïve λ ą の"):
        name = name.replace('"', '""')
        lines += [f'"{name}",{n},1,1,{task},0.{n}' for n in (1, 2) for task in ("*A_1", "B")]
    Path("curves.csv").write_text("\n".join(lines), encoding="utf-8")
    hrl.report("curves.csv", "report", size="column")
    every = " ".join(map(chr, [*range(0x21, 0x250), *range(0x391, 0x3CA), *range(0x2010, 0x2031)]))
    (characters := Table.of(["", "a"], every)).add(["", Cell()])
    Path("report/characters.tex").write_text(latex.as_latex(characters, 3.25), encoding="utf-8")
    body = [rf"\noindent\input{{{x}}}\par" for x in Path("report").glob("*.tex")]
    body += [rf"\noindent\includegraphics{{{x}}}\par" for x in Path("report").glob("*.pdf")]
    assert len(body) == 10
    Path("paper.tex").write_text(
        r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\textwidth=6.75in"
        rf"\columnsep=0.25in\begin{{document}}{''.join(body)}\end{{document}}"
    )
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper"], capture_output=True)
    log = done.stdout.decode(errors="replace")
    assert (done.returncode, re.findall(r"^(?:!|Overfull \\hbox).*", log, re.M)) == (0, [])
    assert "U+306E needs LuaLaTeX" in log
