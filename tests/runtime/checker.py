"""The one checker for every kernel: seeded inputs, a poisoned output with guards, the reference."""

import dataclasses
import itertools

import numpy as np
import pytest

from tvmkern.compiler.catalogue import Choice
from tvmkern.runtime.program import Program
from tvmkern.runtime.workspace import Workspace
from tvmkern.spec import isa, reference, samples
from tvmkern.spec.limits import CI16, GRID_ANTENNAS, GRID_LENGTHS, MAX_TAPS
from tvmkern.spec.request import ProgramRequest, Request
from tvmkern.spec.state import Method

GUARD = 40
POISON = 0x5A


def thorough_if(condition):
    return [pytest.mark.thorough] if condition else []


def _param(each):
    skip = pytest.mark.skipif(not isa.runs_here(each), reason=f"this CPU lacks {each.name}")
    return pytest.param(each.name, marks=[skip, *thorough_if(each in isa.available()[1:])])


ISA_NAMES = [_param(each) for each in isa.ISAS.values()]
# What stands in for AVX-512 adds little where the real thing runs.
STANDS_IN = thorough_if(isa.runs_here(isa.AVX512))
# Each length and each count of antennas is in a cell that always runs.
_USUAL_CELLS = (1, 1), (2, 2), (8, 4), (4, 8), (1, 16)
CELLS = [
    pytest.param(*cell, marks=thorough_if(cell not in _USUAL_CELLS))
    for cell in itertools.product(GRID_ANTENNAS, GRID_LENGTHS)
]

# AVX-512's tilings and vector width on any CPU: LLVM splits the wide vectors. Only the
# intrinsics are left out.
_BEST = isa.available()[0]
WIDE = dataclasses.replace(
    _BEST,
    name="wide",
    lanes=isa.AVX512.lanes,
    registers=isa.AVX512.registers,
    pack=None,
    madd=None,
    shift=None,
)
WIDE_CASE = pytest.param(WIDE, marks=STANDS_IN)


def assert_close(y, x, taps, delays=None):
    assert reference.error(y, reference.convolve(x, taps, delays)) <= 1


def guarded(process, x, rx):
    """`process(x, out)` into the middle of a poisoned array, whose edges must survive."""
    n = x.shape[1]
    whole = np.empty((rx, n + 2 * GUARD, *x.shape[2:]), x.dtype)
    whole.view(np.uint8)[...] = POISON
    before = x.copy()
    process(x, whole[:, GUARD : GUARD + n])
    for edge in (whole[:, :GUARD], whole[:, GUARD + n :]):
        assert (edge.view(np.uint8) == POISON).all()
    assert np.array_equal(x, before)
    return whole[:, GUARD : GUARD + n].copy()


def in_blocks(process, x, rx, lengths):
    """The stream cut into blocks of these lengths, and then the rest."""
    blocks = np.split(x, np.cumsum(lengths), axis=1)
    return np.concatenate([guarded(process, block, rx) for block in blocks], axis=1)


def edge_lengths(granule):
    assert granule > 0
    return [0, 1, 2, 15, 16, 17, granule - 1, granule, granule + 1, 0, 2 * granule + 3, 1021]


def check_stream(stream, x, taps, delays, granule):
    """Right values; and the same bits when cut around the granule, and in place."""
    rx, tx, _ = taps.shape
    y = guarded(stream.process, x, rx)
    assert_close(y, x, taps, delays)
    stream.reset()
    assert in_blocks(stream.process, x, rx, edge_lengths(granule)).tobytes() == y.tobytes()
    stream.reset()
    if rx == tx:
        z = x.copy()
        for block in np.split(z, [5, granule + 5, 1700], axis=1):
            stream.process(block, block)
        assert z.tobytes() == y.tobytes()
        stream.reset()


class Driven(Workspace):
    """A workspace on exactly these kernels, with a channel's verbs."""

    def __init__(self, request, choices, max_taps=MAX_TAPS):
        self.choices = choices
        program = Program(ProgramRequest(request.isa, request), choices)
        super().__init__(program, request, None, max_taps=max_taps)

    def process(self, x, y):
        rows = samples.address(x), x.strides[0], samples.address(y), y.strides[0]
        self.call("process", 1, x.shape[1], *rows)

    def reset(self):
        self.call("reset")

    def choice(self, n):
        return self.choices[self.kernel(n)]


def stream_of(kernels, taps, delays):
    """A stream on exactly these kernels."""
    first, (rx, tx, _) = kernels[0], taps.shape
    request = Request(first.isa, first.sample, Method.DIRECT, rx, tx, None, int(delays.max()))
    stream = Driven(request, [Choice(kernel) for kernel in kernels], max_taps=taps.shape[2])
    stream.set_taps(taps, delays.astype(np.int32))
    return stream


def constant(i, q, n, antennas=1):
    x = samples.aligned(samples.shape_of(CI16, antennas, n), np.int16)
    x[...] = (i, q)
    return x
