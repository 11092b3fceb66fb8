"""What the compiled inner loops consist of. No such CPU is needed to compile for it."""

import itertools
import re
from types import SimpleNamespace

import pytest

from tests.runtime.checker import CELLS
from tvmkern.compiler import peak
from tvmkern.compiler.families import kernels_for
from tvmkern.compiler.tir import build
from tvmkern.compiler.tir.assembly import inner_loops
from tvmkern.spec import isa
from tvmkern.spec.limits import CI16
from tvmkern.spec.request import Request
from tvmkern.spec.state import Method

REGISTER = {"avx512": "%zmm", "avx2": "%ymm"}
CHANNELS = [pytest.param(cell.values[0], *cell.values, marks=cell.marks) for cell in CELLS]
CHANNELS += [(rx, 1, k) for rx in (1, 2, 3, 4) for k in (5 if rx > 1 else 3, 60)]


@pytest.mark.parametrize("tuned", [True, pytest.param(False, marks=pytest.mark.thorough)])
@pytest.mark.parametrize("name", REGISTER)
@pytest.mark.parametrize(("rx", "tx", "length"), CHANNELS)
def test_inner_loops_are_full_width_fmas_without_spills(name, tuned, rx, tx, length):
    target = isa.named(name)
    request = Request(
        target, CI16, Method.DIRECT, rx, tx, ((length, length),), length - 1, tuned=tuned
    )
    taps = SimpleNamespace(tx=tx, count=length, span=length)
    choices = kernels_for(request)
    kernel = next(c.kernel for c in choices if c.kernel.applies(taps))
    loops = inner_loops(build.link([kernel.function()], target))
    assert loops
    for line in itertools.chain(*loops):
        if re.match(r"vfn?m(add|sub)|vmul", line):
            assert re.match(r"\w+ps\t", line) and REGISTER[name] in line, line
        assert not re.search(r"mm\d+, -?\d*\(%rsp\)$", line), f"a spill: {line}"
        assert not line.startswith("call"), line


@pytest.mark.parametrize("name", REGISTER)
def test_the_peak_loop_runs_the_fmas_that_it_counts(name):
    target = isa.named(name)
    (loop,) = inner_loops(peak.module(target))
    fmas = [line for line in loop if line.startswith("vfmadd")]
    assert len(fmas) == target.registers * 3 // 2
    assert all(line.count(REGISTER[name]) == 3 for line in fmas)
    assert "memcpy" not in peak.module(target).inspect_source("s")
