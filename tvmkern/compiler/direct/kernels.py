"""The direct kernels as the driver sees them."""

import contextlib
import functools
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, ClassVar

from tvm import s_tir, tirx

from tvmkern.compiler.direct.packing import packer
from tvmkern.compiler.driver.kernel import SMALL_TAP, Kernel, Shape
from tvmkern.compiler.driver.state import Family, State
from tvmkern.compiler.pairs import NEAR_SPAN, in_parts, in_ring, listing
from tvmkern.compiler.tir.emit import Expr, Function, ceiling, f32, quotient, round_up
from tvmkern.schedules.conv import rewrites
from tvmkern.schedules.conv.direct import schedule
from tvmkern.schedules.conv.direct.spec import RX_BLOCKS, Spec, Tiling
from tvmkern.spec.isa import Isa
from tvmkern.spec.limits import CI16
from tvmkern.spec.state import Method

# Round figures from AVX2 on Zen 3.
_WEIGHTS = {f"{form}_rx{rx}": 0.54 for form in ("dense", "sparse", "gathered") for rx in RX_BLOCKS}
_WEIGHTS |= {"dense_vector": 2, "dense_antenna": 110, "gathered_vector": 3, "gathered_antenna": 110}
_WEIGHTS |= {"sparse_vector": 4, "sparse_antenna": 40, "sparse_pair": 4}
DIRECT = Family("direct", Method.DIRECT, blockwise=False, weights=_WEIGHTS)
_SHORT_SPAN = 64


def dense_serves(length: int, count: Expr, span: Expr) -> Expr:
    """Whether a dense kernel suits these taps: they fill at least three quarters of it."""
    return (span <= length) & (span * 4 >= 3 * length) & (count * 4 >= 3 * length)


def gathered_limits(spec: Spec) -> tuple[int, int]:
    """The most (tap, tx) pairs and the longest span at which the caller's samples beat the ring.

    Measured with AVX2. Past 48, the taps of four antennas no longer fit in L1 beside the samples.
    The halo is copied for each block, so the kernels that gain least take a short one.
    """
    if spec.sample is not CI16:
        return 40, _SHORT_SPAN
    most = {1: 4, 2: 16}.get(spec.rx, 48)
    return (min(most, 16), _SHORT_SPAN) if spec.planar else (most, NEAR_SPAN)


def gathered_serves(spec: Spec, pairs: Expr, span: Expr) -> Expr:
    """Whether a gathered kernel suits these taps."""
    most, longest = gathered_limits(spec)
    return (pairs <= most) & (span <= longest)


@dataclass(frozen=True)
class Direct(Kernel):
    """A multiply-accumulate for every tap."""

    spec: Spec
    tiling: Tiling
    isa: Isa
    blocks: range | None = None
    family = DIRECT
    form: ClassVar[str]

    def __post_init__(self) -> None:
        spec, tiling = self.spec, self.tiling
        # Dense ones come first, then width by width. A width ends with its general kernel, so a
        # shape never falls through to a narrower one, which its `Channel` would not hold.
        vars(self).update(
            sample=spec.sample, planar=spec.planar, rank=0 if spec.dense else 5 - spec.rx
        )
        reads_first = bool(tiling.staged) or tiling.rx_block == spec.rx
        vars(self).update(in_place=spec.length == 1 and reads_first)
        vars(self).update(takes_noise=spec.sample is not CI16 and not self.reads_ring)
        vars(self).update(planes=tiling.planes if self.reads_ring else 2)

    @property
    def name(self) -> str:
        blocks = f"_from{self.blocks.start}" if self.blocks else ""
        return f"{self.spec.name}_m{self.tiling.products}{blocks}_{self.isa.name}"

    @property
    def _copies(self) -> int:
        return schedule.copies(self.spec, self.tiling, self.isa)

    @functools.lru_cache(maxsize=512)  # noqa: B019 (equal kernels share the result)
    def function(self) -> tirx.PrimFunc:
        """The scheduled tensor expression, lowered."""
        sch = s_tir.Schedule(schedule.workload(self.spec, self.tiling, self.isa))
        schedule.apply(sch, self.spec, self.tiling, self.isa)
        return rewrites.lower(sch, self.name, self.isa)

    def serves(self, f: Function, s: State) -> Expr:
        return self.tiling.products == 4 or s.largest_tap <= f32(SMALL_TAP)

    def work(self, shape: Shape, n: Expr) -> dict[str, Expr]:
        vectors = quotient(round_up(n, self.granule(shape)), self.isa.lanes)
        pairs = shape.tx * (self.spec.length or shape.count)
        # A block of antennas shares its loads, so its size decides how busy the multipliers are.
        form = "dense" if self.tiling.interleaved else self.form  # it converts nothing at a tap
        return {
            f"{form}_rx{min(self.spec.rx, 4)}": vectors * shape.rx * pairs * self.tiling.products,
            f"{form}_vector": vectors * (shape.rx + shape.tx),
            f"{form}_antenna": shape.rx + shape.tx,
        }

    def granule(self, shape: Shape) -> int:
        return schedule.granule(self.spec, self.tiling, self.isa)

    def packed_floats(self, shape: Shape) -> Expr:
        return shape.rx * shape.tx * (self.spec.length or shape.count) * 4 * self._copies

    def fits(self, shape: Shape) -> Expr:
        return tirx.truncmod(shape.rx, self.spec.rx) == 0

    def scratch_floats(self, shape: Shape) -> Expr:
        return shape.tx * shape.count * 2

    def emit_prepare(self, f: Function, s: State) -> None:
        gain = s.tap_scale * f32(1 / self.sample.scale)
        layout = (self.tiling.products, self.spec.rx, self.spec.length or 0, self._copies)
        f.call(packer(self.isa), s.address, s.packed, *layout, gain)

    def _parts(self, f: Function, s: State, n: Expr, y: Expr, cut: bool) -> Any:
        """`in_parts`, or the whole as one part. Sums come in pieces that are short already."""
        whole = contextlib.nullcontext((0, n, y))
        return in_parts(f, s, n, y, self.granule(s), self.sample.bytes) if cut else whole


