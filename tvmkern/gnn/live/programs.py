"""Values on edges as programs of the IR, looked up by their form at each call."""

import functools
import math
from collections.abc import Hashable
from typing import Any

import torch
import torch.nn.functional as F

from tvmkern.gnn import ir, passes
from tvmkern.gnn.executor import kept, rows
from tvmkern.gnn.executor.execute import Executor
from tvmkern.gnn.frontend import functions
from tvmkern.gnn.live.values import Value, key_of, step
from tvmkern.gnn.report import Report
from tvmkern.gnn.runtime.library import Library

_KEPT = 512  # programs
# A program remembers its latest graphs. So in a call, a form has a program for each graph that it
# meets, up to this many.
_GRAPHS = 64

# An operation's class and fields. It is hashable, where an operation is only equal to itself.
Form = tuple[tuple[Any, ...], ...]


def _build(library: Library, without: frozenset[str], form: Form, _: int) -> tuple[Any, Executor]:
    ops = {ir.Ref(index): kind(*fields) for index, (kind, *fields) in enumerate(form)}
    program = ir.Program(ops, ir.Ref(len(ops) - 1))
    return program, Executor(passes.optimize(program, without), library)


class Programs:
    """Those of one compiled model."""

    def __init__(self, library: Library, without: frozenset[str]) -> None:
        self.library = library
        self.find = functools.lru_cache(_KEPT)(functools.partial(_build, library, without))


@functools.lru_cache(maxsize=64)
def _with_rows(count: int) -> torch.Tensor:
    return torch.empty(count, 0, device="cpu")


class _Writer:
    place: Hashable = None  # of the graph's edges in memory

    def __init__(self) -> None:
        self.form: list[tuple[Any, ...]] = []
        self.inputs: list[torch.Tensor] = []
        self._matrices: dict[int, ir.Ref] = {}

    def add(self, *op: Any) -> ir.Ref:
        self.form.append(op)
        return ir.Ref(len(self.form) - 1)

    def input(self, tensor: torch.Tensor, label: str) -> ir.Ref:
        self.inputs.append(tensor)
        return self.add(ir.Input, len(self.inputs) - 1, label)

    def count(self, count: int, label: str) -> ir.Ref:
        return self.input(_with_rows(count), label)

    def nodes(self, x: torch.Tensor, *linear: torch.Tensor, heads: int = 1) -> ir.Ref:
        weight, bias = (*linear, None, None)[:2]
        if id(x) not in self._matrices:
            matrix = x if x.dim() == 2 else x.reshape(len(x), math.prod(x.shape[1:]))
            self._matrices[id(x)] = self.input(matrix, "features")
        if weight is None:
            return self._matrices[id(x)]
        (n, k), weights = weight.shape, ((self.input(weight, "weight"), 0, 1.0),)
        added = None if bias is None else (self.input(bias, "bias"), 1.0)
        shape = k, n // heads, heads
        return self.add(ir.Dense, self._matrices[id(x)], weights, *shape, True, False, added)


