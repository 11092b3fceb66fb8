"""The phased form of a dense int16 kernel: its tensor expression and its hand schedule.

A tile is staged as `P` phases: phase `p` holds samples `p`, `p + P`, and so on. A vector that is
loaded at one tap's delay then serves a sum in every phase, so there are `P` times fewer loads that
cross a cache line. The three products are *chained*: the sums of `re * (I + Q)` are the start of
both the I and the Q sums, which saves two additions.

    for tile:                      deal the samples into phases and convert them, once
      for block of rx, for step:   sums for rx_block antennas by P phases by `vectors` vectors
        for each product, for tx:  a window of taps slides through registers
          multiply and add
        round, pack, put the phases back in order, and store
"""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

from tvm import s_tir, te, tirx

from tvmkern.compiler.tir.emit import Expr
from tvmkern.schedules.conv import rows
from tvmkern.schedules.conv.blocks import Part, as_vector_code, barrier, fenced, seeded, tensorize
from tvmkern.schedules.conv.direct.spec import Spec, Tiling
from tvmkern.schedules.conv.intrinsics import round_and_pack
from tvmkern.schedules.conv.rewrites import ask, opaque, staging
from tvmkern.schedules.conv.words import negated, plane_of, word_of
from tvmkern.spec.isa import Isa
from tvmkern.spec.limits import CI16

_PRODUCTS = {"common": 2, "real": 1, "imag": 0}  # each sum's plane, and its taps in `taps_shape`


