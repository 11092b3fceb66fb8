"""Horizontal fusion: the work of independent relations and node types shares its launches."""

from dataclasses import replace

from tvmkern.gnn.ir import Call, Inner, Op, Program, Ref, Sum


def fuse_horizontally(program: Program) -> Program:
    """Hold sums back until one of them is needed, then run all that are waiting together."""
    changes: dict[Ref, Op | None] = {}
    waiting: set[Ref] = set()
    launch = 0
    for ref, op in program.ops.items():
        if isinstance(op, Inner):
            continue
        writes = isinstance(op, Call) and op.effect == "writes"
        if waiting and (writes or not waiting.isdisjoint(program.leaves(op))):
            waiting.clear()
            launch += 1
        if isinstance(op, Sum):
            waiting.add(ref)
            changes[ref] = replace(op, launch=launch)
    return program.rewrite(changes)
