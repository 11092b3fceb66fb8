"""Meets a model's calls of torch as they happen, and runs on kernels those that gain by it."""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch_geometric import EdgeIndex

from tvmkern.gnn import ir
from tvmkern.gnn.executor import dropout, kept, masks, rows
from tvmkern.gnn.frontend import functions, modules, redirect
from tvmkern.gnn.frontend.functions import is_floats, vector
from tvmkern.gnn.frontend.layers.call import AGGREGATIONS
from tvmkern.gnn.live import operations, softmax
from tvmkern.gnn.live.deferred import Deferred, Scope, made_real
from tvmkern.gnn.live.programs import Runner
from tvmkern.gnn.live.values import TABLE, Value, key_of
from tvmkern.gnn.runtime import matrices

_PRODUCTS: dict[str, ir.Reduction] = {
    "torch_sparse.spmm_sum": "sum",
    "torch_sparse.spmm_mean": "mean",
}
_REPAYS = 1 << 15  # values
_SPARSE = (torch.sparse_coo, torch.sparse_csr)


def _has_rows(x: Any) -> bool:
    return (type(x) is Deferred or is_floats(x)) and x.dim() > 0 and math.prod(x.shape[1:]) > 0


def _rows(scope: Scope, x: torch.Tensor, index: torch.Tensor, number: int = 0) -> Deferred:
    with torch._C.DisableTorchFunction():
        return scope.defer(Value("rows", tuple(x.shape[1:]), (), (x, index), number), len(index))


def _column(index: Any, like: torch.Tensor) -> torch.Tensor | None:
    """The vector of which the index of a scatter is a broadcast, if it is one."""
    if (
        type(index) is not torch.Tensor
        or index.shape != like.shape
        or index.dtype != torch.int64
        or not index.is_cpu
    ):
        return None
    repeats = all(
        n == 1 or not step for n, step in zip(index.shape[1:], index.stride()[1:], strict=True)
    )
    return index.as_strided(index.shape[:1], index.stride()[:1]) if repeats else None