def convolution(spec: Spec, phases: int, tile: int, halo: int) -> tirx.PrimFunc:
    """`(tiles, h, x, y)`, as `compute.dense`; `phases` divides `tile` and `halo`.

    Each sum runs in the order t, k: first `re * (I + Q)`, then its own product.
    """
    tiles, tx, length = te.var("tiles"), spec.tx or 0, spec.length
    n, back = tiles * (tile // phases), halo // phases
    x = te.placeholder((tx, tiles * tile + halo), CI16.word, name="x")
    h = te.placeholder((3, length, tx, spec.rx), "float32", name="h")

    def plane(row: Expr, m: Expr) -> Expr:
        return plane_of(
            x[row // (3 * phases) % tx, m * phases + row % phases], row // phases % 3, CI16
        )

    # TVM 0.27 cannot move a block that covers a whole axis, so one antenna has rows to spare.
    planes = te.compute((max(tx, 2) * 3 * phases, n + back), plane, name="planes")

    def summed(name: str, start: te.Tensor | None = None) -> te.Tensor:
        t, k, c = te.reduce_axis((0, tx), "t"), te.reduce_axis((0, length), "k"), _PRODUCTS[name]

        def total(r: Expr, p: Expr, m: Expr) -> Expr:
            sample = planes[(t * 3 + c) * phases + (p - k) % phases, m + back + (p - k) // phases]
            term = (negated(sample) if name == "real" else sample) * h[c, k, t, r]
            return te.sum(term, [t, k], init=None if start is None else start[r, p, m])

        return te.compute((spec.rx, phases, n), total, name)

    common = summed("common")
    real, imag = summed("real", common), summed("imag", common)
    y = te.compute(
        (spec.rx, tiles * tile),
        lambda r, i: word_of(
            real[r, i % phases, i // phases], imag[r, i % phases, i // phases], CI16
        ),
        name="y",
    )
    func = te.create_prim_func([tiles, h, x, y])
    for name in ("real", "imag"):
        func = seeded(func, name, "common", lambda *index: index)
    return func


def _dealt(vectors: list[Expr], lanes: int) -> list[Expr]:
    """Vectors of neighbouring samples as phases: a shuffle a vector for each doubling."""
    for _ in range(len(vectors).bit_length() - 1):
        twos = list(zip(map(fenced, vectors[::2]), map(fenced, vectors[1::2]), strict=True))
        vectors = [
            tirx.Shuffle([*two], [*range(odd, 2 * lanes, 2)]) for odd in (0, 1) for two in twos
        ]
    return vectors


def _in_order(phases: list[Expr], lanes: int) -> list[Expr]:
    """The reverse of `_dealt`."""
    order, half = [k // 2 + k % 2 * lanes for k in range(2 * lanes)], len(phases) // 2
    for _ in range(len(phases).bit_length() - 1):
        twos = zip(map(fenced, phases[:half]), map(fenced, phases[half:]), strict=True)
        phases = [tirx.Shuffle([*two], order[at : at + lanes]) for two in twos for at in (0, lanes)]
    return phases


def _stage(phases: int, lanes: int, planes: Part, x: Part) -> Iterator[tirx.Stmt]:
    words = [tirx.Var("word", f"int32x{lanes}") for _ in range(phases)]
    yield from map(tirx.Bind, words, _dealt([x.vector(p) for p in range(phases)], lanes))
    for p, word in enumerate(words):
        i, q = (part.astype(f"float32x{lanes}") for part in (word << 16, word & -65536))
        yield from (planes.store(value, c * phases + p, 0) for c, value in enumerate((i, q, i + q)))


def _multiply(
    name: str, spec: Spec, tiling: Tiling, planes: Part, h: Part, **sums: Part
) -> Iterator[tirx.Stmt]:
    """Each vector is loaded once, newest first, and meets another tap in each phase."""
    total, phases, length = sums[name], tiling.phases, spec.length or 0
    back = -((1 - length) // phases)
    block = [*itertools.product(range(tiling.vectors), range(tiling.rx_block))]
    if phases == 1 and tiling.rx_block >= tiling.vectors:  # fewer samples than taps to hold
        block.sort(key=lambda each: each[1])
    for at in range(phases - 1, -length, -1):
        for (v, r), p in itertools.product(block, range(max(at, 0), min(at + length, phases))):
            sample = planes.vector(at % phases, v, offset=back + at // phases)
            term = (negated(sample) if name == "real" else sample) * h.scalar(p - at, 0, r)
            yield total.store(total.vector(r, p, v) + term, r, p, v)
        yield barrier(total.vector(r, p, v))


def _finish(tiling: Tiling, isa: Isa, y: Part, real: Part, imag: Part) -> Iterator[tirx.Stmt]:
    for r, v in itertools.product(range(tiling.rx_block), range(tiling.vectors)):
        parts = [(real.vector(r, p, v), imag.vector(r, p, v)) for p in range(tiling.phases)]
        words = [
            round_and_pack(*z, isa.lanes, isa.pack) if isa.pack else word_of(*z, CI16)
            for z in parts
        ]
        for p, word in enumerate(_in_order(words, isa.lanes)):
            yield y.store(word, r, v * tiling.phases + p)


def _schedule_sum(sch: s_tir.Schedule, name: str, step: Any, parks: bool) -> tuple[Any, Any, Any]:
    """One product's sums in registers at `step`: its block, and its loops t and k."""
    block = sch.get_sblock(name)
    if parks:
        parked = sch.cache_write(block, 0, "local")
        sch.compute_at(parked, step, preserve_unit_loops=True)
    else:
        sch.set_scope(block, 0, "local")
    sch.compute_at(block, step, preserve_unit_loops=True)
    r, p, m, t, k = sch.get_loops(block)[-5:]
    sch.reorder(t, k, r, p, m)
    return block, t, k


def apply(sch: s_tir.Schedule, spec: Spec, tiling: Tiling, isa: Isa, floats: int) -> None:
    """Schedule `convolution`, whose staged tile has `floats` values."""
    lanes, phases, length = isa.lanes, tiling.phases, spec.length or 0
    # The records in stored logs call the intrinsics by these names.
    decisions = (value for name, value in tiling.decisions().items() if name != "interleaved")
    shape = "_".join(map(str, (spec.name, *decisions, isa.name)))
    y, planes = sch.get_sblock("y"), sch.get_sblock("planes")
    rx, sample = sch.get_loops(y)
    group, rx = sch.split(rx, [None, tiling.rx_block])
    tile, step, sample = sch.split(sample, [None, tiling.steps, tiling.vectors * lanes * phases])
    sch.reorder(tile, group, step, rx, sample)

    # Two of the three sums wait in memory, unless there are registers for two at once.
    parks = 2 * tiling.rx_block * phases * tiling.vectors + 4 > isa.registers
    sums = {
        name: _schedule_sum(sch, name, step, parks and name != "imag")
        for name in ("real", "imag", "common")
    }
    sch.set_scope(planes, 0, "local")
    row, m = sch.get_loops(planes)
    (t, row), (vector, lane) = sch.split(row, [None, 3 * phases]), sch.split(m, [None, lanes])
    sch.reorder(t, vector, row, lane)
    # As one block a vector stays whole, where region inference would trim the halo.
    whole = tensorize(sch, row, f"deal_{shape}", lanes, functools.partial(_stage, phases, lanes))
    sch.compute_at(whole, tile, preserve_unit_loops=True)
    _, t, vector = sch.get_loops(whole)
    sch.annotate(t, staging.MARK, 1)
    sch.unroll(vector)

    for name, (block, t, k) in sums.items():
        outer, inner = sch.split(t, [None, tiling.unroll // length])
        sch.unroll(inner)
        as_vector_code(sch, sch.get_loops(sch.decompose_reduction(block, outer))[-3:], lanes)
        multiply = functools.partial(_multiply, name, spec, tiling)
        tensorize(sch, k, f"{name}_{shape}", lanes, multiply)
        if parks and name != "imag":
            as_vector_code(sch, sch.get_loops(sch.get_sblock(f"{name}_local"))[-3:], lanes)
    tensorize(sch, rx, f"finish_{shape}", lanes, functools.partial(_finish, tiling, isa))

    if parks:
        ask(sch, opaque.parked, {"common": 1, "real": 0})
    ask(sch, staging.in_workspace, floats, tiling.pipelined)
    ask(sch, rows.through_tables, ("x", "y"), tiling.prefetch)
