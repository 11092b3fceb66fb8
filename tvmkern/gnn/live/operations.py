"""Torch's functions on deferred tensors. Each gives `NotImplemented` where it has no formula."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from tvmkern.gnn import ir
from tvmkern.gnn.executor import dropout
from tvmkern.gnn.frontend import functions
from tvmkern.gnn.live.deferred import Deferred, Scope
from tvmkern.gnn.live.softmax import softmax
from tvmkern.gnn.live.values import Value, afresh, key_of

_LONGEST = 64  # steps; each operand's gradient works them all out again
_MOST_HEADS = 32  # a softmax of more columns is one of features, which it would have to store
_ZERO = torch.zeros((), dtype=torch.float32)
_OPERANDS = (torch.Tensor, int, float)
_TABLE: dict[Any, Callable[..., Any]] = {}
QUESTIONS = set(
    functions.named(
        *("shape", "size", "dim", "ndim", "numel", "len", "dtype", "device", "layout", "is_cuda"),
        *("is_cpu", "is_sparse", "is_floating_point", "requires_grad", "is_contiguous", "hash"),
    )
)


def _for(*names: str) -> Callable[[Any], Any]:
    def register(handler: Any) -> Any:
        _TABLE.update(dict.fromkeys(functions.named(*names), handler))
        return handler

    return register


@functools.cache
def _takes(handler: Any, count: int, names: tuple[str, ...]) -> bool:
    try:
        inspect.signature(handler).bind(*range(count), **dict.fromkeys(names))
    except TypeError:
        return False
    return True


def call(handler: Any, *args: Any, **kwargs: Any) -> Any:
    """What the handler gives, or `NotImplemented` if it does not take such arguments."""
    fits = _takes(handler, len(args), tuple(kwargs))
    return handler(*args, **kwargs) if fits else NotImplemented


def apply(scope: Scope, func: Any, args: Any, kwargs: dict[str, Any], given: list[Deferred]) -> Any:
    """The result of a call whose deferred tensors, those `given`, are of `scope` and to come."""
    handler, size = _TABLE.get(func), sum([each.pending.size for each in given])
    if handler is None or size >= _LONGEST or torch.is_grad_enabled() != scope.recording:
        return NotImplemented
    result = call(handler, scope, func, *args, **kwargs)
    return scope.defer(result, given[0].shape[0]) if type(result) is Value else result


def _blank(tensor: Any) -> Any:
    return _ZERO.expand(tensor.shape) if type(tensor) is Deferred else tensor


@_for("new_zeros", "new_ones", "new_full", "new_empty", "new_tensor")
def _new(_: Scope, func: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
    shape_only = not ir.collect((args, kwargs), Deferred)
    return func(_ZERO, *args, **kwargs) if shape_only else NotImplemented


@_for("expand_as")
def _expand_as(_: Scope, func: Any, x: Any, other: Any) -> Any:
    return NotImplemented if type(x) is Deferred else x.expand(other.shape)


@_for("contiguous", "float")
def _itself(_: Scope, func: Any, x: Any) -> Any:
    return x


@_for("dropout")
def _dropout(
    scope: Scope, func: Any, x: Any, p: float, training: bool, inplace: bool = False
) -> Any:
    if p == 0 or (not training and 0 < p <= 1):
        return x
    steps = x.pending.steps()  # torch draws in the order of memory, which follows the operands'
    in_order = all(s.tensors[0].is_contiguous() for s in steps if s.kind == "edge")
    if inplace or type(p) is not float or not 0 < p < 1 or not in_order or x.pending.kind == "cat":
        return NotImplemented
    factors, tail = dropout.factors(x.shape, p, scope.runner.library), x.pending.tail
    return Value("mul", tail, (x.pending, Value("edge", tail, tensors=(factors,))))


def _softmax(
    scope: Scope,
    func: Any,
    src: Any,
    index: Any = None,
    ptr: Any = None,
    num_nodes: Any = None,
    dim: int = 0,
) -> Any:
    if not (type(src) is Deferred or functions.is_floats(src)) or ptr is not None or dim != 0:
        return NotImplemented
    index, tail = functions.vector(index), tuple(src.shape[1:])
    if index is None or index.shape != src.shape[:1] or not 0 < math.prod(tail) <= _MOST_HEADS:
        return NotImplemented
    scores = src.pending if type(src) is Deferred else Value("edge", tail, tensors=(src,))
    if num_nodes is None:  # any count will do, and with that of the features they can be read
        picked = (each.tensors for each in scores.steps() if each.kind == "rows")
        num_nodes = next((len(x) for x, at, *_ in picked if key_of(at) == key_of(index)), None)
    if num_nodes is None:
        num_nodes = int(index.max()) + 1 if index.numel() else 0
    scope.steps += 20
    return scope.defer(Value("softmax", tail, (scores,), (index,), int(num_nodes)), len(index))


_TABLE[softmax] = _softmax


@_for("view", "reshape", "unsqueeze", "squeeze", "flatten", "unflatten")
def _view(_: Scope, func: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
    if type(x) is not Deferred or torch.dtype in map(type, (*args, *kwargs.values())):
        return NotImplemented
    shape = func(_blank(x), *args, **kwargs).shape
    same_rows = shape[:1] == x.shape[:1] and math.prod(shape[1:]) == x.pending.columns
    return Value("view", tuple(shape[1:]), (x.pending,)) if same_rows else NotImplemented


@_for("getitem")
def _getitem(scope: Scope, func: Any, x: Any, key: Any) -> Any:
    parts = key if type(key) is tuple else (key,)
    if all(p is None or p is ... or (type(p) is slice and p == slice(None)) for p in parts):
        return _view(scope, func, x, key)
    vector = type(key) is torch.Tensor and key.dim() == 1 and key.dtype in (torch.bool, torch.int64)
    if not vector or x.pending.kind != "rows":
        return NotImplemented
    scope.stop(x.pending, "getitem")  # some of the edges: their rows come straight from the nodes
    return scope.runner.picked(x.pending, x.pending.tensors[1][key])


@_for("neg", "square", "abs", "exp", "sigmoid", "tanh", "relu", "silu")
def _unary(_: Scope, func: Any, x: Any, inplace: bool = False) -> Any:
    kind = functions.name_of(func)
    return NotImplemented if inplace else Value(kind, x.pending.tail, (x.pending,))


@_for("pow")
def _pow(scope: Scope, func: Any, x: Any, exponent: Any) -> Any:
    squares = type(exponent) in (int, float) and exponent == 2
    return _unary(scope, torch.square, x) if squares else NotImplemented


@_for("leaky_relu")
def _leaky(_: Scope, func: Any, x: Any, negative_slope: Any = 0.01, inplace: bool = False) -> Any:
    if inplace or type(negative_slope) not in (int, float):
        return NotImplemented
    return Value("leaky_relu", x.pending.tail, (x.pending,), number=float(negative_slope))


@_for("elu")
def _elu(scope: Scope, func: Any, x: Any, alpha: float = 1.0, inplace: bool = False) -> Any:
    return _unary(scope, func, x, inplace) if alpha == 1 else NotImplemented


@_for("gelu")
def _gelu(scope: Scope, func: Any, x: Any, approximate: str = "none") -> Any:
    return _unary(scope, func, x) if approximate == "none" else NotImplemented


@_for("softplus")
def _softplus(scope: Scope, func: Any, x: Any, beta: float = 1, threshold: float = 20) -> Any:
    return _unary(scope, func, x) if (beta, threshold) == (1, 20) else NotImplemented


def _operand(scope: Scope, x: Any, shape: tuple[int, ...]) -> Value | None:
    """What is broadcast to `shape`, if a kernel can read it so."""
    if type(x) is Deferred:
        if x.shape == shape or (x.pending.kind != "cat" and _is_narrow(x.shape, shape)):
            return x.pending
        x = scope.real(x.pending, "a broadcast")
    if not isinstance(x, torch.Tensor):
        x = _ZERO.new_full((), x)
    if x.dim() == 0 or not x.is_floating_point():
        x = x if x.is_complex() else x.float()
    if not functions.is_floats(x):
        return None
    if x.dim() < len(shape) or x.shape[0] != shape[0]:
        return Value("shared", shape[1:], tensors=(x,))
    fits = x.shape == shape or _is_narrow(x.shape, shape)
    return Value("edge", tuple(x.shape[1:]), tensors=(x,)) if fits else None


def _is_narrow(own: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    """Whether it is `shape` with the last axes cut to a length of 1."""
    kept = len(own)
    while kept > 1 and own[kept - 1] == 1:
        kept -= 1
    return len(own) == len(shape) and own[:kept] == shape[:kept]


def _broadcast(left: tuple[int, ...], right: tuple[int, ...]) -> tuple[int, ...] | None:
    left, right = (1,) * (len(right) - len(left)) + left, (1,) * (len(left) - len(right)) + right
    shape = []
    for one, other in zip(left, right, strict=True):
        if one != other and 1 not in (one, other):
            return None
        shape.append(other if one == 1 else one)
    return tuple(shape)


@_for("add", "radd", "sub", "rsub", "mul", "rmul", "div", "truediv", "rdiv", "rtruediv")
def _binary(scope: Scope, func: Any, left: Any, right: Any) -> Any:
    if not (isinstance(left, _OPERANDS) and isinstance(right, _OPERANDS)):
        return NotImplemented
    shape = _broadcast(tuple(getattr(left, "shape", ())), tuple(getattr(right, "shape", ())))
    first: Any = left if type(left) is Deferred else right
    name = functions.name_of(func)
    if shape is None or first.dim() != len(shape) or first.shape[0] != shape[0] or 0 in shape[1:]:
        return NotImplemented
    left, right = (right, left) if name[0] == "r" else (left, right)
    one, other = _operand(scope, left, shape), _operand(scope, right, shape)
    if one is None or other is None:
        return NotImplemented
    if "cat" in (one.kind, other.kind):
        joined, factor = (one, other) if one.kind == "cat" else (other, one)
        shared = factor.kind == "shared" or (factor.kind == "edge" and shape[0] == 1)
        return _scaled_parts(joined, factor) if shared and name[-3:] == "mul" else NotImplemented
    return Value(name[-3:], shape[1:], (one, other))


def _scaled_parts(joined: Value, factor: Value) -> Value:
    widths = [part.tail[-1] for part in joined.operands]
    factors = factor.tensors[0].expand(1, *joined.tail).split(widths, -1)
    parts = (
        Value("mul", part.tail, (part, Value("shared", part.tail, tensors=(own,))))
        for part, own in zip(joined.operands, factors, strict=True)
    )
    return Value("cat", joined.tail, tuple(parts))


@_for("cat", "concat")
def _cat(scope: Scope, func: Any, tensors: Any, dim: int = 0) -> Any:
    first = tensors[0].shape
    if len(first) < 2 or dim not in (-1, len(first) - 1):
        return NotImplemented
    if any(
        t.shape[:-1] != first[:-1] or t.dtype != torch.float32 or not t.shape[-1] for t in tensors
    ):
        return NotImplemented
    parts: Any = tuple(_operand(scope, each, tuple(each.shape)) for each in tensors)
    tail = (*first[1:-1], sum(each.shape[-1] for each in tensors))
    return NotImplemented if None in parts else Value("cat", tail, parts)


def _product(scope: Scope, x: Value, weight: torch.Tensor, bias: Any) -> Value | None:
    """A product with weights, moved to the nodes through sums and joins of their rows."""
    tail = (len(weight),)
    if x.columns != weight.shape[1]:
        return None
    again = x.kind == "rows" and len(x.tensors) > 2  # the first product is then worked out
    if x.real is not None or x.kind == "edge" or (again and len(x.tensors[0]) > len(x.tensors[1])):
        return Value("edge", tail, tensors=(scope.runner.linear(scope.real(x), weight, bias),))
    if x.kind == "rows":
        nodes, index, *before = x.read()
        nodes = scope.runner.linear(nodes, *before) if before else nodes
        tensors = nodes, index, weight, *([] if bias is None else [bias])
        return Value("rows", tail, (), tensors, x.number)
    if x.kind not in ("cat", "add", "sub"):
        return None
    weights: Any = [weight] * 2
    if x.kind == "cat":
        weights = weight.split([part.columns for part in x.operands], 1)
    total = None
    for part, own in zip(x.operands, weights, strict=True):
        if (term := _product(scope, part, own, bias if total is None else None)) is None:
            return None
        kind = "sub" if x.kind == "sub" else "add"
        total = term if total is None else Value(kind, tail, (total, term))
    return total


@_for("linear")
def _linear(scope: Scope, func: Any, input: Any, weight: Any, bias: Any = None) -> Any:
    if type(input) is not Deferred or input.dim() != 2:
        return NotImplemented
    usual = functions.is_linear(input.shape[1], weight, bias)
    found = _product(scope, input.pending, weight, bias) if usual else None
    scope.steps += len(weight) // 2 if usual else 0
    if found is not None and found.kind == "edge":
        return found.tensors[0]
    return NotImplemented if found is None else found


@_for("matmul", "mm")
def _matmul(scope: Scope, func: Any, x: Any, other: Any) -> Any:
    usual = functions.is_floats(other) and other.dim() == 2
    return _linear(scope, F.linear, x, other.t()) if usual else NotImplemented


def _total(scope: Scope, value: Value) -> Value:
    """The sum over the last axis."""
    tail = value.tail[:-1]
    if value.kind == "cat" and value.real is None:
        parts = (_total(scope, part) for part in value.operands)
        return functools.reduce(lambda *pair: Value("add", tail, pair), parts)
    steps = value.steps()
    picked = [each.tensors[:2] for each in steps if each.kind == "rows" and each.real is None]
    if not picked:
        return Value("edge", tail, tensors=(scope.real(value).sum(-1),))
    ends = {(key_of(index), x.shape[0]): (x, index) for x, index in picked}
    x, index = next((ends[end] for end in ends if end[0] == scope.dst), picked[0])
    on_nodes = all(each.kind not in ("edge", "softmax") and each.real is None for each in steps)
    if on_nodes and len(ends) == 1 and x.shape[0] <= index.shape[0]:
        totals = afresh(value, lambda tensor: tensor, on_nodes=True).sum(-1)
        return Value("rows", tail, tensors=(totals, index))
    return Value("total", tail, (value,), (index,), x.shape[0])


@_for("sum", "mean")
def _sum(scope: Scope, func: Any, x: Any, dim: Any = None, keepdim: bool = False) -> Any:
    if x.dim() < 2 or dim not in (-1, x.dim() - 1):
        return NotImplemented
    total = _total(scope, x.pending)
    if functions.name_of(func) == "mean":
        count = Value("shared", total.tail, tensors=(_ZERO.new_full((), x.shape[-1]),))
        total = Value("div", total.tail, (total, count))
    return Value("view", total.tail + (1,) * keepdim, (total,))
