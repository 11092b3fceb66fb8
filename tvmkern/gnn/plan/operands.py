"""What a formula on edges reads, and where the gradient of each such operand goes."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Literal, NamedTuple

from tvmkern.gnn import ir
from tvmkern.gnn.plan import linear
from tvmkern.gnn.plan.builder import ADD_ROWS, SUM_ROWS, Builder, GraphSizes, Phase, Rows, Span
from tvmkern.gnn.runtime.graph import Side
from tvmkern.gnn.runtime.launch import Sweep, bits
from tvmkern.spec.gnn.edges import EdgeDot, EdgeStore, ProjectGrad, RowReduce, Walk
from tvmkern.spec.gnn.formula import Add, Backproject, Formula, Project, Read

MakeKernel = Callable[..., Walk]


class Operand:
    """Values that an edge finds, in the CSR by destination and in that by source.

    They belong `to` the edge, to one of its ends, or to all edges.
    """

    trained = False  # whether they need a gradient

    def __init__(
        self, to: Literal["edge", "source", "destination", "all"], by_dst: Rows, by_src: Rows
    ) -> None:
        self.to, self.by_dst, self.by_src = to, by_dst, by_src

    def backward(self, b: Builder, sweep: Sweep, grad: "Loop", per_head: bool = False) -> None:
        """Add the jobs that follow from `grad`, the gradient on each edge.

        `sweep` runs by destination. With `per_head`, `grad` has to be summed for each head.
        """
        raise NotImplementedError


def on_edges(b: Builder, graph: GraphSizes, address: int, width: int) -> Operand:
    """A row for each edge, in the order of the CSR by destination."""
    return Operand("edge", b.dense(address, width), Rows(address, graph.dst_position, width))


def on_nodes(graph: GraphSizes, side: Side, address: int, width: int) -> Operand:
    """A row for each node of one end."""
    if side is graph.by_src:
        found = Rows(address, graph.by_dst.far, width), Rows(address, side.ids, width)
        return Operand("source", *found)
    found = Rows(address, side.ids, width), Rows(address, graph.by_src.far, width)
    return Operand("destination", *found)


def on_rows(b: Builder, graph: GraphSizes, side: Side, address: int, width: int) -> Operand:
    """A row for each node of one end that has an edge."""
    if side is graph.by_src:
        found = Rows(address, graph.by_dst.far_row, width), b.dense(address, width)
        return Operand("source", *found)
    found = b.dense(address, width), Rows(address, graph.by_src.far_row, width)
    return Operand("destination", *found)


class Loop(NamedTuple):
    """A formula of `Operand`s on a graph's edges, with `heads` slices of `width` values."""

    graph: GraphSizes
    formula: Formula
    heads: int
    width: int

    def add(
        self,
        make: MakeKernel,
        sweep: Sweep,
        out: Rows,
        accumulate: bool = False,
        side: Side | None = None,
        part_stride: int = 0,
    ) -> None:
        """Add a job that walks one side, by default the destinations."""
        side, used = side or self.graph.by_dst, dict[Hashable, int]()
        by_src = side is self.graph.by_src
        formula = self.formula.with_reads(
            lambda read: Read(used.setdefault(read.operand, len(used)), read.per_head)
        )
        operands = [operand for operand in used if isinstance(operand, Operand)]
        far = ("edge", "destination" if by_src else "source")
        kernel = make(formula, tuple(o.to in far for o in operands), self.heads, self.width)
        reads = (number for o in operands for number in (o.by_src if by_src else o.by_dst))
        work = int(self.graph.count) * (8 + len(operands) * self.heads * self.width / 4)
        cuts = -side.rows if sweep.is_serial else side.cuts
        sweep.add(kernel, cuts, side.indptr, *out, accumulate, part_stride, *reads, work=work)

    def of(self, formula: Formula) -> "Loop":
        """Another formula of the same shape."""
        return self._replace(formula=formula)

    @property
    def sum(self) -> MakeKernel:
        """The kernel that sums rows. Narrow values cancel, as softmax's gradients do, so they are
        summed in float64.
        """
        narrow = self.heads == 1 and self.width <= 16
        return functools.partial(RowReduce, how="long sum" if narrow else "sum")

    def operands(self) -> list[Operand]:
        """Those that it reads."""
        found: list[Hashable] = []
        self.formula.with_reads(lambda read: found.append(read.operand) or read)  # type: ignore[func-returns-value]
        return [operand for operand in dict.fromkeys(found) if isinstance(operand, Operand)]

    def backward(self, b: Builder, sweep: Sweep, grad: Formula) -> None:
        """Add the jobs for the operands' gradients, given the formula's."""
        leaves: dict[Formula, Formula] = {}
        for leaf, term in self.formula.gradients(grad):
            leaves[leaf] = Add(leaves[leaf], term) if leaf in leaves else term
        for leaf, total in leaves.items():
            if isinstance(leaf, Project):
                for own, other in ((leaf.features, leaf.matrix), (leaf.matrix, leaf.features)):
                    self._send(b, sweep, own, Backproject(total, other, leaf.k))
            elif isinstance(leaf, Read):
                self._send(b, sweep, leaf, total)

    def _send(self, b: Builder, sweep: Sweep, leaf: Read, grad: Formula) -> None:
        assert isinstance(leaf.operand, Operand)
        if leaf.operand.trained:
            leaf.operand.backward(b, sweep, self.of(grad), leaf.per_head)