def _edge_index(src: torch.Tensor, dst: torch.Tensor) -> torch.Tensor:
    if (base := src._base) is not None and base is dst._base and base.is_contiguous():
        rows = src.data_ptr(), dst.data_ptr(), src.stride(0), dst.stride(0)
        start = base.data_ptr()
        if base.shape == (2, len(src)) and rows == (start, start + base.nbytes // 2, 1, 1):
            return base
    return torch.stack([src, dst])


def _bare(value: Value) -> Value:
    while value.kind == "view" and value.real is None:
        value = value.operands[0]
    return value


def _factors(value: Value, columns: int) -> list[Value]:
    """Those of a product, as far as they are `columns` wide."""
    bare = _bare(value)
    if bare.kind != "mul" or bare.real is not None or bare.columns != columns:
        return [bare]
    return _factors(bare.operands[0], columns) + _factors(bare.operands[1], columns)


class _Message(_Writer):
    """A value on the edges into `count` destinations, whose columns are cut into `heads`."""

    def __init__(
        self, runner: "Runner", value: Value, dst: torch.Tensor, count: int, heads: int
    ) -> None:
        super().__init__()
        self._runner, self._edges, self._heads = runner, dst.shape[0], heads
        self._made: dict[tuple[Value, bool], ir.Ref] = {}
        self._picked: dict[Value, ir.Ref] = {}
        self._ends = {
            each: (key_of(each.tensors[1]), each.tensors[0].shape[0])
            for each in value.steps()
            if each.kind == "rows" and each.real is None
        }
        self._dst = self._src = key_of(dst), count
        src = dst
        for each, end in self._ends.items():
            if end != self._dst:
                src, self._src = each.tensors[1], end
                break
        self.place = self._src, self._dst, self._edges
        ends = self.count(self._src[1], "sources"), self.count(count, "destinations")
        edges = self.input(_edge_index(src, dst), "edge index")
        self.like, self.graph = ends[1], self.add(ir.Graph, edges, *ends, "a layer")

    def _rows(self, value: Value) -> ir.Ref:
        if value not in self._picked:
            x, _, *linear = value.read()
            self._picked[value] = self.nodes(x, *linear, heads=self._heads)
        return self._picked[value]

    def _by_head(self, value: Value) -> ir.Ref:
        x = self._runner.real(value)
        if value.columns != self._heads:
            x = x.reshape(self._edges, value.columns)
            x = x.repeat_interleave(self._heads // value.columns, 1)
        return self.input(x, "edge weights")

    def formula(self, value: Value, narrow: bool = False) -> ir.Ref:
        """Write a wide value, or one that has a column for each head or fewer."""
        key = (value := _bare(value)), narrow
        # A narrow result is stored, and then overwritten by its reader. So each has its own.
        if key not in self._made or (narrow and value.operands):
            self._made[key] = self.add(*self._op(value, narrow))
        return self._made[key]

    def _op(self, value: Value, narrow: bool) -> tuple[Any, ...]:
        fits = value.real is None and (not narrow or value.columns == self._heads)
        kind, heads = value.kind if fits else "edge", self._heads
        if kind == "rows" and (end := self._ends[value]) in (self._src, self._dst):
            return ir.AtDestination if end == self._dst else ir.AtSource, self._rows(value)
        if kind == "shared":
            return ir.Everywhere, self.input(value.read()[0].expand(1, *value.tail), "shared")
        if narrow and kind == "total" and not heads % (wide := value.operands[0]).heads:
            return ir.HeadSum, self.formula(wide), wide.columns // heads
        if narrow and kind == "softmax" and key_of(value.read()[0]) == self._dst[0]:
            return ir.EdgeSoftmax, self.formula(value.operands[0], narrow)
        if kind in ("edge", "rows", "cat", "total", "softmax"):
            if narrow:
                return ir.AtEdge, self._by_head(value)
            return ir.AtEdge, self.input(self._runner.real(value), "edge features")
        operands = tuple(
            self.formula(each, narrow)
            if narrow or each.columns == value.columns
            else self.add(ir.AtEdge, self._by_head(each), True)
            for each in value.operands
        )
        if kind == "leaky_relu":
            return ir.LeakyRelu, *operands, value.number
        return ir.EdgeFunction, kind, operands

    def _product(self, factors: list[ir.Ref]) -> ir.Ref:
        return functools.reduce(lambda *pair: self.add(ir.EdgeFunction, "mul", pair), factors)

    def copy(self, value: Value, how: ir.Reduction) -> ir.Ref:
        """Write the messages, with their narrow factors as weights. Weighted sources are the
        product that is tuned.
        """
        factors = [value] if how == "max" else _factors(value, value.columns)
        wide = [each for each in factors if each.columns == value.columns]
        narrow = [self.formula(each, True) for each in factors if each.columns != value.columns]
        weights, first = self._product(narrow) if narrow else None, wide[0]
        picked = len(wide) == 1 and first.real is None and self._ends.get(first) == self._src
        if picked and how != "max":
            return self.add(ir.Copy, self.graph, self._rows(first), weights, self._heads)
        x = self._product(list(map(self.formula, wide)))
        return self.add(ir.Copy, self.graph, x, weights, self._heads)


class Runner:
    """Runs the programs of one call, and notes them in its report."""

    def __init__(self, programs: Programs, report: Report) -> None:
        self.library, self.report, self._programs = programs.library, report, programs
        self.layer: torch.nn.Module | None = None  # whose messages are being passed
        self._graphs: dict[Form, dict[Hashable, int]] = {}

    def _run(self, writer: _Writer, what: str) -> torch.Tensor:
        met = self._graphs.setdefault(form := tuple(writer.form), {})
        program, executor = self._programs.find(
            form, met.setdefault(writer.place, len(met)) % _GRAPHS
        )
        owner = self.layer if writer.place and self.layer is not None else what
        self.report.programs[executor] = owner, program
        with torch._C.DisableTorchFunction():
            return executor(writer.inputs)

    def linear(self, x: torch.Tensor, weight: torch.Tensor, bias: Any = None) -> torch.Tensor:
        """As `F.linear`, on kernels if that is worth a launch."""
        if not functions.is_large_linear(x, weight, bias):
            return F.linear(x, weight, bias)
        w = _Writer()
        terms, biases = ((w.nodes(x, weight), 1.0),), [] if bias is None else [bias]
        added = tuple((w.input(each, "bias"), 1.0) for each in biases)
        w.add(ir.Sum, terms, added, w.nodes(x), len(weight), "linear")
        return self._run(w, "a linear")

    def reduce(self, value: Value, index: torch.Tensor, count: int, how: ir.Reduction) -> Any:
        """The sum, mean or maximum of the values that `index` sends to each of `count` rows."""
        w = _Message(self, value, index, count, value.heads)
        term = w.add(ir.Reduce, w.copy(value, how), how)
        w.add(ir.Sum, ((term, 1.0),), (), w.like, value.columns, "messages")
        self.report.aggregated |= self.layer is None
        out = self._run(w, "an aggregation")
        return out if len(value.tail) == 1 else out.view(count, *value.tail)

    def _scores(self, value: Value) -> torch.Tensor:
        """A total or a softmax."""
        (index,), (operand,), columns = value.read(), value.operands, value.columns
        heads = math.lcm(columns, operand.heads)
        w = _Message(self, value, index, value.number, heads)
        if value.kind == "total":
            x = w.add(ir.HeadSum, w.formula(operand), operand.columns // heads)
        else:
            x = w.formula(value, narrow=True)
        term = w.add(ir.Listed, w.graph, x, heads)
        w.add(ir.Sum, ((term, 1.0),), (), w.count(len(index), "edges"), heads, "scores")
        out = self._run(w, "scores")
        out = out if heads == columns else out.view(len(index), columns, heads // columns).sum(2)
        return out.view(len(index), *value.tail)

    def picked(self, value: Value, index: torch.Tensor) -> torch.Tensor:
        """A value of "rows", with this index for its own."""
        x, _, *linear = value.read()
        if linear and len(x) <= len(index):
            return rows.take(self.linear(x, *linear), index.long(), self.library)
        x = rows.take(x, index.long(), self.library)
        return self.linear(x, *linear) if linear else x

    def real(self, value: Value) -> torch.Tensor:
        """The value as a tensor, which it is from then on."""
        if value.kind in ("edge", "shared"):
            return value.read()[0]
        if value.real is None:
            if value.kind == "rows":
                value.real = self.picked(value, value.tensors[1])
            elif value.kind == "result":
                value.real = value.number(*value.tensors)
            elif value.kind in ("total", "softmax"):
                value.real = self._scores(value)
            else:
                value.real = step(value, list(map(self.real, value.operands)))
            value.version = kept.version_of(value.real)
        return value.real
