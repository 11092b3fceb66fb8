"""What the streaming driver asks of a kernel."""

import abc
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, ClassVar

from tvm import tirx

from tvmkern.compiler.driver.state import Family, State
from tvmkern.compiler.tir.emit import Expr, Function, f32, integer
from tvmkern.spec.isa import Isa
from tvmkern.spec.limits import Sample

# Anything with the TIR expressions `rx`, `tx`, `count` (taps) and `span` (largest delay + 1).
Shape = Any

# A small part of an output may be a difference of terms up to 2**16 * |tap|, as with three products
# or a transform. For taps up to here, their rounding stays under a quarter of an LSB.
SMALL_TAP = 64.0


@dataclass(frozen=True)
class Costs:
    """Measured weights for kinds of work, in units of the time of two vector FMAs at peak."""

    weights: tuple[tuple[str, float], ...] = ()

    def weigh(self, family: Family, work: Mapping[str, Expr]) -> Expr:
        """The cost of counts of a family's work, as an int64."""
        weights = {**family.weights, **dict(self.weights)}
        terms = (
            integer(count).astype("float32") * f32(weights[name])
            for name, count in work.items()
            if weights[name]
        )
        return sum(terms, f32(0)).astype("int64")


class Kernel(abc.ABC):
    """One way to convolve. Subclasses are frozen dataclasses, since kernels are cache keys.

    A kernel is called for `n` samples, a multiple of its granule, with tables of row addresses at
    any alignment. It may read `x[t][-halo .. n)`, writes `y[r][0 .. n)`, and keeps nothing between
    calls. History, ragged tails, overlapping buffers and the floating-point mode are the driver's.

    A planar kernel writes float32 sums, I in row `2 r` and Q in row `2 r + 1`, which the driver
    finishes; it may write `halo` values past `n`. Any other is used only when no sum can reach
    2**31. Each `s` is the header as its family sees it.
    """

    family: ClassVar[Family]
    isa: Isa
    tiling: Any  # its decisions, which `str` puts in words
    sample: Sample  # the type of its input
    planar: bool  # whether its output is unrounded sums
    takes_noise = False  # whether noise may be added to its finished output, which is complex64
    reads_ring = False  # whether it reads the driver's converted samples, in place of `x`
    planes = 2  # rows that it needs in the ring for each antenna: I, Q and perhaps I + Q
    in_place = False  # whether an output row may be an input row, when there is no halo
    rank = 0  # its place in a list for many shapes, lowest first; equals keep their order
    # The block lengths that it is for, if a later kernel gives the same bits on the others.
    blocks: range | None = None

    @property
    @abc.abstractmethod
    def name(self) -> str:
        """A C identifier that no other kernel has."""

    def fits(self, shape: Shape) -> Expr:
        """Whether it serves these antenna counts."""
        return True

    def applies(self, shape: Shape) -> Expr:
        """Whether it suits this many taps at these delays, given that it fits."""
        return True

    def serves(self, f: Function, s: State) -> Expr:
        """Whether it is accurate for the values of the taps, given that it applies."""
        return True

    def follows_steps(self, f: Function, s: State) -> Expr:
        """Whether it can move the taps itself, a step of `s.hold` samples at a time.

        It is then run with `s.stepped` set, and writes `s.antennas` outputs. See motion.py.
        """
        return False

    def lag(self, s: State) -> Expr:
        """A delay, in whole `elementwise.TILE`s, that the driver is to give its input."""
        return 0

    @abc.abstractmethod
    def halo(self, shape: Shape) -> Expr:
        """Samples that it reads before the first."""

    @abc.abstractmethod
    def granule(self, shape: Shape) -> Expr:
        """What `n` must be a multiple of."""

    def piece(self, shape: Shape) -> Expr:
        """The fewest samples worth a call when the driver has to copy, to stay in the cache."""
        # Noise pays for each call, which outweighs sums that leave L1.
        return tirx.max(2048 // (shape.rx + shape.tx), 512 if self.planar else 1)

    @abc.abstractmethod
    def packed_floats(self, shape: Shape) -> Expr:
        """The size of its packed taps."""

    @abc.abstractmethod
    def scratch_floats(self, shape: Shape) -> Expr:
        """The size of its scratch."""

    def largest(self, f: Function, s: State) -> Shape:
        """The shape for which it needs the most room, within the channel's limits."""
        return SimpleNamespace(rx=s.rx, tx=s.tx, count=s.max_taps, span=s.max_delay + 1)

    @abc.abstractmethod
    def work(self, shape: Shape, n: Expr) -> dict[str, Expr]:
        """Counts of each kind of its family's work in a block of `n` samples."""

    def emit_cost(self, f: Function, s: State, n: Expr, costs: Costs, rival: Expr) -> Expr:
        """Emit what a block of `n` samples costs. Any figure from `rival` up is a loss."""
        return costs.weigh(self.family, self.work(s, n))

    @abc.abstractmethod
    def emit_prepare(self, f: Function, s: State) -> None:
        """Emit what packs `s.taps` into `s.packed`."""

    @abc.abstractmethod
    def emit_run(self, f: Function, s: State, n: Expr, x: Expr, y: Expr) -> None:
        """Emit the call."""


def families_of(kernels: Iterable[Kernel]) -> list[Family]:
    """The families in a list of kernels, each once."""
    return list(dict.fromkeys(kernel.family for kernel in kernels))
