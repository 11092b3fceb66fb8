"""What `method="auto"` chooses, and the measurements that it chooses by."""

import json

import numpy as np
import pytest

from tests.runtime.checker import assert_close, thorough_if
from tvmkern import Channel, tune
from tvmkern.compiler import costs
from tvmkern.compiler.direct.kernels import DIRECT
from tvmkern.compiler.driver.kernel import Costs
from tvmkern.compiler.families import kernels_for
from tvmkern.compiler.fft.model import FFT
from tvmkern.compiler.fft.task import FftTask
from tvmkern.compiler.search.machine import Machine
from tvmkern.compiler.tune import calibration
from tvmkern.spec import isa, logs, workloads
from tvmkern.spec.limits import CI16, GRID_ANTENNAS
from tvmkern.spec.request import Request
from tvmkern.spec.state import Method

BEST = isa.available()[0]
SHIPPED_FOLDERS = sorted(logs.SHIPPED.glob("fft/*/*/"))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def roomy(rng):
    """A 2x2 channel that may be given any taps."""
    return Channel(workloads.taps(rng, 2, 2, 146), max_delay=4095)


def method_for(channel, n):
    channel.process(np.zeros((channel.tx, n, 2), np.int16))
    return channel.plan.method


def bins_after(channel, n):
    channel.process(np.zeros((channel.tx, n, 2), np.int16))
    stream = channel._spaces[0]
    assert stream.field("blockwise")
    return stream.field("fft_parts") << stream.field("fft_bits")


@pytest.mark.parametrize(("count", "method"), [(2, "direct"), (64, "fft"), (4096, "fft")])
def test_the_number_of_taps_decides(roomy, rng, count, method):
    roomy.set_taps(workloads.taps(rng, 2, 2, count))
    assert method_for(roomy, 30720) == method


def test_the_block_length_decides(roomy, rng):
    roomy.set_taps(workloads.taps(rng, 2, 2, 48), np.arange(48) * 85)
    assert method_for(roomy, 16) == "direct"
    assert method_for(roomy, 2**18) == "fft"


def test_mostly_zero_taps_count_as_sparse(roomy, rng):
    taps, x = np.zeros((2, 2, 1000), complex), workloads.signal(rng, 2, 30720)
    taps[..., [0, 300, 999]] = workloads.taps(rng, 2, 2, 3)
    roomy.set_taps(taps)
    assert_close(roomy.process(x), x, taps)
    assert roomy.plan.method == "direct"
    assert "sparse" in roomy.plan.kernel or roomy.plan.arithmetic in ("split", "scaled")


def test_one_delay_never_runs_as_an_fft(roomy, rng):
    x = workloads.signal(rng, 2, 30720)
    roomy.set_taps(np.repeat(np.eye(2)[..., None] / 256, 256, axis=2), [9] * 256)
    assert np.array_equal(roomy.process(x)[:, 9:], x[:, :-9])
    assert roomy.plan.method == "direct"


def test_taps_that_overdrive_int16_run_direct(roomy, rng):
    roomy.set_taps(workloads.taps(rng, 2, 2, 32) * 1000)
    assert method_for(roomy, 30720) == "direct"


def test_the_stream_is_right_across_changes_of_method(roomy, rng):
    taps, delays = workloads.taps(rng, 2, 2, 48), np.arange(48) * 85
    roomy.set_taps(taps, delays)
    x, outputs, methods = workloads.signal(rng, 2, 150_000), [], set()
    for block in np.split(x, np.cumsum([9, 70_000, 3, 16, 70_000, 1]), axis=1):
        outputs.append(roomy.process(block))
        methods.add(roomy.plan.method)
    assert methods == {"direct", "fft"}
    assert_close(np.concatenate(outputs, axis=1), x, taps, delays)


@pytest.fixture
def wide(rng, monkeypatch):
    """A channel whose bins are dear, with choices that are the same on every machine."""
    monkeypatch.setattr(costs, "find", lambda *_: Costs())
    taps = workloads.taps(rng, 8, 8, 146)
    return Channel(taps, isa="generic"), taps


