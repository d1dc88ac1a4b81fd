import functools
import hashlib
import json
import shutil
import sys
from pathlib import Path

import gymnasium
import pytest

from hrl.config.resolve import resolve
from hrl.core import code
from hrl.envs.make import make_env
from hrl.run import user_code
from tests.support.tools import train

ENV = "import gymnasium\nimport physics\n\ndef make():\n    return gymnasium.make('Pendulum-v1')\n"


@pytest.fixture(autouse=True)
def _own_imports(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def write(**texts):
    """Double underscores around a name stay, and those inside it stand for a slash."""
    for name, text in texts.items():
        path = Path(name.replace("__", "/").replace("init", "__init__") + ".py")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def names(**settings):
    return set(user_code.hashes(resolve({"extends": "sac", "env": "Pendulum-v1"} | settings)))


def versions(run="run"):
    return json.loads(Path(run, "run.json").read_text())["code"]


def launch(steps):
    return train("sac", "task.py:make", steps, eval__every=0)


def test_every_kind_of_users_file_is_found_and_no_installed_one():
    register = "import gymnasium\ngymnasium.register('Lab-v0', 'lab.arm:Arm')"
    write(
        lab__init=register, lab__arm="from . import joints\nfrom .parts.hand import grip",
        lab__joints="import numpy, json, hrl", lab__parts__hand="from ..units import *",
        lab__units="", lab__unused="", other="", wrap="", pay="def f():\n    import lazy", lazy="",
        nets="", extra="import helper", helper="",
    )  # fmt: skip
    assert names() == set()
    assert names(env="lab:Lab-v0") == {
        f"lab/{name}.py" for name in ("__init__", "arm", "joints", "parts/hand", "units")
    }
    found = names(
        imports=["extra.py"], eval={"env": "other.py:make"}, wrappers=["wrap:Wrap"],
        task={"reward": "pay.py:f"}, agent={"network": {"torso": "nets.py:Torso"}},
    )  # fmt: skip
    assert found == {f"{x}.py" for x in ("extra", "helper", "other", "wrap", "pay", "lazy", "nets")}


def test_a_function_or_a_module_from_python_brings_its_source_file():
    idea = (
        "import hrl\n@hrl.register('test-idea')\nclass Idea(hrl.Observer):\n    observe = print\n"
    )
    write(script="import physics\nmake = lambda size=1: None", physics="", idea=idea)
    make = code.load("script.py").make
    assert names(env=make) == names(env=functools.partial(make, 2)) == {"script.py", "physics.py"}
    code.load("idea")
    assert names(agent={"modules": ["test-idea"]}) == {"idea.py"}


def test_files_of_one_name_are_both_kept():
    write(a__task="x = 1", b__task="x = 2")
    assert len(names(imports=["a/task.py", "b/task.py"])) == 2


def test_a_resume_after_an_edit_says_so_and_keeps_both_copies(caplog):
    write(task=ENV, physics="gravity = 9.8")
    launch(10), launch(20)
    assert "changed" not in caplog.text
    write(physics="gravity = 10")
    assert launch(20).step == 20
    assert "results are those of the old code" in caplog.text
    launch(30)
    assert "physics.py was edited. It goes on from step 20" in caplog.text
    assert "Restart Python" in caplog.text
    assert [version["step"] for version in versions()] == [0, 20]
    for version, text in zip(versions(), ("gravity = 9.8", "gravity = 10"), strict=True):
        assert Path("run", version["folder"], "physics.py").read_text() == text
        assert version["files"]["physics.py"] == hashlib.sha256(text.encode()).hexdigest()


def test_a_moved_project_has_the_same_hashes():
    write(here__task=ENV, here__physics="")
    before = user_code.hashes(resolve("sac", env="here/task.py:make"))
    shutil.copytree("here", "there")
    assert user_code.hashes(resolve("sac", env="there/task.py:make")) == before


def test_the_code_of_an_earlier_format_is_unknown(caplog):
    write(task=ENV, physics="")
    launch(10)
    record = json.loads(Path("run/run.json").read_text()) | {"format": 1}
    del record["code"]
    Path("run/run.json").write_text(json.dumps(record))
    assert user_code.history(record) == [None]
    launch(20)
    assert [(x["step"], x["files"] is None) for x in versions()] == [(0, True), (10, False)]
    assert "changed" not in caplog.text


def test_a_name_of_both_a_class_and_an_id_is_the_id_and_says_so(caplog, recwarn, monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Swing-v0", None)
    del gymnasium.registry["Swing-v0"]  # and again after the test
    write(
        swing="import gymnasium\n"
        "from gymnasium.envs.classic_control import PendulumEnv as Swing\n"
        "gymnasium.register('Swing-v0', Swing, kwargs={'g': 2.0})\n"
    )
    assert make_env("swing.py:Swing-v0").unwrapped.g == 2 and not caplog.text
    assert make_env("swing.py:Swing").unwrapped.g == 2 and not recwarn.list
    assert "write swing.py:Swing-v0 to say so" in caplog.text
