import codecs
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hrl
from hrl.config.resolve import plain_overrides, resolve
from hrl.core import registry, yaml_io
from hrl.modules import TD3, GaussianNoise, Hindsight
from tests.support.tools import POINT, collect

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


def names(modules):
    return [x.type_name for x in modules]


@pytest.mark.parametrize(
    ("source", "overrides"),
    [
        ("her", ["agent.losses+=cloning", "agent.losses.cloning.weight=3"]),
        ("her", ["agent.losses+=[{type: cloning, weight: 3}]"]),
        ({"extends": "her", "agent": {"losses+": {"type": "cloning", "weight": 3}}}, []),
        ({"extends": "td3", "agent": {"losses+": "action-penalty"}},
         ["agent.losses+={type: cloning, weight: 3}"]),
        ("td3", ["agent.losses={type: cloning, weight: 3}", "agent.+losses=action-penalty"]),
    ],
)  # fmt: skip
def test_a_plus_adds_to_a_list_of_modules(source, overrides, caplog):
    losses = resolve(source, overrides).agent.losses
    assert (names(losses), losses[1].weight, caplog.text) == (["action-penalty", "cloning"], 3, "")


def test_a_module_in_a_list_is_reached_by_its_name():
    agent = resolve("her", ["agent.stages.cheap-moves=null", "agent.explore.ou.theta=0.5"]).agent
    assert (agent, len(agent.stages)) == (
        resolve("her", ["agent.stages.1=null", "agent.explore.0.theta=0.5"]).agent,
        2,
    )
    alone = ["agent.below.losses=cloning", "agent.below.losses.cloning.weight=3"]
    assert resolve("hac", alone).agent.below.losses[0].weight == 3


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["agent.losses.cloning.weight=3"], "name works too: action-penalty"),
        (
            ["agent.losses+=action-penalty", "agent.losses.action-penalty.weight=3"],
            "to it.$",
        ),
        (["agent.losses+=cloning", "agent.losses+=action-penalty"], "given twice"),
        (["agent.learner.hidden+=64"], r"hidden\+"),
        (["agent.load=run", "agent.modules+=kde"], "Write the whole list"),
    ],
)
def test_an_addition_or_a_name_with_no_one_meaning_is_refused(overrides, message):
    with pytest.raises(hrl.InputError, match=message):
        resolve("her", overrides)


@pytest.mark.parametrize(
    ("source", "overrides", "is_named"),
    [
        ("her", ["agent.losses=cloning"], True),
        ({"extends": "her", "agent": {"losses": ["cloning"]}}, [], True),
        ("her", ["agent.losses=[cloning, action-penalty]"], False),
        ("her", ["agent.losses=[]"], False),
        ("her", ["agent.losses.action-penalty=cloning"], False),
        ("omega", ["paper=true"], False),
    ],
)
def test_a_new_list_that_drops_a_presets_modules_says_so(source, overrides, is_named, caplog):
    resolve(source, overrides)
    assert ("drops action-penalty" in caplog.text, "drops" in caplog.text) == (is_named, is_named)


def test_an_example_is_found_from_any_folder_unless_the_user_has_that_file():
    assert resolve("examples/large_maze.yaml").agent.policy.type_name == "planner"
    assert Path(resolve("sac", env="examples/ant.py:fallen").env[: -len(":fallen")]).is_file()
    with pytest.raises(hrl.InputError, match=r"Did you mean 'examples/large_maze\.yaml'"):
        resolve("examples/large_maize.yaml")
    Path("examples").mkdir()
    Path("examples/large_maze.yaml").write_text("extends: sac")
    assert resolve("examples/large_maze.yaml") == resolve("sac")


def test_a_file_may_extend_several_sources_and_hold_dotted_keys():
    config = from_bytes(b"extends: [her, {steps: 7}]\nagent.explore.ou.theta: 0.5")
    assert config == resolve("her", ["steps=7", "agent.explore.ou.theta=0.5"])


SHADOW = """
import hrl

@hrl.register("value-range")
class Mine(hrl.Stage):
    def process(self, batch):
        return batch
"""


