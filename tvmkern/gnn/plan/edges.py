"""The edge operations of one relation, as formulas and the kernels that store their values."""

import functools
import math
from collections.abc import Mapping

from tvmkern.gnn import ir
from tvmkern.gnn.plan.builder import FILL, Builder, GraphSizes, Phase, Rows
from tvmkern.gnn.plan.operands import (
    EdgeTensor,
    Features,
    Loop,
    MakeKernel,
    Operand,
    Product,
    Shared,
    on_edges,
    on_nodes,
)
from tvmkern.gnn.runtime.graph import Side
from tvmkern.gnn.runtime.launch import Sweep, bits
from tvmkern.spec.gnn import formula as f
from tvmkern.spec.gnn.edges import EdgeDot, EdgeStore, RowReduce, Softmax, SoftmaxGrad

MAXIMUM: MakeKernel = functools.partial(RowReduce, how="max")


class Stored(Operand):
    """Narrow values in memory: those of a formula, or of a wide one their sum for each head."""

    def __init__(self, b: Builder, sweep: Sweep, loop: Loop, make: MakeKernel = EdgeStore) -> None:
        self.loop, self._summed = loop, make is EdgeDot
        self.heads = loop.heads if self._summed else loop.width
        before = loop.formula.operand if isinstance(loop.formula, f.Read) else None
        # A softmax's gradient does not need its input, so it may take that one's place.
        spent = before if type(before) is Stored and not self._summed else None
        self.address: int = spent.address if spent else b.saved.take(loop.graph.count * self.heads)
        found = on_edges(b, loop.graph, self.address, self.heads)
        super().__init__(found.to, found.by_dst, found.by_src)
        if not spent or make is not EdgeStore:
            loop.add(make, sweep, self.by_dst)
        self.trained = self._needed = any(operand.trained for operand in loop.operands())

    def backward(self, b: Builder, sweep: Sweep, grad: Loop, per_head: bool = False) -> None:
        ready = grad.formula.operand if isinstance(grad.formula, f.Read) and not per_head else None
        if not isinstance(ready, Operand) or not b.notes.pop(("spare", ready), False):
            address = b.temporary.take(grad.graph.count * self.heads)
            ready = on_edges(b, grad.graph, address, self.heads)
            grad.add(EdgeDot if per_head else EdgeStore, sweep, ready.by_dst)
        self._backward(b, sweep, ready)

    def _backward(self, b: Builder, sweep: Sweep, grad: Operand) -> None:
        """`grad` is this value's own, so it may be overwritten."""
        if self._needed:
            b.notes["spare", grad] = isinstance(self.loop.formula, f.Read)
            self.loop.backward(b, sweep, f.Read(grad, self._summed))


def hand_back(b: Builder, sweep: Sweep, values: Operand, grad: Loop) -> None:
    """Pass on a gradient that is stored, and that nothing else reads."""
    assert isinstance(grad.formula, f.Read)
    b.notes["spare", grad.formula.operand] = True
    values.backward(b, sweep, grad)


class _Softmax(Stored):
    def __init__(self, b: Builder, sweep: Sweep, loop: Loop) -> None:
        super().__init__(b, sweep, loop, Softmax)

    def _backward(self, b: Builder, sweep: Sweep, grad: Operand) -> None:
        graph = self.loop.graph
        operands = (graph.by_dst.indptr, self.address, grad.by_dst.address)
        work = graph.count * (6 + self.heads)
        sweep.add(SoftmaxGrad(self.heads), graph.by_dst.cuts, *operands, work=work)
        super()._backward(b, sweep, grad)


class _Member(Stored):
    """One relation's scores, which `JointSoftmax` turns into its weights."""

    def _backward(self, b: Builder, sweep: Sweep, grad: Operand) -> None:
        b.notes[self] = grad

    def go_on(self, b: Builder, sweep: Sweep) -> None:
        """Add the jobs that follow from the scores' gradient."""
        super()._backward(b, sweep, b.notes[self])


