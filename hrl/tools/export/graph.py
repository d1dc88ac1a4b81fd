"""Converting a `Step` to an ONNX model, or explaining which module prevents it."""

import contextlib
import logging
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnxscript import ir
from torch import Tensor

from hrl.agent.actor import Actor
from hrl.core.errors import InputError, describe
from hrl.core.module import Module
from hrl.tools.export.inputs import NEXT
from hrl.tools.export.step import Step

OPSET = 18
IR_VERSION = 8
"""The first IR version with this opset, so that older runtimes open the file too."""
TRACED_ROWS = 3
"""The batch size for tracing. PyTorch would treat 0 or 1 as a constant."""
_LIBRARIES = ("hrl.tools.export.", "torch.", "numpy.", "scipy.", "optree.", "contextlib.")


class ExportError(InputError):
    """The policy cannot be written as ONNX."""

    def __init__(self, culprit: object, reason: str) -> None:
        super().__init__(
            f"{culprit} cannot be exported: {reason.rstrip('.')}. Nothing was written. "
            "`hrl.load_policy` can run it, and docs/export.md says what an exported module may do."
        )


class _Untraceable(Exception):
    """The code did something that a fixed graph cannot. The message completes "it ..."."""


class _TensorsOnly(torch.overrides.TorchFunctionMode):
    """Lets a module end with `.numpy()`, and names the usual reasons why tracing fails."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.numpy:
            return args[0]
        if func is Tensor.__len__ and isinstance(args[0].shape[0], torch.SymInt):
            raise _Untraceable("fixes the size of the batch with `len(x)`, and not `x.shape[0]`")
        if func is Tensor.__array__:
            raise _Untraceable("calls a function of NumPy, and not one of PyTorch")
        if func in (Tensor.item, Tensor.tolist, Tensor.__bool__, Tensor.__float__):
            raise _Untraceable("reads the values of a tensor in Python, to branch, loop or look up")
        return func(*args, **kwargs or {})


def build(step: Step, name: str) -> onnx.ModelProto:
    """The ONNX model of `step`, with only the state that affects actions. Errors use `name`."""
    leaves = step.inputs | step.state
    example = [
        torch.from_numpy(np.zeros((TRACED_ROWS, *x.shape), x.dtype)) for x in leaves.values()
    ]
    batch = torch.export.Dim.DYNAMIC
    with _quiet(), torch.no_grad():
        try:
            shapes = (tuple({0: batch} for _ in example),)
            with _TensorsOnly():
                program = torch.export.export(
                    step, tuple(example), dynamic_shapes=shapes, strict=False
                )
        except Exception as error:
            raise _explain(error, step, name) from error
        try:
            made = torch.onnx.export(program, dynamo=True, opset_version=OPSET, verbose=False)
        except Exception as error:
            cause = describe(error.__cause__ or error)
            raise ExportError(name, f"PyTorch cannot write it as ONNX ({cause:.300})") from error
    assert made is not None
    _clean_up(made.model.graph, step)
    made.model.ir_version = IR_VERSION
    return ir.to_proto(made.model)


def described(value: onnx.ValueInfoProto) -> str:
    """An input or output on one line, such as `action: float32 [batch, 4]`."""
    tensor = value.type.tensor_type
    shape = ", ".join(x.dim_param or str(x.dim_value) for x in tensor.shape.dim)
    return f"{value.name}: {onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)} [{shape}]"


def _clean_up(graph: ir.Graph, step: Step) -> None:
    """Name the inputs and outputs, and drop unused state and the notes on source files."""
    inputs = dict(zip([*step.inputs, *step.state], graph.inputs, strict=True))
    for node in graph:  # all have one batch size, so no state is kept only to be measured
        span = [node.attributes.get_int(x) for x in ("start", "end")]
        if node.op_type == "Shape" and span == [0, 1] and node.inputs[0] in graph.inputs:
            node.replace_input_with(0, graph.inputs[0])
    outputs = {}
    for name, value in zip(step.outputs, graph.outputs, strict=True):
        graph.append(copy := ir.node("Identity", [value]))  # two outputs may be one value
        outputs[name] = new = copy.outputs[0]
        new.type, new.shape = value.type, value.shape
    used, unvisited = set[ir.Value](), [outputs[name] for name in step.actions]
    next_of = {inputs[name]: outputs[NEXT + name] for name in step.state}
    while unvisited:
        if (value := unvisited.pop()) not in used:
            used.add(value)
            unvisited += [next_of[value]] if value in next_of else _sources(value)
    graph.outputs[:] = [x for x in outputs.values() if x in used]
    graph.remove([x for x in graph if used.isdisjoint(x.outputs)], safe=True)
    graph.inputs[:] = [x for name, x in inputs.items() if x in used or name in step.inputs]
    for name in [name for name, x in graph.initializers.items() if x not in used]:
        del graph.initializers[name]
    graph.metadata_props.clear()
    for node in graph.all_nodes():
        node.metadata_props.clear()
        for value in node.outputs:
            value.name = f"/{value.name}"  # or `linear` could clash with a key of that name
    for value in (*used, *graph.inputs):
        value.metadata_props.clear()
    for name, value in (inputs | outputs).items():
        assert value.shape is not None
        value.name, value.shape = name, ir.Shape(["batch", *value.shape[1:]])


def _sources(value: ir.Value) -> list[ir.Value]:
    """The inputs of the node that produces `value`, including those of its subgraphs."""
    if (node := value.producer()) is None:
        return []
    inner = [x.as_graph() for x in node.attributes.values() if x.type == ir.AttributeType.GRAPH]
    nodes = [node, *(x for graph in inner for x in graph.all_nodes())]
    return [x for each in nodes for x in each.inputs if x is not None]


def _explain(error: Exception, step: Step, name: str) -> ExportError:
    """An error that names the module that the agent called, and the line that failed."""
    where, modules, policy = "", [], None
    for frame, line in traceback.walk_tb(error.__traceback__):
        owner, file = frame.f_locals.get("self"), Path(frame.f_code.co_filename)
        modules += [owner] * isinstance(owner, Module)
        policy = frame.f_locals.get("policy", policy) if isinstance(owner, Actor) else policy
        if not f"{frame.f_globals.get('__name__')}.".startswith(_LIBRARIES):
            where = f", in `{frame.f_code.co_name}` ({file.name}, line {line})"
    culprit = modules[0] if modules else policy or name
    reason = f"it cannot be traced{where}: {describe(error):.200}"
    if isinstance(error, _Untraceable):
        reason = f"it {error}{where}"
    if step.can_take_skill and getattr(culprit, "path", "") in ("agent.policy", "agent.learner"):
        reason += ". With --skill-input, you choose the skill in its place"
    return ExportError(culprit, reason)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Silence the exporter's warnings. They do not concern users, and the result is checked."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
