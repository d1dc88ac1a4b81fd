"""The package works away from the checkout. Its dependencies come from the tests' environment."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.tools import ROOT, command


def python(*arguments):
    return subprocess.check_output([sys.executable, *map(str, arguments)], text=True)


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_package_trains(origin, tmp_path, monkeypatch):
    if origin == "wheel":
        python("-m", "build", "--wheel", "--no-isolation", "--outdir", "dist", ROOT)
        (source,) = Path("dist").iterdir()
    elif (ROOT / ".git").exists():
        source = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    offline = ("--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check")
    python("-m", "pip", "install", *offline, "--target", "site", source)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    assert python("-c", "import hrl; print(hrl.__file__)").startswith(str(tmp_path))
    brief = ("--steps", 20, "--wandb", "off", "eval.episodes=1", "video.every=0", "num_envs=1")
    done = command("train", "her", "--env", "FetchReach-v4", *brief)
    assert done.returncode == 0, done.stderr
    assert Path("runs/her-FetchReach-v4-s0/policy/policy.json").exists()
