"""The columns for settings in a report's CSV files."""

from pathlib import Path

import pytest

import hrl
from hrl.reports import varied
from hrl.study import settings
from hrl.study.folder import SweepFolder
from tests.support.reports import made_up, no_figures, table  # noqa: F401

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("seed: 1\nwandb: {name: a}", "seed: 2\nwandb: {name: b}", {}),
        ("env: /a/mine.py:make", "env: /b/mine.py:make", {}),
        ("steps: 1\nlog: {newer: null}", "steps: 1\nlog: {}", {}),
        ("env_kwargs: {}", "env_kwargs: {far: true}", {"env_kwargs.far": ["", "true"]}),
        ("agent: {hidden: [8]}", "agent: {hidden: [8, 8]}", {"agent.hidden": ["[8]", "[8, 8]"]}),
        ("agent: {lr: 1}", "agent: {lr: {end: 0}}", {"agent.lr": [1, '{"end": 0}']}),
        (
            "agent: {learner: {type: sac, alpha: 1, lr: 2, tau: 1}}",
            "agent: {learner: {type: td3, noise: 1, lr: 3, tau: 1}}",
            {"agent.learner.type": ["sac", "td3"], "agent.learner.lr": [2, 3]},
        ),
        (
            "agent: {relabel: null, below: null}",
            "agent: {relabel: {type: her, final: 1}, below: {learner: {type: sac}, frozen: true}}",
            {"agent.relabel.type": ["null", "her"], "agent.below.learner.type": ["", "sac"]},
        ),
        (
            "agent: {explore: [{type: ou, std: 1}]}",
            "agent: {explore: [{type: ou, std: 2}, {type: warmup, steps: 5}]}",
            {"agent.explore.0.std": [1, 2], "agent.explore.1.type": ["", "warmup"]},
        ),
    ],
)
def test_only_what_differs_is_a_column(first, second, expected):
    paths = [Path("a.yaml"), Path("b.yaml")]
    paths[0].write_text(first), paths[1].write_text(second)
    ours, theirs = varied.varied_settings([settings.read(path) for path in paths])
    assert {key: [ours[key], theirs[key]] for key in ours | theirs} == expected


def test_every_csv_file_has_the_settings_and_a_table_of_curves_brings_them_back():
    for name, shift in (("low", -0.5), ("high", 2)):
        for env in ("A-v0", "B-v0"):
            for seed in (0, 1):
                config = f"env_kwargs: {{shift: {shift}, a/b: ={name}, layout: {seed}}}"
                made_up(f"runs/{env}/{name}-s{seed}", env, seed, 0.5, config)
    hrl.report("runs", "report")
    first = {path.stem: path.read_text() for path in Path("report").glob("*.csv")}
    assert len(first) == 8
    for name in first:
        found = set(table(name, "variant", "env_kwargs.shift", "env_kwargs.a/b"))
        assert (
            {("high", "2", "'=high")}
            <= found
            <= {("high", "2", "'=high"), ("low", "-0.5", "'=low")}
        )
    assert table("improvement", "over", "over env_kwargs.shift")[0] == ("low", "-0.5")
    assert table("seeds", "seed", "env_kwargs.layout")[:2] == [("0", "0"), ("1", "1")]
    assert (
        first["summary"].split("\n")[0].endswith("crosses at,env,env_kwargs.shift,env_kwargs.a/b")
    )
    assert ",env," not in first["over-tasks"]
    hrl.report("report/curves.csv", "report")
    assert {path.stem: path.read_text() for path in Path("report").glob("*.csv")} == first


def test_a_row_whose_runs_disagree_says_so_and_a_run_not_begun_has_its_planned_settings():
    folder = SweepFolder(Path("sweep"))
    members = [folder.member("a", 0), folder.member("a", 1), folder.member("b", 0)]
    for member in members[:2]:
        made_up(member.path, "A-v0", member.seed, 0.5, f"num_envs: {member.seed + 1}")
    members[2].path.parent.mkdir()
    members[2].config_file.write_text("env: A-v0\nsteps: 10\nnum_envs: 8")
    folder.add(members)
    hrl.report("sweep", "report", metrics="eval/success")
    assert table("summary", "variant", "num_envs") == [("a", "(several)"), ("b", "8")]