def test_a_users_module_may_take_a_built_in_name_and_presets_keep_the_built_in_one(monkeypatch):
    built_in = registry.lookup("value-range")
    monkeypatch.setattr(registry, "_modules", registry.modules())
    monkeypatch.setattr(built_in.Config, "type_name", "value-range")
    Path("mine.py").write_text(SHADOW)
    config = resolve("ddpg-her", ["imports=mine.py", "agent.stages+=value-range"])
    presets_own, users = (registry.lookup(name) for name in names(config.agent.stages))
    assert presets_own is built_in and users.__name__ == "Mine"
    assert resolve(config.to_data()) == config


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
        ("her", "agent.learner.gamma=1.5", "agent.learner.gamma: .*cannot be above 1"),
        ("her", "agent.learner.lr=.nan", "finite"),
        ("her", "agent.explore.std=1", "list of 3"),
        ("her", "agent.explore.0.std={start: 1, end: 0, step: 5}", "Did you mean 'steps'"),
        ("her", "steps=true", "must be a number"),
        ("her", "steps", "should be KEY=VALUE"),
        ("her", "env_kwargs.size=", "has no value"),
        ("her", "wandb.name=${env:NAME}", "only in the arguments of envs"),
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


@pytest.mark.parametrize(
    ("word", "truth"), [("no", False), ("off", False), ("Yes", True), ("ON", True), ("None", None)]
)
def test_yes_and_no_reach_envs_as_truth_values_from_files_and_the_command_line(word, truth):
    text = f"""
extends: mlsh
env_kwargs: {{a: {word}, b: [{{c: {word}}}]}}
wrappers: [{{type: TimeAwareObservation, flatten: {word}}}]
reset_options: {{a: {word}}}
eval: {{env_kwargs: {{a: {word}}}, scenarios: {{{word}: {{a: {word}}}}}}}
agent: {{phases: {{tasks: [{{a: {word}}}]}}}}
"""
    config = from_bytes(text.encode())
    assert config.env_kwargs == {"a": truth, "b": [{"c": truth}]}
    assert config.wrappers[0]["flatten"] is truth and config.eval.scenarios == {word: {"a": truth}}
    assert config.reset_options == config.eval.env_kwargs == {"a": truth}
    assert config.agent.phases.tasks == ({"a": truth},)
    given = [f"env_kwargs.a={word}", f"reset_options={{a: {word}}}", f"wandb.name={word}"]
    config = resolve("sac", given)
    assert config.env_kwargs == config.reset_options == {"a": truth} and config.wandb.name == word
    assert list(plain_overrides(given).values()) == [truth, {"a": truth}, word]


def test_quotes_keep_a_word_as_text_and_the_other_reading_is_announced(caplog):
    config = resolve("sac", ["env_kwargs={colour: 'off', lit: off}"], env="missing_module:Lamp-v0")
    assert config.env_kwargs == {"colour": "off", "lit": False}
    assert "env_kwargs.lit: off is read as false" in caplog.text and "colour" not in caplog.text


@pytest.mark.parametrize("text", ["no", "None", "10k", "(1, 2)"])
def test_text_from_python_stays_text_when_it_is_stored(text, caplog):
    config = resolve("sac", {"env_kwargs.name": text})
    assert from_bytes(yaml_io.to_text(config.to_data()).encode()).env_kwargs == {"name": text}
    assert not caplog.text


def test_unquoted_words_in_a_stored_config_are_text():
    Path("config.yaml").write_text("extends: sac\nenv_kwargs: {ends: no}")
    stored = yaml_io.read_file(Path("config.yaml"), stored=True)
    assert resolve(stored).env_kwargs == {"ends": "no"}


def test_a_key_whose_children_are_commented_out_changes_nothing(caplog):
    text = b"extends: her\neval:\nagent:\n  relabel:\n    # future: 0.5\n"
    assert from_bytes(text) == resolve("her")
    assert "line 4: `relabel:` has no value" in caplog.text
    for null in (b"null", b"~"):
        assert from_bytes(text.replace(b"relabel:", b"relabel: " + null)).agent.relabel is None
    assert from_bytes(b"extends: her\nagent:\n  explore:\n  - # gaussian\n") == resolve("her")
    assert "`explore:` has no value" in caplog.text
    assert yaml_io.read_text("variants:\n  plain:\n", "") == {"variants": {"plain": None}}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("steps=100.000", "could mean 100 or 100000"),
        ("steps='100.000'", "could mean 100 or 100000"),
        ("data.offline_steps=5.000", "could mean 5 or 5000"),
        ("agent.learner.hidden=[1.000]", "could mean 1 or 1000"),
        ("env_kwargs.count=2.000", "could mean 2 or 2000"),
        ("env_kwargs.count=10k", "is text, not a number"),
        ("env_kwargs.size=(64, 64)", "is text, not a number"),
        ("agent.learner.hidden=[1,024]", "comma before 024"),
        ("agent.learner={gamma: 0,99}", "no comma in a number"),
        ("reset_options={start:3}", "a space after each colon"),
        ("data.offline_steps=true", "must be a number"),
    ],
)
def test_a_number_with_two_readings_is_refused(override, message):
    with pytest.raises(hrl.InputError, match=message):
        resolve("sac", [override])


