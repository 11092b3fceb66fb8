"""Emitted loops that call the passes: for the twiddles, for the taps, and for a run of blocks.

Arguments are int64. A transform has `2**bits` points, and consecutive ones share `overlap` input
samples. A channel longer than that is cut into `parts` of `overlap` taps, which the product treats
as further transmit antennas.
"""

import functools
from collections.abc import Callable, Sequence

from tvm import s_tir, tirx

from tvmkern.core import build
from tvmkern.core.emit import Expr, Function, integer, quotient, select
from tvmkern.core.isa import Isa
from tvmkern.schedules.conv.fft import passes, product, tensorize, twiddles
from tvmkern.schedules.conv.fft.tiling import FftTiling
from tvmkern.schedules.conv.spec import CF32, Sample

LEAST_BITS, MOST_BITS = 6, 15
# For each point. A size's tables start at their own length, so all smaller sizes' fit before them.
TWIDDLE_BYTES = 24


def power(bits: Expr) -> Expr:
    """`2**bits`."""
    return integer(1) << integer(bits)


def _log2(value: Expr) -> Expr:
    """Rounded down, for a value of 1 or more."""
    return 63 - tirx.call_llvm_pure_intrin("int64", "llvm.ctlz", value, tirx.const(False, "bool"))


@functools.cache
def _pass(
    make: Callable[..., tensorize.Pass], *options: object, isa: Isa, fused: int = 0
) -> tirx.PrimFunc:
    step = make(*options, isa)
    sch = s_tir.Schedule(tensorize.workload(step))
    tensorize.apply(sch, step, isa, bool(fused))
    return tensorize.lower(sch, f"fft_{step.name}_{isa.name}", isa)


@functools.cache
def _product(block: product.Block, isa: Isa) -> tirx.PrimFunc:
    sch = s_tir.Schedule(product.workload(block, isa.lanes))
    product.apply(sch, block)
    return build.plain_function(sch.mod["main"], f"fft_{block.name}_{isa.name}", isa)


@functools.cache
def _table(isa: Isa) -> tirx.PrimFunc:
    return build.plain_function(twiddles.table(isa.lanes), f"fft_table_{isa.name}", isa)


class _Transform(Function):
    """A function about transforms of `2**bits` points, whose twiddles are in `tables`."""

    def __init__(self, name: str, params: str, tiling: FftTiling, isa: Isa) -> None:
        super().__init__(f"fft_{name}_{isa.name}", "bits", "tables", *params.split())
        self.tiling, self.isa, self.callees = tiling, isa, {}
        self.bits, tables = self.params[:2]
        self.lane_bits, self.pair = isa.lanes.bit_length() - 1, isa.lanes * 8  # bytes
        self.size, self.vectors = power(self.bits), power(self.bits - self.lane_bits)
        self.levels = self.let(quotient(self.bits - 4, tiling.radix_bits))
        self.first_bits = self.let(self.bits - 2 - self.levels * tiling.radix_bits)
        self.tables = self.let(tables + self.size * TWIDDLE_BYTES)
        self.leaf_table = self.tables + self.size * 16

    def call(self, callee: tirx.PrimFunc, *args: Expr) -> None:
        self.callees[str(callee.attrs["global_symbol"])] = callee
        super().call(callee, *args)

    def functions(self) -> list[tirx.PrimFunc]:
        """What it calls, and last itself."""
        return [*self.callees.values(), self.finish(self.isa)]

    def group_bits(self, height: Expr) -> Expr:
        """log2 of the vectors in a group of the middle pass that is `height` above the lowest."""
        return (height + 1) * self.tiling.radix_bits

    def middle_table(self, height: Expr) -> Expr:
        """Its twiddles. A table starts at its own length, which leaves room for those above."""
        return self.tables + (self.size * 8 >> height * self.tiling.radix_bits)

    def outer(
        self, make: Callable[..., tensorize.Pass], sample: Sample | None, *args: Expr
    ) -> None:
        """Call the first or the last pass; `args` are its own, less `vectors`."""
        for radix in self.tiling.first_radices:
            with self.when(power(self.first_bits) == radix):
                vectors = self.vectors >> self.first_bits
                self.call(_pass(make, sample, radix, isa=self.isa), args[0], vectors, *args[1:])

    def middle(self, inverse: bool, data: Expr, rows: Expr, start: Expr, count: Expr) -> None:
        """The middle passes of each group that starts among `count` vectors, or that ends there."""
        function = _pass(
            passes.middle, self.tiling.radix, inverse, isa=self.isa, fused=self.tiling.fused
        )
        with self.loop(self.levels) as level:
            height = self.let(level if inverse else self.levels - 1 - level)
            bits = self.let(self.group_bits(height))
            with self.when((start + count * inverse) & (power(bits) - 1) == 0):
                group = self.let(start >> bits)
                w = self.middle_table(height) + group * (self.tiling.radix * self.pair)
                at = self.let(data + (group << bits) * rows * self.pair)
                vectors = rows << (bits - self.tiling.radix_bits)
                self.call(function, tirx.max(count >> bits, 1), vectors, w, at, at)

    def leaf(self, inverse: bool, x: Expr, y: Expr, rows: Expr, start: Expr, count: Expr) -> None:
        """The leaf pass of the `count` vectors at `x`, which are a transform's from `start` on."""
        w = self.leaf_table + start * self.pair
        self.call(
            _pass(passes.leaf, inverse, isa=self.isa, fused=self.tiling.fused),
            count >> 2,
            rows,
            w,
            x,
            y,
        )


