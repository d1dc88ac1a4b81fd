import gc
import logging
import os
import sys

import hypothesis
import pytest
import torch

from hrl.cli import main
from hrl.config import ogbench_files
from hrl.core.errors import warn_once
from hrl.store import trained_policy
from tests.support.wandb_server import QUIET

for name in [name for name in os.environ if name.startswith("WANDB_")]:
    del os.environ[name]  # no test may use the account of whoever runs it
os.environ.update(
    WANDB_MODE="offline",
    **QUIET,
    RAY_USAGE_STATS_ENABLED="0",
    ORT_DISABLE_TELEMETRY="1",
    SDL_VIDEODRIVER="dummy",
    SDL_AUDIODRIVER="dummy",
    OMP_NUM_THREADS="1",
)
os.environ.pop("RAY_ADDRESS", None)
torch.set_num_threads(1)
hypothesis.settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40
)
hypothesis.settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks through every imported library


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    warn_once.cache_clear()
    monkeypatch.setattr(trained_policy, "COMPILE_FROM", 0)  # or each loaded policy would compile
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath))
    monkeypatch.setenv("XDG_STATE_HOME", f"{tmp_path}-state")
    monkeypatch.setenv("NETRC", str(tmp_path / ".netrc"))
    for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / ".wandb-home"))
    monkeypatch.setattr(ogbench_files, "FOLDER", tmp_path / ".ogbench")
    monkeypatch.setattr(ogbench_files, "_download", _no_network)


def _no_network(*arguments):
    raise OSError("tests download nothing")


@pytest.fixture
def hrl_main(monkeypatch, capfd):
    """The command line in this process. Gives its exit status, output and errors."""

    def run(*arguments):
        log = logging.getLogger("hrl")
        monkeypatch.setattr(log, "handlers", [])
        monkeypatch.setattr(log, "propagate", log.propagate)
        monkeypatch.setattr(sys, "argv", ["hrl", *arguments])
        capfd.readouterr()
        try:
            main()
        except SystemExit as stop:
            return stop.code, *capfd.readouterr()
        return 0, *capfd.readouterr()

    return run
