"""Everything that changes in training, and the step that changes it."""

import contextlib
import logging
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hrl.agent.agent import Agent
from hrl.agent.builder import build, check_dataset, check_memory
from hrl.agent.level import Prior
from hrl.core import state
from hrl.core.acting import PhaseSettings
from hrl.core.carry import Carry
from hrl.core.errors import InputError, RunError
from hrl.core.roles import Phase
from hrl.core.seeds import spawn
from hrl.core.stopwatch import Stopwatch
from hrl.data import formats
from hrl.data.dataset import Stream
from hrl.envs.adapters.team import team_size
from hrl.envs.adapters.vector import FirstOf
from hrl.envs.contract import recorded
from hrl.envs.contract.probe import Findings
from hrl.envs.pool import EnvPool
from hrl.ops.moments import Means
from hrl.run.config import RunConfig
from hrl.run.env_factory import EnvFactory, choose_device
from hrl.run.evaluation.episodes import Scores, summarize

log = logging.getLogger("hrl")
_NOT_REPEATABLE = "envs step asynchronously, so this run cannot be repeated or resumed exactly."
_ONLY_PHASE = PhaseSettings()


def dataset_of(config: RunConfig) -> contextlib.AbstractContextManager[Stream | None]:
    return formats.opened(Path(config.dataset)) if config.dataset else contextlib.nullcontext()


def build_agent(
    config: RunConfig, findings: Findings, dataset: Stream | None, here: bool = True
) -> Agent:
    task, own = findings.task, config.collect
    vectored = own.backend == "vector" or isinstance(findings.env, FirstOf)
    if config.agent.phases is not None and (own.asynchronous or vectored):
        raise InputError(
            "agent.phases ends all episodes at once, which asynchronous envs and a VectorEnv "
            "cannot. Use single envs, with no collect.wait_for or collect.wait_seconds."
        )
    lanes, device = config.num_envs * team_size(findings.env), choose_device(config.device)
    prior = Prior(dataset.steps + dataset.episodes if dataset else 0, config.data.share)
    agent = build(config.agent, task.contract.spec, task, lanes, config.seed, device, prior)
    check_dataset(agent)
    if here:
        check_memory(agent)
    return agent


