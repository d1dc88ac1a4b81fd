"""Recording a dataset from a trained, random or scripted policy."""

import contextlib
import functools
import itertools
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hrl.config.merging import override
from hrl.config.resolve import Overrides, read_overrides
from hrl.config.run import Settings
from hrl.core import code
from hrl.core.config import parse
from hrl.core.errors import InputError, describe, unknown
from hrl.core.seeds import spawn
from hrl.core.spaces import Array
from hrl.data.dataset import Columns, concatenate_episodes, flatten
from hrl.data.formats import check_target
from hrl.envs.adapters.team import Team
from hrl.envs.backends.base import reset_env, stepped
from hrl.envs.contract.contract import SUCCESS_KEYS, Contract
from hrl.envs.contract.units import ActionLeaf, join
from hrl.envs.make import Env
from hrl.envs.scripted.scripts import SCRIPTS, Script
from hrl.envs.stacks import each_action
from hrl.evaluation.episodes import episode_limit
from hrl.evaluation.stored import open_run
from hrl.store import hub
from hrl.store.trained_policy import TrainedPolicy
from hrl.tools.datasets.files import convert, episode_statistics
from hrl.tools.datasets.progress import with_progress
from hrl.training.env_factory import EnvFactory

EPISODES = 100
Maker = Callable[[Env, np.random.Generator], Script]
log = logging.getLogger("hrl")


def collect(
    policy: str | Path | Callable[[Any, Any], Any],
    env: str | Callable[..., Any] | None = None,
    *,
    out: str | Path,
    episodes: int | None = None,
    steps: int | None = None,
    noise: float = 0.0,
    epsilon: float = 0.0,
    seed: int = 0,
    format: str | None = None,
    overrides: Overrides = (),
) -> Path:
    """Record a dataset, and return its path.

    Args:
        policy: A run folder, `random`, `shortest-path`, `navigate`, `pick-and-place`, `tinker`, or
            a function of (observation, info), perhaps named as `file.py:name`.
        env: The env to play in. By default, that of the run.
        out: The path to write. It must not exist yet.
        episodes: The number of episodes. By default 100, or as many as `steps` take.
        steps: The total number of steps, at which the last episode is cut.
        noise: The standard deviation of Gaussian noise on actions, scaled to [-1, 1].
        epsilon: The probability of a random action.
        seed: The seed of the episodes and the noise.
        format: One of the formats that `save_dataset` takes.
        overrides: Keys that describe the env, such as `env_kwargs.NAME`.
    """
    if not (0 <= noise < np.inf and 0 <= epsilon <= 1):
        raise InputError("noise must be 0 or more, and epsilon from 0 to 1.")
    if any(count is not None and count < 1 for count in (episodes, steps)):
        raise InputError("episodes and steps must be 1 or more.")
    check_target(out, format)
    changes = dict(read_overrides(overrides)) | ({} if env is None else {"env": env})
    with contextlib.ExitStack() as stack:
        is_stored = hub.is_address(str(policy)) or Path(str(policy)).expanduser().is_dir()
        if policy not in ("random", *SCRIPTS) and is_stored:
            own: dict[str, Any] = {} if env is None else {"eval.env": None, "eval.env_kwargs": {}}
            run = stack.enter_context(open_run(str(policy), own | changes))
            config, factory, contract = run.config, run.factory, run.task.contract
            maker: Maker = functools.partial(_Function, TrainedPolicy(run.agent, contract))
        else:
            maker, config = _maker(policy), settings_of(changes)
            contract = (factory := EnvFactory.for_training(config)).probe().task.contract
        if noise and contract.spec.actions.discrete:
            raise InputError("noise is for continuous actions, and these are not. Use epsilon.")
        instance = stack.enter_context(contextlib.closing(factory.make()))
        if isinstance(instance, Team):
            raise InputError("a dataset holds the episodes of one agent, and this env has several.")
        chance = 1.0 if policy == "random" else epsilon
        recorder = _Recorder(instance, contract, noise, chance, spawn(seed, "collect"))
        count = episodes or (None if steps else EPISODES)

        def play(left: float) -> Iterator[Columns]:
            for number in itertools.islice(itertools.count(), count):
                script = maker(instance, recorder.rng)
                limit = int(min(left, episode_limit(config.eval, instance)))
                options = {**script.options, **factory.options}
                start = reset_env(instance, spawn(seed, "collect", number) % 2**31, options)
                yield (episode := recorder.episode(script, *start, limit))
                if (left := left - len(episode["rewards"])) <= 0:
                    return

        found = list(with_progress(play(steps or np.inf), count))
        shared = [
            key for key in found[0] if all(_same_shape(x.get(key), found[0][key]) for x in found)
        ]
        dataset = concatenate_episodes([{key: x[key] for key in shared} for x in found])
        path = convert([dataset], out, format, factory)
    named = config.task.success
    each = episode_statistics(dataset, [named.removeprefix("info.")] if named else SUCCESS_KEYS)
    scores = [f"{key} {each[key].mean():.2f}" for key in ("success", "return") if key in each]
    log.info("recorded %d episodes, %d steps: %s", len(found), len(dataset), "  ".join(scores))
    return path


