"""A direct kernel as a tuning task: checked and timed through the whole streaming driver."""

import functools
import math
from dataclasses import dataclass

import numpy as np
import tvm
from numpy.typing import NDArray
from tvm import s_tir, tirx

from tvmkern.conv import catalogue, reference, samples, workloads
from tvmkern.conv.stream import compile_module
from tvmkern.core import assembly
from tvmkern.core.isa import Isa
from tvmkern.core.logs import Decisions
from tvmkern.core.machine import Machine, Memory
from tvmkern.core.task import Task, UnfitError, WrongResultError
from tvmkern.core.timing import Repeat
from tvmkern.schedules.conv import direct, tiling
from tvmkern.schedules.conv.direct_kernel import direct_kernel
from tvmkern.schedules.conv.kernel import Kernel
from tvmkern.schedules.conv.spec import Spec, Tiling
from tvmkern.schedules.conv.state import HEADER_BYTES, SLOTS, Method

_SPARSE_TAPS, _GATHERED_TAPS = 16, 4
_CHECKED = 8192  # samples at each end of a block


def workspace(
    machine: Machine, module: tvm.runtime.Module, layout: tuple[int, ...], **fields: int
) -> Memory:
    """A driver's workspace on a machine, laid out, with these header fields set beforehand."""
    header = machine.copy(np.zeros(HEADER_BYTES // 8, np.int64))
    module["layout"](header.address, *layout)
    start = np.zeros(header.read()[SLOTS["bytes"]] // 8, np.int64)
    for name, value in fields.items():
        start[SLOTS[name]] = value
    state = machine.copy(start)
    module["layout"](state.address, *layout)
    return state


def require_match(y: NDArray, exact: NDArray) -> None:
    """Rule a candidate out unless its output is within the tolerance."""
    if (error := reference.error(y, exact)) > 1:
        raise WrongResultError(f"its error is {error:.3g} times what is allowed")


class Problem:
    """One channel and one block on a machine, which every candidate shares."""

    def __init__(self, machine: Machine, spec: Spec, block: int) -> None:
        rng = np.random.default_rng(0)
        rx, tx, count = spec.rx, spec.tx or spec.rx, spec.length or _SPARSE_TAPS
        count = _GATHERED_TAPS if spec.gathered else count
        taps = workloads.taps(rng, rx, tx, count)
        delays = np.arange(count, dtype=np.int32)
        if not spec.dense:
            delays = workloads.sparse_delays(rng, count)
        x = workloads.signal(rng, tx, block, spec.sample)
        self._machine, self._block, self._count = machine, block, count
        self._layout = (rx, tx, count, int(delays.max()), int(Method.DIRECT), 0)
        self._pitch = block * spec.sample.bytes
        self._taps, self._delays, self._x = map(machine.copy, (taps, delays, x))
        self._y = machine.copy(np.zeros(rx * self._pitch + samples.PAGE, np.uint8))
        self._y_form = (rx, *x.shape[1:]), x.dtype
        self._y_offset = samples.clear_of(self._x.address, self._y.address)

        # The ends of the second of two such blocks, which has history.
        twice, reach = np.concatenate([x, x], axis=1), int(delays.max())
        self._exact = {}
        for start in {0, max(0, block - _CHECKED)}:
            first, end = max(0, block + start - reach), block + min(block, start + _CHECKED)
            exact = reference.convolve(twice[:, first:end], taps, delays)
            self._exact[start] = exact[:, block + start - first :]

    def checked(self, kernel: Kernel) -> Repeat:
        """Streaming calls through `kernel`, once they match the reference."""
        machine = self._machine
        module = machine.load(compile_module([kernel]))
        state = workspace(machine, module, self._layout)
        module["set_taps"](state.address, self._taps.address, self._delays.address, self._count)

        def args(repeats: int) -> tuple[int, ...]:
            rows = (self._x.address, self._pitch, self._y.address + self._y_offset, self._pitch)
            return (state.address, repeats, self._block, *rows)

        self._y.clear()
        module["process"](*args(2))
        y: NDArray = np.ndarray(*self._y_form, self._y.read().data, self._y_offset)
        for start, exact in self._exact.items():
            require_match(y[:, start : start + _CHECKED], exact)
        return machine.timed(module, "process", args)


@dataclass
class DirectTask(Task):
    """A dense cell, or a sparse kernel on a square channel with delays within 1,024 samples."""

    spec: Spec
    isa: Isa
    block: int
    machine: Machine
    family = catalogue.FAMILY

    def __post_init__(self) -> None:
        self.key, self.setting = self.spec.name, f"block {self.block}"

    @functools.cached_property
    def _problem(self) -> Problem:
        return Problem(self.machine, self.spec, self.block)

    def default(self) -> Decisions:
        return tiling.default(self.spec, self.isa).decisions()

    def space(self) -> list[Decisions]:
        return [each.decisions() for each in tiling.candidates(self.spec, self.isa)]

    def workload(self, decisions: Decisions) -> tirx.PrimFunc:
        return direct.workload(self.spec, Tiling(**decisions), self.isa)

    def apply(self, sch: s_tir.Schedule, decisions: Decisions) -> None:
        direct.apply(sch, self.spec, Tiling(**decisions), self.isa)

    def build(self, decisions: Decisions) -> Repeat:
        kernel = direct_kernel(self.spec, Tiling(**decisions), self.isa)
        if decisions != self.default() and assembly.spills(kernel.functions()[0], self.isa):
            raise UnfitError("its inner loop spills")
        return self._problem.checked(kernel)

    def features(self, decisions: Decisions) -> list[float]:
        spec, chosen = self.spec, Tiling(**decisions)
        sums = tiling.live_sums(chosen)
        sizes = (
            spec.rx,
            spec.length or 0,
            (spec.tx or 0) * (spec.length or 0),
            self.isa.lanes,
            sums / self.isa.registers,
            chosen.vectors / sums + 1 / chosen.vectors,  # loads for each FMA
            direct.granule(spec, chosen, self.isa),
            direct.scratch_floats(spec, chosen, self.isa),
        )
        return [*super().features(decisions), *(math.log2(1 + size) for size in sizes)]
