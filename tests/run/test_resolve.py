import codecs
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hrl
from hrl.core import yaml_io
from hrl.modules import TD3, GaussianNoise, Hindsight
from hrl.run.resolve import resolve

CLEAN = "# café\nsteps: 100000\nwandb: {mode: 'off'}\nagent:\n  learner: {type: td3, lr: 0.0003}\n"


def from_bytes(raw):
    Path("agent.yaml").write_bytes(raw)
    return resolve("agent.yaml")


def test_python_and_yaml_write_the_same_agent():
    agent = hrl.AgentConfig(
        learner=TD3.Config(gamma=0.9),
        relabel=Hindsight.Config(),
        explore=[GaussianNoise.Config(std=0.3)],
    )
    text = b"agent: {explore: {type: gaussian, std: 0.3}, relabel: her,"
    text += b" learner: {type: td3, gamma: 0.9}}"
    assert from_bytes(text) == resolve(agent)
    assert from_bytes(text).agent == agent


def test_overrides_change_remove_swap_and_add():
    agent = resolve(
        "td3-her",
        ["agent.learner.gamma=0.9", "agent.relabel=null", "agent.learner.type=sac",
         "agent.explore.2.steps=1e2", "agent.explore.1=null", "agent.modules.0=running"],
    ).agent  # fmt: skip
    assert (agent.learner.type_name, agent.learner.gamma, agent.learner.tau) == ("sac", 0.9, 0.05)
    assert agent.relabel is None
    assert [(x.type_name, getattr(x, "steps", None)) for x in agent.explore] == [
        ("gaussian", None),
        ("warmup", 100),
    ]
    assert agent.modules[0].type_name == "running"


def test_a_swap_drops_the_settings_that_the_new_module_lacks():
    assert resolve(resolve("td3"), ["agent.learner.type=sac"]).agent.learner.type_name == "sac"


def test_a_file_extends_a_preset():
    config = from_bytes(b"extends: her\nagent: {normalizer: {clip: 3}, learner: {gamma: 0.5}}")
    assert config == resolve("her", ["agent.normalizer.clip=3", "agent.learner.gamma=0.5"])


@pytest.mark.parametrize(
    "raw",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("  ", "\xa0\xa0").encode(),
        CLEAN.replace("100000", "1e5").replace("0.0003", "3e-4").encode(),
        CLEAN.replace("100000", "100_000").replace("'off'", "off").encode(),
        json.dumps(yaml_io.read_text(CLEAN, ""), indent="\t").encode(),
    ],
)
def test_a_file_as_people_save_it_equals_the_clean_one(raw):
    assert from_bytes(raw) == from_bytes(CLEAN.encode())


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        (b"", "must hold keys and values"),
        (b"steps: 1\nsteps: 2", "line 2.*duplicate key"),
        (b"agent:\n\tlearner: sac", "line 2.*indent with spaces"),
        (b"extends: agent.yaml", "extends itself"),
        (b"env: !!python/object/apply:os.getcwd []", "constructor"),
        (b"a: " + b"[" * 5000, "nested too deeply"),
        (b"a: &a [*a]", "nested too deeply"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_refused_with_its_cause(raw, message):
    with pytest.raises(hrl.InputError, match=message):
        from_bytes(raw)


@pytest.mark.parametrize(
    ("source", "override", "message"),
    [
        ("hre", "seed=0", "Did you mean 'her'"),
        (
            "her",
            "agent.learner.gama=0.9",
            "agent.learner: unknown key 'gama'. Did you mean 'gamma'",
        ),
        ("her", "evl.every=5", "Did you mean 'eval'"),
        ("her", "agent.learner.type=td4", "Did you mean 'td3'"),
        ("her", "agent.learner=gaussian", "is no Learner. These are: .*sac"),
        ("her", "agent.learner.gamma=1.5", "agent.learner.gamma: .*less than or equal to 1"),
        ("her", "agent.learner.lr=.nan", "finite"),
        ("her", "agent.explore.std=1", "list of 3"),
        ("her", "agent.explore.0.std={start: 1, end: 0, step: 5}", "Did you mean 'steps'"),
        ("her", "steps=true", "must be a number"),
        ("her", "steps", "should be KEY=VALUE"),
        ("missing.yaml", "seed=0", "no config file"),
    ],
)
def test_a_bad_setting_is_refused_with_its_path(source, override, message):
    with pytest.raises(hrl.InputError, match=message):
        resolve(source, [override])


@pytest.mark.parametrize(
    "text", ["a: b", "run #3", "<b>=1+1", "*star", "2026-01-01", "007", "1.10"]
)
def test_text_stays_text(text):
    assert resolve("sac", [f"wandb.name={text}"]).wandb.name == text


@given(st.floats(0, 1), st.integers(1, 10**9), st.text(max_size=20))
def test_a_config_survives_being_written_and_read(gamma, steps, name):
    config = resolve("sac", {"agent.learner.gamma": gamma, "steps": steps, "env_kwargs.name": name})
    Path("stored.yaml").write_text(yaml_io.to_text(config.to_data()), encoding="utf-8")
    assert resolve("stored.yaml") == config


WORDS = [
    "agent",
    "learner",
    "type",
    "explore",
    "0",
    "9",
    "below",
    "load",
    "task",
    "imports",
    "",
    "eval",
]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 2) | st.sampled_from(["sac", "x", ""]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=2)
    ),
    max_leaves=4,
)


@given(st.lists(st.sampled_from(WORDS), min_size=1, max_size=4).map(".".join), VALUES)
def test_any_override_gives_a_config_or_an_input_error(key, value):
    try:
        config = resolve("sac", {key: value})
    except hrl.InputError as error:
        assert "\n" not in str(error)
    else:
        assert resolve(config.to_data()) == config
