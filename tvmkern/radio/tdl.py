"""Tapped delay line models whose taps move with time."""

import contextlib
import functools
import math
import threading
import warnings
from collections.abc import Iterator

import numpy as np
import threadpoolctl
from numpy.typing import ArrayLike, DTypeLike, NDArray

from tvmkern.conv import checks
from tvmkern.conv.stream import Stream
from tvmkern.radio import correlation as correlations
from tvmkern.radio import paths, profiles, quantities
from tvmkern.radio.fading import Fading
from tvmkern.radio.profiles import Profile
from tvmkern.radio.varying import Varying

# Taps run straight from knot to knot. The fastest tone turns by at most this angle between two,
# which leaves an error of 3/8 * angle**4 / 720 = -50 dB against the smooth process.
_SEGMENT_RADIANS = 0.37
_LONGEST_SEGMENT = 2**23  # the kernel counts a segment's samples in float32
_NARROWEST_HZ = 1e5  # below any 3GPP carrier, NB-IoT's 180 kHz included
_FOREVER = 2**63
_BLAS_LOCK = threading.Lock()


@functools.cache
def _blas() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    """Knots take small matrix products, after which BLAS's threads would spin on every core."""
    with _BLAS_LOCK, _blas().limit(limits=1):
        yield


def _segment_length(rate: float, doppler_hz: float) -> int:
    """Samples between knots: a millisecond times a power of two, so that slots hold whole ones."""
    longest_s = _SEGMENT_RADIANS / max(2 * math.pi * doppler_hz, 1e-9)
    seconds = 1e-3 * 2.0 ** math.floor(math.log2(longest_s / 1e-3))
    return max(1, min(int(seconds * rate + 1e-6), _LONGEST_SEGMENT))


class TDL(Varying):
    """A fading channel that streams like `Channel`, with a mean power of 1 on each link.

    profile         one of `PROFILES`, or a `Profile`
    sample_rate_hz  such as 30.72e6
    rx, tx          antenna counts
    doppler_hz      the maximum Doppler shift; at 0 the taps are one fixed draw
    delay_spread_s  the RMS delay spread of TDL-A to TDL-E; by default 100e-9
    correlation     between antennas: "low", "medium", "medium_a" or "high"
    seed            of the fading and of the noise; None draws a fresh one
    gain_db         multiplies the taps, and not the noise

    `noise_rms`, `method`, `isa` and `dtype` are `Channel`'s.
    """

    def __init__(
        self,
        profile: str | Profile,
        sample_rate_hz: float,
        rx: int = 1,
        tx: int = 1,
        doppler_hz: float = 0.0,
        delay_spread_s: float | None = None,
        correlation: str = "low",
        noise_rms: float = 0.0,
        seed: int | np.random.Generator | None = None,
        method: str = "auto",
        *,
        gain_db: float = 0.0,
        isa: str = "auto",
        dtype: DTypeLike = np.int16,
    ) -> None:
        self._profile = profiles.resolve(profile, delay_spread_s)
        self._rate = rate = quantities.sample_rate(sample_rate_hz)
        if rate < _NARROWEST_HZ and self._profile.name in profiles.PROFILES:
            flat = f"{self._profile.name} is all but flat at a sample rate of {rate:g}"
            warnings.warn(f"{flat}; was Hz meant? For {rate:g} kHz pass {rate:g}e3", stacklevel=2)
        shape, seed = quantities.antennas((rx, tx)), checks.seed(seed)
        self._doppler_hz = quantities.real("doppler_hz", doppler_hz, 0, rate / 2)
        self._fading = Fading(self._profile, *shape, correlations.level(correlation), seed)

        delays = paths.in_samples(np.array(self._profile.delays_s), rate)
        filters, places = paths.spread_over_taps(np.eye(len(delays)), delays)
        self._filter_delay = paths.FILTER_DELAY if np.any(delays % 1) else 0
        self._delays = (places - paths.FILTER_DELAY + self._filter_delay).astype(np.int32)
        # The filters lose a little at the band's edges; one factor keeps the paths' ratios.
        power = self._profile.powers @ np.sum(filters**2, axis=1)
        self._filters = (filters * quantities.amplitude(gain_db) / power**0.5).astype(np.complex64)

        turn = 2 * math.pi * self._doppler_hz / rate
        self._length = _segment_length(rate, self._doppler_hz)
        # Chords cut an arc's corners by this much on average, so the knots lie that far outside.
        self._droop = turn**2 * (self._length**2 - 1) / 12
        # Knots are made in batches of 256 KB, at fixed places so that bits never vary.
        self._batch = max(1, min(256, 2**15 // (math.prod(shape) * max(filters.shape))))
        self._ramps: tuple[int, NDArray] = (-1, np.empty(0))
        extent = (len(self._delays), int(self._delays[-1]) + 1)
        super().__init__(
            shape,
            {extent},
            turn > 0,
            noise_rms=noise_rms,
            seed=seed,
            method=method,
            isa=isa,
            dtype=dtype,
        )

    @property
    def profile(self) -> Profile:
        """The paths, with their delays in seconds."""
        return self._profile

    @property
    def sample_rate_hz(self) -> float:
        """Samples a second."""
        return self._rate

    @property
    def doppler_hz(self) -> float:
        """The maximum Doppler shift."""
        return self._doppler_hz

    @property
    def filter_delay(self) -> int:
        """The tap at which a path of no delay appears; 0 if all delays are whole samples."""
        return self._filter_delay

    def taps(self, time_s: ArrayLike) -> NDArray[np.complex64]:
        """The dense taps `(rx, tx, k)` that make the output at `time_s`; an array adds its axes."""
        times = quantities.times(time_s)
        knots, fractions = np.divmod(times.ravel() * self._rate, self._length)
        dense = np.zeros((times.size, self.rx, self.tx, self._delays[-1] + 1), np.complex64)
        for start in range(0, times.size, self._batch):
            part = slice(start, start + self._batch)
            before, after = np.split(self._knots(np.concatenate([knots[part], knots[part] + 1])), 2)
            weights = fractions[part, None, None, None] / self._length
            dense[part, ..., self._delays] = before + weights * (after - before)
        return dense.reshape(*times.shape, *dense.shape[1:])

    def __repr__(self) -> str:
        return (
            f"<TDL {self._profile.name}, {self.rx}x{self.tx}, {self._rate / 1e6:g} Msps, "
            f"spread {self._profile.delay_spread_s * 1e9:.4g} ns, Doppler {self._doppler_hz:g} Hz>"
        )

    def _knots(self, numbers: NDArray) -> NDArray:
        with _one_thread():
            gains = self._fading.gains(
                numbers * (self._length * self._doppler_hz / self._rate), self._droop
            )
            taps = gains.reshape(-1, gains.shape[-1]) @ self._filters
        return taps.reshape(*gains.shape[:-1], -1)

    def _load(self, stream: Stream, position: int) -> tuple[int, int]:
        if not self._moving:
            stream.set_taps(self._knots(np.zeros(1))[0], self._delays)
            return 0, _FOREVER
        segment = position // self._length
        batch, at = divmod(segment, self._batch)
        if self._ramps[0] != batch:
            knots = self._knots(batch * self._batch + np.arange(self._batch + 1.0))
            self._ramps = batch, np.concatenate([knots[:-1], np.diff(knots, axis=0)], axis=1)
        start = segment * self._length
        stream.set_taps(self._ramps[1][at], self._delays)
        stream.set_ramp(start, 1 / self._length)
        return start, start + self._length
