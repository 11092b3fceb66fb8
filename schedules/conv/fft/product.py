"""The channel itself, once its input is in bins: a complex matrix product for each bin."""

from dataclasses import dataclass

from tvm import s_tir, te, tirx

from tvmkern.schedules.conv.compute import f32
from tvmkern.schedules.conv.fft.butterflies import Expr
from tvmkern.schedules.conv.fft.tensorize import i64


@dataclass(frozen=True)
class Block:
    """A register block: sums for `rx` antennas of `blocks` blocks, two registers each."""

    rx: int
    blocks: int
    tx: int = 0  # the number of inputs if it is compiled in and unrolled, else 0

    @property
    def name(self) -> str:
        """The function's name, less its prefix."""
        return f"product_rx{self.rx}_b{self.blocks}" + f"_tx{self.tx}" * bool(self.tx)


def workload(block: Block, lanes: int) -> tirx.PrimFunc:
    """`(vectors, batches, groups, inputs, h, x, y)`: `y[v, b, r] = sum of h[v, r, t] * x[v, b, t]`.

    Each element is a vector of I and a vector of Q. There are `batches * block.blocks` blocks,
    `groups * block.rx` outputs and `inputs` inputs. `y` does not overlap `x`.
    """
    scalars = [te.var(name, "int64") for name in ("vectors", "batches", "groups", "inputs")]
    vectors, batches, groups, inputs = scalars
    tx, element = i64(block.tx) if block.tx else inputs, (i64(2), i64(lanes))
    rx, blocks = (groups, i64(block.rx)), (batches, i64(block.blocks))
    h = te.placeholder((vectors, *rx, tx, *element), "float32", name="h")
    x = te.placeholder((vectors, *blocks, tx, *element), "float32", name="x")
    t, p = te.reduce_axis((i64(0), tx), "t"), te.reduce_axis((i64(0), i64(2)), "p")
    # From -0.0, LLVM turns the first FMA into a plain product.
    total = te.comm_reducer(lambda a, b: a + b, lambda _: f32(-0.0), name="sum")

    def element_of(v: Expr, batch: Expr, b: Expr, group: Expr, r: Expr, c: Expr, i: Expr) -> Expr:
        sample, tap = x[v, batch, b, t, p, i], h[v, group, r, t, (c + p) % 2, i]
        return total(tirx.Select(c < p, tap * f32(-1), tap) * sample, [t, p])

    y = te.compute((vectors, *blocks, *rx, *element), element_of, name="y")
    return te.create_prim_func([*scalars, h, x, y])


def apply(sch: s_tir.Schedule, block: Block) -> None:
    """Schedule `workload(block, lanes)`."""
    acc = sch.get_sblock("y")
    vector, batch, b, group, r, c, lane, t, p = sch.get_loops(acc)
    sch.reorder(vector, group, batch, t, r, b, p, c, lane)
    store = sch.cache_write(acc, 0, "local")
    sch.reverse_compute_at(store, batch)
    *rest, stored_lane = sch.get_loops(store)[3:]
    for loop in (*rest, r, b, p, c, *([t] if block.tx else [])):
        sch.unroll(loop)
    sch.vectorize(stored_lane)
    sch.vectorize(lane)
    sch.decompose_reduction(acc, t)


def blocks_for(rx_block: int, rx: int | None, tx: int | None) -> tuple[Block, ...]:
    """The register blocks for these antenna counts, best first; None is any count."""
    sizes = [size for size in (4, 2, 1) if size <= rx_block and (rx is None or rx % size == 0)]
    sizes = sizes if rx is None else sizes[:1]
    unrolled = [
        Block(min(n, rx_block) if rx is None else sizes[0], 2, n)
        for n in (1, 2, 4, 8)
        if tx in (n, None)
    ]
    return (*unrolled, *(Block(size, blocks) for size in sizes for blocks in (2, 1)))
