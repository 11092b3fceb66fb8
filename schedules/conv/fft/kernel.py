"""The FFT path as the driver sees it: one kernel, whose transform is chosen for each block."""

import functools
from dataclasses import dataclass
from types import SimpleNamespace

from tvm import tirx

from tvmkern.core.emit import Expr, Function, quotient
from tvmkern.core.isa import Isa
from tvmkern.schedules.conv.compute import f32
from tvmkern.schedules.conv.fft import overlap_save, sizing, transforms
from tvmkern.schedules.conv.fft.model import Costs
from tvmkern.schedules.conv.fft.product import Block
from tvmkern.schedules.conv.fft.tiling import FftTiling
from tvmkern.schedules.conv.kernel import Kernel, Shape
from tvmkern.schedules.conv.spec import Sample
from tvmkern.schedules.conv.state import State

_setup, _prepare, _run = (
    functools.lru_cache(maxsize=64)(make)
    for make in (transforms.setup, transforms.prepare, overlap_save.run)
)


@dataclass(frozen=True)
class Fft(Kernel):
    """Overlap-save for any antennas, and taps within `sizing.MAX_SPAN` samples of each other.

    The FFT kernels of one instruction set in one module share functions, so they must differ in
    `input` and `unrounded` only. The packed region holds the twiddles, then the taps' bins.
    """

    input: Sample
    unrounded: bool
    blocks: tuple[Block, ...]
    tiling: FftTiling
    costs: Costs
    isa: Isa
    exact = False

    @property
    def name(self) -> str:
        return f"fft_{self.input.name}_cf32{'_planar' * self.unrounded}_{self.isa.name}"

    @property
    def sample(self) -> Sample:
        return self.input

    @property
    def planar(self) -> bool:
        return self.unrounded

    def _running(self) -> list[tirx.PrimFunc]:
        return _run(self.input, self.unrounded, self.blocks, self.tiling, self.isa)

    def functions(self) -> list[tirx.PrimFunc]:
        sizer = sizing.sizer(self.tiling, self.costs, self.isa)
        tables = [*_setup(self.tiling, self.isa), *_prepare(self.tiling, self.isa)]
        return [sizer, *tables, *self._running()]

    def fits(self, shape: Shape) -> Expr:
        return True

    def largest(self, f: Function, s: State) -> Shape:
        s.fft_points = points = sizing.emit_points(f, s)
        return SimpleNamespace(rx=s.rx, tx=s.tx, fft_points=points)

    def halo(self, shape: Shape) -> Expr:
        return shape.fft_parts * shape.fft_overlap if isinstance(shape, State) else shape.fft_points

    def granule(self, shape: Shape) -> Expr:
        if isinstance(shape, State):
            return transforms.power(shape.fft_bits) - shape.fft_overlap
        return shape.fft_points

    def piece(self, shape: Shape) -> Expr:
        """One batch."""
        if isinstance(shape, State):
            widest = tirx.max(shape.rx, shape.tx * shape.fft_parts)
            return overlap_save.batch(self.tiling, shape.fft_bits, widest) * self.granule(shape)
        widest = tirx.max(shape.rx, shape.tx)
        blocks = tirx.max(quotient(self.tiling.least_rows, widest), 2)
        return tirx.max(quotient(self.tiling.batch_kb * 128, widest), shape.fft_points * blocks)

    def packed_floats(self, shape: Shape) -> Expr:
        return shape.fft_points * (transforms.TWIDDLE_BYTES // 2 + shape.rx * shape.tx * 2)

    def scratch_floats(self, shape: Shape) -> Expr:
        sizes = shape.fft_points, shape.rx, shape.tx
        return quotient(overlap_save.scratch_bytes(self.tiling, *sizes, self.isa), 4)

    def emit_cost(self, f: Function, s: State, n: Expr, rival: Expr) -> Expr:
        """Emit the choice of a transform for blocks of `n` samples; returns its cost."""
        f.call(sizing.sizer(self.tiling, self.costs, self.isa), s.address, n, rival)
        return s.fft_cost

    def _arguments(self, s: State) -> tuple[Expr, ...]:
        return s.fft_bits, s.packed_fft, s.fft_overlap, s.fft_parts

    def _bins(self, s: State) -> Expr:
        return s.packed_fft + s.fft_points * (2 * transforms.TWIDDLE_BYTES)

    def emit_prepare(self, f: Function, s: State) -> None:
        with f.when((s.fft_tables & transforms.power(s.fft_bits)) == 0):
            f.call(_setup(self.tiling, self.isa)[-1], s.fft_bits, s.packed_fft)
            s.fft_tables |= transforms.power(s.fft_bits)
        taps = s.rx * s.tx, s.count, s.taps, s.delays, s.fft_lag, f32(1 / self.input.scale)
        prepare = _prepare(self.tiling, self.isa)[-1]
        f.call(prepare, *self._arguments(s), *taps, s.scratch, self._bins(s))

    def emit_run(self, f: Function, s: State, n: Expr, x: Expr, y: Expr) -> None:
        shape = s.rx, s.tx, self._bins(s), s.scratch
        f.call(self._running()[-1], *self._arguments(s), *shape, n, x, y)