def test_one_odd_block_keeps_the_transform_and_many_change_it(wide):
    channel, _ = wide
    for_long = bins_after(channel, 30720)
    assert bins_after(channel, 700) == for_long
    assert [bins_after(channel, 700) for _ in range(50)][-1] < for_long


def test_taps_that_change_at_every_block_get_fewer_bins_than_taps_that_stay(wide):
    channel, taps = wide
    for _ in range(3):
        channel.set_taps(taps)
        changing = bins_after(channel, 256)
    assert changing < [bins_after(channel, 256) for _ in range(100)][-1]


@pytest.mark.parametrize(
    ("count", "span", "max_delay", "carried"),
    [(2, 2, 1, False), (3, 900, 899, False), (64, 64, 63, True), (2, 2, 500, True)],
)
def test_the_fft_is_compiled_only_where_it_could_win(count, span, max_delay, carried):
    request = Request(BEST, CI16, Method.AUTO, 2, 2, ((count, span),), max_delay)
    assert kernels_for(request)[-1].kernel.family.blockwise == carried


def test_the_fit_finds_the_weights_behind_measurements(rng):
    usual, unseen = {**DIRECT.weights, **FFT.weights}, "fft_bins_past_l3"
    true = {name: weight * rng.uniform(0.5, 2) for name, weight in usual.items()}
    works = [
        {name: int(rng.integers(10**5) / usual[name]) for name in rng.choice(list(true), 3)}
        for _ in range(500)
    ]
    works = [work for work in works if unseen not in work]
    weights, _ = calibration.fit(
        [(w, sum(true[k] * v for k, v in w.items())) for w in works], usual
    )
    assert weights == pytest.approx(true | {unseen: usual[unseen]}, rel=0.01)


@pytest.mark.thorough
def test_a_channel_uses_the_tiling_and_the_costs_that_tuning_logged(tmp_path, monkeypatch, rng):
    machine, taps = Machine(), workloads.taps(rng, 1, 1, 64)
    tune([(1, 1)], isa=BEST.name, family="fft", block=2048, logs=tmp_path, trials=2)
    path = calibration.calibrate(machine, BEST, [1], tmp_path, "test")
    monkeypatch.setenv("TVMKERN_LOGS", str(tmp_path))
    plan = Channel(taps, method="fft").plan
    assert plan.tuned and plan.source == f"user log {path.with_name('fft_rx1_tx1.json')}"

    log = json.loads(path.read_text())
    assert costs.stored(dict(costs.find(BEST).weights)) == log["searches"][0]["winner"]["decisions"]
    log["searches"][0]["winner"]["decisions"]["fft_level"] = 10**8
    path.write_text(json.dumps(log))
    assert Channel(taps).plan.method == "direct"

    log["searches"][0]["winner"]["decisions"]["fft_level"] = -1
    path.write_text(json.dumps(log))
    with pytest.warns(logs.TuningLogWarning, match="costs.json is stale"):
        assert costs.find(BEST) == Costs()


def test_logs_are_shipped():
    assert SHIPPED_FOLDERS


@pytest.mark.parametrize("folder", SHIPPED_FOLDERS, ids=lambda path: "/".join(path.parts[-2:]))
@pytest.mark.parametrize(
    "side", [pytest.param(side, marks=thorough_if(side in (1, 4))) for side in GRID_ANTENNAS]
)
def test_shipped_tilings_are_right(folder, side):
    target = isa.named(folder.parent.name)
    assert costs.find(target) != Costs()
    task = FftTask(side, target, 1500, Machine())
    winner = logs.read(folder / f"{task.key}.json")[0]["winner"]
    assert {"balanced": 0} | winner["decisions"] in task.space() and "record" not in winner
    if isa.runs_here(target):
        task.build(winner["decisions"])  # raises unless it matches the reference