class JointSoftmax:
    """Softmax over the edges into each of `nodes` destinations, in several relations."""

    def __init__(self, b: Builder, sweep: Sweep, members: list[_Member], nodes: int) -> None:
        self._members, self._nodes, self._heads = members, nodes, members[0].heads
        self._trained = any(member.trained for member in members)
        top, total = self._per_node(b, sweep, -math.inf), self._per_node(b, sweep, 0.0)
        for member, at in top.items():
            member.trained = self._trained
            self._loop(member, f.Read(member)).add(MAXIMUM, sweep, at.by_dst, True)
        for member, at in total.items():
            shifted = f.Subtract(f.Read(member), f.Read(top[member]))
            self._loop(member, f.Exp(shifted)).add(EdgeStore, sweep, member.by_dst)
            values = self._loop(member, f.Read(member))
            values.add(values.sum, sweep, at.by_dst, True)
        for member, at in total.items():
            share = f.Divide(f.Read(member), f.Read(at))
            self._loop(member, share).add(EdgeStore, sweep, member.by_dst)

    def _loop(self, member: _Member, formula: f.Formula) -> Loop:
        return Loop(member.loop.graph, formula, 1, self._heads)

    def _per_node(self, b: Builder, sweep: Sweep, value: float) -> dict[_Member, Operand]:
        address = b.temporary.take(self._nodes * self._heads)
        sweep.add(FILL, -self._nodes, address, self._heads, bits(value))
        graphs = ((member, member.loop.graph) for member in self._members)
        return {member: on_nodes(g, g.by_dst, address, self._heads) for member, g in graphs}

    def backward(self, b: Builder) -> None:
        """Add the backward jobs, once every member has been given its gradient."""
        if not self._trained:
            return
        sweep = b.worklist.sweep(Phase.ACROSS, self, self._nodes)
        mean = self._per_node(b, sweep, 0.0)
        for member, at in mean.items():
            terms = self._loop(member, f.Multiply(f.Read(member), f.Read(b.notes[member])))
            terms.add(terms.sum, sweep, at.by_dst, True)
        for member, at in mean.items():
            grad = f.Multiply(f.Read(member), f.Subtract(f.Read(b.notes[member]), f.Read(at)))
            self._loop(member, grad).add(EdgeStore, sweep, b.notes[member].by_dst)
            member.go_on(b, sweep)


