import sys
from pathlib import Path

import gymnasium
import pytest

import hrl
from hrl.core import secrets
from hrl.core.secrets import mask

SECRET = "eulaV-t3rc3s"[::-1]  # a run copies this file


@pytest.fixture(autouse=True)
def no_secrets_seen(monkeypatch):
    monkeypatch.setattr(secrets, "_seen", set())


@pytest.mark.parametrize(
    "data",
    [
        {"api_key": SECRET},
        {"key": SECRET},
        {"apiKey": SECRET},
        {"HF_TOKEN": SECRET},
        {"db": {"password": SECRET}},
        {"auth": ["me", SECRET]},
        {"headers": {"X-Api-Key": SECRET}},
        {"env_kwargs.token": SECRET},
        {"url": f"https://me:{SECRET}@host/path"},
        {"url": f"https://me:p@{SECRET}@host/path"},
        {"url": f"wss://{SECRET}@host"},
        {"url": f"https://host/?size=3&access_token={SECRET}&x=1"},
        {"url": f"https://host/?key={SECRET}"},
        {"url": f"https://me:a/{SECRET}@host"},
        {"tokens": {"hub": SECRET}},
        [f"env_kwargs.credentials.value={SECRET}"],
        {"database": f"Server=host;Password={SECRET};"},
        {"header": f"Authorization: Bearer {SECRET}"},
        [f"env_kwargs.password=two {SECRET}"],
        [f"env_kwargs.token=a,{SECRET}"],
        [f"--env_kwargs.token={SECRET}"],
        [f"env_kwargs={{size: 3, token: {SECRET}}}"],
        [f'env_kwargs={{"secret":"{SECRET}"}}'],
        [f"env_kwargs.url=redis://:{SECRET}@host"],
    ],
)
def test_a_secret_is_masked_by_its_name_or_its_place_in_a_url(data):
    assert SECRET not in str(masked := mask(data)) and "***" in str(masked)


@pytest.mark.parametrize(
    "data",
    [
        {"max_tokens": 500_000, "num_keys": 2, "use_auth": True, "password": None},
        {"goal_key": "achieved_goal", "keyboard": "qwerty", "monkey": "capuchin"},
        {"token": "${env:TOKEN}", "url": "https://me:${env:TOKEN}@host/?key=${env:KEY}"},
        {"url": "https://host:8000/a@b"},
        {"url": "https://${env:TOKEN}@host:8000/a@b"},
        ["train", "examples/door_key.yaml", "env=key.py:make", "env_kwargs.max_tokens=64"],
        "agent.learner: unknown key 'gama'. Did you mean 'gamma'?",
        "write KEY=VALUE, or `key: value` in a file. It has these keys: a, b.",
    ],
)
def test_other_settings_and_references_are_left_alone(data):
    assert mask(data) == data


class Remote(gymnasium.Wrapper):
    def __init__(self, token, url=None):
        assert token == SECRET
        super().__init__(gymnasium.make("CartPole-v1"))


def files_with_the_secret():
    return [str(x) for x in Path().rglob("*") if x.is_file() and SECRET.encode() in x.read_bytes()]


def train(monkeypatch, token):
    overrides = [f"env_kwargs.token={token}", f"env_kwargs.url=https://me:{token}@host"]
    overrides += ["video.every=0", "eval.episodes=1", "eval.diagnostics=false"]
    monkeypatch.setattr(sys, "argv", ["hrl", "train", "dqn", *overrides])
    hrl.train(
        "dqn", f"{__name__}:Remote", steps=20, out="run", wandb="offline", overrides=overrides
    )


def test_a_secret_that_is_written_out_is_stored_only_in_the_config(monkeypatch):
    train(monkeypatch, SECRET)
    assert list(Path("run/wandb").glob("*/*.wandb"))
    assert files_with_the_secret() == ["run/config.yaml"]


def test_a_secret_from_a_variable_reaches_the_env_and_is_stored_nowhere(monkeypatch):
    with pytest.raises(hrl.InputError, match="SIM_TOKEN, which is not set"):
        train(monkeypatch, "${env:SIM_TOKEN}")
    monkeypatch.setenv("SIM_TOKEN", SECRET)
    train(monkeypatch, "${env:SIM_TOKEN}")
    assert hrl.evaluate("run")["episodes"] == 1
    assert files_with_the_secret() == []
    assert mask(f"the server refused {SECRET}") == "the server refused ***"


class Refusing(Remote):
    def __init__(self, token):
        super().__init__(token)
        self.token = token

    def step(self, action):
        if Path("run/run.json").exists():
            raise ConnectionError(f"the server refused {self.token}")
        return super().step(action)


def test_a_secret_in_an_envs_error_is_masked_in_the_runs_record():
    with pytest.raises(hrl.RunError, match=r"refused \*\*\*"):
        hrl.train(
            "dqn", f"{__name__}:Refusing", steps=20, out="run", wandb="off",
            overrides={"env_kwargs.token": SECRET},
        )  # fmt: skip
    assert "refused ***" in Path("run/run.json").read_text()
    assert files_with_the_secret() == ["run/config.yaml"]