class Live(torch.overrides.TorchFunctionMode):
    """One call of a model. A handler gives `NotImplemented` for what it leaves to torch."""

    def __init__(self, runner: Runner) -> None:
        super().__init__()
        self._runner, self._library = runner, runner.library
        self._hooks = kept.saved_tensor_hooks()
        self._scopes: list[Scope] = []
        self.gained = False  # whether a handler has had enough work to repay the mode

    def obstacle(self) -> str | None:
        """Why no kernel may run at this moment."""
        if torch.is_autocast_enabled("cpu"):
            return "autocast is on"
        if functions.transformed():
            return "it runs under torch.func, forward-mode AD or jit.trace"
        # `checkpoint` runs its function again during backward, when nothing is redirected.
        if kept.saved_tensor_hooks() != self._hooks:
            return "it runs under checkpoint or saved-tensor hooks"
        return None

    def paused(self) -> contextlib.AbstractContextManager[Any]:
        """Within the block, torch's calls are not met, unless something depends on that."""
        on_top = torch.overrides._get_current_function_mode() is self and not self._scopes
        return torch.overrides._pop_mode_temporarily() if on_top else contextlib.nullcontext()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        handler, writes = _role(func)
        if not (handler or writes or kwargs or Deferred in types):
            return func(*args)
        kwargs = kwargs or {}
        if Deferred in types:
            with torch._C.DisableTorchFunction():
                if func in operations.QUESTIONS and args and type(args[0]) is Deferred:
                    real = args[0].pending.real
                    return func(args[0] if real is None else real, *args[1:], **kwargs)
                given = ir.collect((args, kwargs), Deferred)
                if not all(map(self._is_waiting, given)):
                    args, kwargs = ir.substitute((args, kwargs), self._current, Deferred)
                    given = ir.collect((args, kwargs), Deferred)
                if given:
                    result = self._deferred(func, handler, args, kwargs, given)
                    if result is not NotImplemented:
                        return result
                    args, kwargs = made_real((args, kwargs), functions.name_of(func))
        if writes or kwargs:
            self._before_change(functions.written(func, args, kwargs))
        if not handler or self.obstacle():
            return func(*args, **kwargs)
        result = operations.call(handler, self, *args, **kwargs)
        self.gained = self.gained or (type(result) is torch.Tensor and result.numel() >= _REPAYS)
        return func(*args, **kwargs) if result is NotImplemented else result

    def _is_waiting(self, tensor: Deferred) -> bool:
        """Whether it is still to come, and of the innermost scope."""
        return tensor.pending.real is None and self._scopes[-1:] == [tensor.scope]

    def _current(self, tensor: Deferred) -> torch.Tensor:
        return tensor if self._is_waiting(tensor) else tensor.scope.real(tensor.pending)

    def _deferred(
        self, func: Any, handler: Any, args: Any, kwargs: dict[str, Any], given: list[Deferred]
    ) -> Any:
        if self.obstacle():
            return NotImplemented
        scope = self._scopes[-1]
        if handler in _SCATTERS and is_floats(args[0]):
            self._before_change(args[:1])
            same_mode = torch.is_grad_enabled() == scope.recording
            return operations.call(handler, self, *args, **kwargs) if same_mode else NotImplemented
        return operations.apply(scope, func, args, kwargs, given)

    def _before_change(self, tensors: list[torch.Tensor]) -> None:
        for memory in filter(None, map(kept.memory_of, tensors)):
            kept.before_change(memory)
            for scope in self._scopes:
                scope.before_change(memory)

    def propagate(self, layer: Any, name: str, args: Any, kwargs: Any) -> tuple[Any, Any, int]:
        """Run that method of a layer. Gives its result, why its messages were not fused if they
        were not, and how many steps they would take torch.
        """
        method = redirect.original(layer, name)
        if obstacle := self.obstacle():
            return method(*args, **kwargs), obstacle, 1
        with torch._C.DisableTorchFunction():
            edges, dst = args[0] if args else kwargs.get("edge_index"), None
            edges = edges.as_tensor() if type(edges) is EdgeIndex else edges
            if type(edges) is torch.Tensor and edges.layout == torch.strided and edges.dim() == 2:
                dst = key_of(edges[-1 if layer.flow == "source_to_target" else 0])
            given = ir.collect((args[1:], kwargs), torch.Tensor)
        join = layer._modules.get("aggr_module")
        joins = () if join is None else join.modules() if join._modules else (join,)
        handlers: redirect.Handlers = {
            (each, "forward"): functools.partial(self._aggregate, each)
            for each in joins
            if type(each) in AGGREGATIONS and not redirect.own(each, "forward")
        }
        scope, outer = Scope(self._runner, given, dst), self._runner.layer
        self._scopes.append(scope)
        self._runner.layer = layer
        try:
            with redirect.Redirect(handlers), softmax.overridable:
                result = method(*args, **kwargs)
        finally:
            self._scopes.pop()
            self._runner.layer = outer
        with torch._C.DisableTorchFunction():
            result = made_real(result)
            scope.close(layer)
            return result, _reason(layer, scope, given), scope.steps

    def _aggregate(self, module: Any, x: Any, index: Any = None, *rest: Any, **options: Any) -> Any:
        with torch._C.DisableTorchFunction():
            if type(x) is Deferred and self._is_waiting(x) and not self.obstacle():
                at, count = vector(index), options.get("dim_size", -1)
                usual = at is not None and at.shape == x.shape[:1] and count not in (None, -1)
                first_axis = options.get("dim", -2) in (0, -x.dim())
                if usual and first_axis and torch.is_grad_enabled() == x.scope.recording:
                    return self._reduce(x, at, int(count), AGGREGATIONS[type(module)])
        return redirect.original(module)(x, index, *rest, **options)

    def _reduce(self, x: Any, index: Any, count: int, how: ir.Reduction) -> torch.Tensor:
        x.scope.fused = True
        # What the layer keeps will be worked out anyway, so the kernels may as well read it.
        # Scores that are still alive are kept somewhere; features may well be local variables.
        own = [v.pending for v in vars(self._runner.layer).values() if type(v) is Deferred]
        scores = [v for v in x.scope.waiting() if v.operands and v.columns < x.pending.columns]
        for held in own + scores:
            if held in x.pending.steps()[1:]:
                x.scope.real(held)
        if x.pending.kind == "cat":
            x.scope.stop(x.pending, "cat")
        elif how == "max" and not x.pending.rounds_one_way:  # backward must find the same bits
            x.scope.real(x.pending, "a maximum over sums of products")
        return self._runner.reduce(x.pending, index, count, how)

    def _dropout(self, x: Any, p: Any, training: bool, inplace: bool) -> Any:
        drops = training and not inplace and type(p) is float and is_floats(x)
        return dropout.dropout(x, p, self._library) if drops else NotImplemented

    def _softmax(self, *args: Any, **kwargs: Any) -> Any:
        if not self._scopes:
            return NotImplemented
        with torch._C.DisableTorchFunction():
            return operations.apply(self._scopes[-1], softmax.softmax, args, kwargs, [])

    def _linear(self, input: Any, weight: Any, bias: Any = None) -> Any:
        large = functions.is_large_linear(input, weight, bias)
        return self._runner.linear(input, weight, bias) if large else NotImplemented

    def _index_select(self, x: Any, dim: Any, index: Any) -> Any:
        if not _has_rows(x) or dim not in (0, -x.dim()) or (index := vector(index)) is None:
            return NotImplemented
        if (scope := self._deferring()) and id(x) in scope.given:
            scope.widest = max(scope.widest, math.prod(x.shape[1:]))
            return _rows(scope, x, index)
        return self._take(x, index)

    def _deferring(self) -> Scope | None:
        scope = self._scopes[-1] if self._scopes else None
        return scope if scope and torch.is_grad_enabled() == scope.recording else None

    def _take(self, x: torch.Tensor, index: torch.Tensor) -> Any:
        try:
            return rows.take(x, index.long(), self._library)
        except (IndexError, RuntimeError):  # torch counts from the end, or words its own error
            return NotImplemented

    def _getitem(self, x: Any, key: Any) -> Any:
        if type(key) is not torch.Tensor or not _has_rows(x) or x.dim() < 2:
            return masks.pick(x, key, self._library)
        if key.dtype == torch.bool and key.shape == x.shape[:1] and key.is_cpu:
            key = key.nonzero().view(-1)
        return NotImplemented if vector(key) is None else self._take(x, key)

    def _setitem(self, x: Any, key: Any, value: Any) -> Any:
        return masks.put(x, key, value, self._library)

    def _embedding(self, index: Any, weight: Any, **options: Any) -> Any:
        plain = all(
            option is None or option is False
            for name, option in options.items()
            if name != "norm_type"
        )
        usual = plain and _has_rows(weight) and weight.dim() == 2
        if not usual or (index := vector(index)) is None:
            return NotImplemented
        if (scope := self._deferring()) and 2 * len(weight) <= len(index):
            return _rows(scope, weight, index, TABLE)  # a product with it can move to the table
        return self._take(weight, index)

    def _index_add(self, out: Any, dim: Any, index: Any, source: Any) -> Any:
        if not is_floats(out) or not _has_rows(source) or (index := vector(index)) is None:
            return NotImplemented
        if dim not in (0, -out.dim()) or source.shape != (len(index), *out.shape[1:]):
            return NotImplemented
        if type(source) is Deferred:
            return out.add_(self._reduce(source, index, len(out), "sum"))
        if kept.memory_of(out) == kept.memory_of(source):
            return NotImplemented
        return out if rows.add_at(out, index.long(), source, self._library) else NotImplemented

    def _scatter_add(self, out: Any, dim: Any, index: Any, src: Any) -> Any:
        column = _column(index, src) if _has_rows(src) else None
        return NotImplemented if column is None else self._index_add(out, dim, column, src)

    def _scatter_reduce(
        self, out: Any, dim: Any, index: Any, src: Any, reduce: str, include_self: bool = True
    ) -> Any:
        """The maximum as PyG asks for it, into zeros that do not count."""
        usual = reduce == "amax" and not include_self and is_floats(out) and _has_rows(src)
        if not usual or dim not in (0, -out.dim()) or out.shape[1:] != src.shape[1:]:
            return NotImplemented
        if (column := _column(index, src)) is None or out.requires_grad or out.any():
            return NotImplemented
        if type(src) is Deferred and src.pending.columns >= src.scope.widest:
            return out.add_(self._reduce(src, column, len(out), "max"))
        if type(src) is Deferred or not src.requires_grad or src.numel() < rows.LEAST:
            return NotImplemented  # torch's forward is quick enough
        value = Value("rows", tuple(src.shape[1:]), tensors=(src, torch.arange(len(src))))
        return out.add_(self._runner.reduce(value, column, len(out), "max"))

    def _sparse_product(self, matrix: Any, x: Any, reduce: str = "sum") -> Any:
        if type(matrix) is not torch.Tensor or matrix.layout not in _SPARSE or matrix.requires_grad:
            return NotImplemented
        usual = matrix.dtype == torch.float32 and matrix.is_cpu and matrix.dim() == 2
        known = reduce == "sum" or (reduce == "mean" and matrix.layout == torch.sparse_csr)
        if not (usual and known and _has_rows(x) and x.dim() == 2 and len(x) == matrix.shape[1]):
            return NotImplemented
        values = matrix.values() if matrix.layout == torch.sparse_csr else matrix._values()
        return self._weighted(matrices.edges_of(matrix), values, x, matrix.shape[0], reduce)

    def _torch_sparse(self, *args: Any, how: ir.Reduction) -> Any:
        """The product of a `SparseTensor`. Its other arguments serve its own backward."""
        _, starts, columns, values, *_, x = args
        usual = values is None or (is_floats(values) and values.dim() == 1)
        if not usual or not _has_rows(x) or x.dim() != 2:
            return NotImplemented
        edges = matrices.edges_from(starts, columns, True)
        return self._weighted(edges, values, x, len(starts) - 1, how)

    def _weighted(self, edges: Any, weights: Any, x: Any, count: int, how: Any) -> torch.Tensor:
        value = Value("rows", tuple(x.shape[1:]), tensors=(x, edges[0]))
        if weights is not None:
            factor = Value("edge", (1,), tensors=(weights.unsqueeze(1),))
            value = Value("mul", value.tail, (factor, value))
        for scope in self._scopes[-1:]:
            scope.fused = True
        return self._runner.reduce(value, edges[1], count, how)


