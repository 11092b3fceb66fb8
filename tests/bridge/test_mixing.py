"""A receiver's sum and noise equal the offline channels', however the work is cut and shared."""

import numpy as np
import pytest

from tests.bridge.radios import RATE, assert_same, convolved, signal
from tests.bridge.simulation import Simulation, through
from tvmkern import Channel, radio
from tvmkern.bridge import chain

CUTS = [(1920,), (19_200,), (1, 31, 777, 5003)]
FADING = {"model": "EPA", "doppler_hz": 50}


def offline(x, seed, **options):
    return radio.TDL("EPA", RATE, doppler_hz=50, seed=seed, dtype=np.complex64, **options).process(
        x
    )


@pytest.mark.parametrize("workers", [0, 1, 3])
@pytest.mark.parametrize("cuts", CUTS)
def test_any_cut_and_any_number_of_threads_give_the_offline_result(workers, cuts, monkeypatch):
    monkeypatch.setattr(chain, "WORTH_A_THREAD_S", 0)
    stated = {"snr_db": 10, "signal_db": -10, "bandwidth_hz": RATE / 4}
    radios = {
        "a": {"from": 1, "to": 1, "noise_rms": 0.2, "seed": 7},
        "b": {"from": 1, "to": 1, **stated},
        "c": {"from": 1, "to": 1},
    }
    links = [
        {"from": a, "to": b, "seed": n, **FADING}
        for n, (a, b) in enumerate(["ab", "ac", "ba", "ca"])
    ]
    x = {name: signal(1, 40_000, seed) for seed, name in enumerate("abc")}
    x["b"][:, 3000:25_000] = 0
    y = Simulation(radios, links, workers).stream(x, cuts)
    noise = Channel([1], noise_rms=0.2, seed=7).process(0 * x["a"])
    assert_same(y["a"], offline(x["b"], 2) + offline(x["c"], 3) + noise)
    assert_same(y["b"], offline(x["a"], 0, noise_rms=0.2))
    assert_same(y["c"], offline(x["a"], 1))


@pytest.mark.parametrize("antennas", [1, 2])
def test_only_zeros_count_as_silence_and_echoes_run_into_it(antennas, saved):
    taps, x = (
        signal(antennas**2, 3, seed=9).reshape(antennas, -1, 3),
        np.zeros((antennas, 900), "F"),
    )
    x[-1, 99], x[0, 401], x[-1, 799] = 1e-30, -1e-30j, 1e-30  # whose squares are 0 in float32
    y = through(x, {"model": None, "taps": saved(taps)}, cuts=(100,))
    assert_same(y, convolved(x, taps))


def test_levels_are_those_of_the_last_half_second_to_a_second():
    radios, half = {"tx": {"from": 1}, "rx": {"to": 1}}, round(RATE / 2)
    cell = Simulation(radios, [{"from": "tx", "to": "rx", "model": "none", "gain_db": 20}])
    x = np.repeat(np.array([[5, 2, 0]], np.complex64), [half, half, half // 2], axis=1)
    cell.stream({"tx": x}, (half // 20,))
    (link,) = cell.status()["links"]
    assert link["input_power"] == pytest.approx(4 / 1.5, rel=1e-4)
    assert link["output_power"] == pytest.approx(400 / 1.5, rel=2e-3)  # spans end with a chunk


def test_the_snr_of_bursts_is_one_level_whatever_the_cut():
    x = signal(1, 192_000) / 2**0.5
    x[:, (np.arange(192_000) - 5001) % 19_200 >= 1920] = 0
    first, *others = (through(x, {"seed": 1}, cuts=cuts, snr_db=10) for cuts in CUTS)
    assert all(np.array_equal(first, y) for y in others)
    assert not first[:, :5001].any()
    assert 10 * np.log10(np.var((first - x)[:, 7000:])) == pytest.approx(-10, abs=0.2)


def test_a_measured_level_holds_after_a_second():
    x = np.repeat(np.array([[1, 10]], np.complex64), [round(RATE), 100_000], axis=1)
    y = through(x, {"seed": 1}, cuts=(60_000,), snr_db=20, bandwidth_hz=RATE / 4)
    assert np.std((y - x)[:, -50_000:]) == pytest.approx(0.2, rel=0.02)


def test_a_new_snr_keeps_the_stated_signal_and_may_then_move():
    change = {"radio": "rx", "snr_db": 0, "at": 10_000, "over": 3840}
    y = through(np.zeros((1, 20_000), np.complex64), {"seed": 1}, [change], snr_db=20, signal_db=20)
    rms = np.repeat([1, 5.5, 10], [11_920, 1920, 6160])
    assert_same(y, Channel([1], noise_rms=1, seed=1).process(0 * y) * rms)


def test_changes_that_come_together_start_at_the_furthest_receivers_sample():
    radios = {"tx": {"from": 1}, "a": {"to": 1}, "b": {"to": 1}}
    cell = Simulation(radios, [{"from": "tx", "to": name, "model": "none"} for name in "ab"])
    (inlet,), heard = cell.inlets("tx"), {"a": [], "b": []}
    inlet.connect(), inlet.reply(np.ones(100, np.complex64))
    cell.outlets("a")[0].request(heard["a"]), cell.run()
    both = [{"link": ["tx", name], "gain_db": 20} for name in "ba"]
    with pytest.raises(ValueError, match="a is at 100 already"):
        cell.request({"changes": both, "at": 50})
    assert cell.request({"changes": both}) == 100
    inlet.reply(np.ones(100, np.complex64))
    for name in "abb":
        cell.outlets(name)[0].request(heard[name]), cell.run()
    for got in heard.values():
        assert_same(np.concatenate(got), np.repeat([1, 10], 100))
