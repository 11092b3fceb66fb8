"""Tune the FFT path for a CPU, then measure the costs by which `method="auto"` chooses."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from scipy.optimize import nnls
from tqdm import tqdm

from tvmkern.conv import catalogue, costs, fft_plan, workloads
from tvmkern.conv.fft_trial import FftTask, Problem, load
from tvmkern.conv.plan import Request
from tvmkern.core import emit, logs, peak, settings, timing
from tvmkern.core.isa import Isa
from tvmkern.core.machine import Machine
from tvmkern.core.search import Outcome, search
from tvmkern.core.timing import Repeat
from tvmkern.schedules.conv.direct_kernel import Direct
from tvmkern.schedules.conv.fft import model, transforms
from tvmkern.schedules.conv.fft.kernel import Fft
from tvmkern.schedules.conv.spec import CI16, GRID_ANTENNAS
from tvmkern.schedules.conv.state import Method

_BLOCKS = (256, 1024, 4096, 30720)
_FFT_LENGTHS = (8, 32, 146, 1024, 4096)
_DIRECT_LENGTHS = (4, 8, 16)
_SPARSE_COUNTS = (3, 6, 12, 32)
_SECONDS = 0.01  # for each contender
# How strongly a weight is held to its default, against one measurement's relative error.
_PRIOR = 0.02

Work = dict[str, int]
Group = list[tuple[Work, Repeat]]  # contenders that are timed together


def _numbers(work: dict[str, Any]) -> Work:
    analyzer = tvm.sym.Analyzer()
    return {name: int(analyzer.simplify(emit.integer(count))) for name, count in work.items()}


def _direct_groups(machine: Machine, request: Request) -> Iterator[Group]:
    assert request.rx and request.tx
    expected = tuple((length, length) for length in _DIRECT_LENGTHS)
    direct = replace(request, method=Method.DIRECT, expected=expected)
    for kernel in (choice.kernel for choice in catalogue.kernels_for(direct)):
        assert isinstance(kernel, Direct)
        if kernel.planar:
            continue
        module, length, group = load(machine, kernel), kernel.spec.length, []
        for count, n in itertools.product([length] if length else _SPARSE_COUNTS, _BLOCKS):
            # Taps too far apart for the cache would say nothing about the crossing.
            problem = Problem(machine, request.rx, request.tx, np.arange(count), n)
            run = problem.open(module, Method.DIRECT)
            if run.header.kernel == 0:  # else it does not take these taps
                group.append((_numbers(model.direct_work(kernel, run.header, n)), run.repeat))
        yield group


def _fft_groups(machine: Machine, request: Request) -> Iterator[Group]:
    assert request.rx and request.tx
    kernel = fft_plan.kernels_for(request)[0].kernel
    assert isinstance(kernel, Fft)
    module = load(machine, kernel)
    for length, n in itertools.product(_FFT_LENGTHS, _BLOCKS):
        problem, group = Problem(machine, request.rx, request.tx, np.arange(length), n), []
        usual = problem.open(module, Method.FFT).header.fft_bits
        for bits in range(max(usual - 2, transforms.LEAST_BITS), usual + 3):
            run = problem.open(module, Method.FFT, bits)
            if run.header.fft_bits == bits:
                work = model.fft_work(kernel.tiling, kernel.isa, run.header, n)
                group.append((_numbers(work), run.repeat))
        yield group


def fit(measured: Sequence[tuple[Work, float]]) -> tuple[dict[str, float], list[float]]:
    """The weights that give the least relative error, and each measurement's error with them.

    None is negative, and one that the measurements say nothing about keeps its default.
    """
    names, usual = zip(*costs.DEFAULT.weights, strict=True)
    rows = np.array([[work.get(name, 0) / cost for name in names] for work, cost in measured])
    prior = _PRIOR * np.diag(1 / np.maximum(usual, 0.5))
    targets = np.concatenate([np.ones(len(rows)), prior @ usual])
    weights = nnls(np.vstack([rows, prior]), targets, maxiter=100 * len(names))[0]
    return dict(zip(names, weights.tolist(), strict=True)), (rows @ weights - 1).tolist()


def calibrate(
    machine: Machine, isa: Isa, sides: Sequence[int], root: Path | None, progress: bool = False
) -> Path:
    """Time both paths on square channels, fit the weights, and log them. Returns the log."""
    loop = machine.load(peak.module(isa))
    yardstick, flops = (
        machine.timed(loop, "peak", lambda count: (count, 0.5, 1.0)),
        peak.fma_loop(isa)[1],
    )
    measured = []
    for side in tqdm(sides, f"costs {isa.name}", unit="shape", disable=not progress):
        request = Request(isa, CI16, Method.FFT, side, side, (), 0, logs=root)
        for group in itertools.chain(
            _direct_groups(machine, request), _fft_groups(machine, request)
        ):
            contenders = dict(enumerate([*(repeat for _, repeat in group), yardstick]))
            *times, at_peak = timing.best_times(contenders, _SECONDS * len(group)).values()
            unit = at_peak / flops * 4 * isa.lanes
            measured += [(work, each / unit) for (work, _), each in zip(group, times, strict=True)]
    weights, errors = fit(measured)
    path = logs.folder_of(root or settings.user_logs(), costs.FAMILY, isa, machine.cpu)
    winner = {
        "decisions": costs.stored(weights),
        "antennas": list(sides),
        "measurements": len(errors),
        "median_error": round(float(np.median(np.abs(errors))), 4),
    }
    logs.write(path / f"{costs.KEY}.json", {"kernel": costs.KEY, "winner": winner})
    return path / f"{costs.KEY}.json"


def tune(
    shapes: Sequence[tuple[int, int]] | None,
    isas: Sequence[Isa],
    machine: Machine,
    *,
    block: int = workloads.BLOCK,
    root: Path | None = None,
    progress: bool = False,
    **options: Any,
) -> list[Outcome]:
    """Search the tilings that serve these shapes, as `search` does with `options`.

    With no `shapes`, every tiling is searched and the costs are measured again as well.
    """
    sides = sorted({fft_plan.side_of(*shape) for shape in shapes}) if shapes else GRID_ANTENNAS
    tasks = [FftTask(side, isa, block, machine) for isa in isas for side in sides]
    outcomes = search(tasks, root=root, cpu=machine.cpu, progress=progress, **options)
    for isa in () if shapes else isas:
        calibrate(machine, isa, (1, 2, 3, 4, 8), root, progress)
    return outcomes
