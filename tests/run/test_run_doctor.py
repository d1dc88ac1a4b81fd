import shlex
import shutil
from pathlib import Path

import pytest

import hrl
from hrl.config.resolve import resolve
from hrl.tools.diagnostics.doctor import examine
from hrl.tools.diagnostics.folder import DiagnosticsFolder
from tests.support import broken
from tests.support.tools import LINE, POINT, train


def said(kind, run="run"):
    return [text for level, text in examine(run) if level == kind]


@pytest.mark.parametrize("words", broken.BROKEN)
def test_a_run_that_is_broken_on_purpose_gets_its_one_diagnosis_and_settings_that_exist(words):
    broken.run(*broken.BROKEN[words])
    (problem,) = said("problem")
    assert words in problem
    settings = [shlex.split(x)[0].rstrip(",") for x in said("try") if x.startswith("agent.")]
    assert said("try") and resolve("run/config.yaml", settings)


def test_the_doctors_settings_cure_diverging_values():
    source, env, steps, overrides = broken.BROKEN["values diverge"]
    broken.run(source, env, steps, overrides)
    cure = [x for x in said("try") if x.startswith("agent.")]
    hrl.train("run/config.yaml", out="cured", overrides=cure, quiet=True)
    assert cure and said("ok", "cured")


@pytest.mark.parametrize(
    ("source", "env"), [("her", POINT), ("hiro", POINT), ("sac", LINE), ("dqn", "CartPole-v1")]
)
def test_a_sound_run_that_has_only_begun_is_left_alone(source, env):
    broken.run(source, env, 200, {})
    assert said("ok") and not said("problem")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "env", "score", "least"),
    [("hac", POINT, "success_any", 0.5), ("ppo", "CartPole-v1", "return", 100)],
)
def test_a_run_that_learns_is_left_alone_at_every_evaluation(source, env, score, least):
    for steps in (2000, 4000, 6000):
        quick = {"eval.every": 2000, "eval.episodes": 10, "video.every": 0}
        result = hrl.train(source, env, steps=steps, out="run", wandb="off", overrides=quick)
        assert not said("problem")
    assert result.evaluations[-1][f"eval/{score}"] >= least


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"updates": 500, "dormant/actor": 0.1, "dormant/critics": 0.97}, "`critics` are dormant"),
        ({"updates": 500, "below/updates": 500, "below/saturated": 1}, "agent.below: 100% of"),
        ({"bound_low": -9, "bound_high": 0, "value_low": float("nan")}, "NaN or infinity"),
        ({"updates": 5, "dormant/actor": 1}, "100% of the units"),
        ({"updates": 5, "saturated": 0, "action_spread": 0}, "the same action in every state"),
        ({"updates": 500, "gradient_norm/actor": 0}, "`actor` has no gradient"),
        (
            {"subgoal_reached": 0, "subgoal_distance": 1, "subgoal_left": 1, "below/updates": 2000},
            "does not follow",
        ),
        (
            {
                "reward_low": -1,
                "reward_high": -1,
                "terminated": 0,
                "bound_low": -9,
                "relabelled": 1,
            },
            "even relabelled rows",
        ),
    ],
)
def test_a_symptom_is_named_with_its_level(row, words):
    train("hac", broken.FAR, 5)
    folder = DiagnosticsFolder(Path("run"))
    folder.rewind(0)
    folder.append(5, row)
    (problem,) = said("problem")
    assert words in problem


def test_a_run_that_is_dead_at_its_first_evaluation_is_a_problem():
    train("ddpg", LINE, 60, agent__learner__lr=3, agent__learner__updates_per_step=1)
    assert len(DiagnosticsFolder(Path("run")).rows()) == 1 and said("problem")


def test_weights_that_stopped_changing_are_a_problem():
    broken.run("ddpg", LINE, 240, {**broken.EAGER, "agent.learner.lr": 1e-30})
    assert "`actor` no longer changes" in said("problem")[0]


def test_the_runs_stored_warnings_are_shown():
    train(steps=10)
    with Path("run/warnings.jsonl").open("a") as file:
        file.write('{"step": 1200, "message": "a module\\nwas left out"}\n')
    assert said("warning")[-1] == "at step 1,200: a module was left out"


def test_a_learner_that_has_not_begun_is_a_note_and_no_problem():
    train("ddpg", LINE, 10, agent__learner__start=99)
    assert "lower agent.learner.start" in said("note")[0] and not said("problem")


def test_a_run_that_failed_on_nan_is_given_steadier_settings():
    with pytest.raises(hrl.RunError):
        train("ddpg", LINE, agent__learner__lr=1e30)
    assert "NaN" in said("problem")[0] and "agent.learner.lr=0.001" in said("try")
    assert "has had none" in said("note")[0]


def test_the_command_reads_a_run_and_says_how_an_older_one_gets_diagnostics(hrl_main):
    train(steps=20, out="lr=1")
    shutil.rmtree("lr=1/diagnostics")
    status, output, _ = hrl_main("doctor", "lr=1")
    assert status == 0 and "has no diagnostics" in output and "larger --steps" in output
    train(steps=40, out="lr=1")
    assert "in 1 evaluation(s), up to step 40" in hrl_main("doctor", "lr=1/best")[1]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["nowhere"], "not a run folder"),
        (["sweep"], "Name one of its runs"),
        (["sweep", "seed=1"], "no other arguments"),
        (["--env", POINT, "radius"], "not KEY=VALUE"),
    ],
)
def test_the_command_refuses_what_is_no_run(arguments, words, hrl_main):
    Path("sweep").mkdir()
    Path("sweep/sweep.json").touch()
    status, _, errors = hrl_main("doctor", *arguments)
    assert status == 2 and words in errors
