"""The C++ calls that do what a PyTorch operation does."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from hrl.capture.loops import Call, NoKernel, loop, names_in
from hrl.capture.tape import Operation, leaves

Arguments = dict[str, Any]
_COMPARISONS = {
    name: f"{{self}} {sign} {{other}}"
    for name, sign in {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items()
}
_FORMULAS = _COMPARISONS | {
    **dict.fromkeys(("zero", "zeros", "zeros_like", "new_zeros"), "0"),
    **dict.fromkeys(("ones", "ones_like", "new_ones"), "1"),
    **dict.fromkeys(("full", "full_like", "new_full"), "{fill_value}"),
    **dict.fromkeys(("clone", "_to_copy"), "{self}"),
    "scalar_tensor": "{s}",
    "fill": "{value}",
    "copy": "{src}",
    "add": "{self} + {alpha} * {other}",
    "sub": "{self} - {alpha} * {other}",
    "rsub": "{other} - {alpha} * {self}",
    "mul": "{self} * {other}",
    "div": "{self} / {other}",
    "addcmul": "{self} + {value} * {tensor1} * {tensor2}",
    "lerp": "{weight} < .5f ? {self} + {weight} * ({end} - {self})"
    " : {end} - ({end} - {self}) * (1 - {weight})",
    "neg": "-{self}",
    "reciprocal": "1 / {self}",
    "sqrt": "__builtin_elementwise_sqrt({self})",
    "abs": "{self} <= 0 ? 0 - {self} : {self}",
    "sgn": "({self} > 0) - ({self} < 0)",
    "minimum": "least({self}, {other})",
    "maximum": "most({self}, {other})",
    "clamp_min": "most({self}, {min})",
    "clamp_max": "least({self}, {max})",
    "relu": "{self} < 0 ? 0 : {self}",
    "threshold_backward": "{self} <= {threshold} ? 0 : {grad_output}",
    "tanh_backward": "{grad_output} * (1 - {output} * {output})",
    "sigmoid_backward": "{grad_output} * (1 - {output}) * {output}",
    "where": "{condition} ? {self} : {other}",
    "masked_fill": "{mask} ? {value} : {self}",
    "logical_and": "{self} && {other}",
    "logical_or": "{self} || {other}",
    "logical_not": "!{self}",
    "bitwise_and": "{self} & {other}",
    "bitwise_or": "{self} | {other}",
}
"""The C++ formula for one entry of each operation's result, using the names in its schema."""
_SERIES = {
    "exp": "exponential({self})",
    "log": "logarithm({self})",
    "log1p": "log_1_plus({self})",
    "tanh": "tanh_of({self})",
    "sigmoid": "logistic({self})",
    "silu": "{self} * logistic({self})",
    "silu_backward": "{grad_output} * logistic({self}) * (1 + {self} * logistic(-{self}))",
    "elu": "{scale} * ({self} > 0 ? {self} : {alpha} * (exponential({input_scale} * {self}) - 1))",
    "elu_backward": "{grad_output} * {scale} * ({self_or_result} > 0 ? 1 : {input_scale} * ("
    "{is_result} ? {self_or_result} / {scale} + {alpha}"
    " : {alpha} * exponential({input_scale} * {self_or_result})))",
    "gelu": "{self} * gelu_gate({self})",
    "gelu_backward": "{grad_output} * gelu_slope({self})",
    "softplus": "{beta} * {self} > {threshold} ? {self}"
    " : log_1_plus(exponential({beta} * {self})) / {beta}",
    "softplus_backward": "{grad_output}"
    " * ({beta} * {self} > {threshold} ? 1 : logistic({beta} * {self}))",
}
"""The C++ formulas that are accurate enough only for float32."""
_ERROR = "({self} - {target})"
_CLIPPED = f"least(most({_ERROR}, -{{delta}}), {{delta}})"
_LOSSES = {
    "mse_loss": f"{_ERROR} * {_ERROR}",
    "mse_loss_backward": f"2 * {_ERROR} * {{grad_output}} * {{share}}",
    "huber_loss": f"{_CLIPPED} * ({_ERROR} - {_CLIPPED} / 2)",
    "huber_loss_backward": f"{_CLIPPED} * {{grad_output}} * {{share}}",
}
_POWERS = {1: "{self}", 2: "{self} * {self}", 3: "{self} * {self} * {self}"}
_REDUCTIONS = {
    "sum": (0, "{out} + %s"),
    "mean": (0, "{out} + %s"),
    "amin": (math.inf, "least({out}, %s)"),
    "amax": (-math.inf, "most({out}, %s)"),
}
"""For each reduction: its initial value, and the formula that adds one more entry."""
_SEEN_IN_RESULT = {
    "self", "size", "dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking",
}  # fmt: skip
_RULES: dict[str, Callable[..., list[Call]]] = {}


