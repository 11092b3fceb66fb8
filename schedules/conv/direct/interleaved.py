"""The interleaved form of a complex64 kernel: its tensor expression and its hand schedule.

Samples are multiplied as they lie, with I and Q in neighbouring lanes: by the taps' real parts into
one sum, and by their imaginary parts into another. So nothing is converted or staged, and the two
sums meet once, after the last tap.

    for tile:
      for block of rx, for step:   two sums for rx_block antennas by `vectors` vectors, in registers
        for tx, for tap:           multiply and add
        swap the second sum's lanes, subtract and add, and store
"""

import functools
import itertools
from collections.abc import Iterator

from tvm import s_tir, te, tirx

from tvmkern.compiler.tir.emit import Expr, f32, pick
from tvmkern.schedules.conv import rows
from tvmkern.schedules.conv.blocks import (
    Part,
    as_vector_code,
    barrier,
    fenced,
    hold_taps,
    started,
    tensorize,
)
from tvmkern.schedules.conv.direct.compute import taps_shape
from tvmkern.schedules.conv.direct.spec import Spec, Tiling
from tvmkern.schedules.conv.rewrites import ask, staging
from tvmkern.schedules.conv.words import word_of
from tvmkern.spec.isa import Isa
from tvmkern.spec.limits import CF32


def convolution(spec: Spec, tile: int) -> tirx.PrimFunc:
    """As `compute.dense` with a halo of `length - 1`, or `compute.gathered`, on `x` as float32.

    A dense sum runs in the order t, k.
    """
    tiles, count, halo = te.var("tiles"), te.var("pairs"), (spec.length or 1) - 1
    n, pairs = tiles * tile, (spec.length, spec.tx) if spec.dense else (count,)
    x = te.placeholder((pairs[-1], 2 * (n + halo)), "float32", name="x")
    h = te.placeholder(taps_shape(spec.rx, pairs, 4), "float32", name="h")
    t, k = te.reduce_axis((0, pairs[-1]), "t"), te.reduce_axis((0, halo + 1), "k")

    def total(r: Expr, c: Expr, j: Expr) -> Expr:
        tap = h[k, t, 0, r, c] if spec.dense else h[t, 0, r, c]
        return te.sum(x[t, j + 2 * (halo - k)] * tap, [t, k])

    acc = te.compute((spec.rx, 2, 2 * n), total, name="acc")

    def sample(r: Expr, i: Expr) -> Expr:
        re, im = acc[r, 0, 2 * i] - acc[r, 1, 2 * i + 1], acc[r, 0, 2 * i + 1] + acc[r, 1, 2 * i]
        return word_of(re, im, CF32)

    y = te.compute((spec.rx, n), sample, name="y")
    func = te.create_prim_func([tiles, *[count] * (not spec.dense), h, x, y])
    # From +0.0, silence comes out as all-zero bytes. From -0.0, a first FMA is a plain product.
    return started(func, "acc", lambda r, c, j: tirx.Select(c == 0, f32(0.0), f32(-0.0)))


def _multiply(tiling: Tiling, acc: Part, h: Part, x: Part) -> Iterator[tirx.Stmt]:
    """Each vector is loaded once, as it crosses a cache line at most delays."""
    loaded: dict[int, Expr] = {}
    work = itertools.product(range(tiling.rx_block), (0, 1), range(tiling.vectors))
    # The operand with fewer values is held, and the other streams through one register.
    taps_held = 2 * tiling.rx_block < tiling.vectors
    for r, c, v in sorted(work, key=lambda each: each[2] * taps_held):
        if v not in loaded:
            loaded[v] = tirx.Var("sample", x.vector(v).ty)
            yield tirx.Bind(loaded[v], fenced(x.vector(v)))
        yield acc.store(acc.vector(r, c, v) + loaded[v] * h.scalar(r, c), r, c, v)
    yield barrier(acc.vector(r, c, v))


def _finish(tiling: Tiling, lanes: int, y: Part, acc: Part) -> Iterator[tirx.Stmt]:
    """A shuffle, and what LLVM makes one `addsubps` where there is one."""
    for r, v in itertools.product(range(tiling.rx_block), range(tiling.vectors)):
        a, b = acc.vector(r, 0, v), pick([acc.vector(r, 1, v)], [i ^ 1 for i in range(lanes)])
        joined = pick([a - b, a + b], [i + i % 2 * lanes for i in range(lanes)])
        yield y.store(tirx.reinterpret(f"int64x{lanes // 2}", joined), r, v)


def apply(sch: s_tir.Schedule, spec: Spec, tiling: Tiling, isa: Isa) -> None:
    """Schedule `convolution`."""
    lanes = isa.lanes
    shape = "_".join(map(str, (spec.name, *tiling.decisions().values(), isa.name)))
    y, acc = sch.get_sblock("y"), sch.get_sblock("acc")
    rx, sample = sch.get_loops(y)
    group, rx = sch.split(rx, [None, tiling.rx_block])
    tile, step, sample = sch.split(sample, [None, tiling.steps, tiling.vectors * lanes // 2])
    sch.reorder(tile, group, step, rx, sample)

    sch.set_scope(acc, 0, "local")
    sch.compute_at(acc, step, preserve_unit_loops=True)
    *block, t, k = sch.get_loops(acc)[-5:]
    sch.reorder(t, k, *block)
    taps = min(tiling.unroll, spec.length or 1)
    outer, t = sch.split(t, [None, tiling.unroll // taps])
    _, k = sch.split(k, [None, taps])
    sch.unroll(t)
    sch.unroll(k)
    hold_taps(sch, acc, k)
    as_vector_code(sch, sch.get_loops(sch.decompose_reduction(acc, outer))[-3:], lanes)
    tensorize(sch, block[0], f"multiply_{shape}", lanes, functools.partial(_multiply, tiling))
    tensorize(sch, rx, f"finish_{shape}", lanes, functools.partial(_finish, tiling, lanes))
    if spec.dense:
        ask(sch, staging.in_workspace, 0, 0)
    ask(sch, rows.through_tables, ("x", "y"), tiling.prefetch)
