"""The scaled form: its bound, what it leaves to float32, and its schedule."""

import numpy as np
import pytest
import tvm
from hypothesis import given, settings
from hypothesis import strategies as st

import tvmkern
from tests.runtime.checker import Driven, assert_close, check_stream, guarded, in_blocks
from tvmkern.compiler.catalogue import Choice
from tvmkern.compiler.families import kernels_for
from tvmkern.compiler.integer.scaled import Scaled
from tvmkern.compiler.tir import build, emit
from tvmkern.host import timing
from tvmkern.schedules.conv.integer import scaled
from tvmkern.schedules.conv.integer.scaled import Spec, Tiling
from tvmkern.spec import isa, reference, workloads
from tvmkern.spec.isa import AVX2
from tvmkern.spec.limits import CI16
from tvmkern.spec.request import Request
from tvmkern.spec.state import Arithmetic, Method

pytestmark = pytest.mark.skipif(not isa.runs_here(AVX2), reason="this CPU lacks avx2")

SPECS = [Spec(1, 1), Spec(1, 2), Spec(2, 2), Spec(2, 4), Spec(1), Spec(2)]
CHOICES = [Choice(Scaled(spec, scaled.default(spec), AVX2)) for spec in SPECS]
CHOICES += kernels_for(Request(AVX2, CI16, Method.DIRECT, 1, 1, (), 0, planar_only=True))[-1:]


def stream_of(taps, delays=None):
    taps = np.array(taps, np.complex64, ndmin=3)
    delays = np.arange(taps.shape[2]) if delays is None else delays
    shape = *taps.shape[:2], None, int(max(delays))
    request = Request(AVX2, CI16, Method.DIRECT, *shape, arithmetic=Arithmetic.AUTO)
    stream = Driven(request, CHOICES, max_taps=taps.shape[2])
    stream.set_taps(taps, np.int32(delays))
    return stream


def output(stream, x):
    return guarded(stream.process, x, stream.field("rx"))


