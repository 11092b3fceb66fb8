"""Grouped GEMM over gathered rows, and the product that gives its weights' gradient."""

from collections.abc import Iterator

from tvm import tirx

from tvmkern.compiler.tir.emit import Array, Expr, Function, integer, pick, quotient, splat
from tvmkern.schedules.gnn.kernel import Job, store
from tvmkern.schedules.gnn.sparse import is_zero
from tvmkern.spec.gnn.products import Gemm, Outer, pieces, rows_that_fit
from tvmkern.spec.isa import LINE, Isa

# Beyond this many values the hardware's own prefetcher has found a row that is read in order.
_PREFETCHED = 16 * LINE
_BURST = 4 * LINE  # more prefetches at once than this wait for each other, and stall the tile

_Cut = tuple[Expr, Expr]  # a start and a size
_Rows = tuple[Array, Array, Expr, int]  # a matrix, an index of its rows, their stride and width


def gemm(kernel: Gemm, e: Function, job: Job, isa: Isa) -> None:
    rows = min(job.decisions["rows"], rows_that_fit(job.decisions["vectors"], isa))
    row = e.variable(job.first)
    with e.loop_while(lambda: row.value < job.last):
        m = row.value
        with e.when(is_zero(e, job.a + job.a_rows[m] * job.a_stride, kernel.k, isa)):
            with e.when(job.accumulate.equal(0)):
                c = job.c + job.c_rows[m] * job.c_stride
                for at, lanes in e.tiles(kernel.n, isa.lanes):
                    c[at] = splat(0.0, lanes)
            row.value = m + 1
        with e.otherwise():
            _gemm_rows(kernel, e, job, isa, (m, rows))
            row.value = m + rows


def _gemm_rows(kernel: Gemm, e: Function, job: Job, isa: Isa, cut: _Cut) -> None:
    panel, lines = kernel.panel(isa, job.decisions), -(-min(kernel.k, _PREFETCHED) // LINE)
    (m, rows), share = cut, -(-lines // -(-kernel.n // panel))
    # The last tile repeats its last row: all of c is read before any is written.
    at = [e.let(tirx.min(m + r, job.last - 1)) for r in range(rows)]
    a = [job.a + job.a_rows[i] * job.a_stride for i in at]
    c = [job.c + job.c_rows[i] * job.c_stride for i in at]
    for column, width in e.tiles(kernel.n, panel):
        if job.decisions["prefetch"]:  # each panel asks for its share of the next tile
            with e.range(m + rows, tirx.min(m + 2 * rows, job.last)) as ahead:
                start = tirx.min(quotient(column, panel) * share, lines - share) * LINE
                job.a.prefetch(job.a_rows[ahead] * job.a_stride + start, share * LINE)
                job.c.prefetch(job.c_rows[ahead] * job.c_stride + column, width)
        _gemm_tile(kernel, e, job, isa, a, c, (column, width))


def _gemm_tile(
    kernel: Gemm, e: Function, job: Job, isa: Isa, a: list[Array], c: list[Array], columns: _Cut
) -> None:
    column, width = columns
    b, c = job.b + column * kernel.k, [row + column for row in c]
    parts, panel = pieces(width, isa.lanes), kernel.panel(isa, job.decisions)
    sums = [[e.variable(splat(0.0, isa.lanes)) for _ in parts] for _ in a]
    for start, count in e.tiles(kernel.k, job.decisions["unroll"]):
        for step in range(count):
            weights = [b.load((start + step) * panel + at, isa.lanes) for at, _ in parts]
            for row, row_sums in zip(a, sums, strict=True):
                value = e.let(splat(row[start + step], isa.lanes))
                for weight, total in zip(weights, row_sums, strict=True):
                    total.value += value * weight
    results = [
        (row, at, e.variable(pick([total.value], range(lanes))))
        for row, row_sums in zip(c, sums, strict=True)
        for (at, lanes), total in zip(parts, row_sums, strict=True)
    ]
    store(e, job.accumulate, results)


def outer(kernel: Outer, e: Function, job: Job, isa: Isa) -> None:
    rows = min(job.decisions["rows"], rows_that_fit(job.decisions["vectors"], isa))
    panel, block = job.decisions["vectors"] * isa.lanes, job.decisions["block"]
    tiles = -(-kernel.k // rows) * -(-kernel.n // panel)
    a, b = (job.a, job.a_rows, job.a_stride, kernel.k), (job.b, job.b_rows, job.b_stride, kernel.n)
    out, offsets = job.out + job.part * job.part_stride, e.local(2 * block, "int64")
    m = e.variable(job.first)
    with e.loop_while(lambda: m.value < job.last):
        found = e.variable(integer(0))
        with e.loop_while(lambda: tirx.all(m.value < job.last, found.value < block)):
            left, right = (e.let(index[m.value] * stride) for _, index, stride, _ in (a, b))
            offsets[2 * found.value], offsets[2 * found.value + 1] = left, right
            zeros = (
                is_zero(e, job.a + left, kernel.k, isa),
                is_zero(e, job.b + right, kernel.n, isa),
            )
            found.value += integer(tirx.Not(tirx.any(*zeros)))
            m.value += integer(1)
        count, turn = found.value, e.variable(integer(0))
        following = m.value, e.let(tirx.min(job.last - m.value, integer(block)))
        with e.when(count > 0):
            for (row, height), (column, width) in _tiles(kernel, e, rows, panel):
                if job.decisions["prefetch"]:
                    for operand in a, b:
                        share = -(-block * -(-operand[-1] // _BURST) // tiles)
                        _prefetch(e, operand, following, turn.value * share, share)
                    turn.value += integer(1)
                tile = [job.a + row, job.b + column, out + (row * kernel.n + column), offsets]
                _outer_tile(kernel.n, e, tile, count, height, pieces(width, isa.lanes))


def _tiles(kernel: Outer, e: Function, rows: int, panel: int) -> Iterator[tuple[_Cut, _Cut]]:
    """The wider operand goes by once, while the narrower one stays in L1."""
    if kernel.k > kernel.n:
        return ((i, j) for i in e.tiles(kernel.k, rows) for j in e.tiles(kernel.n, panel))
    return ((i, j) for j in e.tiles(kernel.n, panel) for i in e.tiles(kernel.k, rows))


def _prefetch(e: Function, operand: _Rows, block: _Cut, first: Expr, count: int) -> None:
    """Ask for `count` of the bursts that make up a block, given as (first row, rows)."""
    matrix, rows, stride, size = operand
    bursts = -(-size // _BURST)
    with e.range(first, tirx.min(first + count, block[1] * bursts)) as burst:
        m = e.let(quotient(burst, bursts))
        at = rows[block[0] + m] * stride + (burst - m * bursts) * _BURST
        matrix.prefetch(at, min(size, _BURST))


def _outer_tile(
    n: int, e: Function, tile: list[Array], count: Expr, height: int, parts: list[tuple[int, int]]
) -> None:
    a, b, out, offsets = tile
    sums = [[e.variable(splat(0.0, lanes)) for _, lanes in parts] for _ in range(height)]
    with e.range(0, count) as m:
        a_row, b_row = a + offsets[2 * m], b + offsets[2 * m + 1]
        values = [b_row.load(at, lanes) for at, lanes in parts]
        for row, row_sums in enumerate(sums):
            factor = a_row[row]
            for (_, lanes), value, total in zip(parts, values, row_sums, strict=True):
                total.value += splat(factor, lanes) * value
    for row, row_sums in enumerate(sums):
        for (at, lanes), total in zip(parts, row_sums, strict=True):
            out[row * n + at] = out.load(row * n + at, lanes) + total.value
