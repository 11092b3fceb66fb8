"""Tune the channel kernels for a CPU."""

import itertools
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tvmkern.compiler.direct.kernels import Direct
from tvmkern.compiler.direct.task import DirectTask
from tvmkern.compiler.driver.kernel import Kernel
from tvmkern.compiler.families import kernels_for
from tvmkern.compiler.fft.catalogue import side_of
from tvmkern.compiler.fft.task import FftTask
from tvmkern.compiler.integer.kernels import Integer
from tvmkern.compiler.integer.scaled import Scaled
from tvmkern.compiler.integer.task import IntegerTask, ScaledTask
from tvmkern.compiler.search.machine import Machine, RemoteMachine
from tvmkern.compiler.search.search import Outcome, search
from tvmkern.compiler.tune.calibration import calibrate
from tvmkern.spec import checks, samples, workloads
from tvmkern.spec import isa as isas
from tvmkern.spec.arguments import whole_number
from tvmkern.spec.isa import Isa
from tvmkern.spec.limits import CF32, CI16, GRID_ANTENNAS, GRID_LENGTHS, MAX_TAPS, Sample
from tvmkern.spec.request import Request
from tvmkern.spec.state import Arithmetic, Method

TRIALS = 20
FAMILIES = ("conv", "fft")


_SPLIT_PAIRS = 16  # channels of unit gain meet the split form's bound up to here
Kind = tuple[Sample, Arithmetic]


def _tunable(request: Request) -> list[Kernel]:
    return [choice.kernel for choice in kernels_for(request) if not choice.kernel.planar]


def _usual(request: Request, length: int) -> Kernel:
    """The kernel that runs a dense channel of unit gain."""
    taps = SimpleNamespace(tx=request.tx, count=length, span=length)
    kernels = _tunable(replace(request, tap_shapes=((length, length),)))
    if (request.tx or 0) * length > _SPLIT_PAIRS:
        kernels = [k for k in kernels if not (isinstance(k, Integer) and k.spec.form == "split")]
    return next((each for each in kernels if each.applies(taps)), kernels[-1])


def kernels_to_tune(
    isa: Isa,
    vnni: bool,
    kinds: Sequence[Kind],
    shapes: Sequence[tuple[int, int]] | None = None,
    lengths: Sequence[int] | None = None,
) -> list[Kernel]:
    """One kernel of each kind for each channel; with no `lengths`, all that the shapes may use."""
    found: list[Kernel] = []
    every: Sequence[tuple[Any, Any]] = (
        [(n, n) for n in GRID_ANTENNAS] if lengths else [(None, None)]
    )
    for (sample, arithmetic), (rx, tx) in itertools.product(kinds, shapes or every):
        request = Request(isa, sample, Method.DIRECT, rx, tx, None, 0, tuned=False)
        request = replace(request, arithmetic=arithmetic, vnni=vnni)
        found += [_usual(request, length) for length in lengths] if lengths else _tunable(request)
    return list(dict.fromkeys(found))


def _kinds(dtype: DTypeLike | None, arithmetic: str | None, everything: bool) -> list[Kind]:
    types = (
        [CI16, CF32][: 1 + everything] if dtype is None else [samples.sample_of(np.dtype(dtype))]
    )
    ways = [Arithmetic.AUTO, Arithmetic.FIXED][: 1 + everything]
    ways = ways if arithmetic is None else [checks.arithmetic(arithmetic)]
    if kinds := [
        kind for kind in itertools.product(types, ways) if kind != (CF32, Arithmetic.FIXED)
    ]:
        return kinds
    raise ValueError('arithmetic is "fixed", which is for int16 samples; leave dtype out')


def _isas(names: Iterable[str] | None, machine: Machine) -> list[Isa]:
    if not names:
        return [each for each in machine.isas if each is not isas.GENERIC] or machine.isas
    chosen = [machine.isas[0] if name == "auto" else isas.named(name) for name in names]
    for each in chosen:
        if each not in machine.isas:
            choices = ", ".join(other.name for other in machine.isas)
            raise ValueError(f"isa is {each.name!r}, which {machine.cpu} lacks; it has {choices}")
    return chosen


