"""Which kernels a channel carries, and the plan that tells its user which one runs."""

from dataclasses import dataclass
from pathlib import Path

from tvmkern.spec.isa import Isa
from tvmkern.spec.limits import Sample
from tvmkern.spec.state import Arithmetic, Method

DEFAULT_RULE = "default rule"


@dataclass(frozen=True)
class Request:
    """What a channel, or a part of an exported library, needs kernels for."""

    isa: Isa
    sample: Sample
    method: Method
    rx: int | None  # outputs of the convolution; None, as for `tx`, is any count
    tx: int | None
    # (taps, largest delay + 1) that it expects; None is any. Other taps still work.
    tap_shapes: tuple[tuple[int, int], ...] | None
    max_delay: int
    planar_only: bool = False  # it has noise or moving taps, and needs only the kernels for those
    logs: Path | None = None  # the user's tuning logs, if not the usual folder
    tuned: bool = True  # False takes the default rule, whatever logs there are
    arithmetic: Arithmetic | None = Arithmetic.FLOAT  # None is any
    vnni: bool | None = False  # whether the CPU has it; None leaves that to the `has_vnni` field
    steps: bool = False  # whether its taps always move, perhaps in steps; see driver/motion.py


@dataclass(frozen=True)
class ProgramRequest:
    """What a stream needs a driver for."""

    isa: Isa
    kernels: Request | None  # None for a stream that has met no samples, and only keeps its state
    effects: bool = False  # noise, a frequency offset and moving taps
    source: str | None = None  # the kind that makes its taps


@dataclass(frozen=True)
class Plan:
    """How a channel runs its taps."""

    isa: str  # "avx512", "avx2" or "generic"
    method: str  # "direct" or "fft"
    kernel: str
    tiling: str
    tuned: bool
    source: str  # "default rule", or which tuning log
    tuned_block: int | None = None  # the block length whose winner in that log runs
    arithmetic: str = "float"  # "float", "scaled", "split" or "fixed"

    def __str__(self) -> str:
        source = self.source + (f", for blocks of {self.tuned_block:,}" if self.tuned_block else "")
        return f"{self.method} on {self.isa}: {self.kernel} ({self.tiling}), from the {source}"
