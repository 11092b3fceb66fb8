"""What comes out of one link is what the offline channel gives."""

import ctypes
import itertools
import struct
import time

import numpy as np
import pytest
import zmq
from hypothesis import given
from hypothesis import strategies as st

from tests.bridge.radios import RATE, assert_same, convolved, signal, until
from tvmkern import Channel, radio
from tvmkern.bridge import faults, wire
from tvmkern.bridge.pacing import SLACK_S, Pacer
from tvmkern.bridge.tape import Tape

TAPS = signal(4, 3, seed=9).reshape(2, 2, 3) / 4


def test_ragged_antennas_through_fading_and_noise_equal_the_offline_channel(link):
    model = {"doppler_hz": 70, "noise_rms": 0.1, "seed": 5, "gain_db": -3}
    run, x = link(2, 2, model="EVA", **model), signal(2, 60_000)
    run.tx.send_ragged(x)
    offline = radio.TDL("EVA", RATE, 2, 2, dtype=np.complex64, **model)
    assert_same(run.rx.receive(60_000), offline.process(x))
    assert run.rx.lengths[0] == run.rx.lengths[1] and 0 not in run.rx.lengths[0]


def test_one_antenna_may_be_read_well_before_the_other(link, saved):
    run, x = link(2, 2, taps=saved(TAPS)), signal(2, 40_000)
    for part in np.split(x, 8, axis=1):
        run.tx.send(part)
    y = [np.concatenate([run.rx.message(antenna) for _ in range(8)]) for antenna in (1, 0)]
    assert_same(np.stack(y[::-1]), convolved(x, TAPS))


def test_a_request_with_a_count_gets_no_more_than_that(link):
    run, x = link(), signal(1, 1000)
    run.tx.send(x)
    y = [run.rx.message(0, struct.pack("<I", most)) for most in (300, 0, 1, 5000)]
    assert [len(part) for part in y] == [300, 0, 1, 699]
    assert np.array_equal(np.concatenate(y), x[0])


@pytest.mark.parametrize(("arithmetic", "lsb"), [("auto", 1), ("fixed", 0)])
def test_int16_is_rounded_and_saturated_as_offline(link, saved, arithmetic, lsb):
    taps = [[[1.5, 0.25j]]]
    run = link(taps=saved(taps), sample_type="ci16", arithmetic=arithmetic)
    x = np.random.default_rng(0).integers(-32768, 32768, (1, 5000, 2), np.int16)
    run.tx.send(x)
    y = run.rx.receive(5000).view(np.int16).reshape(x.shape)
    assert abs(y.astype(int) - Channel(taps, arithmetic=arithmetic).process(x)).max() <= lsb
    assert y.max() == 32767 and y.min() == -32768


def test_a_slow_receiver_slows_its_sender_and_loses_nothing(link):
    run, x = link(), signal(1, 2**20)
    blocks, y = iter(np.split(x, 32, axis=1)), []
    for block in itertools.islice(blocks, 8):
        run.tx.send(block)
    until(lambda: run.bridge.status()["radios"]["tx"]["sent"] == 2**18)
    assert not run.tx.sockets[0].poll(100)  # the bridge is full, and asks for no more
    for block in blocks:
        y.append(run.rx.receive(2**15))
        run.tx.send(block)
    assert np.array_equal(np.hstack([*y, run.rx.receive(2**18)]), x)


def test_pacing_is_no_faster_than_real_time(link):
    run, n = link(pace=True), round(RATE / 8)
    run.tx.send(signal(1, n))
    start = time.monotonic()
    run.rx.receive(n)
    assert time.monotonic() - start >= (n - run.rx.lengths[0][-1]) / RATE


def test_lost_time_is_not_made_up_in_a_burst():
    pacer, burst = Pacer(1000.0), 0
    pacer.spend(1, now=0.0)
    while pacer.due <= 5.0:
        pacer.spend(1, now=5.0)
        burst += 1
    assert burst == pytest.approx(SLACK_S * 1000, abs=1)