@dataclass(frozen=True)
class Dense(Direct):
    """One shape and length, reading the caller's samples."""

    form = "dense"

    def fits(self, shape: Shape) -> Expr:
        return (shape.rx == self.spec.rx) & (shape.tx == self.spec.tx)

    def applies(self, shape: Shape) -> Expr:
        return dense_serves(self.spec.length or 0, shape.count, shape.span)

    def halo(self, shape: Shape) -> int:
        return schedule.halo(self.spec, self.tiling, self.isa)

    def scratch_floats(self, shape: Shape) -> int:
        return schedule.scratch_floats(self.spec, self.tiling, self.isa)

    def emit_run(self, f: Function, s: State, n: Expr, x: Expr, y: Expr) -> None:
        tiled = self.tiling.staged or self.tiling.interleaved
        rereads = not tiled and self.tiling.rx_block < self.spec.rx
        given, starts = f.array(x), f.local(self.spec.tx or 0)
        with self._parts(f, s, n, y, rereads) as (skipped, count, outputs):
            for t in range(self.spec.tx or 0):
                starts[t] = given[t] + (skipped - self.halo(s) * self.sample.bytes)
            tiles = quotient(count, schedule.loop_samples(self.spec, self.tiling, self.isa))
            f.call(self.function(), tiles, s.packed, starts.address, outputs, s.scratch)


@dataclass(frozen=True)
class Sparse(Direct):
    """Any transmit antennas, taps and delays, for blocks of receive antennas."""

    form, reads_ring = "sparse", True

    def work(self, shape: Shape, n: Expr) -> dict[str, Expr]:
        pieces = ceiling(n, self.piece(shape))
        return {**super().work(shape, n), "sparse_pair": shape.tx * shape.count * pieces}

    def halo(self, shape: Shape) -> int:
        return 0

    def piece(self, shape: Shape) -> Expr:
        return tirx.max(quotient(self.tiling.steps, shape.tx), 2) * self.granule(shape)

    def emit_run(self, f: Function, s: State, n: Expr, x: Expr, y: Expr) -> None:
        tx, sources = s.tx, f.array(s.scratch)
        with listing(f, s) as (pair, antenna, delay):
            sources[pair] = in_ring(s, antenna, delay)

        rows = self.spec.rx * (2 if self.planar else 1)
        given, ahead, t = f.array(x), f.local(rows), f.variable(0)
        pairs, tiles = f.let(s.count * tx), f.let(quotient(n, self.granule(s)))
        with f.loop(quotient(s.rx, self.spec.rx)) as group:
            for row in range(rows if self.tiling.prefetch else 0):
                ahead[row] = given[t.value] + s.piece * self.sample.bytes
                t.value = tirx.Select(t.value + 1 < tx, t.value + 1, t.value + 1 - tx)
            h = s.packed + group * pairs * (self.spec.rx * self.tiling.products * 4)
            outputs = y + group * rows * 8
            f.call(
                self.function(), tiles, pairs, s.ring_pitch, h, s.scratch, outputs, ahead.address
            )


@dataclass(frozen=True)
class Gathered(Direct):
    """A few taps at any nearby delays, for blocks of receive antennas, on the caller's samples."""

    form = "gathered"

    def applies(self, shape: Shape) -> Expr:
        return gathered_serves(self.spec, shape.count * shape.tx, shape.span)

    def largest(self, f: Function, s: State) -> Shape:
        most, longest = gathered_limits(self.spec)
        count, span = tirx.min(s.max_taps, quotient(most, s.tx)), tirx.min(s.max_delay + 1, longest)
        return SimpleNamespace(rx=s.rx, tx=s.tx, count=count, span=span)

    def halo(self, shape: Shape) -> Expr:
        return shape.span - 1

    def emit_run(self, f: Function, s: State, n: Expr, x: Expr, y: Expr) -> None:
        pairs, given, sources = f.let(s.count * s.tx), f.array(x), f.array(s.scratch)
        block_bytes = pairs * (self.spec.rx * self.tiling.products * self._copies * 4)
        table_bytes = self.spec.rx * (16 if self.planar else 8)
        with self._parts(f, s, n, y, not self.planar) as (skipped, count, outputs):
            with listing(f, s) as (pair, t, delay):
                sources[pair] = given[t] + skipped - delay * self.sample.bytes
            tiles = f.let(quotient(count, self.granule(s)))
            with f.loop(quotient(s.rx, self.spec.rx)) as block:
                h, rows = s.packed + block * block_bytes, outputs + block * table_bytes
                f.call(self.function(), tiles, pairs, h, s.scratch, rows)


def direct_kernel(spec: Spec, tiling: Tiling, isa: Isa) -> Direct:
    """The kernel for a spec."""
    return (Dense if spec.dense else Gathered if spec.gathered else Sparse)(spec, tiling, isa)
