"""Operator bundling: GEMMs that share an input become one.

- The heads of a layer become one GEMM.
- The root weights of the relations in a sum are added up, and applied once.
- The other GEMMs on one input become a grouped GEMM, which takes each block of the input through
  all of its relations while the block is in the cache.
"""

from dataclasses import replace

from tvmkern.gnn.ir import Dense, Op, Program, Ref, Score, Sum


def bundle(program: Program) -> Program:
    """Mark every GEMM as bundled, and merge the terms of a sum that multiply the same input."""
    gemms = {ref: op for ref, op in program.ops.items() if isinstance(op, Dense | Score)}
    changes: dict[Ref, Op | None] = {ref: replace(op, bundled=True) for ref, op in gemms.items()}
    for ref, op in program.ops.items():
        if not isinstance(op, Sum):
            continue
        terms = []
        roots: dict[tuple[Ref, bool], list[tuple[Ref, Dense, float]]] = {}
        for term, scale in op.terms:
            if isinstance(dense := gemms.get(term), Dense):
                roots.setdefault((dense.x, dense.transposed), []).append((term, dense, scale))
            else:
                terms.append((term, scale))
        for group in roots.values():
            weights = [(w, at, scale * f) for _, d, scale in group for w, at, f in d.weights]
            changes.update({term: None for term, _, _ in group})
            last, dense, _ = max(group, key=lambda member: member[0])
            changes[last] = replace(dense, weights=tuple(weights), bundled=True)
            terms.append((last, 1.0))
        changes[ref] = replace(op, terms=tuple(terms))
    return program.rewrite(changes)