class Edges:
    """Lowers the edge operations that lead to one `Copy`, each of them once."""

    def __init__(
        self, ops: Mapping[ir.Ref, ir.Op], copy: ir.Copy | ir.Spmm | ir.Listed, graph: GraphSizes
    ) -> None:
        described = ops[copy.graph]
        assert isinstance(described, ir.Graph)
        self.ops, self.copy, self.graph, self.label = ops, copy, graph, described.label
        self._made: dict[object, Operand] = {}

    def is_made(self, ref: ir.Ref, side: Side) -> bool:
        """Whether some formula reads these values of nodes."""
        return (ref, side is self.graph.by_src) in self._made

    def nodes(
        self, b: Builder, ref: ir.Ref, side: Side, width: int, kept: bool = True
    ) -> Features | Product:
        """Values at one end, for one more reader. Backward reads them only if they are `kept`."""
        op, key = self.ops[ref], (ref, side is self.graph.by_src)
        if key not in self._made:
            if isinstance(op, ir.Dense | ir.Score):
                self._made[key] = Product(b, self.graph, side, op, self.label, kept)
            else:
                self._made[key] = Features(b, self.graph, side, ref, width, self.label)
        found = self._made[key]
        assert isinstance(found, Features | Product)
        if isinstance(found, Product):
            found.readers += 1
        return found

    def formula(self, b: Builder, sweep: Sweep, ref: ir.Ref, width: int | None = None) -> f.Formula:
        """The values of `ref`: wide ones with `width` for each head, or for None narrow ones."""
        op, leaves = self.ops[ref], dict[ir.Ref, f.Formula]()
        if width is None and isinstance(op, ir.Elementwise) and not op.fused:
            return f.Read(self._stored(b, sweep, ref))
        return self._lower(b, sweep, ref, width, leaves)

    def _lower(
        self,
        b: Builder,
        sweep: Sweep,
        ref: ir.Ref,
        width: int | None,
        leaves: dict[ir.Ref, f.Formula],
    ) -> f.Formula:
        def operand(inner: ir.Ref) -> f.Formula:
            op = self.ops[inner]
            if width is None and isinstance(op, ir.Elementwise) and not op.fused:
                return f.Read(self._stored(b, sweep, inner))
            if inner not in leaves:
                leaves[inner] = self._lower(b, sweep, inner, width, leaves)
            return leaves[inner]

        graph, label, columns = self.graph, self.label, self.copy.heads * (width or 1)
        match op := self.ops[ref]:
            case ir.AtSource():
                return f.Read(self.nodes(b, op.x, graph.by_src, columns))
            case ir.AtDestination():
                return f.Read(self.nodes(b, op.x, graph.by_dst, columns))
            case ir.AtEdge(narrow=True):
                return f.Read(EdgeTensor(b, graph, op.x, self.copy.heads, label), per_head=True)
            case ir.AtEdge():
                return f.Read(EdgeTensor(b, graph, op.x, columns, label))
            case ir.Everywhere():
                return f.Read(Shared(b, op.x, op.offset, columns, label))
            case ir.EdgeDense():
                matrix = Shared(b, op.matrix, 0, op.k * columns, label)
                features = EdgeTensor(b, graph, op.x, op.k, label)
                return f.Project(f.Read(features), f.Read(matrix), op.k)
            case ir.EdgeAdd():
                return f.Add(operand(op.left), operand(op.right))
            case ir.EdgeMultiply():
                return f.Multiply(operand(op.left), operand(op.right))
            case ir.LeakyRelu():
                values = operand(op.values)
                return f.Leak(values, values, op.slope)
            case ir.EdgeFunction():
                return f.FUNCTIONS[op.name](*map(operand, op.values))
        return f.Read(self._stored(b, sweep, ref))

    def _narrow(self, formula: f.Formula) -> Loop:
        return Loop(self.graph, formula, 1, self.copy.heads)

    def _stored(self, b: Builder, sweep: Sweep, ref: ir.Ref) -> Operand:
        if ref not in self._made:
            op = self.ops[ref]
            if isinstance(op, ir.HeadSum):
                wide = self.formula(b, sweep, op.values, op.width)
                made = Stored(b, sweep, Loop(self.graph, wide, self.copy.heads, op.width), EdgeDot)
            elif isinstance(op, ir.EdgeSoftmax):
                scores = self._narrow(self.formula(b, sweep, op.values))
                made = (_Softmax if op.group is None else _Member)(b, sweep, scores)
            else:
                made = Stored(b, sweep, self._narrow(self._lower(b, sweep, ref, None, {})))
            self._made[ref] = made
        return self._made[ref]

    def members(self, b: Builder, sweep: Sweep, ref: ir.Ref | None) -> list[tuple[int, _Member]]:
        """Work out the scores under `ref` that share a softmax with other relations, by group."""
        if ref is None or not isinstance(op := self.ops[ref], ir.OnEdges):
            return []
        if isinstance(op, ir.EdgeSoftmax) and op.group is not None:
            member = self._stored(b, sweep, ref)
            assert isinstance(member, _Member)
            return [(op.group, member)]
        return [found for inner in op.operands for found in self.members(b, sweep, inner)]

    def weights(self, b: Builder, sweep: Sweep, mean: bool) -> Operand | None:
        """The messages' weights for each head; with `mean`, over the destination's degree."""
        sides = self.graph.by_dst, self.graph.by_src
        share = Operand("edge", *(b.dense(side.share, 1) for side in sides))
        if self.copy.weights is None:
            return share if mean else None
        formula = self.formula(b, sweep, self.copy.weights)
        if mean:
            formula = f.Multiply(formula, f.Read(share, per_head=True))
        read = formula.operand if isinstance(formula, f.Read) else None
        if isinstance(read, Operand) and read.to in ("edge", "all"):
            return read
        return Stored(b, sweep, self._narrow(formula))


def ones(b: Builder) -> Operand:
    """A weight of 1 on every edge."""
    return Operand("all", *[Rows(b.ones, b.identity, 0)] * 2)
