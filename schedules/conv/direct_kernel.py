"""The direct kernels as the driver sees them."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from types import SimpleNamespace

from tvm import s_tir, tirx

from tvmkern.core.emit import Expr, Function, quotient, round_up
from tvmkern.core.isa import Isa
from tvmkern.schedules.conv import direct, taps
from tvmkern.schedules.conv.compute import f32
from tvmkern.schedules.conv.kernel import Kernel, Shape
from tvmkern.schedules.conv.spec import MAX_ANTENNAS, Sample, Spec, Tiling
from tvmkern.schedules.conv.state import State

GATHERED_SPAN = 1025  # its halo is rebuilt for each call, so it must be short
_SHARED_SAMPLES = 2**15  # of all antennas: 128 KB, which waits in L2 for the next block of rx


def dense_serves(length: int, count: Expr, span: Expr) -> Expr:
    """Whether a dense kernel suits these taps: they fill at least three quarters of it."""
    return (span <= length) & (span * 4 >= 3 * length) & (count * 4 >= 3 * length)


def gathered_pairs(block: int) -> int:
    """The most (tap, tx) pairs for which converting at each tap beats converting once.

    Measured with AVX2. Past 48, the taps of four antennas no longer fit in L1 beside the samples.
    """
    return {1: 4, 2: 16}.get(block, 48)


@functools.lru_cache(maxsize=512)
def _lowered(kernel: "Direct") -> tirx.PrimFunc:
    return direct.lower(kernel.schedule(), kernel.name, kernel.spec, kernel.tiling, kernel.isa)


@dataclass(frozen=True)
class Direct(Kernel):
    """A multiply-accumulate for every tap."""

    spec: Spec
    tiling: Tiling
    isa: Isa
    exact = True

    @property
    def name(self) -> str:
        return f"{self.spec.name}_m{self.products}_{self.isa.name}"

    @property
    def sample(self) -> Sample:
        return self.spec.sample

    @property
    def planar(self) -> bool:
        return self.spec.planar

    @property
    def products(self) -> int:
        return self.tiling.products

    @property
    def _copies(self) -> int:
        return direct.copies(self.spec, self.tiling, self.isa)

    def schedule(self) -> s_tir.Schedule:
        """The scheduled tensor expression."""
        sch = s_tir.Schedule(direct.workload(self.spec, self.tiling, self.isa))
        direct.apply(sch, self.spec, self.tiling, self.isa)
        return sch

    def functions(self) -> list[tirx.PrimFunc]:
        return [_lowered(self), taps.packer(self.isa)]

    def granule(self, shape: Shape) -> int:
        return direct.granule(self.spec, self.tiling, self.isa)

    def packed_floats(self, shape: Shape) -> Expr:
        return shape.rx * shape.tx * (self.spec.length or shape.count) * 4 * self._copies

    def emit_prepare(self, f: Function, s: State) -> None:
        gain = s.shrink * f32(1 / self.sample.scale)
        layout = (self.products, self.spec.rx, self.spec.length or 0, self._copies)
        f.call(taps.packer(self.isa), s.address, *layout, gain)

    @contextlib.contextmanager
    def _in_chunks(
        self, f: Function, s: State, n: Expr, y: Expr
    ) -> Iterator[tuple[Expr, Expr, Expr]]:
        """Loop so that each block of rx finds the input in the cache: `(skipped bytes, n, y)`."""
        granule, given, outputs = self.granule(s), f.array(y), f.local(MAX_ANTENNAS)
        size, done = f.let(round_up(quotient(_SHARED_SAMPLES, s.tx), granule)), f.variable(0)
        with f.loop_while(done.value < n):
            skipped = f.let(done.value * self.sample.bytes)
            with f.loop(s.rx) as r:
                outputs[r] = given[r] + skipped
            yield skipped, f.let(tirx.min(size, n - done.value)), outputs.address
            done.value += size


@dataclass(frozen=True)
class Dense(Direct):
    """One shape and length, reading the caller's samples."""

    @property
    def in_place(self) -> bool:
        reads_first = self.tiling.staged or self.tiling.rx_block == self.spec.rx
        return self.spec.length == 1 and bool(reads_first)

    def fits(self, shape: Shape) -> Expr:
        return (shape.rx == self.spec.rx) & (shape.tx == self.spec.tx)

    def applies(self, shape: Shape) -> Expr:
        return dense_serves(self.spec.length or 0, shape.count, shape.span)

    def halo(self, shape: Shape) -> int:
        return direct.halo(self.spec, self.tiling, self.isa)

    def scratch_floats(self, shape: Shape) -> int:
        return direct.scratch_floats(self.spec, self.tiling, self.isa)

    def emit_run(self, f: Function, s: State, n: Expr, x: Expr, y: Expr) -> None:
        rereads = not self.tiling.staged and self.tiling.rx_block < self.spec.rx
        given, starts = f.array(x), f.local(self.spec.tx or 0)
        chunks = self._in_chunks(f, s, n, y) if rereads else contextlib.nullcontext((0, n, y))
        with chunks as (skipped, count, outputs):
            for t in range(self.spec.tx or 0):
                starts[t] = given[t] + (skipped - self.halo(s) * self.sample.bytes)
            tiles = quotient(count, direct.loop_samples(self.spec, self.tiling, self.isa))
            f.call(_lowered(self), tiles, s.packed_direct, starts.address, outputs, s.scratch)


