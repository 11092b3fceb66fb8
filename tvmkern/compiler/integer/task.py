"""The integer kernels as tuning tasks."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from numpy.typing import NDArray
from tvm import s_tir, tirx

from tvmkern.compiler import tuned
from tvmkern.compiler.direct import catalogue as direct
from tvmkern.compiler.driver.kernel import Shape
from tvmkern.compiler.integer.catalogue import log_key
from tvmkern.compiler.integer.kernels import Integer
from tvmkern.compiler.integer.scaled import Scaled
from tvmkern.compiler.search.machine import Machine
from tvmkern.compiler.search.task import ScheduledTask, UnfitError
from tvmkern.compiler.tir import assembly
from tvmkern.compiler.trial import Problem, load
from tvmkern.host.cached import cached_property
from tvmkern.host.timing import Repeat
from tvmkern.schedules.conv import rewrites
from tvmkern.schedules.conv.integer import scaled, schedule
from tvmkern.schedules.conv.integer.spec import Tiling, candidates, default
from tvmkern.spec.limits import CI16
from tvmkern.spec.logs import Decisions
from tvmkern.spec.request import Request
from tvmkern.spec.state import Method
from tvmkern.spec.workloads import sparse_delays

_PAIRS, _CHUNKED_PAIRS, _SCALED_PAIRS = 16, 64, 12
_GAIN = 0.5  # of the taps, so that they meet the split and scaled forms' bounds


@dataclass
class IntegerTask(ScheduledTask):
    """The tilings of `kernel`, on a square channel: dense, or for chunks sparse."""

    kernel: Integer
    block: int
    machine: Machine
    family = tuned.FAMILY

    def __post_init__(self) -> None:
        self.spec, self.target, self.isa = self.kernel.spec, self.kernel.target, self.kernel.isa
        self.key = log_key(self.spec, self.kernel.vnni)

    @cached_property
    def _problem(self) -> Problem:
        side, delays = (
            self.spec.rx,
            np.arange(self.spec.length or _PAIRS // self.spec.rx, dtype=np.int32),
        )
        if self.spec.form == "chunked":
            delays = sparse_delays(np.random.default_rng(0), _CHUNKED_PAIRS // side)
        return Problem(self.machine, side, side, delays, self.block, gain=_GAIN)

    def default(self) -> Decisions:
        return default(self.spec, self.target).decisions()

    def space(self) -> list[Decisions]:
        return [each.decisions() for each in candidates(self.spec, self.target)]

    def workload(self, decisions: Decisions) -> tirx.PrimFunc:
        return schedule.workload(self.spec, Tiling(**decisions), self.target)

    def apply(self, sch: s_tir.Schedule, decisions: Decisions) -> None:
        schedule.apply(sch, self.spec, Tiling(**decisions), self.target)

    def machine_code(self, sch: s_tir.Schedule) -> str:
        return assembly.of(rewrites.lower(sch, "kernel", self.target), self.isa)

    def build(self, decisions: Decisions) -> Repeat:
        kernel = replace(self.kernel, tiling=Tiling(**decisions))
        if decisions != self.default() and assembly.spills(kernel.function(), self.isa):
            raise UnfitError("its inner loop spills")
        return self._problem.checked(load(self.machine, [kernel]), Method.DIRECT)

    def features(self, decisions: Decisions) -> list[float]:
        spec, chosen = self.spec, Tiling(**decisions)
        sums = 2 * chosen.rx_block * chosen.vectors
        sizes = spec.rx, spec.length or 0, spec.has_bytes, self.isa.lanes, sums / self.isa.registers
        return [*super().features(decisions), *(math.log2(1 + size) for size in sizes)]


def _shape(tx: int, delays: NDArray) -> Shape:
    return SimpleNamespace(tx=tx, count=len(delays), span=int(delays.max()) + 1)


@dataclass
class ScaledTask(ScheduledTask):
    """The tilings of `kernel`, on the squarest channel that it takes; dense if it is for that."""

    kernel: Scaled
    block: int
    machine: Machine
    logs: Path | None = None  # where its rival's tiling is
    family = tuned.FAMILY

    def __post_init__(self) -> None:
        self.spec, self.isa, self.key = self.kernel.spec, self.kernel.isa, self.kernel.spec.name

    @property
    def _taps(self) -> tuple[int, NDArray]:
        """The transmit antennas, and the delays."""
        pairs = self.spec.pairs or _SCALED_PAIRS
        tx = math.gcd(self.spec.rx, pairs)
        scattered = sparse_delays(np.random.default_rng(0), pairs // tx)
        dense = self.spec.pairs and self.kernel.applies(_shape(tx, np.arange(pairs // tx)))
        return tx, np.arange(pairs // tx) if dense else scattered

    @cached_property
    def _problem(self) -> Problem:
        return Problem(self.machine, self.spec.rx, *self._taps, self.block, gain=_GAIN)

    def rival(self) -> Repeat:
        """The float32 kernel for the same taps."""
        taps = _shape(*self._taps)
        sizes = self.spec.rx, taps.tx, ((taps.count, taps.span),), taps.span - 1
        offered = direct.offer(Request(self.isa, CI16, Method.DIRECT, *sizes, logs=self.logs), [])
        kernel = next(k for each in offered if (k := each.kernel).applies(taps) and not k.blocks)
        return self._problem.checked(load(self.machine, [kernel]), Method.DIRECT)

    def default(self) -> Decisions:
        return scaled.default(self.spec).decisions()

    def space(self) -> list[Decisions]:
        return [each.decisions() for each in scaled.candidates(self.spec, self.isa)]

    def workload(self, decisions: Decisions) -> tirx.PrimFunc:
        return scaled.workload(self.spec, scaled.Tiling(**decisions), self.isa)

    def apply(self, sch: s_tir.Schedule, decisions: Decisions) -> None:
        scaled.apply(sch, self.spec, scaled.Tiling(**decisions), self.isa)

    def machine_code(self, sch: s_tir.Schedule) -> str:
        return assembly.of(rewrites.lower(sch, "kernel", self.isa), self.isa)

    def build(self, decisions: Decisions) -> Repeat:
        kernel = replace(self.kernel, tiling=scaled.Tiling(**decisions))
        if decisions != self.default() and assembly.spills(kernel.function(), self.isa):
            raise UnfitError("its inner loop spills")
        return self._problem.checked(load(self.machine, [kernel]), Method.DIRECT)

    def features(self, decisions: Decisions) -> list[float]:
        sizes = self.spec.rx, self.spec.pairs or 0, decisions["vectors"] * decisions["steps"]
        return [*super().features(decisions), *(math.log2(1 + size) for size in sizes)]