def tune(
    shapes: Sequence[tuple[int, int]] | None = None,
    lengths: Sequence[int] | None = None,
    isa: str | Sequence[str] | None = None,
    *,
    family: str | None = None,
    block: int = workloads.BLOCK,
    trials: int = TRIALS,
    logs: str | os.PathLike[str] | None = None,
    rpc: str | None = None,
    seed: int = 0,
    progress: bool = False,
    dtype: DTypeLike | None = None,
    arithmetic: str | None = None,
) -> list[Outcome]:
    """Search for the fastest kernels, and log them for channels made afterwards.

    shapes   `(rx, tx)` pairs; by default the grid's
    lengths  tap counts; by default the grid's, and the sparse kernels too
    isa      by default every vector instruction set that the CPU has
    family   "conv" (direct) or "fft"; by default both, or only "conv" if `lengths` are all short
    block    samples in the calls that are timed
    trials   for each kernel, counting those already logged, so an interrupted search resumes
    logs     the folder; by default `TVMKERN_LOGS`, or one in the user's data folder
    rpc      `HOST:PORT` of a TVM RPC server to measure on
    dtype, arithmetic   as a `Channel`'s; by default every kind, or with `lengths` int16 and "auto"
    """
    block = whole_number(block, "block", 1, 2**24)
    trials = whole_number(trials, "trials", 1, 10**6)
    seed = whole_number(seed, "seed", 0, 2**32 - 1)
    if family is not None and family not in FAMILIES:
        raise ValueError(f"family is {family!r}; choose from {', '.join(FAMILIES)}")
    for shape in shapes or ():
        checks.antennas(*shape)
    lengths = [whole_number(length, "a length", 1, MAX_TAPS) for length in lengths or ()]
    kinds = _kinds(dtype, arithmetic, everything=not lengths)
    machine = RemoteMachine(rpc) if rpc else Machine()
    chosen = _isas([isa] if isinstance(isa, str) else isa, machine)

    words = ["tvmkern tune"]
    words += [f"--family {family}"] if family else []
    words += ["--shape " + ",".join(f"{rx}x{tx}" for rx, tx in shapes)] if shapes else []
    words += ["--length " + ",".join(map(str, lengths))] if lengths else []
    words += [f"--dtype {np.dtype(dtype)}"] if dtype is not None else []
    words += [f"--arithmetic {arithmetic}"] if arithmetic else []
    words += ["--isa " + ",".join(each.name for each in chosen)]
    options: dict[str, Any] = {
        "trials": trials,
        "command": " ".join([*words, f"--block {block} --trials {trials} --seed {seed}"]),
        "root": None if logs is None else Path(logs),
        "seed": seed,
        "progress": progress,
    }
    outcomes = []
    if family != "fft":
        kernels = [
            kernel
            for each in chosen
            for kernel in kernels_to_tune(each, machine.has_vnni(each), kinds, shapes, lengths)
        ]
        direct = [
            DirectTask(k.spec, k.isa, block, machine) for k in kernels if isinstance(k, Direct)
        ]
        integer = [IntegerTask(k, block, machine) for k in kernels if isinstance(k, Integer)]
        scaled = [
            ScaledTask(k, block, machine, options["root"]) for k in kernels if isinstance(k, Scaled)
        ]
        for tasks in (direct, integer, scaled):  # each kind has a cost model of its own
            outcomes += search(tasks, cpu=machine.cpu, **options) if tasks else []
    if family == "fft" or (family is None and (not lengths or max(lengths) > GRID_LENGTHS[-1])):
        sides = sorted({side_of(*shape) for shape in shapes}) if shapes else GRID_ANTENNAS
        transforms = [FftTask(side, each, block, machine) for each in chosen for side in sides]
        outcomes += search(transforms, cpu=machine.cpu, **options)
        for each in () if shapes else chosen:
            calibrate(machine, each, (1, 2, 3, 4, 8), options["root"], options["command"], progress)
    return outcomes
