"""What the streaming driver asks of a kernel."""

import abc
from types import SimpleNamespace
from typing import Any, ClassVar

from tvm import tirx

from tvmkern.core.emit import Expr, Function
from tvmkern.core.isa import Isa
from tvmkern.schedules.conv.spec import Sample
from tvmkern.schedules.conv.state import State

# Anything with the TIR expressions `rx`, `tx`, `count` (taps) and `span` (largest delay + 1).
Shape = Any


class Kernel(abc.ABC):
    """One way to convolve. Subclasses are frozen dataclasses, since kernels are cache keys.

    A kernel is called for `n` samples, a multiple of its granule, with tables of row addresses at
    any alignment. It may read `x[t][-halo .. n)`, writes `y[r][0 .. n)`, and keeps nothing between
    calls. History, ragged tails, overlapping buffers and the floating-point mode are the driver's.

    A planar kernel writes float32 sums, I in row `2 r` and Q in row `2 r + 1`, which the driver
    finishes; it may write `halo` values past `n`. Any other is used only when no sum can reach
    2**31.
    """

    isa: Isa
    # True: its bits do not depend on how a stream is cut, so `method="direct"` may use it.
    exact: ClassVar[bool]
    # True: it reads the driver's ring of converted samples, and not `x`.
    streams: ClassVar[bool] = False

    @property
    @abc.abstractmethod
    def name(self) -> str:
        """A C identifier that no other kernel has."""

    @property
    @abc.abstractmethod
    def sample(self) -> Sample:
        """The type of its input."""

    @property
    @abc.abstractmethod
    def planar(self) -> bool:
        """Whether its output is unrounded sums."""

    @property
    def products(self) -> int:
        """3 if it forms I + Q, which loses accuracy under very large taps; else 4."""
        return 4

    @property
    def in_place(self) -> bool:
        """Whether an output row may be an input row."""
        return False

    @abc.abstractmethod
    def functions(self) -> list[tirx.PrimFunc]:
        """Its plain functions. Kernels may share a function, under one name."""

    @abc.abstractmethod
    def fits(self, shape: Shape) -> Expr:
        """Whether it serves these antenna counts."""

    def applies(self, shape: Shape) -> Expr:
        """Whether it serves these taps, given that it fits."""
        return True

    @abc.abstractmethod
    def halo(self, shape: Shape) -> Expr:
        """Samples that it reads before the first."""

    @abc.abstractmethod
    def granule(self, shape: Shape) -> Expr:
        """What `n` must be a multiple of."""

    def piece(self, shape: Shape) -> Expr:
        """The fewest samples worth a call when the driver has to copy, to stay in the cache."""
        return 2048 // (shape.rx + shape.tx)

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
    def emit_prepare(self, f: Function, s: State) -> None:
        """Emit what packs `s.taps` into `s.packed_direct` if it is exact, else `s.packed_fft`."""

    @abc.abstractmethod
    def emit_run(self, f: Function, s: State, n: Expr, x: Expr, y: Expr) -> None:
        """Emit the call."""
