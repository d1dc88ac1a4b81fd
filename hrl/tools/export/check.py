"""Comparing an ONNX file with the policy that it was made from, before it is written."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx
import onnxruntime  # type: ignore[import-untyped]
import optree

from hrl.agent.agent import Agent
from hrl.core import state
from hrl.core.errors import describe
from hrl.core.module import Module
from hrl.core.spaces import Array, Leaf
from hrl.envs.contract.contract import Contract
from hrl.store.trained_policy import TrainedPolicy
from hrl.tools.export.graph import Refusal
from hrl.tools.export.inputs import EnvInputs
from hrl.tools.export.step import NEXT, SKILL, Step, named_actions

TOLERANCE, ROUNDING = 1e-5, 1e-4
"""Differences up to the first pass in silence, and up to the second with a warning.

The second grows with actions that are larger than 1, as their rounding does.
"""
TIES = 0.02
"""The share of actions that may differ by more, where rounding can break a tie either way."""
BATCHES = (1, 8)
STEPS, MOST_STEPS = 40, 400
log = logging.getLogger("hrl")


def check(model: onnx.ModelProto, step: Step, agent: Agent, contract: Contract, name: str) -> float:
    """Play made-up episodes through both, and return the greatest difference of an action.

    `agent` must be a fresh copy of the one that was traced. No env is built, since it may be a
    robot.

    Raises:
        Refusal: They differ by more than rounding explains, or a module changes as it acts.
    """
    onnxruntime.disable_telemetry_events()
    before = {module: _fingerprint(module) for module in agent.modules()}
    try:
        session = _open(model)
        gaps, sizes = np.hstack([_gaps(session, step, agent, contract, x) for x in BATCHES])
    except Exception as error:
        if not type(error).__module__.startswith("onnxruntime"):
            raise
        raise Refusal(name, f"ONNX Runtime cannot run it ({describe(error):.300})") from error
    for module in (x for x in before if _fingerprint(x) != before[x]):
        raise Refusal(module, "it changes its own attributes as it acts, and not just its `carry`")
    chooses = any(node.op_type in ("ArgMax", "ArgMin") for node in model.graph.node)
    far = ~(gaps <= ROUNDING * max(1, sizes.max()))
    worst, off = float(gaps.max()), (~(gaps <= TOLERANCE)).sum()
    found = f"on {off} of {len(gaps)} test steps the file's action differed, by up to {worst:.1e}"
    if far.mean() > TIES * chooses:
        raise Refusal(name, f"{found}. Look for random numbers, or for rows that affect each other")
    if off:
        cause = "near ties that rounding breaks either way" if far.any() else "float32 rounding"
        log.warning("%s. The likely cause is %s.", found, cause)
    return worst


def _open(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    providers = ["CPUExecutionProvider"]
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=providers)


def _gaps(session: Any, step: Step, agent: Agent, contract: Contract, count: int) -> Array:
    """`_gap` for each step of `count` episodes, [2, steps * count]."""
    rng, policy = np.random.default_rng(count), TrainedPolicy(agent, contract)
    periods = [getattr(x.level.link, "period", 0) or 0 for x in agent.levels()]
    steps = min(max(STEPS, 2 * max(periods) + 1), MOST_STEPS)
    names = [x.name for x in session.get_outputs()]
    held = {
        name: np.zeros((count, *leaf.shape), leaf.dtype)
        for name, leaf in step.state.items()
        if NEXT + name in names
    }
    if SKILL in step.inputs and SKILL not in step.given.leaves:
        policy.reset(skill := _draw(step.inputs[SKILL], 1, rng)[0])
        held[SKILL] = np.stack([skill] * count)
    gaps = []
    for arrays in _episodes(step.given, _usual(agent, contract), steps, count, rng):
        given = dict(zip(names, session.run(None, arrays | held), strict=True))
        held = {name: given.get(NEXT + name, value) for name, value in held.items()}
        wanted = named_actions(policy(*step.given.nested(arrays)))
        gaps.append(np.max([_gap(given[name], x) for name, x in wanted.items()], 0))
    return np.hstack(gaps)


def _gap(given: Array, wanted: Array) -> Array:
    """For each of N actions, the greatest difference and the greatest real number, [2, N]."""
    fits = (given.shape, given.dtype) == (wanted.shape, wanted.dtype)
    difference = given.astype(float) - wanted if fits else np.full(wanted.shape, np.inf)
    return (
        np.abs([difference, wanted * (wanted.dtype.kind == "f")]).reshape(2, len(wanted), -1).max(2)
    )


Usual = Mapping[tuple[str, ...] | str, tuple[Array, Array]]


def _episodes(
    given: EnvInputs, usual: Usual, steps: int, count: int, rng: np.random.Generator
) -> Iterator[dict[str, Array]]:
    """Inputs for each step. Real numbers drift about their usual values, and the rest are drawn."""
    noise = {name: _draw(leaf, count, rng) for name, leaf in given.leaves.items()}
    for _ in range(steps):
        arrays = {}
        for name, leaf in given.leaves.items():
            arrays[name] = _draw(leaf, count, rng)
            if np.dtype(leaf.dtype).kind == "f":
                noise[name] = 0.95 * noise[name] + 0.3 * arrays[name]
                mean, std = usual.get(name) or usual.get(leaf.path) or (0, 1)
                flat = mean + std * noise[name].reshape(count, -1)
                arrays[name] = flat.reshape(count, *leaf.shape).astype(leaf.dtype)
        yield arrays


def _draw(leaf: Leaf, count: int, rng: np.random.Generator) -> Array:
    shape = (count, *leaf.shape)
    if np.dtype(leaf.dtype).kind == "f":
        return rng.normal(size=shape).astype(leaf.dtype)
    values = leaf.classes or (int(leaf.top) + 1 if leaf.is_image else 2)
    return (leaf.start + rng.integers(values, size=shape)).astype(leaf.dtype)


def _usual(agent: Agent, contract: Contract) -> Usual:
    """The mean and deviation of inputs, by path or by name, as far as a normalizer knows them.

    Far from these, its clip would hide all differences.
    """
    spec, usual = contract.spec, dict[Any, tuple[Array, Array]]()
    for level in reversed([x.level for x in agent.levels()]):
        if not (normalizer := level.get("normalizer")) or not (affine := normalizer.as_affine()):
            continue
        mean, std, end = affine[0], 1 / affine[1], 0
        for leaf in spec.state.leaves:
            span = slice(end, end := end + leaf.encoded_size)
            usual |= {leaf.path: (mean[span], std[span])} if leaf.encoded_size == leaf.size else {}
        places = [x for x in level.config.goal_inputs if x != "difference"]
        if places and level.features.goal_blocks and level.spec.goal.size == spec.goal.size:
            span = level.features.goal_blocks[level.config.goal_inputs.index(places[0])]
            if len(mean[span]) == spec.goal.size:
                sources = (contract.achieved_goal, contract.desired_goal)
                usual |= dict.fromkeys(sources, (mean[span], std[span]))
    return usual


def _fingerprint(module: Module) -> list[Any]:
    """Its saved state, in a form that can be compared."""
    saved: Any = state.save(module)
    leaves: list[Any] = optree.tree_leaves(saved)
    return [x.tobytes() if isinstance(x, np.ndarray) else repr(x) for x in leaves]
