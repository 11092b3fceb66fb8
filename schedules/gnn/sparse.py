"""Products with a sparse matrix: SpMM, and the SDDMM that is its weights' gradient."""

from typing import NamedTuple

from tvm import tirx

from tvmkern.compiler.tir.emit import Array, Expr, Function, integer, lanes_of, pick, splat
from tvmkern.schedules.gnn.kernel import Job, store
from tvmkern.spec.gnn.products import Sddmm, Spmm, pieces
from tvmkern.spec.isa import LINE, Isa

# Equal terms, as repeated edges give, all round the same way, so a sum's error grows with its
# length. Past this many edges the registers are added to the output, and start again.
LONGEST_SUM = 128


class Run(NamedTuple):
    """Edges of one row, and whether their sum adds to `out`."""

    start: Expr
    stop: Expr
    accumulate: Expr
    out: Array


def spmm(kernel: Spmm, e: Function, job: Job, isa: Isa) -> None:
    vectors = min(job.decisions["sums"], -(-kernel.width // isa.lanes))
    merged = kernel.mode == "merge"
    together = kernel.heads if merged else min(kernel.heads, job.decisions["sums"] // vectors)
    with e.range(job.first, job.last) as row:
        start, end = e.variable(job.indptr[row]), job.indptr[row + 1]
        out = job.out + job.out_rows[row] * job.out_stride
        accumulate, more = e.variable(job.accumulate), e.variable(integer(1))
        if kernel.mode == "spread":  # looking at its sources costs far less than a row of `out`
            more.value = integer(job.accumulate.equal(0))
            edge = e.variable(start.value)
            with e.loop_while(lambda: tirx.all(edge.value < end, more.value.equal(0))):
                x = job.x + job.far[edge.value] * job.x_stride
                more.value = integer(tirx.Not(is_zero(e, x, kernel.width, isa)))
                edge.value += integer(1)
        with e.loop_while(lambda: more.value != 0):
            stop = e.let(tirx.min(start.value + LONGEST_SUM, end))
            run = Run(start.value, stop, accumulate.value, out)
            for column, width in e.tiles(kernel.width, vectors * isa.lanes):
                parts = [(column + at, lanes) for at, lanes in pieces(width, isa.lanes)]
                for head, count in e.tiles(kernel.heads, together):
                    _pass(kernel, e, job, run, parts, head, count)
            start.value = stop
            accumulate.value = integer(1)
            more.value = end - stop


def _pass(
    kernel: Spmm, e: Function, job: Job, run: Run, parts: list[tuple], head: Expr, count: int
) -> None:
    """Walk a run of edges for `count` heads and the columns in `parts`."""
    slices = 1 if kernel.mode == "merge" else count
    sums = [[e.variable(splat(0.0, lanes)) for _, lanes in parts] for _ in range(slices)]
    with e.range(run.start, run.stop) as edge:
        x, w = job.x + job.far[edge] * job.x_stride, job.w + job.w_rows[edge] * job.w_stride
        if distance := job.decisions["prefetch"]:
            ahead = job.x + job.far[edge + distance] * job.x_stride
            span = kernel.x_at(count - 1) + sum(lanes for _, lanes in parts)
            ahead.prefetch(kernel.x_at(head) + parts[0][0], min(span, 16 * LINE))
            if job.decisions["prefetch_weights"]:
                job.w.prefetch(job.w_rows[edge + distance] * job.w_stride, 1)
        for h in range(count):
            weight = w[head + h]
            for (at, lanes), total in zip(parts, sums[h % slices], strict=True):
                total.value += splat(weight, lanes) * x.load(kernel.x_at(head + h) + at, lanes)
    results = []
    for h in range(slices):
        for (at, lanes), total in zip(parts, sums[h], strict=True):
            total.value = total.value * splat(job.scale, lanes)
            results.append((run.out, kernel.row_at(head + h) + at, total))
    store(e, run.accumulate, results)


def padded(value: Expr, lanes: int) -> Expr:
    """`value`, and then zeros up to `lanes`."""
    missing = lanes - lanes_of(value)
    return pick([value, splat(0.0, missing)], range(lanes)) if missing else value


def is_zero(e: Function, row: Array, width: int, isa: Isa) -> Expr:
    """A loss on a few nodes leaves most rows of a gradient zero. Others show it at their start."""

    def bits(at: Expr, lanes: int) -> Expr:
        return tirx.reinterpret(f"uint32x{isa.lanes}", padded(row.load(at, lanes), isa.lanes))

    def none_set(flags: Expr) -> Expr:
        joined = tirx.call_llvm_pure_intrin("uint32", "llvm.vector.reduce.or", flags)
        return (joined << tirx.const(1, "uint32")).equal(tirx.const(0, "uint32"))  # or -0

    flags = e.variable(bits(0, min(width, isa.lanes)))
    zero = e.variable(integer(none_set(flags.value)))
    with e.when(zero.value != 0):
        for at, lanes in e.tiles(width, isa.lanes):
            flags.value = flags.value | bits(at, lanes)
        zero.value = integer(none_set(flags.value))
    return zero.value != 0


def lane_totals(e: Function, vectors: list[Expr]) -> Expr:
    """One lane for each vector, holding its sum. Their length is a power of two."""
    wanted = len(vectors)
    zeros = splat(0.0, lanes_of(vectors[0]))
    vectors = vectors + [zeros] * ((1 << (wanted - 1).bit_length()) - wanted)
    size = lanes_of(vectors[0])
    while size > 4:  # halves first, as only shuffles within 128 bits are cheap
        size //= 2
        vectors = [
            e.let(pick([v], range(size)) + pick([v], range(size, 2 * size))) for v in vectors
        ]
    while size > 1:
        size //= 2
        pairs = [vectors[i : i + 2] for i in range(0, len(vectors), 2)]
        count = sum(map(lanes_of, pairs[0]))
        vectors = [e.let(pick(p, range(0, count, 2)) + pick(p, range(1, count, 2))) for p in pairs]
    return e.let(pick(vectors, range(wanted)))


def sddmm(kernel: Sddmm, e: Function, job: Job, isa: Isa) -> None:
    lanes = min(isa.lanes, 1 << (kernel.width - 1).bit_length())
    with e.range(job.first, job.last) as row:
        g = job.g + job.g_rows[row] * job.g_stride
        first, end = e.variable(job.indptr[row]), job.indptr[row + 1]
        with e.when(is_zero(e, g, kernel.row_at(kernel.heads - 1) + kernel.width, isa)):
            for at, count in e.spans(first.value * kernel.heads, end * kernel.heads, isa.lanes):
                job.out[at] = splat(0.0, count)
            first.value = end
        with e.range(first.value, end) as edge:
            x = job.x + job.far[edge] * job.x_stride
            if distance := job.decisions["prefetch"]:
                span = min(kernel.x_at(kernel.heads - 1) + kernel.width, 16 * LINE)
                job.x.prefetch(job.far[edge + distance] * job.x_stride, span)
            for head, count in e.tiles(kernel.heads, job.decisions["together"]):
                sums = [e.variable(splat(0.0, lanes)) for _ in range(count)]
                for column, width in e.tiles(kernel.width, job.decisions["unroll"] * lanes):
                    for at, size in pieces(width, lanes):
                        for h, total in enumerate(sums):
                            left = g.load(kernel.row_at(head + h) + column + at, size)
                            term = left * x.load(kernel.x_at(head + h) + column + at, size)
                            total.value += padded(term, lanes)
                dots = lane_totals(e, [total.value for total in sums])
                job.out[edge * kernel.heads + head] = dots * splat(job.scale, count)
