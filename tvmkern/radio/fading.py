"""The gains of a profile's paths over time, with the classical Doppler spectrum.

Tones at the Chebyshev nodes of the Doppler band have the time correlation J0(2 pi f t), and
Gaussian amplitudes make their sum exactly Gaussian. With fixed amplitudes, though, one long run
would not average to the statistics of many seeds. So each frame of time draws amplitudes of its
own, from the seed and its number, and fades into the next at constant power.
"""

import math

import numpy as np

from tvmkern.radio import correlation
from tvmkern.radio.profiles import Profile

LINE_OF_SIGHT_DOPPLER = 0.7  # of the maximum; TR 38.901, 7.7.2
# A frame reaches this many Doppler periods each way. The cross-fade then keeps the correlation
# within 0.005 of J0 for five periods, and within 0.05 at any lag.
FRAME_PERIODS = 32
# N tones give J0(x) up to x = 4 N, here 51 periods, where frames hardly overlap any more.
_TONES = np.cos((np.arange(80) + 0.5) * np.pi / 160)
_RADIANS_A_FRAME = (2 * np.pi * FRAME_PERIODS * _TONES).astype(np.float32)


class Fading:
    """A random function of time, which is counted in periods of the maximum Doppler shift."""

    def __init__(self, profile: Profile, rx: int, tx: int, level: str, seed: int) -> None:
        self._seed = seed
        self.shape = (rx, tx, len(profile.delays_s))
        tx_ends, rx_ends = correlation.LEVELS[level]
        sides = ((rx_ends, rx), (tx_ends, tx))
        self._roots = [correlation.root(*side).astype(np.float32) for side in sides]
        powers = profile.powers
        k_factor = 0.0 if profile.k_factor_db is None else 10 ** (profile.k_factor_db / 10)
        phase = self._generator(0).uniform(0, 2 * np.pi)
        self._line_of_sight = math.sqrt(powers[0] * k_factor / (k_factor + 1)) * np.exp(1j * phase)
        powers[0] /= k_factor + 1
        self._amplitudes = np.sqrt(powers).repeat(2).astype(np.float32)  # for I and for Q
        self._frames: dict[int, np.ndarray] = {}

    def _generator(self, *key: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=key))

    def _frame(self, number: int) -> np.ndarray:
        frame = self._frames.get(number)
        if frame is None:
            rx, tx, paths = self.shape
            generator = self._generator(1, int(number < 0), abs(number))
            white = generator.standard_normal((2 * len(_TONES), rx, tx, 2 * paths), np.float32)
            across_tx = self._roots[1] @ (white * self._amplitudes)
            frame = (self._roots[0] @ across_tx.reshape(len(white), rx, -1)).reshape(len(white), -1)
            self._frames = {**dict(list(self._frames.items())[-2:]), number: frame}
        return frame

    def gains(self, periods: np.ndarray, droop: float = 0.0) -> np.ndarray:
        """Complex `(times, rx, tx, paths)`, with a mean power of 1 over a link's paths.

        A tone at the fraction `f` of the maximum shift is raised by `droop * f**2`, which makes up
        for what interpolation between the results will take from it.
        """
        parts = np.zeros((len(periods), 2 * math.prod(self.shape)), np.float32)
        sizes = ((1 + droop * _TONES**2) / math.sqrt(2 * len(_TONES))).astype(np.float32)
        frames = periods / FRAME_PERIODS
        for number in np.unique([np.floor(frames), np.ceil(frames)]):
            near = np.flatnonzero(abs(frames - number) < 1)
            since = (frames[near] - number).astype(np.float32)
            angles = np.outer(_RADIANS_A_FRAME, since)
            waves = np.empty((2, *angles.shape), np.float32)
            np.cos(angles, out=waves[0])
            np.sin(angles, out=waves[1])
            waves *= np.outer(sizes, np.cos(since * np.float32(np.pi / 2)))
            parts[near] += waves.reshape(-1, len(near)).T @ self._frame(int(number))
        gains = parts.view(np.complex64).reshape(-1, *self.shape)
        if size := self._line_of_sight * (1 + droop * LINE_OF_SIGHT_DOPPLER**2):
            turning = np.exp(2j * np.pi * LINE_OF_SIGHT_DOPPLER * periods)
            gains[..., 0] += size * turning[:, None, None]
        return gains
