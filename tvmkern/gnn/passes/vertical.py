"""Vertical fusion: a chain of edge functions becomes one kernel, with nothing stored between."""

from tvmkern.gnn import ir


def fuse_vertically(program: ir.Program) -> ir.Program:
    """SDDMM + LeakyReLU + softmax become `Attention`; copy + aggregate become `Spmm`."""
    ops = program.ops
    changes: dict[ir.Ref, ir.Op | None] = {}
    for ref, op in ops.items():
        if isinstance(op, ir.Reduce) and isinstance(copy := ops[op.messages], ir.Copy):
            changes[ref] = ir.Spmm(copy.graph, copy.x, copy.weights, op.mean, op.merge)
            changes[op.messages] = None
        elif (
            isinstance(op, ir.EdgeSoftmax)
            and isinstance(leaky := ops[op.values], ir.LeakyRelu)
            and isinstance(add := ops[leaky.values], ir.EdgeAdd)
        ):
            changes[ref] = ir.Attention(add.src, add.dst, leaky.slope)
            changes[op.values] = changes[leaky.values] = None
    return program.rewrite(changes)
