"""The records in `tuning_logs/conv`."""

import json

import numpy as np
import pytest
import tvm

import tvmkern
from tests.conv.checker import check_stream, stream_of
from tvmkern.conv import trial, tuning, workloads
from tvmkern.core import isa, logs, search
from tvmkern.core.machine import Machine
from tvmkern.schedules.conv.direct_kernel import direct_kernel
from tvmkern.schedules.conv.spec import Tiling

SPECS = {spec.name: spec for spec in tuning.specs_for(None, None)}
FILES = sorted(logs.SHIPPED.glob("conv/*/*/conv_*.json"))


def test_every_shipped_cpu_has_the_whole_grid_and_the_logs_stay_small():
    assert FILES
    for folder in {path.parent for path in FILES}:
        assert {path.stem for path in folder.glob("conv_*.json")} == set(SPECS)
    assert sum(path.stat().st_size for path in logs.SHIPPED.rglob("*.json")) < 5e6


@pytest.mark.skipif(not isa.runs_here(isa.AVX2), reason="this CPU lacks avx2")
def test_a_channel_uses_a_shipped_log():
    plan = tvmkern.Channel(np.ones((2, 2, 2)), isa="avx2").plan
    assert plan.tuned and plan.source.startswith("shipped log conv/avx2/")


@pytest.mark.parametrize("path", FILES, ids=lambda path: "/".join(path.parts[-3:]))
def test_the_record_replays_to_the_kernel_that_runs_and_is_right(path):
    spec, target = SPECS[path.stem], isa.named(path.parts[-3])
    winner = json.loads(path.read_text())["winner"]
    kernel = direct_kernel(spec, Tiling(**winner["decisions"]), target)
    task = trial.DirectTask(spec, target, 1, Machine())
    schedule = kernel.schedule()  # registers the intrinsic that the trace names
    tvm.ir.assert_structural_equal(search.replay(task, winner).mod, schedule.mod)
    if not isa.runs_here(target):
        pytest.skip(f"this CPU lacks {target.name}")
    rng = np.random.default_rng(0)
    tx, count = spec.tx or 2, spec.length or (2 if spec.gathered else 9)
    delays = np.arange(count) if spec.dense else workloads.sparse_delays(rng, count)
    taps = workloads.taps(rng, spec.rx, tx, count)
    stream = stream_of([kernel], taps, delays)
    assert stream.choice(1).kernel == kernel
    check_stream(stream, workloads.signal(rng, tx, 4001), taps, delays, stream.field("granule"))
