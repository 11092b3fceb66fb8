"""Measure the weights by which `method="auto"` compares kernels."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.optimize import nnls
from tqdm import tqdm

from tvmkern.compiler import costs, peak, toolset, winners
from tvmkern.compiler.driver.kernel import Kernel, families_of
from tvmkern.compiler.families import kernels_for
from tvmkern.compiler.fft.task import beside_general
from tvmkern.compiler.fft.transforms import LEAST_BITS
from tvmkern.compiler.search.machine import Machine
from tvmkern.compiler.tir import emit
from tvmkern.compiler.trial import Problem, Run
from tvmkern.host import settings, timing
from tvmkern.host.timing import Repeat
from tvmkern.spec import logs
from tvmkern.spec.isa import Isa
from tvmkern.spec.limits import CI16
from tvmkern.spec.request import Request
from tvmkern.spec.state import Arithmetic, Method

_BLOCKS = (256, 1024, 4096, 30720)
_FFT_LENGTHS = (8, 32, 146, 1024, 4096)
_DIRECT_LENGTHS = (4, 8, 12, 16)
_DIRECT_COUNTS = (3, 4, 8, 16, 32)
_SECONDS = 0.01  # for each contender
# How strongly a weight is held to its default, against one measurement's relative error.
_PRIOR = 0.02

Work = dict[str, int]
Group = list[tuple[Work, Repeat]]  # contenders that are timed together


def _contender(kernel: Kernel, run: Run, n: int) -> tuple[Work, Repeat]:
    work = kernel.work(run.header, n)
    return {name: emit.number(count) for name, count in work.items()}, run.repeat


def _direct_groups(machine: Machine, kernel: Kernel, side: int) -> Iterator[Group]:
    driver, group = beside_general(machine, kernel), []
    for count, n in itertools.product(_DIRECT_COUNTS, _BLOCKS):
        # Taps too far apart for the cache would say nothing about the crossing.
        run = Problem(machine, side, side, np.arange(count), n).open(driver, Method.DIRECT)
        if run.header.kernel == 0:  # else it does not take these taps
            group.append(_contender(kernel, run, n))
    yield group


def _fft_groups(machine: Machine, kernel: Kernel, side: int) -> Iterator[Group]:
    driver = beside_general(machine, kernel)
    for length, n in itertools.product(_FFT_LENGTHS, _BLOCKS):
        problem = Problem(machine, side, side, np.arange(length), n)
        usual = problem.open(driver, Method.FFT).header.bits
        sizes = range(max(usual - 2, LEAST_BITS), usual + 3)
        runs = {bits: problem.open(driver, Method.FFT, fft_pinned=bits) for bits in sizes}
        yield [_contender(kernel, run, n) for bits, run in runs.items() if run.header.bits == bits]


def fit(
    measured: Sequence[tuple[Work, float]], defaults: Mapping[str, float]
) -> tuple[dict[str, float], list[float]]:
    """The weights that give the least relative error, and each measurement's error with them.

    None is negative, and one that the measurements say nothing about keeps its default.
    """
    names, usual = zip(*defaults.items(), strict=True)
    rows = np.array([[work.get(name, 0) / cost for name in names] for work, cost in measured])
    prior = _PRIOR * np.diag(1 / np.maximum(usual, 0.5))
    targets = np.concatenate([np.ones(len(rows)), prior @ usual])
    weights = nnls(np.vstack([rows, prior]), targets, maxiter=100 * len(names))[0]
    return dict(zip(names, weights.tolist(), strict=True)), (rows @ weights - 1).tolist()


def calibrate(
    machine: Machine,
    isa: Isa,
    sides: Sequence[int],
    root: Path | None,
    command: str,
    progress: bool = False,
) -> Path:
    """Time both paths on square channels, fit the weights, and log them. Returns the log."""
    loop = machine.load(peak.module(isa))
    yardstick, flops = (
        machine.repeater(loop, "peak", lambda count: (count, 0.5, 1.0)),
        peak.flops(isa),
    )
    measured, defaults = [], dict[str, float]()
    expected = tuple((length, length) for length in _DIRECT_LENGTHS)
    for side in tqdm(sides, f"costs {isa.name}", unit="shape", disable=None if progress else True):
        request = Request(isa, CI16, Method.FFT, side, side, expected, 0, logs=root)
        request = replace(request, arithmetic=Arithmetic.AUTO, vnni=machine.has_vnni(isa))
        kernels = [choice.kernel for choice in kernels_for(request) if not choice.kernel.planar]
        for family in families_of(kernels):
            defaults |= family.weights
        for group in itertools.chain.from_iterable(
            (_fft_groups if each.family.blockwise else _direct_groups)(machine, each, side)
            for each in kernels
        ):
            contenders = dict(enumerate([*(repeat for _, repeat in group), yardstick]))
            *times, at_peak = timing.best_times(contenders, _SECONDS * len(group)).values()
            unit = at_peak / flops * 4 * isa.lanes
            measured += [(work, each / unit) for (work, _), each in zip(group, times, strict=True)]
    weights, errors = fit(measured, defaults)
    path = logs.folder_of(root or settings.user_logs(), costs.FAMILY, isa, machine.cpu)
    winner = {
        "decisions": costs.stored(weights),
        "antennas": list(sides),
        "measurements": len(errors),
        "median_error": round(float(np.median(np.abs(errors))), 4),
    }
    origin = {"block": None, "command": command, "versions": toolset.versions()}
    with winners.locked(path):
        logs.write(path / f"{costs.KEY}.json", [{**origin, "winner": winner, "trials": []}])
    return path / f"{costs.KEY}.json"