def settings_of(changes: dict[str, Any]) -> Settings:
    data: dict[str, Any] = {}
    for key, value in changes.items():
        override(data, key, [value] if key == "imports" and isinstance(value, str) else value)
    config = parse(Settings, data)
    for source in config.imports:
        code.load(source)
    return config


class _Recorder:
    def __init__(
        self, env: Env, contract: Contract, noise: float, epsilon: float, seed: int
    ) -> None:
        self.env, self.contract, self.noise, self.epsilon = env, contract, noise, epsilon
        self.rng = np.random.default_rng(seed)

    def episode(self, script: Script, observation: Any, info: Any, limit: int) -> Columns:
        """Play one episode. An `info` entry is 0 until it appears, then keeps its last value."""
        observations, infos = [flatten(observation, "observations")], [_numeric_infos(info)]
        actions, rewards, skills = list[Columns](), list[float](), list[int | None]()
        known, terminated, truncated = dict(info), False, False
        while not (terminated or truncated or len(actions) >= limit):
            action = self.contract.units.convert(self._action(script, observation, known))
            actions.append(flatten(action, "actions"))
            skills.append(script.skill)
            sent = each_action(action)[0]
            observation, reward, terminated, truncated, info = stepped(*self.env.step(sent))
            terminated, known = terminated and not script.ignores_termination, known | dict(info)
            observations.append(flatten(observation, "observations"))
            infos.append(infos[-1] | _numeric_infos(info))
            rewards.append(reward)
        columns = {key: np.array([x[key] for x in observations]) for key in observations[0]}
        for key, last in infos[-1].items():
            values = [x.get(key, np.zeros_like(last)) for x in infos]
            if all(value.shape == last.shape for value in values):
                columns[key] = np.array(values)
        if any(x is not None for x in skills):
            columns["infos/skill"] = np.array([-1 if x is None else x for x in [*skills, None]])
        return columns | {
            **{key: np.concatenate([x[key] for x in actions]) for key in actions[0]},
            "rewards": np.array(rewards, float),
            "lengths": np.array([len(actions)]),
            "terminated": np.array([terminated]),
        }

    def _action(self, script: Script, observation: Any, info: Any) -> Array:
        """The next action in the agent's units, with a batch axis of 1."""
        contract, actions = self.contract, self.contract.spec.actions
        leaves = contract.action_leaves
        if self.rng.random() < self.epsilon:
            mask = contract.read([observation], [info])[0].mask if actions.masked else None
            return actions.random(1, self.rng, mask)
        try:
            whole = script(observation, info)
            given = [np.asarray(x.pick(whole), float).reshape(1, len(x.units.low)) for x in leaves]
        except InputError:
            raise
        except Exception as error:
            space, shape = self.env.action_space, contract.units.shape
            form = f"in {space}" if leaves[0].path else f"of shape {shape}"
            raise InputError(
                f"the policy must take (observation, info) and give an action {form}, but: "
                f"{describe(error)}."
            ) from error
        if not np.isfinite(np.hstack(given)).all():
            raise InputError("the policy gave NaN or infinity as an action.")
        return join(actions, leaves, list(map(self._to_agent_units, leaves, given)))

    def _to_agent_units(self, leaf: ActionLeaf, given: Array) -> Array:
        """One array of the policy's action, [1, entries], in the agent's units and with noise."""
        action = leaf.units.revert(given)[0]
        if leaf.counts and ((action < 0) | (action >= leaf.counts)).any():
            name = ".".join(("action", *leaf.keys))
            raise InputError(f"the policy gave {given[0]} as its {name}, which the env lacks.")
        if self.noise and not leaf.counts:
            action = action + self.rng.normal(0, self.noise, action.shape)
        return action


class _Function(Script):
    """A user's function or a trained policy, as a script."""

    def __init__(self, function: Any, env: Env, rng: np.random.Generator) -> None:
        super().__init__(env, rng)
        self.function = function
        if isinstance(function, TrainedPolicy):
            function.reset()

    def __call__(self, observation: Any, info: Any) -> Any:
        action = self.function(observation, info)
        self.skill = getattr(self.function, "skill", None)
        return action


def _maker(policy: Any) -> Maker:
    if callable(policy) or ":" in str(policy):
        return functools.partial(_Function, policy if callable(policy) else code.resolve(policy))
    if policy == "random":
        return Script
    if policy not in SCRIPTS:
        named = unknown("policy", str(policy), ["random", *SCRIPTS])
        raise InputError(f"{named} Or name a run folder, or a function as file.py:name.")
    return SCRIPTS[policy]


def _numeric_infos(info: Any) -> Columns:
    entries = flatten(info, "infos").items()
    kinds = np.ndarray | np.generic | int | float
    arrays = {key: np.array(value) for key, value in entries if isinstance(value, kinds)}
    return {
        key: value for key, value in arrays.items() if value.dtype.kind in "biuf" and value.size
    }


def _same_shape(values: Array | None, first: Array) -> bool:
    return values is not None and values.shape[1:] == first.shape[1:]