def name_of(op: Operation) -> str:
    """Return an operation's name, which is the same whether or not it works in place."""
    return op.function.overloadpacket.__name__.removesuffix("_")


def lower(op: Operation) -> list[Call] | list[Operation]:
    """Return C++ calls that do what `op` does, or `op` itself if PyTorch must run it."""
    name, arguments = name_of(op), op.named()
    try:
        if op.function.namespace != "aten" or "out" in arguments:
            raise NoKernel
        if name == "cat":  # a level with no goal joins parts of width 0
            arguments["tensors"] = [x for x in arguments["tensors"] if x.numel()]
        tensors = [*leaves([[*arguments.values()], op.results])]
        if "batch_norm" in name:  # in eval mode, the batch's statistics are empty
            tensors = tensors[:1]
        if not all(x.is_cpu and x.numel() for x in tensors):
            raise NoKernel
        if name in _RULES:
            return _RULES[name](arguments, *op.results)
        if name in _LOSSES:
            return _loss(_LOSSES[name], arguments, op.written()[0])
        if name in _REDUCTIONS:
            return _fold(op.written()[0], name, arguments, arguments.get("dim"))
        if name.startswith("_foreach_") and not op.results:
            return _for_each(name.removeprefix("_foreach_"), arguments, op.written())
        return [_entrywise(name, arguments, op.written()[0])]
    except NoKernel:
        return [op]


def _entrywise(name: str, a: Arguments, out: Tensor) -> Call:
    formula = _FORMULAS.get(name, _SERIES.get(name) if out.dtype == torch.float32 else None)
    if name == "pow" and not isinstance(a["exponent"], Tensor):
        formula, a = _POWERS.get(a["exponent"]), {"self": a["self"]}
    elif a.get("approximate") == "tanh":
        a = a | {"approximate": None}  # the exact GELU has no kernel
    elif name == "bitwise_not" and out.dtype == torch.bool:
        formula = "!{self}"
    elif name == "clamp":
        formula = "{self}" if a["min"] is None else "most({self}, {min})"
        formula = formula if a["max"] is None else f"least({formula}, {{max}})"
    given = {key for key, value in a.items() if value is not None}
    if formula is None or not {*names_in(formula)} <= given <= {
        *names_in(formula),
        *_SEEN_IN_RESULT,
    }:
        raise NoKernel
    if name in _COMPARISONS:
        return loop(out, formula, a, torch.result_type(a["self"], a["other"]))
    return loop(out, formula, a, torch.bool if name.startswith("logical") else None)


def _for_each(name: str, a: Arguments, outs: list[Tensor]) -> list[Call]:
    usual = {"scalar": "other", "tensors1": "end"}
    a = ({"alpha": 1} if name in ("add", "sub") else {}) | {
        usual.get(k, k): x for k, x in a.items()
    }
    each = [{k: x[i] if isinstance(x, list) else x for k, x in a.items()} for i in range(len(outs))]
    return [_entrywise(name, one, out) for one, out in zip(each, outs, strict=True)]


def _rule(*names: str) -> Callable[[Any], Any]:
    """Registers a function of an operation's arguments and results."""
    return lambda function: _RULES.update(dict.fromkeys(names, function)) or function


