"""The terms of a sum: a tensor, a product with root weights, or one relation's messages."""

from typing import Literal, NamedTuple

import numpy as np

from tvmkern.gnn import ir
from tvmkern.gnn.plan import linear
from tvmkern.gnn.plan.builder import ADD_ROWS, ONE, Builder, GraphSizes, Rows, Span
from tvmkern.gnn.plan.edges import MAXIMUM, Edges, hand_back, ones
from tvmkern.gnn.plan.operands import Features, Loop, Product, on_edges, on_nodes, on_rows
from tvmkern.gnn.runtime.graph import Side
from tvmkern.gnn.runtime.launch import BLOCK, Sweep, address_of, bits
from tvmkern.spec.gnn import formula as f
from tvmkern.spec.gnn.calls import LOOKAHEAD
from tvmkern.spec.gnn.products import Mode, Sddmm, Spmm

Order = Literal["transform first", "aggregate first"]
_TRANSPOSED: dict[Mode, Mode] = {"each": "each", "spread": "merge", "merge": "spread"}
# A gathered value in multiply-adds of a GEMM: a core does 45 a nanosecond, and reads 3 values from
# memory or 10 from its share of the last cache.
_CACHED_COST, _UNCACHED_COST, _CACHE_BYTES = 5, 14, 6 << 20
# An order whose rows are this many times wider than the other's is never chosen, nor built.
_NEVER = 6


class Target(NamedTuple):
    """Where a term adds to, and by what factor."""

    sweep: Sweep
    address: int
    rows: int
    width: int
    scale: float
    label: str


class Plain:
    """A tensor."""

    def __init__(self, b: Builder, to: Target, ref: ir.Ref) -> None:
        self._to, self._ref = to, ref
        self._add(to.sweep, b.features(ref, to.rows, to.width, to.label), to.address)

    def _add(self, sweep: Sweep, x: int, out: int) -> None:
        to = self._to
        operands = (x, to.width, out, to.width, True, bits(to.scale))
        sweep.add(ADD_ROWS, -to.rows, *operands, work=to.rows * to.width / 2)

    def backward(self, b: Builder, sweep: Sweep, grad: int) -> None:
        """Add the jobs that follow from `grad`, the sum's gradient."""
        if b.wants(self._ref, features=True):
            sweep, out, _ = b.features_grad(self._ref, self._to.rows, self._to.width, 0)
            self._add(sweep, grad, out)


class Root:
    """The destinations' own features, times weights."""

    def __init__(self, b: Builder, to: Target, op: ir.Dense, adds: bool = True) -> None:
        self._to, self._op = to, op
        self._x = b.dense(b.features(op.x, to.rows, op.k, to.label), op.k)
        self._linear = linear.of_dense(b, op, to.scale, to.label)
        span = Span(to.sweep, -to.rows, to.rows)
        self._linear.forward(b, span, self._x, b.dense(to.address, to.width), adds)

    def backward(self, b: Builder, sweep: Sweep, grad: int) -> None:
        """Add the jobs that follow from `grad`, the sum's gradient."""
        op, rows, g = self._op, self._to.rows, b.dense(grad, self._to.width)
        self._linear.weights_grad(b, Span(sweep, -rows, rows), self._x, g)
        if b.wants(op.x, features=True):
            sweep, out, adds = b.features_grad(op.x, rows, op.k, 0 if op.bundled else op, True)
            self._linear.input_grad(b, Span(sweep, -rows, rows), g, b.dense(out, op.k), adds)


def _choose(
    op: ir.Dense, graph: GraphSizes, merge: bool, given: bool, forced: Order | None
) -> Order:
    """Weights commute with aggregation: apply them at the end that has less work.

    Either way they meet only nodes that have an edge. Features that are `given` as an argument
    seldom need a gradient.
    """
    n, edges = op.heads * op.width, int(graph.count)
    if op.k > _NEVER * op.width:
        return "transform first"
    if op.width > _NEVER * op.k:
        return "aggregate first"
    if forced:
        return forced

    def gather(rows: int, width: int) -> int:
        return edges * width * (_CACHED_COST if 4 * rows * width < _CACHE_BYTES else _UNCACHED_COST)

    # A training step's multiply-adds. The choice must not follow grad mode, or rounding would.
    src, dst, gemms = int(graph.by_src.rows), int(graph.by_dst.rows), (2 if given else 3) * op.k * n
    first = src * gemms + gather(src, n) + gather(dst, op.width if merge else n)
    last = dst * gemms + gather(src, op.k * (op.heads if op.blocks else 1))
    last += edges * op.heads * op.k + (0 if given else gather(dst, op.heads * op.k))
    return "transform first" if first < last else "aggregate first"