def test_trailing_zeros_are_fine_where_a_fraction_may_stand():
    config = resolve("sac", ["agent.learner.gamma=1.000", "steps=100.0"])
    assert (config.agent.learner.gamma, config.steps) == (1, 100)


@pytest.mark.parametrize(
    "key",
    ["eval.num_envs", "eval.episodes", "video.episodes", "video.max_frames", "num_envs", "threads"],
)
def test_sizes_have_stated_limits(key):
    with pytest.raises(hrl.InputError, match=f"{key}: .*less than or equal to"):
        resolve("sac", [f"{key}=1e7"])


def test_depth_has_a_stated_limit():
    with pytest.raises(hrl.InputError, match="2,001 parts, and the most is 40"):
        resolve("sac", ["env_kwargs" + ".a" * 2000 + "=1"])
    loop = {}
    loop["a"] = loop
    with pytest.raises(hrl.InputError, match="nested 40 deep"):
        resolve("sac", {"env_kwargs": loop})


CRITIC = """
import hrl
from hrl.core import registry

@hrl.register("my-critic")
class MyCritic(registry.lookup("mlp")):
    class Config(hrl.ModuleConfig):
        width: int = 8
"""


def test_a_network_inside_a_learner_is_swapped_and_set_like_any_module(monkeypatch):
    monkeypatch.setattr(registry, "_modules", registry.modules())
    Path("critic.py").write_text(CRITIC)
    Path("base.yaml").write_text(
        "extends: sac\nimports: critic.py\nagent: {learner: {critic: my-critic}}"
    )
    wider = "agent.learner.critic.width=64"
    for config in (
        resolve("sac", ["imports=critic.py", "agent.learner.critic=my-critic", wider]),
        resolve("base.yaml", [wider, "agent.learner.type=td3"]),
        from_bytes(b"extends: base.yaml\nagent: {learner: {critic: {width: 64}}}"),
    ):
        critic = config.agent.learner.critic
        assert (critic.type_name, critic.width) == ("my-critic", 64)
        assert resolve(config.to_data()) == config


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


WITH_PAPER = ["ddpg-her", "td3-her", "sac-her", "hac", "hiro", "mega", "omega"]


@pytest.mark.parametrize("preset", WITH_PAPER)
def test_a_papers_settings_are_one_word_away(preset):
    config = resolve(preset, ["paper=true"])
    assert config != resolve(preset) == resolve(preset, ["paper=false"])
    assert config == from_bytes(f"extends: {preset}\npaper: true".encode())
    assert resolve("agent.yaml", ["paper=false"]) == resolve(preset)
    assert resolve(config.to_data()) == config
    collect(config.agent, POINT, 4).close()


def test_a_users_keys_win_over_a_papers():
    from_bytes(b"extends: td3-her\nagent: {learner: {gamma: 0.5}}")
    learner = resolve("agent.yaml", ["agent.learner.tau=0.5", "paper=true"]).agent.learner
    assert (learner.type_name, learner.hidden) == ("td3", (400, 300))
    assert (learner.gamma, learner.tau) == (0.5, 0.5)
    from_bytes(b"extends: her\nsteps: 5\npaper: {steps: 7}")
    assert [resolve("agent.yaml", [f"paper={x}"]).steps for x in ("false", "true")] == [5, 7]


@pytest.mark.parametrize(
    ("preset", "value", "message"),
    [
        ("her", "true", "These presets have them: .*hiro"),
        ("skew-fit", "true", "no settings from a paper"),
        ("hac", "maybe", "true or false"),
    ],
)
def test_a_paper_that_is_not_there_is_refused(preset, value, message):
    with pytest.raises(hrl.InputError, match=message):
        resolve(preset, [f"paper={value}"])


def test_the_files_of_encoders_are_relative_to_the_config_that_names_them():
    Path("lab").mkdir()
    Path("lab/eyes.py").touch()
    Path("lab/agent.yaml").write_text(
        "extends: sac\n"
        "task.encoders: {front: eyes.py:Front, side: {model: eyes.py:Side}, text: words}\n"
        "agent.network.encoders: {wrist: eyes.py:Wrist}\n"
    )
    config, eyes = resolve("lab/agent.yaml"), Path("lab/eyes.py").resolve()
    models = [x.model for x in config.task.encoders.values()]
    assert models == [f"{eyes}:Front", f"{eyes}:Side", "words"]
    assert config.agent.network.encoders == {"wrist": f"{eyes}:Wrist"}