@dataclass(frozen=True)
class Sparse(Direct):
    """Any transmit antennas, taps and delays, for blocks of receive antennas."""

    streams = True

    def fits(self, shape: Shape) -> Expr:
        return tirx.truncmod(shape.rx, self.spec.rx) == 0

    def halo(self, shape: Shape) -> int:
        return 0

    def piece(self, shape: Shape) -> Expr:
        return tirx.max(quotient(self.tiling.steps, shape.tx), 2) * self.granule(shape)

    def scratch_floats(self, shape: Shape) -> Expr:
        return shape.tx * shape.count * 2

    def emit_run(self, f: Function, s: State, n: Expr, x: Expr, y: Expr) -> None:
        tx, antenna_bytes = f.let(s.tx), f.let(s.planes * s.ring_pitch * 4)
        sources, delays = f.array(s.scratch), f.array(s.delays, "int32")
        with f.loop(s.count) as k:
            at = f.let(s.tile_start - delays[k].astype("int64"))
            first = f.let(s.ring + tirx.Select(at < 0, at + s.ring_size, at) * 4)
            with f.loop(tx) as t:
                sources[k * tx + t] = first + t * antenna_bytes

        rows = self.spec.rx * (2 if self.planar else 1)
        given, ahead, t = f.array(x), f.local(rows), f.variable(0)
        pairs, tiles = f.let(s.count * tx), f.let(quotient(n, self.granule(s)))
        with f.loop(quotient(s.rx, self.spec.rx)) as group:
            for row in range(rows if self.tiling.prefetch else 0):
                ahead[row] = given[t.value] + s.piece * self.sample.bytes
                t.value = tirx.Select(t.value + 1 < tx, t.value + 1, t.value + 1 - tx)
            h = s.packed_direct + group * pairs * (self.spec.rx * self.products * 4)
            outputs = y + group * rows * 8
            f.call(_lowered(self), tiles, pairs, s.ring_pitch, h, s.scratch, outputs, ahead.address)


@dataclass(frozen=True)
class Gathered(Direct):
    """A few taps at any nearby delays, for blocks of receive antennas, on the caller's samples."""

    def fits(self, shape: Shape) -> Expr:
        return tirx.truncmod(shape.rx, self.spec.rx) == 0

    def applies(self, shape: Shape) -> Expr:
        few = shape.count * shape.tx <= gathered_pairs(self.spec.rx)
        return few & (shape.span <= GATHERED_SPAN)

    def largest(self, f: Function, s: State) -> Shape:
        count = tirx.min(s.max_taps, quotient(gathered_pairs(self.spec.rx), s.tx))
        span = tirx.min(s.max_delay + 1, GATHERED_SPAN)
        return SimpleNamespace(rx=s.rx, tx=s.tx, count=count, span=span)

    def halo(self, shape: Shape) -> Expr:
        return shape.span - 1

    def scratch_floats(self, shape: Shape) -> Expr:
        return shape.tx * shape.count * 2

    def emit_run(self, f: Function, s: State, n: Expr, x: Expr, y: Expr) -> None:
        tx, pairs, given = f.let(s.tx), f.let(s.count * s.tx), f.array(x)
        sources, delays = f.array(s.scratch), f.array(s.delays, "int32")
        block_bytes = pairs * (self.spec.rx * self.products * self._copies * 4)
        with self._in_chunks(f, s, n, y) as (skipped, count, outputs):
            with f.loop(s.count) as k, f.loop(tx) as t:
                delay = delays[k].astype("int64") * self.sample.bytes
                sources[k * tx + t] = given[t] + skipped - delay
            tiles = f.let(quotient(count, self.granule(s)))
            with f.loop(quotient(s.rx, self.spec.rx)) as block:
                h, rows = s.packed_direct + block * block_bytes, outputs + block * self.spec.rx * 8
                f.call(_lowered(self), tiles, pairs, h, s.scratch, rows)


def direct_kernel(spec: Spec, tiling: Tiling, isa: Isa) -> Direct:
    """The kernel for a spec."""
    return (Dense if spec.dense else Gathered if spec.gathered else Sparse)(spec, tiling, isa)