def setup(tiling: FftTiling, isa: Isa) -> list[tirx.PrimFunc]:
    """`(bits, tables)`, last in the list: compute one size's twiddles."""
    f = _Transform("setup", "", tiling, isa)
    f.call(_table(isa), f.vectors >> 2, 4, f.levels * tiling.radix_bits, 1, f.leaf_table)
    with f.loop(f.levels) as height:
        count, depth = (
            f.vectors >> f.group_bits(height),
            (f.levels - 1 - height) * tiling.radix_bits,
        )
        f.call(_table(isa), count, tiling.radix, depth, 0, f.middle_table(height))
    return f.functions()


def prepare(tiling: FftTiling, isa: Isa) -> list[tirx.PrimFunc]:
    """Last in the list: turn taps into bins, `[vector][rx][tx][part]`, times `gain / size`.

    `(bits, tables, overlap, parts, links, count, taps, delays, lag, gain, scratch, bins)`. Delays
    count from `lag`. Each part is turned back by `overlap`, which moves a block's useful outputs
    to its start.
    """
    params = "overlap parts links count taps delays lag gain:float32 scratch bins"
    f = _Transform("prepare", params, tiling, isa)
    overlap, parts, links, count, taps, delays, lag, gain, scratch, bins = f.params[2:]
    given, delay, spread = (
        f.array(taps, "float32"),
        f.array(delays, "int32"),
        f.array(scratch, "float32"),
    )
    rows, scale = f.let(links * parts), f.let(gain / f.size.astype("float32"))
    with f.loop(links) as link:
        f.clear(scratch, parts * f.size * 8)
        with f.loop(count) as k:
            part, left = f.variable(0), f.variable(integer(delay[k]) - lag)
            with f.when(parts > 1):
                part.value = tirx.min(quotient(left.value, overlap), parts - 1)
            at = f.let(
                part.value * f.size + ((left.value - (part.value + 1) * overlap) & (f.size - 1))
            )
            for c in (0, 1):
                spread[at * 2 + c] += given[(link * count + k) * 2 + c] * scale
        f.outer(passes.first, CF32, parts, f.size, rows, scratch, bins + link * parts * f.pair)
    step = f.let(_chunk(f, rows))
    with f.loop(quotient(f.vectors, step)) as chunk:
        start = f.let(chunk * step)
        f.middle(False, bins, rows, start, step)
        at = f.let(bins + start * rows * f.pair)
        f.leaf(False, at, at, rows, start, step)
    return f.functions()