class Relation:
    """The sum or mean of one relation's weighted sources, with or without a product."""

    def __init__(
        self, b: Builder, to: Target, edges: Edges, op: ir.Spmm | ir.Reduce, forced: Order | None
    ) -> None:
        graph, copy, label = edges.graph, edges.copy, edges.label
        src, dst, dense, heads = graph.by_src, graph.by_dst, edges.ops[copy.x], copy.heads
        self._graph, self._fused, self._width = graph, copy is op, to.width
        self._weights = edges.weights(b, to.sweep, op.how == "mean") or ones(b)
        self._linear, self._scale, out = None, to.scale, Rows(to.address, dst.ids, to.width)
        self._source: Features | Product

        if isinstance(dense, ir.Dense) and self._aggregates_first(b, edges, op, forced):
            k = dense.k * dense.heads if dense.blocks else dense.k
            self._source = Features(b, graph, src, dense.x, k, label, 0 if dense.bundled else dense)
            spread = heads > 1 and not dense.blocks
            self._kernel = Spmm(heads, k, "spread") if spread else Spmm(heads, k // heads, "each")
            self._linear = linear.of_dense(b, dense, to.scale, label, True, op.merge)
            n, self._scale, kept = dense.heads * dense.k, 1.0, self._linear.trained
            self._z = b.dense(b.saved.take(dst.rows * n), n) if kept else b.block_scratch(n)
            self._spmm(b, to.sweep, dst, self._source.by_dst, self._z, False)
            self._linear.forward(b, Span(to.sweep, dst.cuts, dst.rows), self._z, out, True)
        else:
            width = to.width if op.merge else to.width // heads
            self._kernel = Spmm(heads, width, "merge" if op.merge else "each")
            self._source = edges.nodes(b, copy.x, src, heads * width, self._weights.trained)
            self._spmm(b, to.sweep, dst, self._source.by_dst, out, True)

    @staticmethod
    def _aggregates_first(
        b: Builder, edges: Edges, op: ir.Spmm | ir.Reduce, forced: Order | None
    ) -> bool:
        dense, src = edges.ops[edges.copy.x], edges.graph.by_src
        assert isinstance(dense, ir.Dense)
        if dense.bias or edges.is_made(edges.copy.x, src):
            return False
        if not dense.blocks:
            b.features(dense.x, src.nodes, dense.k, edges.label)
            if b.mostly_zero(dense.x, dense.k):
                return False
        given = isinstance(edges.ops[dense.x], ir.Input)
        return _choose(dense, edges.graph, op.merge, given, forced) == "aggregate first"

    def _spmm(
        self, b: Builder, sweep: Sweep, side: Side, x: Rows, out: Rows, accumulate: bool
    ) -> None:
        """Aggregate by destination, or for the side of the sources do the transpose."""
        heads, width, mode = self._kernel.heads, self._kernel.width, self._kernel.mode
        weights, work = self._weights.by_dst, self._graph.count * (8 + heads * width / 3)
        if side is self._graph.by_src:
            weights, mode = self._weights.by_src, _TRANSPOSED[mode]
        reading = (x.order, x.address, x.stride, *weights)
        if not self._fused:  # a block's messages are written out, and then read back
            cuts, place, most = _by_block(b, self._graph, side)
            n = heads * width
            messages = b.worklist.scratch((BLOCK + most) * n) + 4 * BLOCK * n
            copy = Spmm(heads, width, "each" if mode == "merge" else mode)
            sweep.add(copy, cuts, b.identity, *reading, messages, place, n, False, ONE, work=work)
            reading = (place, messages, n, b.ones, b.identity, 0)
            mode = "each" if mode == "spread" else mode
        operands = (side.indptr, *reading, *out, accumulate, bits(self._scale))
        sweep.add(Spmm(heads, width, mode), side.cuts, *operands, work=work)

    def backward(self, b: Builder, sweep: Sweep, grad: int) -> None:
        """Add the jobs that follow from `grad`, the sum's gradient."""
        graph, kernel, product, source = self._graph, self._kernel, self._linear, self._source
        src, dst = graph.by_src, graph.by_dst
        # The gradient of the aggregate, as the destinations and as the sources find it.
        g, from_src = Rows(grad, dst.ids, self._width), Rows(grad, src.far, self._width)
        if product:
            span, n = Span(sweep, dst.cuts, dst.rows), self._z.stride
            product.weights_grad(b, span, self._z, g)
            if source.trained or self._weights.trained:
                kept = source.trained
                z_grad = b.dense(b.temporary.take(dst.rows * n), n) if kept else b.block_scratch(n)
                product.input_grad(b, span, g, z_grad, False)
                g, from_src = z_grad, z_grad._replace(order=src.far_row)
        if self._weights.trained:
            x, dots = source.by_dst, b.temporary.take(graph.count * kernel.heads)
            operands = (dst.indptr, x.order, x.address, x.stride, *g, dots, bits(self._scale))
            work = graph.count * (10 + kernel.heads * kernel.width / 3)
            sweep.add(
                Sddmm(kernel.heads, kernel.width, kernel.mode), dst.cuts, *operands, work=work
            )
            stored = f.Read(on_edges(b, graph, dots, kernel.heads))
            hand_back(b, sweep, self._weights, Loop(graph, stored, 1, kernel.heads))
        if source.trained:
            with source.gradient(b) as (sweep, out, accumulate):
                self._spmm(b, sweep, src, from_src, out, accumulate)


class Reduced:
    """One relation's messages where they are a formula of wide values, reduced in registers."""

    def __init__(self, b: Builder, to: Target, edges: Edges, op: ir.Spmm | ir.Reduce) -> None:
        assert not op.merge
        graph, copy, dst = edges.graph, edges.copy, edges.graph.by_dst
        weights = edges.weights(b, to.sweep, op.how == "mean")
        formula = edges.formula(b, to.sweep, copy.x, to.width // copy.heads)
        if weights:
            formula = f.Multiply(formula, f.Read(weights, per_head=True))
        self._loop = loop = Loop(graph, formula, copy.heads, to.width // copy.heads)
        self._to, self._top, out = to, None, Rows(to.address, dst.ids, to.width)
        self._trained = any(operand.trained for operand in loop.operands())
        if op.how != "max":
            loop.of(self._scaled(formula)).add(loop.sum, to.sweep, out, True)
            return
        self._top = on_rows(b, graph, dst, b.saved.take(dst.rows * to.width), to.width)
        loop.add(MAXIMUM, to.sweep, self._top.by_dst)
        reading = (b.identity, b.identity, self._top.by_dst.address, to.width, *ones(b).by_dst)
        to.sweep.add(Spmm(1, to.width, "each"), dst.cuts, *reading, *out, True, bits(to.scale))

    def _scaled(self, formula: f.Formula) -> f.Formula:
        return formula if self._to.scale == 1 else f.Multiply(formula, f.Number(self._to.scale))

    def backward(self, b: Builder, sweep: Sweep, grad: int) -> None:
        """Add the jobs that follow from `grad`, the sum's gradient."""
        if not self._trained:
            return
        loop, graph, width = self._loop, self._loop.graph, self._to.width
        g = self._scaled(f.Read(on_nodes(graph, graph.by_dst, grad, width)))
        if self._top:
            # As in PyG, ties share the gradient, and a maximum of 0 ties with the initial zero too.
            wins, dst = f.Equal(loop.formula, f.Read(self._top)), graph.by_dst
            ties = on_rows(b, graph, dst, b.temporary.take(dst.rows * width), width)
            loop.of(wins).add(loop.sum, sweep, ties.by_dst)
            shares = f.Add(f.Read(ties), f.Equal(f.Read(self._top), f.Number(0.0)))
            g = f.Multiply(wins, f.Divide(g, shares))
        loop.backward(b, sweep, g)


def _by_block(b: Builder, sizes: GraphSizes, side: Side) -> tuple[int, int, int]:
    """The addresses of each block's first edge and of each edge's place in its block, and the
    most edges in a block. Jobs that use them serve this graph alone.
    """
    graph, b.reusable = sizes.example(), False
    assert graph
    side = graph.by_src if side is sizes.by_src else graph.by_dst
    if side not in graph.derived:
        rows = graph.read(side.cuts, -(-side.nodes // BLOCK) + 1)
        cuts = graph.read(side.indptr, side.rows + 1)[rows]
        place = np.arange(graph.count) - np.repeat(cuts[:-1], np.diff(cuts))
        both = np.concatenate([cuts, place, np.zeros(LOOKAHEAD)]).astype(np.int32)
        graph.derived[side] = both, 4 * len(cuts), int(np.diff(cuts).max(initial=0))
    both, offset, most = graph.derived[side]
    return address_of(both), address_of(both) + offset, most
