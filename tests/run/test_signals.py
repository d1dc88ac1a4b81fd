import json
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from hrl.run import signals
from tests.support.envs import Point
from tests.support.tools import train


class Hangs(Point):
    """Signals its own process five steps after a checkpoint, and never returns."""

    sent, steps = (), 0

    def step(self, action):
        self.steps += self.sent != () and Path("run/checkpoints").exists()
        if self.steps == 5:
            for number in self.sent:
                signal.raise_signal(number)
            threading.Event().wait()
        return super().step(action)


@pytest.mark.parametrize(
    ("sent", "grace"),
    [((signal.SIGTERM,), 0.1), ((signal.SIGTERM,) * 2, 1e4), ((signal.SIGINT,) * 2, 1e4)],
)
def test_a_hung_env_is_ended_by_a_second_signal_or_by_time(sent, grace, monkeypatch):
    monkeypatch.setattr(signals, "GRACE", grace)
    monkeypatch.setattr(signals, "DUPLICATE_WINDOW", 0.0)
    with monkeypatch.context() as patch, pytest.raises(signals.Aborted) as stop:
        patch.setattr(Hangs, "sent", sent)
        train(env=Hangs, steps=40, checkpoint__every=20)
    noted = json.loads(Path("run/run.json").read_text())
    assert (stop.value.signal, noted["status"], noted["step"]) == (sent[0], "stopped", 20)
    assert train(env=Hangs, steps=40).step == 40


def test_one_sigterm_that_comes_by_two_routes_still_gets_its_checkpoint(monkeypatch):
    monkeypatch.setattr(signals, "DUPLICATE_WINDOW", 1e4)
    with signals.StopSignals() as stops, pytest.raises(signals.Stopped) as stop:
        signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)
        stops.check()
    assert type(stop.value) is signals.Stopped


def test_a_hang_in_compiled_code_that_holds_the_gil_is_ended_with_a_message():
    script = """
import os
from hrl.run import signals
signals.GRACE = 0.1
with signals.StopSignals():
    import ctypes
    ctypes.PyDLL(None).system(f"kill -TERM {os.getpid()}; read _".encode())
"""
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        assert process.wait(120) == -signal.SIGKILL
        assert b"stopped by force after signal 15" in process.communicate()[1]
