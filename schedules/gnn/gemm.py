"""Grouped GEMM over gathered rows, and the product that gives its weights' gradient."""

from dataclasses import dataclass

from tvm import tirx

from tvmkern.core.isa import Isa
from tvmkern.schedules.gnn.emit import LINE, Array, Emitter, Expr, i64, pick, pieces, splat
from tvmkern.schedules.gnn.kernel import Decisions, Job, Kernel

# Beyond this many values the hardware's own prefetcher has found the row.
_PREFETCHED = 8 * LINE


def _vectors(n: int, isa: Isa) -> int:
    return -(-n // isa.lanes)


def _rows_that_fit(vectors: int, isa: Isa) -> int:
    # Beside the accumulators: a row of vectors, a broadcast, and without FMA a product.
    return (isa.registers - vectors - (1 if isa.fma else 2)) // vectors


@dataclass(frozen=True)
class Gemm(Kernel):
    """`c[c_rows[m], :n] (+)= a[a_rows[m], :k] @ b` for m from first to last.

    `b` is packed in panels of `panel()` columns, each `[k][panel]`, the last one padded. `c_rows`
    has no repeats, and `c` overlaps no input. Any alignment.
    """

    kind = "gemm"
    operands = (
        "f32* a, i32* a_rows, int a_stride, f32* b, f32* c, i32* c_rows, int c_stride, "
        "int accumulate"
    )
    k: int
    n: int

    def choices(self, isa: Isa) -> dict[str, tuple[int, ...]]:
        vectors = tuple(v for v in (1, 2, 3, 4) if v <= _vectors(self.n, isa))
        return {"rows": (4, 5, 6, 8), "vectors": vectors, "unroll": (1, 2, 4), "prefetch": (0, 1)}

    def default(self, isa: Isa) -> dict[str, int]:
        # 6 rows * 2 vectors + 2 + 1 = 15 of 16 registers; 6 * 4 + 4 + 1 = 29 of 32.
        vectors = min(isa.registers // 8, _vectors(self.n, isa))
        return {"rows": 8 if vectors == 1 else 6, "vectors": vectors, "unroll": 4, "prefetch": 1}

    def panel(self, isa: Isa, decisions: Decisions) -> int:
        """The width of a panel of `b`."""
        return decisions["vectors"] * isa.lanes

    def emit(self, e: Emitter, job: Job, isa: Isa, decisions: Decisions) -> None:
        rows = min(decisions["rows"], _rows_that_fit(decisions["vectors"], isa))
        panel = self.panel(isa, decisions)
        with e.loop(job.first, job.last, rows) as m:
            # The last tile repeats its last row: all of c is read before any is written.
            at = [e.let(tirx.min(m + r, job.last - 1)) for r in range(rows)]
            a = [job.a + job.a_rows[i] * job.a_stride for i in at]
            c = [job.c + job.c_rows[i] * job.c_stride for i in at]
            if decisions["prefetch"]:
                for r in range(rows):
                    ahead = job.a_rows[tirx.min(m + rows + r, job.last - 1)]
                    job.a.prefetch(ahead * job.a_stride, min(self.k, _PREFETCHED))
            for column, width in e.tiles(self.n, panel):
                if decisions["prefetch"]:
                    for row in c:
                        row.prefetch(column, width)
                b = job.b + column * self.k
                self._tile(e, job, a, b, [row + column for row in c], width, isa, decisions)

    def _tile(
        self,
        e: Emitter,
        job: Job,
        a: list[Array],
        b: Array,
        c: list[Array],
        width: int,
        isa: Isa,
        decisions: Decisions,
    ) -> None:
        parts, panel = pieces(width, isa.lanes), self.panel(isa, decisions)
        sums = [[e.register(splat(0.0, isa.lanes)) for _ in parts] for _ in a]
        for start, count in e.tiles(self.k, decisions["unroll"]):
            for step in range(count):
                weights = [b.load((start + step) * panel + at, isa.lanes) for at, _ in parts]
                for row, row_sums in zip(a, sums, strict=True):
                    value = e.let(splat(row[start + step], isa.lanes))
                    for weight, total in zip(weights, row_sums, strict=True):
                        total.add(value * weight)
        results = [
            (row, at, lanes, e.register(pick([total.get()], range(lanes))))
            for row, row_sums in zip(c, sums, strict=True)
            for (at, lanes), total in zip(parts, row_sums, strict=True)
        ]
        with e.when(job.accumulate != 0):
            for row, at, lanes, total in results:
                total.add(row.load(at, lanes))
        for row, at, _, total in results:
            row[at] = total.get()


@dataclass(frozen=True)
class Outer(Kernel):
    """`out[part, :k, :n] += sum over m of outer(a[a_rows[m], :k], b[b_rows[m], :n])`.

    Each part of a launch has a matrix of its own, so the sum does not depend on which thread ran
    what. Rows are summed a block at a time, which also keeps the rounding error small.
    """

    kind = "outer"
    operands = (
        "f32* a, i32* a_rows, int a_stride, f32* b, i32* b_rows, int b_stride, f32* out, "
        "int part_stride"
    )
    k: int
    n: int

    def choices(self, isa: Isa) -> dict[str, tuple[int, ...]]:
        vectors = tuple(v for v in (1, 2, 3, 4, 6) if v <= _vectors(self.n, isa))
        rows = tuple(sorted({min(r, self.k) for r in (2, 4, 6, 8)}))
        return {"rows": rows, "vectors": vectors, "block": (16, 32, 64, 128), "prefetch": (0, 1)}

    def default(self, isa: Isa) -> dict[str, int]:
        vectors = min(4 if self.k <= 2 else isa.registers // 8, _vectors(self.n, isa))
        rows = min(8 if vectors == 1 else 6, self.k)
        return {"rows": rows, "vectors": vectors, "block": 32, "prefetch": 1}

    def emit(self, e: Emitter, job: Job, isa: Isa, decisions: Decisions) -> None:
        rows = min(decisions["rows"], _rows_that_fit(decisions["vectors"], isa))
        panel, block = decisions["vectors"] * isa.lanes, decisions["block"]
        share = -(-block // (-(-self.k // rows) * -(-self.n // panel)))
        out, offsets = job.out + job.part * job.part_stride, e.local(2 * block, "int64")
        with e.loop(job.first, job.last, block) as start:
            count = e.let(tirx.min(job.last - start, i64(block)))
            with e.loop(0, count) as m:
                offsets[2 * m] = job.a_rows[start + m] * job.a_stride
                offsets[2 * m + 1] = job.b_rows[start + m] * job.b_stride
            ahead, end = e.register(start + block), e.let(tirx.min(start + 2 * block, job.last))
            for column, width in e.tiles(self.n, panel):
                for row, height in e.tiles(self.k, rows):
                    if decisions["prefetch"]:  # each tile asks for its share of the next block
                        with e.loop(ahead.get(), tirx.min(ahead.get() + share, end)) as m:
                            job.a.prefetch(job.a_rows[m] * job.a_stride, min(self.k, 32 * LINE))
                            job.b.prefetch(job.b_rows[m] * job.b_stride, min(self.n, 32 * LINE))
                        ahead.add(i64(share))
                    tile = (job.a + row, job.b + column, out + (row * self.n + column))
                    self._tile(e, *tile, offsets, count, height, pieces(width, isa.lanes))

    def _tile(
        self,
        e: Emitter,
        a: Array,
        b: Array,
        out: Array,
        offsets: Array,
        count: Expr,
        height: int,
        parts: list[tuple[int, int]],
    ) -> None:
        sums = [[e.register(splat(0.0, lanes)) for _, lanes in parts] for _ in range(height)]
        with e.loop(0, count) as m:
            a_row, b_row = a + offsets[2 * m], b + offsets[2 * m + 1]
            values = [b_row.load(at, lanes) for at, lanes in parts]
            for row, row_sums in enumerate(sums):
                factor = a_row[row]
                for (_, lanes), value, total in zip(parts, values, row_sums, strict=True):
                    total.add(splat(factor, lanes) * value)
        for row, row_sums in enumerate(sums):
            for (at, lanes), total in zip(parts, row_sums, strict=True):
                out[row * self.n + at] = out.load(row * self.n + at, lanes) + total.get()