class Training(state.Stateful):
    """The agent, its envs, and their counters."""

    unsaved = ("pool", "notices", "_lanes", "_options", "_trial", "_closing", "_fingerprint")

    def __init__(self, config: RunConfig, trial: PhaseSettings | None = None) -> None:
        """With `trial`, that is the only phase."""
        self.config, self.stopwatch = config, Stopwatch()
        factory = EnvFactory.for_training(config)
        findings = factory.probe()
        self.task, lanes = findings.task, config.num_envs * team_size(findings.env)
        self.notices = findings.notices + [_NOT_REPEATABLE] * config.collect.asynchronous
        with dataset_of(config) as dataset:
            self.agent = build_agent(config, findings, dataset)
            self._fingerprint = None if dataset is None else self._absorb(dataset)
        for agent in self.agent.levels():
            agent.trainer.stopwatch = self.stopwatch
        self.phases: Phase | None = self.agent.level.get("phases")
        self.carry = Carry(lanes)
        self.step = self.last_step = 0
        self.episodes = np.zeros(lanes, np.int64)
        self.scores = Scores(lanes)
        self.finished: list[np.ndarray] = []
        """The scores of episodes that ended since the last `drain_metrics`."""
        self.infos = Means()
        self._lanes, self._options, self._trial = np.arange(lanes), factory.options, trial
        with contextlib.ExitStack() as stack:
            self.pool = EnvPool(factory.backend(config, findings.env, stack), self.task.contract)
            self._enter(self.phase)
            self._begin_episodes(self._lanes)
            self._closing = stack.pop_all()

    @property
    def phase(self) -> PhaseSettings:
        """That of the latest step. The next begins only when a step is taken in it."""
        return self._phase_at(self.last_step)

    def advance(self) -> None:
        """One step of every env that is ready for one, and the updates that are due."""
        if self.config.is_offline_at(self.step):
            self.agent.learn_offline()
            self.step += 1
            return
        before, self.last_step = self.phase, self.step
        if (phase := self.phase) != before:
            self._enter(phase)
            if phase.task != before.task:
                self.restart_levels()
                self._begin_episodes(self._lanes)
        self._mend()
        if len(lanes := np.flatnonzero(self.pool.idle)):
            explore = np.ones(len(lanes), bool)
            self.pool.send(
                lanes, self.agent.act(*self.pool.current(lanes), self.carry, lanes, explore)
            )
            self.stopwatch.lap("acting")
        if overlap := self.config.collect.has_workers and self.config.collect.overlap:
            self.agent.learn()
        self._take_in(everything=False)
        self.agent.learn(only_on_policy=overlap)

    def settle(self) -> None:
        """Wait until no step is under way, as a checkpoint needs."""
        if self.pool.in_flight:
            self._take_in(everything=True)
            self.agent.learn(only_on_policy=True)

    def close(self) -> None:
        self._closing.close()

    def restart_levels(self) -> None:
        """Those that the phase about to begin asks for."""
        for depth, agent in enumerate(self.agent.levels()):
            if depth in self._phase_at(self.step).restarted:
                agent.restart()

    def drain_metrics(self) -> dict[str, float]:
        """Training metrics since the last call. Each level below adds `below/` to its names."""
        metrics = summarize(np.concatenate(self.finished)) if self.finished else {}
        self.finished = []
        metrics |= self.infos.drain()
        for depth, agent in enumerate(self.agent.levels()):
            own = agent.trainer.logged.drain()
            if agent.trainer.updates:
                own["updates"] = next(iter(agent.trainer.updates.values()))
            for module in agent.level.modules.values():
                own |= {f"{module.config.type_name}/{k}": v for k, v in module.metrics().items()}
            metrics |= {"below/" * depth + name: float(value) for name, value in own.items()}
        return {f"train/{name}": value for name, value in metrics.items()}

    def require_finite_weights(self) -> None:
        for module in self.agent.modules():
            if not all(np.isfinite(x).all() for x in state.tensors_in(module.state_dict())):
                raise RunError(f"{module} has NaN or infinity in its weights.")

    def snapshot(self) -> dict[str, Any]:
        """All state. Taking it changes nothing."""
        return {
            "training": state.save(self),
            "task": state.save(self.task),
            "modules": {module.path: state.save(module) for module in self.agent.modules()},
            "replays": {path: state.save(ring) for path, ring in self._replays().items()},
            "envs": self.pool.state_dict(),
            "dataset": self._fingerprint,
            "torch": torch.get_rng_state().numpy(),
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        if snapshot.get("dataset") != self._fingerprint:
            raise InputError(
                f"{self.config.dataset} has changed since this run began. Put the old one back, or "
                "choose another --out."
            )
        state.load(self, snapshot["training"])
        state.load(self.task, snapshot["task"])
        for module in self.agent.modules():
            state.load(module, snapshot["modules"][module.path])
        for path, replay in self._replays().items():
            state.load(replay, snapshot["replays"][path])
        self._enter(self.phase)
        if len(lost := self.pool.replay_episodes(snapshot["envs"])):
            log.warning(
                "an episode cannot be played again from its seed and actions, so this resume is "
                "not exact: %d env(s) go on from a new episode.",
                len(lost),
            )
            self._abandon(lost)
        torch.set_rng_state(torch.from_numpy(snapshot["torch"].copy()))

    def _absorb(self, dataset: Stream) -> int:
        """Fill every level's replay. Returns a checksum, since checkpoints leave those rows out."""
        checksum = 0
        for steps in recorded.transitions(dataset, self.task):
            seen = steps.next_observation
            for values in (*vars(seen).values(), steps.action, steps.cut, steps.reward.round(3)):
                checksum = zlib.crc32(np.ascontiguousarray(values).tobytes(), checksum)
            self.agent.absorb(steps)
        self.notices += dataset.notices
        return checksum

    def _take_in(self, everything: bool) -> None:
        outcome = self.pool.receive(everything)
        self.stopwatch.lap("envs")
        if outcome is not None:
            lanes = outcome.lanes
            self.step += len(set((lanes // self.pool.team).tolist()))
            outcome.truncated |= self._phase_at(self.step).task != self.phase.task
            rows = self.task.transition(outcome)
            self.agent.record(rows, self.carry, lanes)
            self.scores.add(lanes, outcome.reward, self.task.successes(outcome))
            for key in self.config.log.info:
                for info in outcome.infos:
                    self._note(key, info)
            self.stopwatch.lap("storing")
            if rows.cut.any():
                self.finished.append(self.scores.pop(lanes[rows.cut]))
                if len(over := self.pool.finish(lanes[rows.cut])):
                    self._begin_episodes(over)
                    self.stopwatch.lap("envs")
        self._mend()

    def _mend(self) -> None:
        while len(broken := self.pool.take_broken()):
            self._abandon(broken)

    def _note(self, key: str, info: Any) -> None:
        """A dotted key reaches into a nested entry. Steps that lack it do not count."""
        for part in [key] if key in info else key.split("."):
            info = info.get(part) if isinstance(info, Mapping) else None
        if info is not None:
            if np.asarray(info).dtype.kind not in "biuf":
                raise InputError(f"log.info: {key!r} is not a number. Name an entry that is.")
            self.infos.add(f"info/{key}", float(np.mean(info)))

    def _abandon(self, lanes: np.ndarray) -> None:
        """Their episodes end with the last row that was stored, and open commands are dropped."""
        for replay in self._replays().values():
            replay.end_episodes(lanes)
        self.scores.pop(lanes)
        self._begin_episodes(lanes)

    def _phase_at(self, step: int) -> PhaseSettings:
        return self._trial or (_ONLY_PHASE if self.phases is None else self.phases.at(step))

    def _enter(self, phase: PhaseSettings) -> None:
        self.pool.options = {**self._options, **phase.options}
        for depth, agent in enumerate(self.agent.levels()):
            agent.rest(phase.learning is not None and depth >= phase.learning)

    def _replays(self) -> dict[str, Any]:
        levels = [agent.level for agent in self.agent.levels()]
        return {level.path: level.replay for level in levels if level.replay is not None}

    def _begin_episodes(self, lanes: np.ndarray) -> None:
        self.episodes[lanes] += 1
        seeds = [spawn(self.config.seed, "env", int(x), int(self.episodes[x])) for x in lanes]
        self.pool.reset(lanes, seeds)
        self.carry.reset(lanes)