class EdgeTensor(Operand):
    """A tensor with a row for each edge of the edge list."""

    def __init__(self, b: Builder, graph: GraphSizes, ref: ir.Ref, width: int, label: str) -> None:
        address = b.edge_values(ref, graph.listed, width, label)
        sides = graph.by_dst, graph.by_src
        super().__init__("edge", *(Rows(address, side.edge_at, width) for side in sides))
        self._ref, self.trained = ref, b.wants(ref)

    def backward(self, b: Builder, sweep: Sweep, grad: Loop, per_head: bool = False) -> None:
        make: MakeKernel = EdgeDot if per_head else EdgeStore
        if projects := isinstance(grad.formula, Backproject):
            make = functools.partial(ProjectGrad, of="features")
        if projects or grad.graph.is_typed:
            count = grad.graph.listed * self.by_dst.stride
            (sweep, out), adds = b.weight_grad(self._ref, count), True
        else:
            sweep, out, adds = b.edge_grad(self._ref)
        grad.add(make, sweep, self.by_dst._replace(address=out), adds)


class Shared(Operand):
    """`count` values of a tensor, the same for every edge."""

    def __init__(self, b: Builder, ref: ir.Ref, offset: int, count: int, label: str) -> None:
        rows = Rows(b.weight(ref, offset + count, label) + 4 * offset, b.identity, 0)
        super().__init__("all", rows, rows)
        self._ref, self._offset, self._count, self.trained = ref, offset, count, b.wants(ref)

    def backward(self, b: Builder, sweep: Sweep, grad: Loop, per_head: bool = False) -> None:
        assert not per_head
        sums, stride = b.partial_sums(self._count, sweep.parts, self)
        make = grad.sum
        if isinstance(grad.formula, Backproject):
            make = functools.partial(ProjectGrad, of="matrix")
        grad.add(make, sweep, self.by_dst._replace(address=sums), True, part_stride=stride)
        sweep, out = b.weight_grad(self._ref)
        sweep.add(ADD_ROWS, -1, sums, 0, out + 4 * self._offset, self._count, True, bits(1.0))


Destination = tuple[Sweep, Rows, bool]  # where a job writes, and whether it must add


