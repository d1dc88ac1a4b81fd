"""What `her` costs beyond its env steps and updates, and what drawing a batch costs."""

import functools
from collections.abc import Iterator

import numpy as np

from experiments.harness import Row
from experiments.peers import CASES, ENVS, START, stable_baselines3
from experiments.speed import filled, seconds, spread, train_on
from hrl.capture.graphs import updater
from hrl.run.loop.training import Training
from hrl.run.resolve import resolve

CASE = CASES["ddpg-her"]


def overhead(turns: int, steps: int) -> Iterator[Row]:
    """The bare steps repeat the trainer's own episodes, since contacts make a step dearer."""
    training = Training(resolve("her", env=CASE.env))
    learner, lanes = training.agent.level.get("learner"), training.config.num_envs
    train_on(training, learner.request.start + steps)
    batch = training.agent.trainer.loaders[learner].rows(learner.request.batch_size)
    envs, updates = (
        [CASE.make_env() for _ in range(lanes)],
        int(steps * learner.request.updates_per_step),
    )
    update = updater(training.agent.level, learner)  # captured, as in training
    seconds(lambda: update(batch.replace()), 10)
    replay, times = training.agent.level.replay, []
    for _ in range(turns):
        first, seeds = replay.head.copy(), list(training.pool.state_dict()["seeds"])
        whole = seconds(functools.partial(train_on, training, steps), 1)
        actions = replay.read("action", replay.between(first, replay.head)).reshape(lanes, -1, 4)

        def bare_steps(seeds=seeds, actions=actions) -> None:
            for env, seed in zip(envs, seeds, strict=True):
                env.reset(seed=seed)
            for row in actions.swapaxes(0, 1):
                for env, action in zip(envs, row, strict=True):
                    env.step(action)

        times.append(
            (whole, seconds(bare_steps, 1), seconds(lambda: update(batch.replace()), updates))
        )
    yield spread("her: time over bare steps and updates", [a / (b + c) for a, b, c in times])
    yield spread("her: ms for a bare env step", [1000 * b / steps for _, b, _ in times])
    yield spread("her: ms for a bare update", [1000 * c / updates for _, _, c in times])


def sampling(turns: int, rows: int) -> Iterator[Row]:
    """Batches of 256 as tensors, not normalised. Replay is full of copies of the first episodes."""
    draws, plain = (
        {},
        {"agent.learner.start": 10**9, "agent.normalizer": None, "agent.stages": None},
    )
    for name, size in (("full", rows), ("tenth", rows // 10)):
        agent = filled("ddpg-her", size, CASE.env, **plain).agent
        draws[name] = functools.partial(agent.trainer.loaders[agent.level.get("learner")].rows, 256)
    draws["together"] = functools.partial(draws["full"].func, 256 * ENVS)
    peer = stable_baselines3.Work(CASE, workers=0)
    peer.run(START)
    buffer, known = peer.model.replay_buffer, START // ENVS
    copies = rows // START
    for name, value in vars(buffer).items():
        for array in value.values() if isinstance(value, dict) else [value]:
            if isinstance(array, np.ndarray) and array.shape[:2] == buffer.ep_start.shape:
                array[: copies * known] = np.concatenate([array[:known]] * copies)
                if name == "ep_start":
                    array[: copies * known] += np.arange(copies).repeat(known)[:, None] * known
    draws["peer"] = functools.partial(buffer.sample, 256)
    times = [{name: seconds(draw, 100) for name, draw in draws.items()} for _ in range(turns)]
    for what, values in {
        "Stable-Baselines3's time over ours, one batch a call": [
            x["peer"] / x["full"] for x in times
        ],
        f"the same, {ENVS} a call as in training": [
            ENVS * x["peer"] / x["together"] for x in times
        ],
        "our time over that from a tenth as many rows": [x["full"] / x["tenth"] for x in times],
        "our ms for one batch": [10 * x["full"] for x in times],
    }.items():
        yield spread(f"sampling: {what}", values)
