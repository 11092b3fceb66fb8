"""The FFT path as a tuning task: checked and timed through the whole streaming driver."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import tvm
from numpy.typing import NDArray
from scipy.signal import fftconvolve
from tvm import s_tir, tirx

from tvmkern.conv import costs, fft_plan, trial, workloads
from tvmkern.conv.stream import compile_module
from tvmkern.core.isa import Isa
from tvmkern.core.logs import Decisions
from tvmkern.core.machine import Machine
from tvmkern.core.task import Task
from tvmkern.core.timing import Elapsed, Repeat
from tvmkern.schedules.conv import tiling as direct_tiling
from tvmkern.schedules.conv.direct_kernel import direct_kernel
from tvmkern.schedules.conv.fft import product, tiling
from tvmkern.schedules.conv.fft.kernel import Fft
from tvmkern.schedules.conv.fft.tiling import FftTiling
from tvmkern.schedules.conv.kernel import Kernel
from tvmkern.schedules.conv.spec import CI16, Spec
from tvmkern.schedules.conv.state import SLOTS, Method

_LENGTHS = (16, 64, 331)


def load(machine: Machine, kernel: Kernel) -> tvm.runtime.Module:
    """A driver for one int16 kernel, on the machine."""
    general = Spec(CI16, 1, planar=True)
    fallback = direct_kernel(general, direct_tiling.default(general, kernel.isa, 4), kernel.isa)
    return machine.load(compile_module([kernel, fallback]))


class Problem:
    """Taps at distinct delays, and a block of int16 samples, on a machine."""

    def __init__(self, machine: Machine, rx: int, tx: int, delays: NDArray, block: int) -> None:
        rng = np.random.default_rng(0)
        self.shape = SimpleNamespace(rx=rx, tx=tx, count=len(delays), span=int(delays.max()) + 1)
        self._machine, self.block = machine, block
        self._host = workloads.taps(rng, rx, tx, len(delays)), workloads.signal(rng, tx, block)
        self._taps, self._x = map(machine.copy, self._host)
        self._host_delays, self._delays = delays, machine.copy(delays.astype(np.int32))
        self._y = machine.copy(np.zeros((rx, block, 2), np.int16))

    @functools.cached_property
    def _exact(self) -> NDArray:
        taps, x = self._host
        dense = np.zeros((*taps.shape[:2], self.shape.span), np.complex128)
        dense[..., self._host_delays] = taps
        return fftconvolve((x @ [1, 1j])[None], dense, axes=2).sum(axis=1)[:, : self.block]

    def open(self, module: tvm.runtime.Module, method: Method, bits: int = 0) -> "Run":
        """A stream, whose transforms have `2**bits` points unless that is 0."""
        shape, machine = self.shape, self._machine
        layout = (shape.rx, shape.tx, shape.count, shape.span - 1, int(method), 0)
        state = trial.workspace(machine, module, layout, fft_pinned=bits)
        taps = (self._taps.address, self._delays.address, shape.count)
        module["set_taps"](state.address, *taps)

        def arguments(count: int) -> tuple[int, ...]:
            """Through `self`, so that the samples live as long as the calls do."""
            pitch = self.block * CI16.bytes
            return state.address, count, self.block, self._x.address, pitch, self._y.address, pitch

        repeat = machine.timed(module, "process", arguments)
        self._y.clear()
        repeat(1)
        fields = dict(zip(SLOTS, state.read()[: len(SLOTS)].tolist(), strict=True))
        return Run(repeat, SimpleNamespace(**fields))

    def check(self) -> None:
        """Raise unless the stream that was opened last gave the reference's first block."""
        trial.require_match(self._y.read(), self._exact)


@dataclass(frozen=True)
class Run:
    """Streaming calls, and the header after the first."""

    repeat: Repeat
    header: SimpleNamespace


def _in_turn(repeats: Sequence[Repeat]) -> Repeat:
    def repeat(count: int) -> object:
        spent = [each(count) for each in repeats]
        return Elapsed(sum(spent)) if isinstance(spent[0], Elapsed) else None  # type: ignore[arg-type]

    return repeat


@dataclass
class FftTask(Task):
    """The FFT path for `antennas` a side, on a short, a middling and a long channel.

    Its record is the product's schedule. The other decisions shape the passes and their loops.
    """

    antennas: int
    isa: Isa
    block: int
    machine: Machine
    family = costs.FAMILY

    def __post_init__(self) -> None:
        self.key, self.setting = fft_plan.key_of(self.antennas), f"block {self.block}"

    @functools.cached_property
    def _problems(self) -> list[Problem]:
        n = self.antennas
        return [Problem(self.machine, n, n, np.arange(k), self.block) for k in _LENGTHS]

    def default(self) -> Decisions:
        return tiling.default(self.isa).decisions()

    def space(self) -> list[Decisions]:
        usual = tiling.default(self.isa).rx_block
        return [
            each.decisions()
            for each in tiling.space(self.isa)
            if each.rx_block == usual or each.rx_block <= self.antennas > 1
        ]

    def _block(self, decisions: Decisions) -> product.Block:
        return product.blocks_for(decisions["rx_block"], self.antennas, self.antennas)[0]

    def workload(self, decisions: Decisions) -> tirx.PrimFunc:
        return product.workload(self._block(decisions), self.isa.lanes)

    def apply(self, sch: s_tir.Schedule, decisions: Decisions) -> None:
        product.apply(sch, self._block(decisions))

    def build(self, decisions: Decisions) -> Repeat:
        chosen, n = FftTiling(**decisions), self.antennas
        blocks = product.blocks_for(chosen.rx_block, n, n)
        kernel = Fft(CI16, False, blocks, chosen, costs.DEFAULT, self.isa)
        module, repeats = load(self.machine, kernel), []
        for problem in self._problems:
            repeats.append(problem.open(module, Method.FFT).repeat)
            problem.check()
        return _in_turn(repeats)

    def features(self, decisions: Decisions) -> list[float]:
        return [*super().features(decisions), self.antennas, self.isa.lanes]
