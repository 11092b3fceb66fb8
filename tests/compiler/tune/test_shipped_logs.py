"""The records in `tuning_logs/conv`."""

import dataclasses
import itertools
import json
import re

import numpy as np
import pytest

import tvmkern
from tests.runtime.checker import check_stream, stream_of, thorough_if
from tvmkern.compiler import toolset
from tvmkern.compiler.direct.task import DirectTask
from tvmkern.compiler.export import contents
from tvmkern.compiler.integer.task import IntegerTask, ScaledTask
from tvmkern.compiler.search import records
from tvmkern.compiler.search.machine import Machine
from tvmkern.compiler.tir import assembly
from tvmkern.compiler.tune import tuning
from tvmkern.schedules.conv.direct.spec import Tiling
from tvmkern.spec import isa, logs, workloads
from tvmkern.spec.limits import CF32, CI16, GRID_ANTENNAS, GRID_LENGTHS
from tvmkern.spec.request import DEFAULT_RULE
from tvmkern.spec.state import Arithmetic

KINDS = [(CI16, Arithmetic.FLOAT), (CF32, Arithmetic.FLOAT), (CI16, Arithmetic.FIXED)]
KINDS += [(CI16, Arithmetic.AUTO)]
KERNELS = {
    (target.name, kernel.spec.name): kernel
    for target in (isa.AVX512, isa.AVX2)
    for kernel in tuning.kernels_to_tune(target, False, KINDS)
}
VNNI_KERNELS = tuning.kernels_to_tune(isa.AVX512, True, KINDS[2:])
FILES = sorted(logs.SHIPPED.glob("conv/*/*/conv_*.json"))
WON = [path for path in FILES if logs.read(path)[0]["winner"]]


def kernel_and_task(path):
    """The kernel that a log's winner gives, the task that made it, and the winner."""
    winner, name = logs.read(path)[0]["winner"], path.stem.removesuffix("_vnni")
    if (path.parts[-3], name) in KERNELS and name == path.stem:
        kernel = KERNELS[path.parts[-3], name]
    else:
        kernel = next(each for each in VNNI_KERNELS if each.spec.name == name)
    kernel = dataclasses.replace(kernel, tiling=type(kernel.tiling)(**winner["decisions"]))
    if kernel.family.name == "direct":
        return kernel, DirectTask(kernel.spec, kernel.isa, 1, Machine()), winner
    task = ScaledTask if kernel.family.name == "scaled" else IntegerTask
    return kernel, task(kernel, 1500, Machine()), winner


def test_every_shipped_cpu_has_the_whole_grid_and_the_logs_stay_small():
    grid = {kernel.spec.name for kernel in tuning.kernels_to_tune(isa.AVX2, False, KINDS[:1])}
    assert FILES and len(grid) == 28
    for folder in {path.parent for path in FILES}:
        assert {path.stem for path in folder.glob("conv_*.json")} >= grid
    assert sum(path.stat().st_size for path in logs.SHIPPED.rglob("*.json")) < 5e6


@pytest.mark.skipif(not isa.runs_here(isa.AVX2), reason="this CPU lacks avx2")
def test_a_channel_uses_a_shipped_log():
    plan = tvmkern.Channel(np.ones((2, 2, 2)), isa="avx2").plan
    assert plan.tuned and plan.source.startswith("shipped log conv/avx2/")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("cpu", "name", "lender"),
    [
        ("znver3", "avx2", "znver3"),
        ("znver3", "avx512", "znver4"),
        ("znver5", "avx512", "znver5"),
        ("haswell", "avx2", "znver3"),
        ("icelake-server", "avx512", "icelake-server"),
        ("sapphirerapids", "avx512", "icelake-server"),
    ],
)
def test_every_cell_of_the_grid_takes_a_shipped_tiling_or_on_intel_the_phased_default(
    monkeypatch, cpu, name, lender
):
    monkeypatch.setattr(toolset, "cpu_family", lambda: cpu)
    held = contents.kernels(isa.named(name), None, None)
    for side, length in itertools.product(GRID_ANTENNAS, GRID_LENGTHS):
        cell = [
            each for each in held if f"ci16_cf32_rx{side}_tx{side}_l{length}_" in each.kernel.name
        ]
        (choice,) = (each for each in cell if not each.kernel.blocks)
        if not choice.source.startswith(f"shipped log conv/{name}/{lender}/"):
            assert (lender, choice.source) == ("icelake-server", DEFAULT_RULE)
            assert choice.kernel.tiling.phases


@pytest.mark.thorough
def test_no_winner_holds_a_cell_to_a_form_that_never_met_the_phased_one():
    defaults = {path: kernel_and_task(path)[1].default() for path in WON}
    phased = [path for path in WON if defaults[path].get("phases")]
    assert phased
    for path in phased:
        tried = [Tiling(**trial["decisions"]) for trial in logs.read(path)[0]["trials"]]
        assert Tiling(**defaults[path]) in tried


def test_a_record_without_its_rewrites_gives_other_machine_code():
    kernel, task, winner = kernel_and_task(
        logs.SHIPPED / "conv/avx512/icelake-server/conv_ci16_cf32_rx1_tx1_l1.json"
    )
    runs = assembly.of(kernel.function(), task.isa)
    altered = json.loads(json.dumps(winner["record"]).replace("rewrite.skewed", "nothing"))
    assert task.machine_code(records.replay(task, winner["decisions"], altered)) != runs


def one_of_each_form(paths):
    """A replay takes a second, and the tuner has made each once already."""

    def form(path):
        decisions = logs.read(path)[0]["winner"]["decisions"]
        kind = re.sub(r"_(rx|tx|l|p)\d+", "", path.stem)
        return kind, *(decisions.get(name) for name in ("staged", "products", "phases"))

    return list({form(path): path for path in reversed(paths)}.values())


USUAL = one_of_each_form(WON)
REPLAYED = [pytest.param(path, marks=thorough_if(path not in USUAL)) for path in WON]


@pytest.mark.parametrize("path", REPLAYED, ids=lambda path: "/".join(path.parts[-3:]))
def test_the_record_replays_to_the_kernel_that_runs_and_is_right(path):
    kernel, task, winner = kernel_and_task(path)
    runs = assembly.of(kernel.function(), task.isa)  # registers the intrinsics that the trace names
    assert task.machine_code(records.replay(task, winner["decisions"], winner["record"])) == runs
    if not isa.runs_here(kernel.isa):
        pytest.skip(f"this CPU lacks {kernel.isa.name}")
    if kernel.spec.name.startswith("conv_ci16_cf32"):  # the export's tests run all the others
        rng, spec = np.random.default_rng(0), kernel.spec
        tx, count = spec.tx or 2, spec.length or (2 if spec.gathered else 9)
        delays = np.arange(count) if spec.dense else workloads.sparse_delays(rng, count)
        taps = workloads.taps(rng, spec.rx, tx, count)
        stream = stream_of([kernel], taps, delays)
        assert stream.choice(1).kernel == kernel
        check_stream(stream, workloads.signal(rng, tx, 4001), taps, delays, stream.field("granule"))
