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
from hrl.tools.export.graph import ExportError
from hrl.tools.export.inputs import NEXT, EnvInputs
from hrl.tools.export.step import SKILL, Step, named_actions

TOLERANCE, ROUNDING = 1e-5, 1e-4
"""Differences up to `TOLERANCE` pass silently, and up to `ROUNDING` with a warning.

`ROUNDING` scales with actions that are larger than 1, as their rounding error does.
"""
TIE_SHARE = 0.02
"""The share of actions that may differ by over `ROUNDING`, as rounding can flip a near tie."""
BATCHES = (1, 8)
STEPS, MAX_STEPS = 40, 400
log = logging.getLogger("hrl")


def check(model: onnx.ModelProto, step: Step, agent: Agent, contract: Contract, name: str) -> float:
    """Run the file and the policy on random episodes, and return their largest difference.

    `agent` must be a fresh copy of the one that was traced. No env is built, since it may be a
    robot.

    Raises:
        ExportError: They differ by more than rounding explains, or a module changes as it acts.
    """
    onnxruntime.disable_telemetry_events()
    before = {module: _fingerprint(module) for module in agent.modules()}
    try:
        session = _open(model)
        errors, sizes = np.hstack(
            [_differences(session, step, agent, contract, x) for x in BATCHES]
        )
    except Exception as error:
        if not type(error).__module__.startswith("onnxruntime"):
            raise
        raise ExportError(name, f"ONNX Runtime cannot run it ({describe(error):.300})") from error
    for module in (x for x in before if _fingerprint(x) != before[x]):
        raise ExportError(module, "it changes its own attributes as it acts, not just its `carry`")
    chooses = any(node.op_type in ("ArgMax", "ArgMin") for node in model.graph.node)
    far = ~(errors <= ROUNDING * max(1, sizes.max()))
    worst, off = float(errors.max()), (~(errors <= TOLERANCE)).sum()
    found = f"on {off} of {len(errors)} test steps the file's action differed, by up to {worst:.1e}"
    if far.mean() > TIE_SHARE * chooses:
        raise ExportError(name, f"{found}. Look for random numbers, or rows that affect each other")
    if off:
        cause = "near ties that rounding breaks either way" if far.any() else "float32 rounding"
        log.warning("%s. The likely cause is %s.", found, cause)
    return worst


def _open(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    providers = ["CPUExecutionProvider"]
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=providers)


def _differences(session: Any, step: Step, agent: Agent, contract: Contract, count: int) -> Array:
    """`_difference` at each step of `count` random episodes, [2, steps * count]."""
    rng, policy = np.random.default_rng(count), TrainedPolicy(agent, contract)
    periods = [getattr(x.level.link, "period", 0) or 0 for x in agent.levels()]
    steps = min(max(STEPS, 2 * max(periods) + 1), MAX_STEPS)
    names = [x.name for x in session.get_outputs()]
    held = {
        name: np.zeros((count, *leaf.shape), leaf.dtype)
        for name, leaf in step.state.items()
        if NEXT + name in names
    }
    if SKILL in step.inputs and SKILL not in step.given.leaves:
        policy.reset(skill := _draw(step.inputs[SKILL], 1, rng)[0])
        held[SKILL] = np.stack([skill] * count)
    errors = []
    for arrays in _random_inputs(step.given, _input_statistics(agent, contract), steps, count, rng):
        given = dict(zip(names, session.run(None, arrays | held), strict=True))
        held = {name: given.get(NEXT + name, value) for name, value in held.items()}
        wanted = named_actions(policy(*step.given.nested(arrays)))
        errors.append(np.max([_difference(given[name], x) for name, x in wanted.items()], 0))
    return np.hstack(errors)


def _difference(given: Array, wanted: Array) -> Array:
    """For each of N actions: the largest difference and the largest float entry, [2, N]."""
    fits = (given.shape, given.dtype) == (wanted.shape, wanted.dtype)
    difference = given.astype(float) - wanted if fits else np.full(wanted.shape, np.inf)
    return (
        np.abs([difference, wanted * (wanted.dtype.kind == "f")]).reshape(2, len(wanted), -1).max(2)
    )


Statistics = Mapping[tuple[str, ...] | str, tuple[Array, Array]]


def _random_inputs(
    given: EnvInputs, statistics: Statistics, steps: int, count: int, rng: np.random.Generator
) -> Iterator[dict[str, Array]]:
    """Inputs for each step. Floats drift around their mean, and the rest are uniform."""
    noise = {name: _draw(leaf, count, rng) for name, leaf in given.leaves.items()}
    for _ in range(steps):
        arrays = {}
        for name, leaf in given.leaves.items():
            arrays[name] = _draw(leaf, count, rng)
            if np.dtype(leaf.dtype).kind == "f":
                noise[name] = 0.95 * noise[name] + 0.3 * arrays[name]
                mean, std = statistics.get(name) or statistics.get(leaf.path) or (0, 1)
                flat = mean + std * noise[name].reshape(count, -1)
                arrays[name] = flat.reshape(count, *leaf.shape).astype(leaf.dtype)
        yield arrays


def _draw(leaf: Leaf, count: int, rng: np.random.Generator) -> Array:
    shape = (count, *leaf.shape)
    if np.dtype(leaf.dtype).kind == "f":
        return rng.normal(size=shape).astype(leaf.dtype)
    values = leaf.classes or (int(leaf.top) + 1 if leaf.is_image else 2)
    return (leaf.start + rng.integers(values, size=shape)).astype(leaf.dtype)


def _input_statistics(agent: Agent, contract: Contract) -> Statistics:
    """The mean and standard deviation of inputs, by path or name, where a normalizer has them.

    Far from these, the normalizer's clipping would hide all differences.
    """
    spec, statistics = contract.spec, dict[Any, tuple[Array, Array]]()
    for level in reversed([x.level for x in agent.levels()]):
        if not (normalizer := level.get("normalizer")) or not (affine := normalizer.as_affine()):
            continue
        mean, std, end = affine[0], 1 / affine[1], 0
        for leaf in spec.state.leaves:
            span = slice(end, end := end + leaf.encoded_size)
            statistics |= (
                {leaf.path: (mean[span], std[span])} if leaf.encoded_size == leaf.size else {}
            )
        places = [x for x in level.config.goal_inputs if x != "difference"]
        if places and level.features.goal_blocks and level.spec.goal.size == spec.goal.size:
            span = level.features.goal_blocks[level.config.goal_inputs.index(places[0])]
            if len(mean[span]) == spec.goal.size:
                sources = (contract.achieved_goal, contract.desired_goal)
                statistics |= dict.fromkeys(sources, (mean[span], std[span]))
    return statistics


def _fingerprint(module: Module) -> list[Any]:
    """A module's saved state, in a form that can be compared."""
    saved: Any = state.save(module)
    leaves: list[Any] = optree.tree_leaves(saved)
    return [x.tobytes() if isinstance(x, np.ndarray) else repr(x) for x in leaves]
