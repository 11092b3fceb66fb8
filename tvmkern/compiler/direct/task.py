"""A direct kernel as a tuning task."""

import math
from dataclasses import dataclass

import numpy as np
from tvm import s_tir, tirx

from tvmkern.compiler import tuned
from tvmkern.compiler.direct.kernels import direct_kernel, gathered_limits
from tvmkern.compiler.search.machine import Machine
from tvmkern.compiler.search.task import ScheduledTask, UnfitError
from tvmkern.compiler.tir import assembly
from tvmkern.compiler.trial import Problem, load
from tvmkern.host.cached import cached_property
from tvmkern.host.timing import Repeat
from tvmkern.schedules.conv import rewrites
from tvmkern.schedules.conv.direct import schedule, tiling
from tvmkern.schedules.conv.direct.spec import Spec, Tiling
from tvmkern.spec import workloads
from tvmkern.spec.isa import Isa
from tvmkern.spec.logs import Decisions
from tvmkern.spec.state import Method

_SPARSE_TAPS, _GATHERED_TAPS = 16, 4


@dataclass
class DirectTask(ScheduledTask):
    """A dense cell, or a sparse kernel on a square channel with delays within 1,024 samples."""

    spec: Spec
    isa: Isa
    block: int
    machine: Machine
    family = tuned.FAMILY

    def __post_init__(self) -> None:
        self.key = self.spec.name

    @cached_property
    def _problem(self) -> Problem:
        spec, count = self.spec, _GATHERED_TAPS if self.spec.gathered else _SPARSE_TAPS
        scattered = workloads.sparse_delays(np.random.default_rng(0), count)
        if spec.gathered:
            scattered = scattered * (gathered_limits(spec)[1] - 1) // scattered.max()
        delays = np.arange(spec.length) if spec.length else scattered
        return Problem(self.machine, spec.rx, spec.tx or spec.rx, delays, self.block, spec.sample)

    def default(self) -> Decisions:
        return tiling.default(self.spec, self.isa).decisions()

    def space(self) -> list[Decisions]:
        return [each.decisions() for each in tiling.candidates(self.spec, self.isa)]

    def workload(self, decisions: Decisions) -> tirx.PrimFunc:
        return schedule.workload(self.spec, Tiling(**decisions), self.isa)

    def apply(self, sch: s_tir.Schedule, decisions: Decisions) -> None:
        schedule.apply(sch, self.spec, Tiling(**decisions), self.isa)

    def machine_code(self, sch: s_tir.Schedule) -> str:
        return assembly.of(rewrites.lower(sch, "kernel", self.isa), self.isa)

    def build(self, decisions: Decisions) -> Repeat:
        kernel = direct_kernel(self.spec, Tiling(**decisions), self.isa)
        if decisions != self.default() and assembly.spills(kernel.function(), self.isa):
            raise UnfitError("its inner loop spills")
        return self._problem.checked(load(self.machine, [kernel]), Method.DIRECT)

    def features(self, decisions: Decisions) -> list[float]:
        spec, chosen = self.spec, Tiling(**decisions)
        sums = tiling.live_sums(chosen)
        sizes = (
            spec.rx,
            spec.length or 0,
            (spec.tx or 0) * (spec.length or 0),
            self.isa.lanes,
            spec.sample.bytes,
            sums / self.isa.registers,
            chosen.vectors / sums + 1 / chosen.vectors,  # loads for each FMA
            schedule.granule(spec, chosen, self.isa),
            schedule.scratch_floats(spec, chosen, self.isa),
        )
        return [*super().features(decisions), *(math.log2(1 + size) for size in sizes)]
