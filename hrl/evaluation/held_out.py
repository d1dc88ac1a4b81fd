"""Scoring an agent by its losses on episodes of the dataset that it does not train on."""

import functools

import numpy as np
import torch

from hrl.agent.agent import Agent
from hrl.agent.builder import build, check_memory
from hrl.agent.config import AgentConfig
from hrl.agent.level import DatasetInfo
from hrl.config.run import RunConfig
from hrl.core import state
from hrl.core.batch import Batch
from hrl.core.device import working_on
from hrl.core.errors import InputError
from hrl.core.seeds import spawn
from hrl.core.train_batch import TrainBatch
from hrl.data.dataset import Stream
from hrl.envs.offline import recorded
from hrl.envs.task.env_task import EnvTask
from hrl.learn.loss import Scalars, losses_of
from hrl.modules import EventFinder
from hrl.ops.moments import Means
from hrl.roles import Learner, Policy, Relabeler
from hrl.training.dataset import open_dataset
from hrl.training.labels import usable_steps

DEFAULT_SHARE = 0.1
ROWS = 4096
"""About how many transitions each learner is scored on, at most."""
_POLICY_LOSSES = ("imitation", "vae", "actor")
"""The first of these that a learner has measures its policy. BCQ's actor only raises values."""


def default_share(config: RunConfig) -> float | None:
    """The share of episodes that a new run holds out unless `data.held_out` says otherwise."""
    needs_it = config.dataset and config.eval.every and not config.has_env
    return DEFAULT_SHARE if needs_it and not _finds_events(config.agent) else None


def held_out_episodes(config: RunConfig, agent: Agent, task: EnvTask) -> "HeldOut | None":
    """Read the run's held-out episodes. Returns None if it has none, or never evaluates."""
    if not (config.data.held_out and config.eval.every):
        return None
    if _finds_events(config.agent):
        raise InputError(
            "data.held_out cannot score an agent that finds events, since other episodes would "
            "give it other kinds of events. Remove it."
        )
    with open_dataset(config, task, held_out=True) as stream:
        return None if stream is None else HeldOut(config, agent, task, stream)


class HeldOut:
    """Keeps the held-out episodes in the replay of a second agent, which borrows the weights.

    Its batches are therefore relabelled and encoded exactly as in training, and nothing that
    training uses is touched. Every evaluation draws the same batches.
    """

    def __init__(self, config: RunConfig, agent: Agent, task: EnvTask, stream: Stream) -> None:
        self._steps, self._device = stream.steps, agent.level.device
        info = DatasetInfo(stream.steps + stream.episodes, None, stream.episodes)
        settings = _for_scoring(config.agent)
        self._twin = twin = build(settings, task.contract.spec, task, 1, 0, self._device, info)

        def store(steps: Batch) -> None:
            if len(steps := usable_steps(twin, steps)):
                twin.add_episodes(steps)

        check_memory(twin)
        self.checksum = recorded.absorb(stream, task, store, relabels_rewards=False)
        """It changes with the held-out episodes."""
        twin.finish_dataset()
        for learner in (x for level in twin.levels() for x in level.trainer.loaders):
            learner._driver.run = functools.partial(_losses, learner)

    def run(self, agent: Agent) -> dict[str, float]:
        """Return every loss as `held_out/NAME`, and the sum of the policies' own as `loss`."""
        scores, total = dict[str, float](), 0.0
        with working_on(self._device, seed=0):
            for depth, level in enumerate(self._twin.levels()):
                learners, main = level.trainer.loaders, level.level.get("learner")
                acting = level.level.policy if level.level.policy in learners else main
                for learner in learners:
                    losses = self._mean_losses(agent, level, learner)
                    own = "" if learner is main else f"{learner.config.type_name}/"
                    scores |= {f"held_out/{'below/' * depth}{own}{k}": x for k, x in losses.items()}
                    total += _policy_loss(learner, losses) if learner is acting else 0
        return {"loss": total, **scores}

    def _mean_losses(self, agent: Agent, level: Agent, learner: Learner) -> dict[str, float]:
        loader, request, means = level.trainer.loaders[learner], learner.request, Means()
        is_cloned, rows = learner is level.level.cloned, 0
        if request.rollout and not is_cloned:
            return {}
        while rows < min(self._steps, ROWS):
            if not rows or not losses_of(type(learner)):  # its own `update` changes its weights
                self._borrow(agent, seed=rows)
            if is_cloned:
                batch = learner._driver.encoded(loader.recorded(request.batch_size))
                scalars = learner.imitation_losses(batch)  # type: ignore[attr-defined]
            else:
                scalars = learner.update(batch := loader.windows()[0]) or {}
            for name, value in scalars.items():
                means.add(name, float(torch.as_tensor(value).detach()))
            rows += len(batch.reward)
        return means.drain()

    def _borrow(self, agent: Agent, seed: int) -> None:
        """Copy what `agent` has learned, but not what refers to its replay, and seed the copy."""
        originals = {module.path: module for module in agent.modules()}
        for module in self._twin.modules():
            if isinstance(module, Learner) or not isinstance(module, Policy | Relabeler):
                state.load(module, state.save(originals[module.path]))
            own = spawn(seed, module.path)
            module.rng.bit_generator.state = np.random.default_rng(own).bit_generator.state
            module.generator.manual_seed(own)
        for level in self._twin.levels():
            if isinstance(space := level.level.get("goal_space"), Learner):
                space.changed()  # type: ignore[attr-defined]


def _losses(learner: Learner, batch: TrainBatch) -> Scalars:
    """Each declared loss with the terms that join it, in eval mode. It takes no step."""
    driver, batch, found = learner._driver, learner._driver.encoded(batch).replace(outputs={}), {}
    for loss in driver.losses:
        result = getattr(learner, loss.method)(batch)
        if (value := result[0] if isinstance(result, tuple) else result) is not None:
            found[loss.method] = sum(driver.term_losses(loss, batch).values(), value).detach()
    return found


def _policy_loss(learner: Learner, losses: dict[str, float]) -> float:
    declared = [x for x in losses_of(type(learner)) if x.method in losses]
    for name in _POLICY_LOSSES:
        if own := [losses[x.method] for x in declared if name in x.names]:
            return sum(own)
    named = [value for key, value in losses.items() if declared or "loss" in key]
    return sum(named or losses.values())


def _for_scoring(level: AgentConfig) -> AgentConfig:
    """The config of a level that draws uniformly, from its dataset alone, and compiles nothing."""
    changes = {"priorities": None, "sources": (), "goals": None, "graphs": False, "capacity": 2}
    return level.model_copy(update={**changes, "below": level.below and _for_scoring(level.below)})


def _finds_events(agent: AgentConfig) -> bool:
    return any(issubclass(x, EventFinder) for level in agent.levels() for x in level.classes())