def residues(stream, taps):
    """What the stored words miss of the taps: `(rx, I or Q of y, tx, count, I or Q of x)`."""
    rx, tx, count = taps.shape
    shape = -(-tx * count // 2), rx, scaled.WORDS
    h = np.ndarray(shape, np.int32, stream.memory.data, stream.field("scaled_packed") + 64)
    whole = h[..., :4].copy().view("i2").reshape(-1, rx, 2, 2, 2).astype(float)
    assert abs(whole).sum((2, 4)).max() < 2**16  # so that no chunk's sum passes int32
    applied = whole * h[..., 4].view("f4")[..., None, None, None]
    applied = applied.transpose(1, 3, 0, 2, 4).reshape(rx, 2, -1, 2)[:, :, : tx * count]
    wanted = [np.stack(parts, -1) for parts in ((taps.real, -taps.imag), (taps.imag, taps.real))]
    return np.stack(wanted, 1) - applied.reshape(rx, 2, count, tx, 2).swapaxes(2, 3)


def worst_inputs(missed, taps, rng):
    """Full-scale windows with the signs of each sum's residues, then of the taps.

    A sum that saturates would hide its error, so some copies have a few signs turned.
    """
    signs = [*missed.reshape(-1, *missed.shape[2:]), *np.stack([taps.real, -taps.imag], -1)]
    turns = [1, -1, *rng.choice([1, -1], (60, *signs[0].shape), p=[0.9, 0.1])]
    windows = [
        np.where(each * turn > 0, 32767, -32768)[:, ::-1] for each in signs for turn in turns
    ]
    return np.concatenate(windows, axis=1).astype(np.int16)


@settings(max_examples=150)
@given(
    rx=st.integers(1, 2),
    tx=st.integers(1, 4),
    count=st.integers(1, 8),
    gain=st.floats(0.05, 4) | st.sampled_from([1e-30, 1e-6, 20, 100]),
    decay=st.sampled_from([1, 0.8, 0.01]),
    seed=st.integers(0, 999),
)
def test_the_worst_inputs_stay_within_one_lsb(rx, tx, count, gain, decay, seed):
    rng = np.random.default_rng(seed)
    taps = (workloads.taps(rng, rx, tx, count) * gain * decay ** np.arange(count)).astype("c8")
    stream, missed = stream_of(taps), rng.normal(size=(rx, 2, tx, count, 2))
    if stream.plan(1).arithmetic == "scaled" and stream.field("count") == count:
        missed = residues(stream, taps)
        assert 32768 * abs(missed).sum((2, 3, 4)).max() <= 0.470001
    x = worst_inputs(missed, taps, rng)
    assert_close(output(stream, x), x, taps)
    assert not output(stream, np.zeros((tx, count + 50, 2), np.int16))[:, count:].any()


def test_the_bound_is_tight_enough_to_matter_and_is_held():
    """As the gain rises the form gives way, and before that its error is near the limit."""
    rng, errors = np.random.default_rng(1), []
    for gain in np.geomspace(0.5, 40, 60):
        taps = (workloads.taps(rng, 1, 1, 12) * gain).astype("c8")
        if (stream := stream_of(taps)).plan(1).arithmetic == "scaled":
            x = worst_inputs(residues(stream, taps), taps, rng)
            errors.append(reference.error(output(stream, x), reference.convolve(x, taps)))
    assert 0.85 < max(errors) <= 1 and 10 < len(errors) < 50


@pytest.mark.parametrize(("rx", "tx", "count"), [(1, 1, 1), (1, 1, 16), (2, 2, 1), (2, 2, 7)])
def test_nearly_all_taps_of_unit_gain_meet_the_bound(rx, tx, count):
    rng, stream, taken = np.random.default_rng(0), stream_of(np.ones((rx, tx, count))), 0
    for _ in range(300):
        stream.set_taps(workloads.taps(rng, rx, tx, count), np.arange(count, dtype=np.int32))
        taken += stream.plan(1).arithmetic == "scaled"
    assert taken >= 294


@pytest.mark.parametrize(
    ("rx", "tx", "count", "reach"),
    [(1, 1, 1, 7), (1, 2, 1, 0), (2, 2, 1, 0), (2, 1, 3, 1024), (1, 1, 29, 900), (2, 2, 3, 2)],
)
def test_cuts_change_no_bit(rx, tx, count, reach):
    rng = np.random.default_rng(0)
    taps, x = workloads.taps(rng, rx, tx, count), workloads.signal(rng, tx, 4001)
    delays = np.append(rng.permutation(reach)[: count - 1], reach)
    stream = stream_of(taps, delays)
    assert stream.plan(1).arithmetic == "scaled"
    check_stream(stream, x, taps, delays, stream.field("granule"))


@pytest.mark.parametrize(
    "taps", [[0.5], [0.3, 0.5], [1.5j], [2.0**-12], [9001 / 2**15, 7003 / 2**15]]
)
def test_taps_that_make_ties_still_round_to_even(taps):
    x = np.zeros((1, 2**17, 2), np.int16)
    x[0, ::2, 0] = np.arange(-32768, 32768)
    y, wanted = output(stream_of(taps), x), reference.convolve(x, np.array(taps, ndmin=3))
    parts = np.stack([wanted.real, wanted.imag], -1)
    ties = (parts % 1 == 0.5) & (abs(parts) < 32767)
    assert ties.any() and np.array_equal(y[ties], np.rint(parts[ties]))


@pytest.mark.parametrize("taps", [np.eye(2)[..., None], [1], [-1j], [3], [1, -1, 1j]], ids=str)
def test_whole_taps_are_exact_and_saturate(taps):
    stream = stream_of(taps)
    x = np.random.default_rng(0).integers(-32768, 32768, (stream.field("tx"), 9999, 2), np.int16)
    x[:, :2] = [[-32768, 32767], [32767, -32768]]
    assert stream.plan(1).arithmetic == "scaled"
    assert reference.error(output(stream, x), reference.convolve(x, np.array(taps, ndmin=3))) == 0


def test_new_taps_are_judged_again():
    rng = np.random.default_rng(0)
    taps, x = workloads.taps(rng, 2, 2, 2), workloads.signal(rng, 2, 500) // 64
    stream = stream_of(taps)
    for gain, form in (
        (1, "scaled"),
        (200, "float"),
        (0, "scaled"),
        (1e30, "float"),
        (2, "scaled"),
    ):
        stream.reset()
        stream.set_taps(now := taps * np.float32(gain), np.arange(2, dtype=np.int32))
        assert_close(output(stream, x), x, now)
        assert stream.plan(500).arithmetic == form


def test_a_channel_keeps_it_under_noise_and_threads_but_not_while_it_turns_or_moves():
    rng = np.random.default_rng(0)
    taps, x = workloads.taps(rng, 2, 2, 1), workloads.signal(rng, 2, 2**19)
    one, two = (
        tvmkern.Channel(taps, isa="avx2", seed=1, threads=count, moving=True) for count in (1, 2)
    )
    outputs = []
    for rms in (0, 1e-3):
        for channel in (one, two):
            channel.set_noise(rms)
        outputs.append(in_blocks(one.process, x, 2, [1, 17, 1000]))
        assert np.array_equal(two.process(x), outputs[-1]) and one.plan.arithmetic == "scaled"
    assert abs(outputs[0] - outputs[1]).max() == 1
    one.set_frequency_offset(0.01)
    two.move_taps(taps * 0.9, 1000)
    assert one.plan.arithmetic == two.plan.arithmetic == "float"
    two.process(x[:, :1000])
    assert two.plan.arithmetic == "scaled"


@pytest.mark.parametrize(
    ("spec", "tiling"),
    [
        (Spec(2, 2), Tiling(2, 1, 2, 9)),
        (Spec(2, 4), Tiling(1, 2, prefetch=256)),
        (Spec(2, planar=True), Tiling(2, 2)),
    ],
)
def test_the_codelets_give_the_bits_of_their_expression(spec, tiling):
    rng, n, chunks = np.random.default_rng(0), 64, (spec.pairs or 6) // 2
    x = rng.integers(-(2**31), 2**31, (chunks * 2, n), np.int32)
    h = rng.integers(-16000, 16000, (chunks, 2, 2 * scaled.WORDS), np.int16).view("i4")
    h[..., 4] = rng.uniform(3e-5, 6e-5, (chunks, 2)).astype("f4").view("i4")
    y = np.zeros((2, 2, n), "f4") if spec.planar else np.zeros((2, n), "i4")
    wanted = tvm.runtime.tensor(y)
    plain = tvm.compile(scaled.convolution(spec, n), build.target(AVX2))
    plain(1, chunks, tvm.runtime.tensor(h), tvm.runtime.tensor(x), wanted)

    entry = emit.runtime_entry(Scaled(spec, tiling, AVX2).function(), "run", AVX2)
    tables = [np.array([row.ctypes.data for row in each.reshape(-1, n)]) for each in (x, y)]
    addresses = (each.ctypes.data for each in (h, *tables))
    build.link([entry], AVX2)["run"](n // 8 // tiling.vectors, chunks, *addresses)
    assert y.tobytes() == wanted.numpy().tobytes() and len(np.unique(y)) > n


@pytest.mark.parametrize(("rival_s", "kept"), [(0.9, [1, 2]), (0.99, [1, 2, 4, 8, 16, None])])
def test_where_tuning_finds_float32_faster_it_takes_those_taps_and_longer_ones(
    tmp_path, monkeypatch, rival_s, kept
):
    def times(contenders, seconds):
        for repeat in contenders.values():
            repeat(1)
        return {key: rival_s if key == -1 else 1.0 for key in contenders}

    monkeypatch.setattr(timing, "best_times", times)
    (outcome,) = tvmkern.tune([(1, 1)], [4], "avx2", block=2048, trials=1, logs=tmp_path)
    assert outcome.kernel == "conv_ci16_scaled_rx1_p4"
    request = Request(AVX2, CI16, Method.DIRECT, 1, 1, None, 0, False, tmp_path, True, None)
    specs = [each.kernel.spec for each in kernels_for(request) if isinstance(each.kernel, Scaled)]
    assert [spec.pairs for spec in specs if not spec.planar] == kept
