"""Products with dense and sparse matrices, and those that give their weights' gradients.

In a CSR, row r has the edges `indptr[r]` to `indptr[r + 1]`, and edge e reads row `far[e]` of `x`.
Arrays over edges must be readable for `LOOKAHEAD` entries past their end.

Any of them may skip a row of zeros, which then gives zeros even if the other factor is not finite.
"""

import itertools
from dataclasses import dataclass
from typing import Any, Literal

from tvmkern.spec.gnn.calls import KernelSpec
from tvmkern.spec.isa import LINE, Isa
from tvmkern.spec.logs import Decisions

_DISTANCES = (0, 4, 8, 16, 32)
# With "each", x and the result both have a slice for each head. With "spread" the heads share one
# slice of x, and with "merge" they add into one slice of the result. These two are transposes.
Mode = Literal["each", "spread", "merge"]


def pieces(width: int, lanes: int) -> list[tuple[int, int]]:
    """`width` values as (offset, lanes) of whole vectors and a narrower last one."""
    return [(at, min(lanes, width - at)) for at in range(0, width, lanes)]


def _vectors(n: int, isa: Isa) -> int:
    return -(-n // isa.lanes)


def rows_that_fit(vectors: int, isa: Isa) -> int:
    # Beside the accumulators: a row of vectors, a broadcast, and without FMA a product.
    return (isa.registers - vectors - (1 if isa.fma else 2)) // vectors


def _best_tile(choices: dict[str, tuple[int, ...]], height: int, n: int, isa: Isa) -> Decisions:
    """The rows and vectors that cover `height` by `n` in the fewest cycles.

    A step of a tile takes its multiply-adds or its loads at two a cycle, or the 4 cycles of one
    multiply-add. With 16 registers that leads to 6 x 2 (+ 2 + 1 = 15) or 4 x 3 (+ 3 + 1 = 16).
    """

    def cycles(tile: tuple[int, int]) -> float:
        rows, vectors = pieces(height, tile[0]), pieces(_vectors(n, isa), tile[1])
        return sum(max(r * v, r + v, 8) + (r + v) / 8 for _, r in rows for _, v in vectors)

    tiles = itertools.product(choices["rows"], choices["vectors"])
    rows, vectors = min(((r, v) for r, v in tiles if r <= rows_that_fit(v, isa)), key=cycles)
    return {"rows": rows, "vectors": vectors}


@dataclass(frozen=True)
class _Dense(KernelSpec):
    k: int
    n: int


class Gemm(_Dense):
    """`c[c_rows[m], :n] (+)= a[a_rows[m], :k] @ b` for m from first to last.

    `b` is packed in panels of `panel()` columns, each `[k][panel]`, the last one padded. `c_rows`
    has no repeats, and `c` overlaps no input. Any alignment.
    """

    kind = "gemm"
    operands = (
        "f32* a, i32* a_rows, int a_stride, f32* b, f32* c, i32* c_rows, int c_stride, "
        "int accumulate"
    )

    def choices(self, isa: Isa) -> dict[str, tuple[int, ...]]:
        vectors = tuple(v for v in (1, 2, 3, 4) if v <= _vectors(self.n, isa))
        return {"rows": (4, 5, 6, 8), "vectors": vectors, "unroll": (1, 2, 4), "prefetch": (0, 1)}

    def default(self, isa: Isa) -> dict[str, int]:
        return {**_best_tile(self.choices(isa), 120, self.n, isa), "unroll": 4, "prefetch": 1}

    def panel(self, isa: Isa, decisions: Decisions) -> int:
        """The width of a panel of `b`."""
        return decisions["vectors"] * isa.lanes


class Outer(_Dense):
    """`out[part, :k, :n] += sum over m of outer(a[a_rows[m], :k], b[b_rows[m], :n])`.

    Each part of a launch has a matrix of its own, so the sum does not depend on which thread ran
    what. Rows are summed a block at a time, which also keeps the rounding error small.
    """

    kind = "outer"
    operands = (
        "f32* a, i32* a_rows, int a_stride, f32* b, i32* b_rows, int b_stride, f32* out, "
        "int part_stride"
    )

    def choices(self, isa: Isa) -> dict[str, tuple[int, ...]]:
        vectors = tuple(v for v in (1, 2, 3, 4, 6) if v <= _vectors(self.n, isa))
        rows = tuple(sorted({min(r, self.k) for r in (2, 4, 6, 8)}))
        return {"rows": rows, "vectors": vectors, "block": (16, 32, 64, 128), "prefetch": (0, 1)}

    def default(self, isa: Isa) -> dict[str, int]:
        return {**_best_tile(self.choices(isa), self.k, self.n, isa), "block": 32, "prefetch": 1}


class SkippingGemm(_Dense):
    """As `Gemm`, with `b` in one panel. It reads all of `a`, and multiplies what is not +0.

    So it is right for any features; an infinite weight times a zero gives 0, not NaN.
    """

    kind = "skipping_gemm"
    operands = Gemm.operands

    def panel(self, isa: Isa, decisions: Decisions) -> int:
        """The width of a row of `b`."""
        return -(-self.n // isa.lanes) * isa.lanes


class SkippingOuter(_Dense):
    """As `Outer`, skipping the zeros of `a`."""

    kind = "skipping_outer"
    operands = Outer.operands


@dataclass(frozen=True)
class Sparse(KernelSpec):
    """`x_at` and `row_at` tell where a head's slice starts, in `x` and in the other matrix."""

    heads: int
    width: int  # of one head's slice
    mode: Mode

    def x_at(self, head: Any) -> Any:
        return 0 if self.mode == "spread" else head * self.width

    def row_at(self, head: Any) -> Any:
        return 0 if self.mode == "merge" else head * self.width

    def _distance(self) -> int:
        # About 64 lines in flight cover the latency of memory.
        lines = -(-(self.x_at(self.heads - 1) + self.width) // LINE)
        return max(4, min(32, 1 << (64 // min(lines, 64)).bit_length() - 1))


class Spmm(Sparse):
    """`out[out_rows[r], h] (+)= scale * sum over e in row r of w[w_rows[e], h] * x[far[e], h]`.

    Edges are summed in order, in registers: no message is stored. A `w_stride` of 0 gives every
    edge the same weights. `out_rows` has no repeats. Any alignment.
    """

    kind = "spmm"
    operands = (
        "i32* indptr, i32* far, f32* x, int x_stride, f32* w, i32* w_rows, int w_stride, "
        "f32* out, i32* out_rows, int out_stride, int accumulate, f32 scale"
    )

    def choices(self, isa: Isa) -> dict[str, tuple[int, ...]]:
        sums = tuple(n for n in (2, 4, 8, 12, 16, 24) if n <= isa.registers - 4)
        return {"sums": sums, "prefetch": _DISTANCES, "prefetch_weights": (0, 1)}

    def default(self, isa: Isa) -> dict[str, int]:
        return {"sums": isa.registers // 2, "prefetch": self._distance(), "prefetch_weights": 1}


class Sddmm(Sparse):
    """`out[e, h] = scale * dot(g[g_rows[r], h], x[far[e], h])` for each edge e of row r.

    `g` has the layout of the result of the `Spmm` with the same mode. Any alignment.
    """

    kind = "sddmm"
    operands = (
        "i32* indptr, i32* far, f32* x, int x_stride, f32* g, i32* g_rows, int g_stride, "
        "f32* out, f32 scale"
    )

    def choices(self, isa: Isa) -> dict[str, tuple[int, ...]]:
        together = tuple(n for n in (1, 2, 4, 8) if n <= self.heads)
        return {"together": together, "unroll": (4, 8, 16), "prefetch": _DISTANCES}

    def default(self, isa: Isa) -> dict[str, int]:
        together = min(4, 1 << self.heads.bit_length() - 1)
        return {"together": together, "unroll": 8, "prefetch": self._distance()}


Tunable = Gemm | Outer | Spmm | Sddmm