@pytest.mark.parametrize(
    ("length", "words"),
    [(13, "13 bytes"), (8 * wire.MAX_SAMPLES + 8, "past the size limit of 4,194,304")],
)
def test_a_malformed_message_is_dropped_with_one_line(link, caplog, monkeypatch, length, words):
    monkeypatch.setattr(faults, "_REPEAT_S", np.inf)
    run, x = link(), signal(1, 200)
    for message in (x[0, :100].tobytes(), bytes(length), bytes(length), x[0, 100:].tobytes()):
        run.tx.reply(message)
    assert np.array_equal(run.rx.receive(200), x)
    (line,) = caplog.messages
    assert words in line and run.sends_on[0] in line
    assert list(run.bridge.status()["radios"]["tx"]["faults"].values()) == [2]


def test_samples_that_are_not_finite_become_zeros_and_keep_their_places(link, saved, caplog):
    run, x = link(2, 2, taps=saved(TAPS)), signal(2, 3000)
    x[0, 5], x[0, 2000] = np.nan, complex(0, np.inf)
    run.tx.send(x)
    assert_same(run.rx.receive(3000), convolved(np.where(np.isfinite(x), x, 0), TAPS))
    (line,) = caplog.messages
    assert "2 NaN or infinite samples" in line


@given(st.lists(st.lists(st.integers(1, 9), min_size=1), min_size=1, max_size=3), st.data())
def test_a_tape_aligns_any_cuts_and_fills_gaps_with_silence(cuts, data):
    tape, length, gap = Tape(len(cuts)), min(map(sum, cuts)), data.draw(st.integers(0, 5))
    x = signal(len(cuts), max(map(sum, cuts)))
    for _ in range(2):
        for antenna, lengths in enumerate(cuts):
            for message in np.split(x[antenna], np.cumsum(lengths))[:-1]:
                tape.append(antenna, len(message), message.ctypes.data, message)
        tape.restart(tape.length + gap)
    expected, position = np.tile(np.pad(x[:, :length], ((0, 0), (0, gap))), 2), 0
    assert tape.length == expected.shape[1]
    while position < tape.length:
        end = data.draw(st.integers(position + 1, tape.cut(position + 5)))
        wanted, excerpt = expected[:, position:end], tape.read(position, end, 0)
        assert bool(excerpt) == wanted.any()
        for r, row in enumerate(wanted if excerpt else ()):
            assert ctypes.string_at(excerpt[0] + r * excerpt[1], row.nbytes) == row.tobytes()
        tape.release(position := end)


def test_gnu_radios_header_of_tags_is_a_named_fault_even_if_it_is_whole_samples(link, caplog):
    run, x = link(), signal(1, 100)
    run.tx.reply(struct.pack("<HBQQ", 0x5FF0, 1, 0, 1).ljust(64, b"t") + x.tobytes())
    run.tx.send(x)
    assert np.array_equal(run.rx.receive(100), x)
    assert "turn Pass Tags off" in caplog.text


@pytest.mark.parametrize("kind", [zmq.SUB, zmq.PULL])
def test_a_receiver_of_the_wrong_kind_gets_one_line(link, caplog, kind):
    run = link()
    run.tx.send(signal(1, 1)), run.rx.receive(1)
    for count in (1, 2):
        wrong = run.rx.context.socket(kind)
        wrong.connect(run.receives_on[0])
        until(lambda n=count: run.bridge.status()["radios"]["rx"]["faults"].get("not_req", 0) >= n)
        wrong.close()
    (line,) = caplog.messages
    assert "not a ZeroMQ REQ socket" in line and run.receives_on[0] in line


def test_samples_that_would_overflow_are_never_sent(link, caplog):
    run, x = link(gain_db=400), np.array([[1, 1e30, 1j]], np.complex64)
    run.tx.send(x)
    assert_same(run.rx.receive(3), np.array([[1e20, 0, 1e20j]]))
    assert "past float32" in caplog.text