def _chunk(f: _Transform, rows: Expr) -> Expr:
    """Vectors of each row in a chunk: a power of two, and whole tiles of the leaf pass."""
    fitting = quotient(f.tiling.chunk_kb * 1024 // f.pair, rows)
    return tirx.min(power(_log2(tirx.max(fitting, 4))), f.vectors)


def batch(tiling: FftTiling, bits: Expr, rows: Expr) -> Expr:
    """How many blocks are transformed together, when each has `rows` rows; an even number."""
    fitting = quotient(integer(tiling.batch_kb * 128) >> integer(bits), rows)
    return tirx.max(tirx.max(fitting, quotient(tiling.least_rows, rows)) & -2, 2)


def scratch_bytes(tiling: FftTiling, points: Expr, rx: Expr, tx: Expr, isa: Isa) -> Expr:
    """Room for `run`, and for `prepare`, when `parts * size` is at most `points`."""
    rows = tirx.max(
        tiling.batch_kb * 1024, tirx.max(tirx.max(rx, tx) * 2, tiling.least_rows) * points * 8
    )
    most_rows = tirx.max(tiling.batch_kb * 128 >> LEAST_BITS, rx * 2 + tiling.least_rows)
    sums = tirx.max(most_rows * 4 * isa.lanes * 8, tiling.chunk_kb * 1024)
    return points * 8 + rows + sums


def _filter(blocks: Sequence[product.Block], tiling: FftTiling, isa: Isa) -> list[tirx.PrimFunc]:
    """`(bits, tables, count, rx, inputs, bins, x, y, spare)`: from first pass to last, depth first.

    `x` and `y` end together or start together, so no chunk of `y` reaches one of `x` still unread.
    """
    f = _Transform("filter", "count rx inputs bins x y spare", tiling, isa)
    count, rx, inputs, bins, x, y, spare = f.params[2:]
    rows_in, rows_out = f.let(count * inputs), f.let(count * rx)
    single = f.let(rx * inputs == 1)  # then the product works in place, and leaves more room
    step = f.let(_chunk(f, select(single, (count + 1) >> 1, tirx.max(rows_in, rows_out))))
    chosen = f.variable(-1)
    for index, block in reversed(list(enumerate(blocks))):
        fits = ((rx & (block.rx - 1)) == 0) & ((count & (block.blocks - 1)) == 0)
        with f.when(fits & (inputs == block.tx) if block.tx else fits):
            chosen.value = index
    with f.loop(quotient(f.vectors, step)) as chunk:
        start = f.let(chunk * step)
        source = f.let(x + start * rows_in * f.pair)
        f.middle(False, x, rows_in, start, step)
        f.leaf(False, source, source, rows_in, start, step)
        sums = f.let(select(single, source, spare))
        h = f.let(bins + start * rx * inputs * f.pair)
        for index, block in enumerate(blocks):
            with f.when(chosen.value == index):
                sizes = quotient(count, block.blocks), quotient(rx, block.rx), inputs
                f.call(_product(block, isa), quotient(step, block.vectors), *sizes, h, source, sums)
        f.leaf(True, sums, y + start * rows_out * f.pair, rows_out, start, step)
        f.middle(True, y, rows_out, start, step)
    return f.functions()


def run(
    sample: Sample, planar: bool, blocks: Sequence[product.Block], tiling: FftTiling, isa: Isa
) -> list[tirx.PrimFunc]:
    """Last in the list: `n` samples, a multiple of `size - overlap`, by the `Kernel` contract.

    `(bits, tables, overlap, parts, rx, tx, bins, scratch, n, x, y)`. The first of `blocks` that
    fits does the product.
    """
    name = f"run_{sample.name}" + "_planar" * planar
    f = _Transform(name, "overlap parts rx tx bins scratch n x y", tiling, isa)
    overlap, parts, rx, tx, bins, scratch, n, x, y = f.params[2:]
    *shared, inner = _filter(blocks, tiling, isa)
    sources, targets = f.array(x), f.array(y)
    planes, width = (2, 4) if planar else (1, sample.bytes)
    hop, inputs = f.let(f.size - overlap), f.let(tx * parts)
    widest = f.let(tirx.max(rx, inputs))
    most, total = f.let(batch(tiling, f.bits, widest)), f.let(quotient(n, hop))
    # A block is written whole, waste and all. Those that would pass the end go to a spare row.
    inside = f.let(quotient(tirx.max(n - overlap, 0), hop))
    spare, rows = scratch, f.let(scratch + f.size * 8)
    done = f.variable(0)
    with f.loop_while(done.value < total):
        left = f.let(total - done.value)
        count = f.let(tirx.min(select(left > 1, left & -2, 1), most))
        staged = f.let(rows + (widest - inputs) * count * f.size * 8)
        with f.loop(tx) as t, f.loop(parts) as part:
            source = sources[t] + (done.value * hop - (part + 1) * overlap) * sample.bytes
            to = staged + (t * parts + part) * count * f.pair
            f.outer(passes.first, sample, count, hop, count * inputs, source, to)
        sums = rows + widest * count * f.size * 8
        f.call(inner, f.bits, f.params[1], count, rx, inputs, bins, staged, rows, sums)

        whole = f.let(tirx.min(tirx.max(inside - done.value, 0), count))
        with f.loop(rx) as r, f.loop(count - whole + 1) as turn:
            block = f.let(select(turn == 0, 0, whole + turn - 1))
            ends = [
                f.let(targets[r * planes + c] + (done.value + block) * hop * width)
                for c in range(planes)
            ]
            number, to = select(turn == 0, whole, 1), select(turn == 0, ends[0], spare)
            gap = select(turn == 0, (ends[-1] - ends[0]) >> 2, f.size)
            source = rows + (r * count + block) * f.pair
            with f.when(number > 0):
                f.outer(
                    passes.last,
                    None if planar else sample,
                    number,
                    hop,
                    count * rx,
                    gap,
                    source,
                    to,
                )
            with f.when(turn > 0):
                for c, end in enumerate(ends):
                    f.copy(end, spare + c * f.size * 4, hop * width)
        done.value += count
    return [*shared, *f.functions()]
