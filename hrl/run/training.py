"""Everything that changes in training, and the step that changes it."""

import logging
from typing import Any

import numpy as np
import torch

from hrl.agent.builder import build
from hrl.core import state
from hrl.core.batch import Stint
from hrl.core.carry import Carry
from hrl.core.errors import RunError
from hrl.core.roles import Phase
from hrl.core.seeds import spawn
from hrl.envs.pool import EnvPool
from hrl.run.config import RunConfig
from hrl.run.episodes import Scores, summarize
from hrl.run.world import World, choose_device

log = logging.getLogger("hrl")


class Training(state.Stateful):
    """The agent, its envs, and their counters."""

    unsaved = ("pool", "_lanes", "_options", "_trial", "notices")

    def __init__(self, config: RunConfig, trial: Stint | None = None) -> None:
        """With `trial`, that is the only stint."""
        self.config = config
        world = World.for_training(config)
        findings = world.probe()
        self.task = findings.task
        contract, lanes = self.task.contract, config.num_envs
        device = choose_device(config.device)
        self.agent = build(config.agent, contract.spec, self.task, lanes, config.seed, device)
        self.notices = findings.notices
        self.phases: Phase | None = self.agent.level.get("phases")
        self._options, self._trial = world.options, trial
        self.pool = EnvPool(world.make, lanes, contract)
        self.carry = Carry(lanes)
        self.step = 0
        self.episodes = np.zeros(lanes, np.int64)
        self.scores = Scores(lanes)
        self.finished: list[np.ndarray] = []
        """The scores of episodes that ended since the last `drain_metrics`."""
        self._lanes = np.arange(lanes)
        self._enter(self._stint_at(0))
        self._begin_episodes(self._lanes)

    @property
    def stint(self) -> Stint:
        """That of the latest step. The next begins only when a step is taken in it."""
        return self._stint_at(max(self.step - len(self._lanes), 0))

    def advance(self) -> None:
        """One step of every env, and the updates that it makes due."""
        lanes, explore = self._lanes, np.ones(len(self._lanes), bool)
        stint = self._stint_at(self.step)
        if stint != (before := self.stint):
            self._enter(stint)
            if stint.task != before.task:
                self.restart_levels()
                self._begin_episodes(lanes)
        action = self.agent.act(*self.pool.current(lanes), self.carry, lanes, explore)
        outcome = self.pool.step(lanes, action)
        outcome.truncated |= self._stint_at(self.step + len(lanes)).task != stint.task
        self.step += len(lanes)
        rows = self.task.transition(outcome)
        self.agent.record(rows, self.carry, lanes)
        self.scores.add(lanes, outcome.reward, self.task.successes(outcome))
        if rows.cut.any():
            self.finished.append(self.scores.pop(lanes[rows.cut]))
            self._begin_episodes(lanes[rows.cut])
        self.agent.learn()

    def restart_levels(self) -> None:
        """Those that the stint about to begin asks for."""
        for depth, agent in enumerate(self.agent.levels()):
            if depth in self._stint_at(self.step).restarted:
                agent.restart()

    def drain_metrics(self) -> dict[str, float]:
        """Training metrics since the last call. Each level below adds `below/` to its names."""
        metrics = summarize(np.concatenate(self.finished)) if self.finished else {}
        self.finished = []
        for depth, agent in enumerate(self.agent.levels()):
            own = agent.trainer.drain()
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
            "training": self.state_dict(),
            "task": self.task.state_dict(),
            "modules": {module.path: module.state_dict() for module in self.agent.modules()},
            "replays": {path: ring.state_dict() for path, ring in self._replays().items()},
            "envs": self.pool.state_dict(),
            "torch": torch.get_rng_state().numpy(),
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        self.load_state_dict(snapshot["training"])
        self.task.load_state_dict(snapshot["task"])
        for module in self.agent.modules():
            module.load_state_dict(snapshot["modules"][module.path])
        for path, replay in self._replays().items():
            replay.load_state_dict(snapshot["replays"][path])
        self._enter(self.stint)
        if len(lost := self.pool.replay_episodes(snapshot["envs"])):
            log.warning(
                "the env does not repeat an episode from its seed and actions, so this resume is "
                "not exact: %d env(s) go on from a new episode.",
                len(lost),
            )
            for replay in self._replays().values():
                replay.end_episodes(lost)
            self.scores.pop(lost)
            self._begin_episodes(lost)
        torch.set_rng_state(torch.from_numpy(snapshot["torch"].copy()))

    def _stint_at(self, step: int) -> Stint:
        return self._trial or (Stint() if self.phases is None else self.phases.at(step))

    def _enter(self, stint: Stint) -> None:
        self.pool.options = {**self._options, **stint.options}
        for depth, agent in enumerate(self.agent.levels()):
            agent.rest(stint.learning is not None and depth >= stint.learning)

    def _replays(self) -> dict[str, Any]:
        levels = [agent.level for agent in self.agent.levels()]
        return {level.path: level.replay for level in levels if level.replay is not None}

    def _begin_episodes(self, lanes: np.ndarray) -> None:
        self.episodes[lanes] += 1
        seeds = [spawn(self.config.seed, "env", int(x), int(self.episodes[x])) for x in lanes]
        self.pool.reset(lanes, seeds)
        self.carry.reset(lanes)
