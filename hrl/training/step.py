"""The state of training, and the step that advances it."""

import contextlib
import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from hrl.agent.audit import idle_modules
from hrl.agent.builder import check_memory
from hrl.config.run import RunConfig
from hrl.core import state
from hrl.core.acting import PhaseSettings
from hrl.core.batch import Batch
from hrl.core.carry import Carry
from hrl.core.errors import InputError, RunError
from hrl.core.seeds import spawn
from hrl.core.stopwatch import Stopwatch
from hrl.envs.adapters.team import team_size
from hrl.envs.backends.base import SingleEnvs
from hrl.envs.backends.remote import Remote
from hrl.envs.checks.encoding import EncodingWatch
from hrl.envs.contract.contract import Contract
from hrl.envs.offline import recorded
from hrl.envs.pool import Arrival, EnvPool
from hrl.envs.stacks import Stack
from hrl.learn.guard import OnlyOwnCode
from hrl.ops.moments import Means
from hrl.roles import Phase
from hrl.training.block import Block, block_size
from hrl.training.build import build_agent
from hrl.training.dataset import open_dataset, relabels_rewards
from hrl.training.device_collector import device_collector
from hrl.training.env_factory import EnvFactory
from hrl.training.episode_stats import EpisodeStats, summarize
from hrl.training.labels import usable_steps

log = logging.getLogger("hrl")
_NOT_REPEATABLE = "envs step asynchronously, so this run cannot be repeated or resumed exactly."
_ONLY_PHASE = PhaseSettings()
OFFLINE_SPAN = 64
"""The most offline updates that are queued on a GPU before their results are read."""


