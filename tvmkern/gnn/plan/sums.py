"""The jobs of whole sums: biases, and each relation in its bin."""

from collections.abc import Mapping

from tvmkern.gnn import ir
from tvmkern.gnn.passes.stitch import bins
from tvmkern.gnn.plan.builder import ADD_ROWS, FILL, ONE, SUM_ROWS, Builder, GraphSizes, Phase, Rows
from tvmkern.gnn.plan.edges import Edges, JointSoftmax
from tvmkern.gnn.plan.operands import Loop, Operand
from tvmkern.gnn.plan.terms import Order, Plain, Reduced, Relation, Root, Target
from tvmkern.gnn.runtime.launch import Sweep, bits
from tvmkern.spec.gnn.dense import Rectify
from tvmkern.spec.gnn.edges import EdgeStore
from tvmkern.spec.gnn.formula import Read


class OnEdgeList:
    """A sum whose term is `Listed`. Making it adds its forward job."""

    def __init__(self, b: Builder, edges: Edges, op: ir.Listed, index: int) -> None:
        self._index, graph = index, edges.graph
        sweep = b.worklist.sweep(Phase.DESTINATIONS, index, graph.by_dst.nodes)
        self._loop = Loop(graph, edges.formula(b, sweep, op.x), 1, op.heads)
        self._loop.add(EdgeStore, sweep, Rows(b.output(index), graph.by_dst.edge_at, op.heads))

    def backward(self, b: Builder) -> None:
        """Add the backward jobs."""
        graph, grad = self._loop.graph, b.output_grad(self._index)
        rows = (Rows(grad, side.edge_at, self._loop.width) for side in (graph.by_dst, graph.by_src))
        sweep = b.worklist.sweep(Phase.DESTINATIONS, self._index, graph.by_dst.nodes)
        self._loop.backward(b, sweep, Read(Operand("edge", *rows)))


class Output:
    """One sum. Making it adds its forward jobs."""

    def __init__(
        self,
        b: Builder,
        ops: Mapping[ir.Ref, ir.Op],
        op: ir.Sum,
        index: int,
        rows: int,
        graphs: Mapping[ir.Ref, GraphSizes],
        forced: Order | None,
    ) -> None:
        self._op, self._index, self._rows = op, index, rows
        out, work = b.output(index), rows * op.width / 2
        first = b.worklist.sweep(Phase.DESTINATIONS, index, rows)
        self._terms: list[tuple[int, Plain | Root | Relation | Reduced]] = []
        terms = list(op.terms)
        # A product that is the first to write the output hides the misses of the cache.
        for ref, scale in terms:
            if isinstance(term := ops[ref], ir.Dense):
                to = Target(first, out, rows, op.width, scale, op.label)
                self._terms.append((0, Root(b, to, term, adds=False)))
                terms.remove((ref, scale))
                break
        if op.biases:
            bias, sweep = b.temporary.take(op.width), b.serial(Phase.WEIGHTS, index)
            for count, (ref, scale) in enumerate(op.biases):
                given = b.weight(ref, op.width, op.label)
                sweep.add(ADD_ROWS, -1, given, 0, bias, op.width, count > 0, bits(scale))
            first.add(ADD_ROWS, -rows, bias, 0, out, op.width, bool(self._terms), ONE, work=work)
        elif not self._terms:
            first.add(FILL, -rows, out, op.width, 0, work=work)

        relations: dict[ir.Ref, Edges] = {}
        for ref, _ in op.terms:
            copy = ops[term.messages] if isinstance(term := ops[ref], ir.Reduce) else term
            if isinstance(copy, ir.Copy | ir.Spmm):
                relations[ref] = edges = Edges(ops, copy, graphs[copy.graph])
                b.equal.append((edges.graph.by_dst.nodes, rows, edges.label))
        groups: dict[int, list] = {}
        for edges in relations.values():
            for group, member in edges.members(b, first, edges.copy.weights):
                groups.setdefault(group, []).append(member)
        self._joint = [JointSoftmax(b, first, members, rows) for members in groups.values()]

        counts = [int(edges.graph.count) for edges in relations.values()]
        turns = dict(zip(relations, bins(counts, op.bin_share), strict=True))
        sweeps = {0: first}
        for ref, scale in terms:
            turn, term = turns.get(ref, 0), ops[ref]
            sweeps[turn] = b.worklist.sweep(Phase.DESTINATIONS, index, rows, turn)
            to = Target(sweeps[turn], out, rows, op.width, scale, op.label)
            if not isinstance(term, ir.Spmm | ir.Reduce):
                made = Root(b, to, term) if isinstance(term, ir.Dense) else Plain(b, to, ref)
                self._terms.append((turn, made))
            elif isinstance(ops[relations[ref].copy.x], ir.OnEdges):
                self._terms.append((turn, Reduced(b, to, relations[ref], term)))
            else:
                self._terms.append((turn, Relation(b, to, relations[ref], term, forced)))
        self._rectify(b, list(sweeps.values())[-1], out, out)

    def _rectify(self, b: Builder, sweep: Sweep, x: int, out: int) -> None:
        if (slope := self._op.slope) is not None:
            operands = (x, b.output(self._index), out, self._op.width, bits(slope))
            work = self._rows * self._op.width / 4
            sweep.add(Rectify(slope != 0), -self._rows, *operands, work=work)

    def backward(self, b: Builder) -> None:
        """Add the backward jobs. Here bins only read the same rows, so they are independent."""
        op, index, rows, grad = self._op, self._index, self._rows, b.output_grad(self._index)
        if op.slope is not None:
            after, grad = grad, b.temporary.take(rows * op.width)
            alone = not any(turn for turn, _ in self._terms)
            phase = Phase.DESTINATIONS if alone else Phase.TRANSFORM
            self._rectify(b, b.worklist.sweep(phase, (index, 0), rows), after, grad)
        for turn, term in self._terms:
            term.backward(b, b.worklist.sweep(Phase.DESTINATIONS, (index, turn), rows), grad)
        for softmax in self._joint:
            softmax.backward(b)
        if trained := [(ref, scale) for ref, scale in op.biases if b.wants(ref)]:
            sweep = b.worklist.sweep(Phase.DESTINATIONS, (index, 0), rows)
            total, stride = b.partial_sums(op.width, sweep.parts, index)
            sweep.add(SUM_ROWS, -rows, grad, op.width, total, stride, work=rows * op.width / 4)
            for ref, scale in trained:
                sweep, out = b.weight_grad(ref)
                sweep.add(ADD_ROWS, -1, total, 0, out, op.width, True, bits(scale))
