"""A link's delay, and the replacement of its model."""

import runpy
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest

from tests.bridge.radios import RATE, Operator, assert_same, signal
from tests.bridge.simulation import Simulation, through
from tvmkern import radio
from tvmkern.bridge import Scenario
from tvmkern.runtime import cache

N = np.arange(20_000)
FADING = {"model": "EPA", "doppler_hz": 50, "seed": 3}
RAGGED = 1, 31, 777, 5003


def tones(at, cycles=(0.01, -0.2, 0.43)):
    return sum(np.exp(2j * np.pi * each * at) for each in cycles)[None] / len(cycles)


def late(x, n):
    return np.pad(x, ((0, 0), (n, 0)))[:, :-n]


def model(name="EPA", **options):
    return radio.TDL(name, RATE, **{"doppler_hz": 50, "seed": 3, "dtype": np.complex64, **options})


@pytest.mark.parametrize("delay", [1, 15, 7001])
def test_a_whole_delay_is_exact(delay):
    x = signal(2, 20_000)
    assert np.array_equal(through(x, {"delay_s": delay / RATE}, cuts=RAGGED), late(x, delay))


@pytest.mark.parametrize(("delay", "total"), [(15.25, 15.25), (3000.7, 3000.7), (0.5, 15.5)])
def test_a_fraction_is_interpolated_and_the_filters_delay_comes_out_if_it_can(delay, total):
    y = through(tones(N).astype(np.complex64), {"delay_s": delay / RATE})
    assert abs(y - tones(N - total))[:, 3100:].max() < 10 ** (-45 / 20)


def test_a_models_first_path_comes_at_the_links_delay():
    x, offline = signal(1, 20_000), model()
    expected = offline.process(late(x, 100 - offline.filter_delay))
    assert offline.filter_delay and expected.any()
    assert_same(through(x, {**FADING, "delay_s": 100 / RATE}), expected)


def test_the_status_tells_what_is_left_of_the_filters_delays():
    radios = {"tx": {"from": 1}, **{name: {"to": 1} for name in "abc"}}
    delays = zip("abc", (0, 0.5, 40.5), strict=True)
    links = [{"from": "tx", "to": name, **FADING, "delay_s": n / RATE} for name, n in delays]
    status = Simulation(radios, links).status()
    assert [link["filter_delay"] for link in status["links"]] == [15, 30, 0]


@pytest.mark.parametrize(
    ("old", "new", "cycles"), [(20.5, 900, 0.43), (900, 16, -0.43), (0, 300, 0.01), (40, 0, 0.01)]
)
def test_a_delay_moves_without_a_click_and_whatever_the_cut(old, new, cycles):
    x, link = tones(N, [cycles]).astype(np.complex64), {"delay_s": old / RATE, "max_delay": 1023}
    move = [{"delay_s": new / RATE, "at": 3000, "over": 12_000}]
    y, delay = through(x, link, move), np.interp(N, [3000, 15_000], [old, new])
    assert abs(y - tones(N - delay, [cycles]))[:, 1000:].max() < 10 ** (-45 / 20)
    assert np.array_equal(y, through(x, link, move, RAGGED))


@pytest.mark.parametrize("over", [0, 6000])
def test_a_new_model_fades_in_with_the_links_gain_phase_and_delay(over):
    x, kept = signal(1, 20_000), {"gain_db": -6, "frequency_offset_hz": 777, "delay_s": 50 / RATE}
    changes = [{**FADING, "at": 5001, "over": over}, {"doppler_hz": 70, "at": 15_000}]
    y = through(x, kept, changes, RAGGED)
    first, second = (model(doppler_hz=hz).process(late(x, 35)) for hz in (50, 70))
    share = np.clip((N - 5001) / over, 0, 1) if over else N >= 5001
    mixed = np.where(N < 15_000, late(x, 50) * (1 - share) + first * share, second)
    assert_same(y, mixed * 10 ** (-6 / 20) * np.exp(2j * np.pi * 777 / RATE * N))


def test_a_new_model_keeps_the_options_that_go_with_it():
    x = signal(1, 6000)
    changes = [{"model": "EVA", "at": 2000}, {"model": "none", "at": 4000}]
    y = through(x, {**FADING, "model": "TDL-A", "delay_spread_s": 1e-7}, changes)
    assert_same(y[:, 2000:4000], model("EVA").process(x)[:, 2000:4000])
    assert np.array_equal(y[:, 4000:], x[:, 4000:])


def test_a_model_is_compiled_in_another_process_while_the_link_runs(link, ports, keep, monkeypatch):
    model()  # so that the other process finds it in the folder, and the test is quick
    (control,), x = ports(), signal(1, 3000)
    run, begun, may_end = link(control=control), threading.Event(), threading.Event()
    real = subprocess.run

    def compile_slowly(*arguments, **options):
        begun.set(), may_end.wait()
        return real(*arguments, **options)

    monkeypatch.setattr(cache, "_held", {})
    monkeypatch.setattr(cache.store, "read", lambda key: None)
    monkeypatch.setattr(subprocess, "run", compile_slowly)
    operator = keep(Operator(control)).sockets[0]
    operator.send_json({"link": ["tx", "rx"], **FADING})
    try:
        assert begun.wait(120)
        run.tx.send(x[:, :1000])
        assert np.array_equal(run.rx.receive(1000), x[:, :1000])
        assert keep(Operator(control))({"status": True})["position"] == 1000
    finally:
        may_end.set()
    assert operator.recv_json() == {"ok": True, "position": 1000}
    run.tx.send(x[:, 1000:])
    assert_same(run.rx.receive(2000), model().process(x)[:, 1000:])


def test_the_satellites_shift_is_the_carrier_times_the_rate_of_its_delay():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/bridge/satellite.py"))
    scenario = Scenario.from_mapping(example["SCENARIO"])
    steps = [change for change in scenario.changes if change.sender == "gnb" and change.over]
    delays_s = np.array([change.delay for change in steps]) / scenario.sample_rate_hz
    shifts = np.array([change.values["frequency_offset_hz"] for change in steps])
    expected = -example["CARRIER_HZ"] * np.diff(delays_s)
    assert abs((shifts[1:] + shifts[:-1]) / 2 - expected).max() < 1 < 30_000 < shifts[0]
    assert delays_s.min() == pytest.approx(600e3 / 299_792_458)

    given, rate, n = example["SCENARIO"], scenario.sample_rate_hz, np.arange(2**17)
    radios = {name: {"from": 1, "to": 1} for name in given["radios"]}
    cell = Simulation(radios, given["links"], sample_rate_hz=rate, changes=given["changes"][:4])
    x = np.exp(2j * np.pi * n / 4).astype(np.complex64)[None]
    y = cell.stream({"gnb": x, "ue": x.conj()}, (7680,))
    # A delay that moves shifts tones above and below the carrier by opposite amounts.
    slopes = (
        np.polyfit(n, np.unwrap(np.angle(each[0].astype(complex))), 1, w=n > 40_000)[0]
        for each in y.values()
    )
    below, above = np.array([*slopes]) / (2 * np.pi)
    squeeze = (above - below) / 0.5 - 1
    assert (above + below) / 2 * rate == pytest.approx(example["CARRIER_HZ"] * squeeze, rel=5e-3)