class Training(state.Stateful):
    """The agent, its envs, and their counters."""

    unsaved = (
        "pool", "notices", "data_note", "_collector", "_lanes", "_options", "_trial", "_closing",
        "_fingerprint", "_if_changed", "_watch", "_unscored", "_scores_at_once", "_longest_block",
        "_is_built_in", "_may_break",
    )  # fmt: skip
    optional_state = ("block",)

    def __init__(
        self,
        config: RunConfig,
        trial: PhaseSettings | None = None,
        like: Contract | None = None,
        collects: bool = True,
    ) -> None:
        """Probe the env, build the agent, and start the envs.

        Args:
            config: The run's config.
            trial: A phase to stay in, in place of the agent's own phases.
            like: The contract of a stored policy, whose encoding of observations is kept.
            collects: With false, no envs are started, and only `restore_agent` can be used.
        """
        self.config, self.stopwatch = config, Stopwatch()
        factory = EnvFactory.for_training(config)
        findings = factory.probe(like, config.agent)
        self.task, lanes = findings.task, config.num_envs * team_size(findings.env)
        self.notices = findings.notices
        self._watch = EncodingWatch(self.task.contract, config.task)
        with open_dataset(config, self.task) as dataset:
            self.agent = build_agent(config, findings, dataset)
            self._fingerprint, self._if_changed = None, "this run began with a dataset."
            self.data_note = dataset.origin if dataset else ""
            """Where the dataset comes from, if it could be mistaken for a published one."""
            if dataset is not None:
                relabels = relabels_rewards(self.agent)
                self._fingerprint = recorded.absorb(dataset, self.task, self._absorb, relabels)
                self.agent.finish_dataset()
                self._if_changed = recorded.why_changed(dataset)
                self.notices += dataset.notices + [dataset.origin] * bool(dataset.origin)
        self.notices += idle_modules(self.agent, config.is_offline_at(config.steps))
        if config.collect.asynchronous:
            self.notices.append(_NOT_REPEATABLE)
        for agent in self.agent.levels():
            agent.trainer.stopwatch = self.stopwatch
            agent.trainer.draws_ahead = config.collect.overlap
        self.phases: Phase | None = self.agent.level.get("phases")
        self._is_built_in = self.agent.is_built_in()
        self.carry = Carry(lanes)
        self.block, self._unscored = Block(self.agent, lanes), list[Arrival]()
        self.step = self.last_step = 0
        self.episodes = np.zeros(lanes, np.int64)
        self.scores = EpisodeStats(lanes)
        self.finished: list[np.ndarray] = []
        """The scores of episodes that ended since the last `drain_metrics`."""
        self.infos = Means()
        self._lanes, self._options, self._trial = np.arange(lanes), factory.options, trial
        if not collects:
            return
        with contextlib.ExitStack() as stack:
            backend = factory.backend(config, findings, stack)
            self.pool = EnvPool(backend, self.task.contract, name=factory.name)
            self._enter(self.phase)
            self._begin_episodes(self._lanes)
            self._collector = device_collector(config, self.agent, self.pool, self.notices)
            self._may_break = isinstance(backend, Remote)
            is_plain = isinstance(backend, SingleEnvs) and not self.agent.level.get("goals")
            self._scores_at_once = not is_plain or config.log.info
            links = [x.actor.commands for x in self.agent.levels() if x.below is not None]
            follows_steps = any(x.hooks & {"on_step", "on_record"} for x in links)
            self._longest_block = 1 if follows_steps or self._collector else self.block.longest
            self._closing = stack.pop_all()

    @property
    def phase(self) -> PhaseSettings:
        """The phase of the latest step. A new phase begins only when a step is taken in it."""
        return self._phase_at(self.last_step)

    def run_to(self, stop: int, before_step: Callable[[], None] = lambda: None) -> None:
        """Advance to the step `stop`. `before_step` may raise, but must leave the agent alone."""
        with OnlyOwnCode() if self._is_built_in else contextlib.nullcontext():
            while self.step < stop:
                before_step()
                self.advance(stop)

    def advance(self, until: int = 0) -> None:
        """Step every env that is ready, and make the updates that are due.

        Offline, make one update or, on a GPU, several that do not go past the step `until`.
        """
        if self.config.is_offline_at(step := self.step):
            span = OFFLINE_SPAN - step % OFFLINE_SPAN if self.agent.level.on_gpu else 1
            end = min(step + span, until, self.config.data.offline_steps or until)
            self.agent.learn_offline(count := max(end - step, 1))
            self.step += count
            return
        if self.phases is not None:
            self._follow_phases()
        self._step(self.pool.idle.copy())

    def settle(self) -> None:
        """Wait until no env is in the middle of a step, so that a checkpoint can be taken."""
        if self.pool.in_flight:
            self._step(self._lanes < 0, settling=True)

    def _step(self, ready: np.ndarray, settling: bool = False) -> None:
        """Take one step along its whole path: agent -> env -> task -> agent -> replay -> updates.

        `ready` marks the lanes that act. Their transitions wait in `block` until it is stored.
        """
        agent, pool, (lanes,) = self.agent, self.pool, ready.nonzero()
        size = block_size(self.step) if self.config.collect.overlap else 1
        if self._collector is not None:
            pool.send(lanes, self._collector.next(self.carry, self.config.steps - self.step)[lanes])
        elif len(lanes):
            actions = agent.act(pool.observation, pool.goal, self.carry, ready, explore=True)
            self.stopwatch.lap("acting")
            pool.send(lanes, actions if len(lanes) == len(ready) else actions[lanes])
        overlaps = size > 1 and self._collector is None
        if overlaps:  # any workers step the envs meanwhile
            self.stopwatch.lap("envs")
            agent.learn(rollouts=False, coming=pool.in_flight)
        arrival = pool.arrive(wait_for_all=settling)
        self.stopwatch.lap("envs")
        before = self.step
        if arrival is not None:
            self._take(arrival)
        is_full = self.step // size > before // size or self.block.length >= self._longest_block
        if stores := is_full or agent.needs_rows():
            self._store()
        self.stopwatch.lap("storing")
        self._restart_broken()
        if stores or not overlaps or agent.below is not None:
            agent.learn(stores, samples=not (self._collector and self._collector.waiting))

    def _take(self, arrival: Arrival) -> None:
        """Count the steps that have arrived, end what they end, and add them to the block."""
        pool, (lanes, _, _, terminated, truncated, _) = self.pool, arrival.steps
        self.step += len(lanes if pool.team == 1 else np.unique(lanes // pool.team))
        if self.phases is not None and self._phase_at(self.step).task != self.phase.task:
            truncated[:] = True
        self._unscored.append(arrival)
        cut = terminated | truncated
        if len(self._unscored) == 1 and (self._scores_at_once or not self.task.scores_in_blocks):
            cut = self._score()  # which the task may have changed
        stepped, ended = pool.mask(lanes), lanes[cut]
        if self._collector is None and self.agent.below is not None:
            self.agent.advance(pool.observation, pool.goal, self.carry, stepped, pool.mask(ended))
        self.agent.count(self.carry, stepped)
        self.block.hold(self.carry, lanes)
        if len(ended):
            if self._longest_block == 1:  # its modules may read the carry while it is stored
                self._store()
            self.stopwatch.lap("storing")
            if len(lanes := pool.finish(ended)):
                self._begin_episodes(lanes)
                self.stopwatch.lap("envs")

    def _score(self) -> Any:
        """Have the task score the steps that wait for that. Returns which of them end episodes."""
        if not self._unscored:
            return None
        step, self._unscored = self.pool.joined(self._unscored), []
        try:
            batch = self.task.transition(step)  # the task's rewards, failures and terminations
        except InputError as error:
            raise RunError(f"{self.pool.name}: {error}") from error
        self._watch.look(step)
        successes = self.task.successes(step)
        if len(ended := self.scores.add_steps(step.lanes, step.own_reward, successes, batch.cut)):
            self.finished.append(ended)
        for key in self.config.log.info:
            self._log_info(key, step.infos)
        self.block.add(self.agent.rescored(batch, self.carry, step.lanes))
        return batch.cut

    def _store(self) -> None:
        self._score()
        self.block.store(self.carry)

    def close(self) -> None:
        self._closing.close()

    def restart_levels(self) -> None:
        """Restart the levels that the coming phase asks to restart."""
        for depth, agent in enumerate(self.agent.levels()):
            if depth in self._phase_at(self.step).restarted:
                agent.restart()

    def drain_metrics(self) -> dict[str, float]:
        """Return the metrics since the last call. Each level down adds `below/` to the names."""
        self._score()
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
        """Return all state, without changing what the run goes on to do."""
        self._score()
        return {
            "training": state.save(self),
            "task": state.save(self.task),
            "modules": {module.path: state.save(module) for module in self.agent.modules()},
            "replays": {path: state.save(ring) for path, ring in self._replays().items()},
            "envs": self.pool.state_dict(),
            "dataset": self._fingerprint,
            "torch": torch.get_rng_state().numpy(),
            "cuda": torch.cuda.get_rng_state().numpy() if self._on_cuda else None,
        }

    def restore_agent(self, snapshot: dict[str, Any]) -> None:
        """Load a snapshot, except for its envs and PyTorch's global random streams."""
        if snapshot["dataset"] != self._fingerprint:
            raise InputError(self._if_changed)
        state.load(self, snapshot["training"])
        state.load(self.task, snapshot["task"])
        for module in self.agent.modules():
            state.load(module, snapshot["modules"][module.path])
        for path, replay in self._replays().items():
            state.load(replay, snapshot["replays"][path])

    def restore(self, snapshot: dict[str, Any]) -> None:
        self.pool.check_fits(snapshot["envs"])
        self.restore_agent(snapshot)
        self._enter(self.phase)
        if len(lost := self.pool.replay_episodes(snapshot["envs"])):
            log.warning(
                "an episode cannot be played again from its seed and actions, so this resume is "
                "not exact: %d env(s) go on from a new episode.",
                len(lost),
            )
            self._abandon(lost)
        torch.set_rng_state(torch.from_numpy(snapshot["torch"].copy()))
        if (snapshot["cuda"] is not None) != self._on_cuda:
            log.warning(
                "this run moves to the %s. It keeps all that it has learned and stored, but its "
                "random numbers and rounding differ from here on.",
                "GPU" if self._on_cuda else "CPU",
            )
        elif snapshot["cuda"] is not None:
            torch.cuda.set_rng_state(torch.from_numpy(snapshot["cuda"].copy()))

    @property
    def _on_cuda(self) -> bool:
        return self.agent.level.device.type == "cuda"

    def _absorb(self, steps: Batch) -> None:
        if len(steps := usable_steps(self.agent, steps)):
            self.agent.add_episodes(steps)
        check_memory(self.agent)  # only now is it known whether the dataset's goals need memory

    def _follow_phases(self) -> None:
        before, self.last_step = self.phase, self.step
        if (phase := self.phase) != before:
            self._store()
            self._enter(phase)
            if phase.task != before.task:
                self.restart_levels()
                self._begin_episodes(self._lanes)

    def _restart_broken(self) -> None:
        while self._may_break and len(broken := self.pool.take_broken()):
            self._abandon(broken)

    def _log_info(self, key: str, infos: Stack) -> None:
        """Add an entry of `info` to its mean. A dotted key names a nested entry."""
        if not len(values := infos.entry((key,))[1]):
            values = infos.entry(tuple(key.split(".")))[1]
        if len(values):
            parts = [values] if isinstance(values, np.ndarray) else list(map(np.asarray, values))
            if any(part.dtype.kind not in "biuf" for part in parts):
                raise InputError(f"log.info: {key!r} is not a number. Name an entry that is.")
            self.infos.add(f"info/{key}", float(np.mean([x.mean() for x in parts])), len(values))

    def _abandon(self, lanes: np.ndarray) -> None:
        """End these episodes at their last transition, and drop their open commands."""
        self._store()
        for replay in self._replays().values():
            replay.end_episodes(lanes)
        self.scores.pop(lanes)
        self._begin_episodes(lanes)

    def _phase_at(self, step: int) -> PhaseSettings:
        return self._trial or (_ONLY_PHASE if self.phases is None else self.phases.at(step))

    def _enter(self, phase: PhaseSettings) -> None:
        self.pool.options = {**self._options, **phase.options}
        for depth, agent in enumerate(self.agent.levels()):
            agent.set_paused(phase.learning is not None and depth >= phase.learning)

    def _replays(self) -> dict[str, Any]:
        levels = [agent.level for agent in self.agent.levels()]
        return {level.path: level.replay for level in levels if level.replay is not None}

    def _begin_episodes(self, lanes: np.ndarray) -> None:
        self.episodes[lanes] += 1
        seeds = (spawn(self.config.seed, "env", int(x), int(self.episodes[x])) for x in lanes)
        self.pool.reset(lanes, seeds)
        self.carry.reset(lanes)