_HANDLERS: dict[Any, Callable[..., Any]] = {
    F.dropout: Live._dropout,
    F.linear: Live._linear,
    softmax.softmax: Live._softmax,
    F.embedding: Live._embedding,
    torch.Tensor.__getitem__: Live._getitem,
    torch.Tensor.__setitem__: Live._setitem,
    torch.Tensor.index_add_: Live._index_add,
    torch.Tensor.scatter_add_: Live._scatter_add,
    torch.Tensor.scatter_reduce_: Live._scatter_reduce,
    **dict.fromkeys(functions.named("index_select"), Live._index_select),
    torch.sparse.mm: Live._sparse_product,
    **dict.fromkeys(functions.named("mm", "spmm", "matmul"), Live._sparse_product),
}
_SCATTERS = (Live._index_add, Live._scatter_add, Live._scatter_reduce)


@functools.lru_cache(maxsize=4096)
def _role(func: Any) -> tuple[Callable[..., Any] | None, bool]:
    """A function's handler, and whether it writes whatever its keywords."""
    if isinstance(func, torch._ops.OpOverloadPacket) and str(func) in _PRODUCTS:
        return functools.partial(Live._torch_sparse, how=_PRODUCTS[str(func)]), False
    return _HANDLERS.get(func), functions.always_writes(func)


def _reason(layer: Any, scope: Scope, given: list[torch.Tensor]) -> str | None:
    """Why a layer's messages were made in torch. Its scores are narrower than its features."""
    stop = next((why for columns, why in scope.stops if columns >= scope.widest), None)
    if scope.fused and not stop:
        return None
    name = modules.full_name(type(layer))
    if layer.aggr_module is not None and type(layer.aggr_module) not in AGGREGATIONS:
        return f"{name} has aggr={layer.aggr!r}; only sum, mean and max are fused"
    if stop := stop or next((why for _, why in scope.stops), None):
        return f"the message of {name} has no formula for {stop}"
    for x in (x for x in given if type(x) is not Deferred and x.is_floating_point()):
        if not is_floats(x):
            return f"{name} passes {x.dtype} on {x.device} in the layout {x.layout}"
        if x.dim() > 2 and layer.node_dim not in (0, -x.dim()):
            return f"{name} passes features of more than two dimensions, whose nodes are not first"
    return (
        f"{name} makes its messages without gathering features, or by a product that has no kernel"
    )