class Features(Operand):
    """A tensor with a row for each node of one end."""

    def __init__(
        self,
        b: Builder,
        graph: GraphSizes,
        side: Side,
        ref: ir.Ref,
        width: int,
        label: str,
        turn: Hashable = 0,
    ) -> None:
        address = b.features(ref, side.nodes, width, label)
        found = on_nodes(graph, side, address, width)
        super().__init__(found.to, found.by_dst, found.by_src)
        self.side, self.own, self._ref, self._turn = side, Rows(address, side.ids, width), ref, turn
        self.trained = b.wants(ref, features=True)

    def sweep(self, b: Builder, phase: Phase) -> Sweep:
        """The sweep that goes over these features, for all relations that read them."""
        if phase is Phase.TRANSFORM:
            return b.worklist.sweep(phase, (self._ref, self._turn), self.side.nodes)
        return b.sources(self._ref, self.side.nodes, self._turn)

    @contextlib.contextmanager
    def gradient(self, b: Builder) -> Iterator[Destination]:
        """Within the block, add the job that writes a term of the gradient, row by row."""
        sweep, address, _ = b.features_grad(self._ref, self.side.nodes, self.own.stride, self._turn)
        yield sweep, self.own._replace(address=address), True

    def backward(self, b: Builder, sweep: Sweep, grad: Loop, per_head: bool = False) -> None:
        assert not per_head
        with self.gradient(b) as (sweep, out, accumulate):
            grad.add(grad.sum, sweep, out, accumulate, self.side)


class Product(Operand):
    """Features times weights, worked out for the nodes of one end that have an edge.

    Each of its `readers` gives a term of its gradient, and the last sets off the GEMMs.
    """

    def __init__(
        self,
        b: Builder,
        graph: GraphSizes,
        side: Side,
        op: ir.Dense | ir.Score,
        label: str,
        kept: bool,
    ) -> None:
        dense = op if isinstance(op, ir.Dense) else None
        k = op.k * op.heads if dense and dense.blocks else op.k
        self._x = Features(b, graph, side, op.x, k, label, 0 if op.bundled else op)
        if isinstance(op, ir.Dense):
            self._linear, n = linear.of_dense(b, op, 1.0, label), op.heads * op.width
        else:
            self._linear, n = linear.Scores(b, op, label), op.heads
        y = (b.saved if kept else b.temporary).take(side.rows * n)
        found = on_rows(b, graph, side, y, n)
        super().__init__(found.to, found.by_dst, found.by_src)
        self.side, self.readers, self._width = side, 0, n
        sweep, bias = self._x.sweep(b, Phase.TRANSFORM), dense.bias if dense else None
        if bias:
            given = b.weight(bias[0], n, label)
            sweep.add(ADD_ROWS, side.cuts, given, 0, y, n, False, bits(bias[1]))
        span = Span(sweep, side.cuts, side.rows)
        self._linear.forward(b, span, self._x.own, b.dense(y, n), bias is not None)
        self._bias = bias if bias and b.wants(bias[0]) else None
        self.trained = self._x.trained or self._linear.trained or self._bias is not None

    @contextlib.contextmanager
    def gradient(self, b: Builder) -> Iterator[Destination]:
        """Within the block, add the job that writes a term of the gradient, row by row."""
        side, n, x = self.side, self._width, self._x
        span = Span(x.sweep(b, Phase.SOURCES), side.cuts, side.rows)
        if self not in b.notes:
            passing = self.readers == 1 and not self._bias
            rows = b.block_scratch(n) if passing else b.dense(b.temporary.take(side.rows * n), n)
            b.notes[self] = rows, 0
        grad, terms = b.notes[self]
        b.notes[self] = grad, terms + 1
        with x.gradient(b) if x.trained else contextlib.nullcontext() as x_grad:
            yield span.sweep, grad, terms > 0
            if terms + 1 < self.readers:
                return
            self._linear.weights_grad(b, span, x.own, grad)
            if x_grad:
                self._linear.input_grad(b, span, grad, x_grad[1], True)
        if self._bias:
            total, stride = b.partial_sums(n, span.sweep.parts, self)
            span.sweep.add(SUM_ROWS, side.cuts, grad.address, n, total, stride)
            sweep, out = b.weight_grad(self._bias[0])
            sweep.add(ADD_ROWS, -1, total, 0, out, n, True, bits(self._bias[1]))

    def backward(self, b: Builder, sweep: Sweep, grad: Loop, per_head: bool = False) -> None:
        assert not per_head
        with self.gradient(b) as (sweep, out, accumulate):
            grad.add(grad.sum, sweep, out, accumulate, self.side)