def _require_floats(*tensors: Tensor | None, dense: bool = True) -> None:
    for x in tensors:
        if x is None or x.dtype != torch.float32 or (dense and not x.is_contiguous()):
            raise NoKernel


def _fold(out: Tensor, name: str, a: Arguments, dim: Any, entry: str = "{self}") -> list[Call]:
    """Return a reduction, over the axes `dim` of `a["self"]`, of the formula `entry`."""
    x, (start, formula) = a["self"], _REDUCTIONS[name]
    if not out.is_floating_point() and name != "sum":
        raise NoKernel
    if (count := x.numel() // out.numel()) > 2**18:
        raise NoKernel  # PyTorch sums pairwise, which long sums need
    axes = [i % max(x.ndim, 1) for i in dim or range(x.ndim)]
    spread = out.view([1 if i in axes else n for i, n in enumerate(x.shape)])
    calls = [loop(out, "{start}", {"start": start}), loop(spread, formula % entry, a)]
    return [*calls, loop(out, "{out} / {n}", {"n": count})] if name == "mean" else calls


def _loss(formula: str, a: Arguments, out: Tensor) -> list[Call]:
    reduction = (None, "mean", "sum")[a["reduction"]]
    if a["self"].shape != a["target"].shape:
        raise NoKernel
    if reduction and "grad_output" not in a:
        return _fold(out, reduction, a, None, formula)
    return [loop(out, formula, a | {"share": 1 / out.numel() if reduction == "mean" else 1})]


@_rule("linalg_vector_norm", "_foreach_norm")
def _norms(a: Arguments, *outs: Tensor) -> list[Call]:
    if a["ord"] != 2:
        raise NoKernel
    calls = []
    for x, out in zip(leaves(a["self"]), outs, strict=True):
        calls += _fold(out, "sum", {"self": x}, a.get("dim"), "{self} * {self}")
        calls.append(_entrywise("sqrt", {"self": out}, out))
    return calls


@_rule("_log_softmax")
def _log_softmax(a: Arguments, out: Tensor) -> list[Call]:
    _require_floats(a["self"], out, dense=False)
    dim, top, total = [a["dim"]], *(out.sum(a["dim"], keepdim=True) for _ in range(2))
    a = a | {"top": top, "total": total}
    return [
        *_fold(top, "amax", a, dim),
        *_fold(total, "sum", a, dim, "float(exponential({self} - {top}))"),
        loop(total, "logarithm({out})", {}),
        loop(out, "{self} - {top} - {total}", a),
    ]


@_rule("_log_softmax_backward_data")
def _log_softmax_backward(a: Arguments, out: Tensor) -> list[Call]:
    _require_floats(a["output"], out, dense=False)
    a = a | {"self": a["grad_output"], "total": out.sum(a["dim"], keepdim=True)}
    formula = "{self} - exponential({output}) * {total}"
    return [*_fold(a["total"], "sum", a, [a["dim"]]), loop(out, formula, a)]


@_rule("_softmax")
def _softmax(a: Arguments, out: Tensor) -> list[Call]:
    _require_floats(a["self"], out, dense=False)
    dim, top, total = [a["dim"]], *(out.sum(a["dim"], keepdim=True) for _ in range(2))
    return [
        *_fold(top, "amax", a, dim),
        loop(out, "exponential({self} - {top})", a | {"top": top}),
        *_fold(total, "sum", {"self": out}, dim),
        loop(out, "{out} / {total}", {"total": total}),
    ]


@_rule("_softmax_backward_data")
def _softmax_backward(a: Arguments, out: Tensor) -> list[Call]:
    a = a | {"self": a["grad_output"], "total": out.sum(a["dim"], keepdim=True)}
    total = _fold(a["total"], "sum", a, [a["dim"]], "{self} * {output}")
    return [*total, loop(out, "({self} - {total}) * {output}", a)]


@_rule("argmax")
def _argmax(a: Arguments, out: Tensor) -> list[Call]:
    """The least index at which the maximum lies. As in PyTorch, a NaN counts as the maximum."""
    if (dim := a["dim"]) is None or not (x := a["self"]).is_floating_point() or not x.ndim:
        raise NoKernel
    top, index = x.sum(dim, keepdim=True), _indices(x, dim)
    spread, values = out.view(top.shape), {"x": x, "top": top, "index": index}
    first = "({x} == {top} || {x} != {x}) && {index} < {out} ? {index} : {out}"
    start = loop(out, "{n}", {"n": x.shape[dim]})
    return [*_fold(top, "amax", a, [dim]), start, loop(spread, first, values, torch.float64)]


@_rule("gather")
def _gather(a: Arguments, out: Tensor) -> list[Call]:
    """Compares the index with every position, which is quick for the few options of an action."""
    x, index, dim = a["self"], a["index"], a["dim"]
    if index.shape != x.narrow(dim, 0, 1).shape or x.shape[dim] > 64 or not x.is_floating_point():
        raise NoKernel
    values = {"x": x, "chosen": index, "index": _indices(x, dim)}
    return [loop(out, "{chosen} == {index} ? {x} : {out}", values)]


@_rule("scatter_add")
def _scatter_add(a: Arguments, out: Tensor | None = None) -> list[Call]:
    """The gradient of such a `gather`."""
    x, index, dim = a["self"], a["index"], a["dim"]
    if not index.shape == a["src"].shape == x.narrow(dim, 0, 1).shape or x.shape[dim] > 64:
        raise NoKernel
    values = {"x": x, "src": a["src"], "chosen": index, "index": _indices(x, dim)}
    return [loop(x if out is None else out, "{chosen} == {index} ? {x} + {src} : {x}", values)]


def _indices(x: Tensor, dim: int) -> Tensor:
    """Return 0, 1, 2 and so on along the axis `dim`, in a shape that broadcasts against `x`."""
    return torch.arange(x.shape[dim]).view(-1, *[1] * (x.ndim - 1 - dim % x.ndim))


@_rule("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")
def _nothing(a: Arguments, out: Tensor) -> list[Call]:
    return []


@_rule("cat", "stack")
def _join(a: Arguments, out: Tensor) -> list[Call]:
    parts, axis = a["tensors"], a["dim"]
    if parts[0].ndim < out.ndim:
        places = out.unbind(axis)
    else:
        places = out.split([x.shape[axis] for x in parts], axis)
    return [loop(place, "{x}", {"x": x}) for place, x in zip(places, parts, strict=True)]


@_rule("select_backward", "slice_backward")
def _pad(a: Arguments, out: Tensor) -> list[Call]:
    part = a["index"] if "index" in a else slice(a["start"], a["end"], a["step"])
    place = out[(slice(None),) * (a["dim"] % out.ndim) + (part,)]
    return [loop(out, "0", {}), loop(place, "{grad_output}", a)]


def _product(a: Tensor, b: Tensor, out: Tensor, bias: Tensor | None = None) -> Call:
    _require_floats(a, b, dense=False)
    _require_floats(out)
    sizes = ", ".join(map(str, (*out.shape, len(b), *a.stride(), *b.stride())))
    arguments = {"a": a, "b": b, "out": out, "bias": bias, "gate": None, "relu": False}
    return Call(f"product<{sizes}>", arguments)


@_rule("mm", "addmm", "bmm", "baddbmm")
def _products(a: Arguments, out: Tensor | None = None) -> list[Call]:
    if out is None or a.get("alpha", 1) != 1 or a.get("beta", 1) != 1 or "out_dtype" in a:
        raise NoKernel
    *added, left, right = leaves([*a.values()])
    is_narrow = out.ndim == 2 and (out.shape[1] <= 4 or (len(out) == 1 and len(right) >= 16))
    if is_narrow and left.stride(1) == right.stride(0) == 1:
        a = {"self": left[:, None].expand(*out.shape, -1), "other": right.T}
        calls = _fold(out, "sum", a, [2], "{self} * {other}")  # too narrow to fill vectors
    elif out.ndim == 3:
        calls = [_product(*x) for x in zip(left, right, out, strict=True)] if len(out) <= 32 else []
    elif added and added[0].shape == out.shape[1:] and added[0].is_contiguous():
        calls = [_product(left, right, out, added.pop())]
    else:
        calls = [_product(left, right, out)]
    if not calls:
        raise NoKernel
    return calls + [loop(out, "{out} + {x}", {"x": x}) for x in added]


@_rule("native_layer_norm")
def _layer_norm(a: Arguments, out: Tensor, mean: Tensor, scale: Tensor) -> list[Call]:
    tensors = {"x": a["input"], "weight": a["weight"], "bias": a["bias"]}
    tensors |= {"out": out, "mean": mean, "scale": scale}
    _require_floats(*tensors.values())
    function = f"layer_norm<{mean.numel()}, {a['weight'].numel()}>"
    return [Call(function, tensors | {"eps": a["eps"], "relu": False}, ("out", "mean", "scale"))]


@_rule("native_layer_norm_backward")
def _layer_norm_backward(a: Arguments, out: Tensor | None, *of_weights: Any) -> list[Call]:
    tensors = {x: a[x] for x in ("grad_out", "input", "mean", "rstd", "weight")} | {"out": out}
    _require_floats(*tensors.values(), *(of_weights if [*leaves(of_weights)] else ()))
    tensors |= dict(zip(("d_weight", "d_bias"), of_weights, strict=True))
    function = f"layer_norm_backward<{a['mean'].numel()}, {a['weight'].numel()}>"
    return [Call(function, tensors, ("out", "d_weight", "d_bias"))]


@_rule("native_batch_norm")
def _batch_norm(a: Arguments, out: Tensor, mean: Tensor, scale: Tensor) -> list[Call]:
    tensors = {x: a[x] for x in ("input", "weight", "bias", "running_mean", "running_var")}
    _require_floats(*tensors.values(), out)
    if out.ndim != 2:
        raise NoKernel
    saved = {"mean": mean, "scale": scale} if a["training"] else {"mean": None, "scale": None}
    numbers = {"momentum": a["momentum"], "eps": a["eps"], "relu": False}
    writes = ("out", "mean", "scale", "running_mean", "running_var")
    function = f"batch_norm<{len(out)}, {out.shape[1]}>"
    return [Call(function, tensors | {"out": out} | saved | numbers, writes)]


@_rule("native_batch_norm_backward")
def _batch_norm_backward(a: Arguments, *outs: Tensor | None) -> list[Call]:
    statistics = ("save_mean", "save_invstd") if a["train"] else ("running_mean", "running_var")
    tensors = {x: a[x] for x in ("grad_out", "input", "weight", *statistics)}
    _require_floats(*tensors.values(), *leaves(outs))
    if len(shape := a["input"].shape) != 2:
        raise NoKernel
    writes = ("out", "d_weight", "d_bias")
    tensors |= dict(zip(writes, outs, strict=True)) | {"eps": a["eps"]}
    function = f"batch_norm_backward<{shape[0]}, {shape[1]}, {a['train']:d}>"
    return [Call(function, tensors, writes)]


@_rule("_fused_adam")
def _adam(a: Arguments, *results: Tensor) -> list[Call]:
    scaled = a["grad_scale"] is not None or a["found_inf"] is not None
    if results or scaled or a["weight_decay"] or a["amsgrad"] or a["maximize"]:
        raise NoKernel
    lists, calls = ("self", "grads", "exp_avgs", "exp_avg_sqs", "state_steps"), []
    if not isinstance(a["lr"], Tensor) or a["lr"].dtype != torch.float64:
        raise NoKernel
    for tensors in zip(*(a[name] for name in lists), strict=True):
        _require_floats(*tensors)
        arguments = {"n": tensors[0].numel(), **dict(zip(lists, tensors, strict=True))}
        arguments |= {name: a[name] for name in ("lr", "beta1", "beta2", "eps")}
        calls.append(Call("adam", arguments, ("self", "exp_avgs", "exp_avg_sqs")))
    return calls
