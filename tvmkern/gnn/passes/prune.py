"""Pruning: drop the work that cannot reach an output."""

from tvmkern.gnn.ir import Call, Constant, EdgeMask, Graph, Input, Op, Program, collect


def _stays(op: Op, program: Program) -> bool:
    if isinstance(op, Graph):  # nothing is built for it, but a bad edge is still an error
        return all(isinstance(program.ops[ref], Input | Constant) for ref in op.operands)
    # Random numbers are drawn even if no one reads them, so that a seed gives what it gives in PyG.
    return isinstance(op, EdgeMask) or (isinstance(op, Call) and op.effect != "pure")


def prune(program: Program) -> Program:
    """Keep what the result needs, and what has an effect."""
    live = set(collect(program.result))
    for ref, op in reversed(program.ops.items()):
        if ref in live or _stays(op, program):
            live.add(ref)
            live.update(op.operands)
    return program.rewrite({ref: None for ref in program.ops if ref not in live})
