"""Random shapes, delays, splits and swaps of taps."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tvmkern
from tests.runtime.checker import ISA_NAMES, assert_close, guarded, in_blocks
from tvmkern.spec import reference, workloads
from tvmkern.spec.limits import CF32, CI16

SEEDS = st.integers(0, 2**32 - 1)
LENGTHS = st.lists(st.integers(0, 20) | st.integers(0, 1500), max_size=10)
DELAYS = st.lists(st.integers(0, 20) | st.integers(0, 2500), min_size=1, max_size=12)
VERBS = st.sampled_from(["process"] * 5 + ["skip", "reset", "taps"])


@pytest.mark.parametrize("isa", ISA_NAMES)
@settings(max_examples=60)
@given(SEEDS, st.integers(1, 9), st.integers(1, 9), DELAYS, LENGTHS, st.sampled_from([CI16, CF32]))
def test_any_split_of_any_channel_gives_the_same_right_bits(
    isa, seed, rx, tx, delays, lengths, sample
):
    rng = np.random.default_rng(seed)
    taps = workloads.taps(rng, rx, tx, len(delays))
    x = workloads.signal(rng, tx, sum(lengths) + 3000, sample)
    channel = tvmkern.Channel(taps, delays, isa=isa, method="direct", dtype=x.dtype)
    y = channel.process(x)
    assert_close(y, x, taps, delays)
    channel.reset()
    assert in_blocks(channel.process, x, rx, lengths).tobytes() == y.tobytes()


@pytest.mark.parametrize("method", ["direct", "auto"])
@settings(max_examples=60)
@given(SEEDS, st.lists(st.tuples(st.just(range(8)) | DELAYS, st.integers(0, 4000)), max_size=8))
def test_swapped_taps_meet_the_whole_history(method, seed, swaps):
    rng = np.random.default_rng(seed)
    channel = tvmkern.Channel(workloads.taps(rng, 2, 2, 8), max_delay=2500, method=method)
    x, done = workloads.signal(rng, 2, sum(n for _, n in swaps)), 0
    for delays, n in swaps:
        taps = workloads.taps(rng, 2, 2, len(delays)) * rng.choice([1, 1, 1, 300])
        channel.set_taps(taps, delays)
        block = x[:, done : done + n].copy()
        y = channel.process(block, out=block if n % 2 else None)
        exact = reference.convolve(x[:, : done + n], taps, list(delays))[:, done:]
        assert reference.error(y, exact) <= 1
        done += n


@settings(max_examples=60)
@given(SEEDS, st.lists(st.tuples(VERBS, st.integers(1, 1100)), max_size=30))
def test_short_blocks_behind_a_long_halo_meet_the_whole_history(seed, steps):
    rng, delays = np.random.default_rng(seed), [0, 900]
    channel = tvmkern.Channel(workloads.taps(rng, 2, 2, 8), max_delay=2500, method="direct")
    channel.set_taps(taps := workloads.taps(rng, 2, 2, 2), delays)
    past = np.zeros((2, 1100, 2), np.int16)
    for verb, n in steps:
        x = workloads.signal(rng, 2, n // rng.choice([1, 10])) * (verb == "process")
        past = np.concatenate([past[:, -1100:] * (verb != "reset"), x], axis=1)
        if verb == "taps":
            channel.set_taps(taps, delays := [0, n])
        elif verb == "reset":
            channel.reset()
        if verb == "skip":
            channel.skip(x.shape[1])
        else:
            y = channel.process(x, out=x if n % 2 else None)
            assert reference.error(y, reference.convolve(past, taps, delays)[:, 1100:]) <= 1


@pytest.mark.parametrize("delays", [[0, 1], [0, 9]])
@settings(max_examples=15)
@given(SEEDS, LENGTHS)
def test_noise_that_is_added_to_complex64_is_that_which_joins_the_sums(delays, seed, lengths):
    rng = np.random.default_rng(seed)
    taps, x = workloads.taps(rng, 2, 2, 2), workloads.signal(rng, 2, sum(lengths) + 700, CF32)
    options = {"method": "direct", "noise_rms": 3000.0, "seed": seed, "max_delay": 100}
    whole, cut, summed, far = (tvmkern.Channel(taps, delays, **options) for _ in range(4))
    y = guarded(whole.process, x, 2)
    assert in_blocks(cut.process, x, 2, lengths).tobytes() == y.tobytes()
    assert np.array_equal(summed.process(x, x.copy(), add=True), x + y)
    far.set_taps(taps, [0, 100])
    noise = far.process(np.zeros_like(x))
    assert "planar" in far.plan.kernel and "planar" not in whole.plan.kernel
    assert reference.error(y, reference.convolve(x, taps, delays) + noise) <= 1


@settings(max_examples=25)
@given(SEEDS, st.integers(2, 4), st.just(range(16)) | DELAYS, st.booleans(), st.booleans())
def test_threads_give_the_bits_of_one_thread(seed, threads, delays, in_place, noisy):
    rng = np.random.default_rng(seed)
    options = {"method": "direct", "noise_rms": 30.0 * noisy, "seed": seed, "max_delay": 2500}
    taps = workloads.taps(rng, 8, 8, len(delays))
    one, many = (tvmkern.Channel(taps, delays, threads=n, **options) for n in (1, threads))
    for n in (20001 + 180000 // len(delays), 10, 0, 38000, 3000):
        x = workloads.signal(rng, 8, n)
        wanted = one.process(x)
        assert np.array_equal(many.process(x, out=x if in_place else None), wanted)
        for channel in (one, many):
            channel.set_taps(taps[::-1] if n % 2 else taps, delays)
    assert len(many._spaces) > 1


@pytest.mark.parametrize(("rx", "tx", "count"), [(64, 4, 3), (1, 64, 2), (64, 64, 1), (1, 1, 4096)])
def test_channels_at_the_limits(rx, tx, count):
    rng = np.random.default_rng(0)
    taps, x = workloads.taps(rng, rx, tx, count), workloads.signal(rng, tx, count + 700)
    assert_close(tvmkern.convolve(x, taps, method="direct"), x, taps)


def test_the_longest_delay():
    channel = tvmkern.Channel([1, 2j], [0, 2**24])
    x = np.zeros((2**22, 2), np.int16)
    x[5] = (3, 4)
    assert channel.process(x)[5].tolist() == [3, 4]
    tail = channel.flush()
    assert tail.shape == (2**24, 2)
    assert tail[2**24 + 5 - 2**22].tolist() == [-8, 6] and np.count_nonzero(tail) == 2
