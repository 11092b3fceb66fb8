"""Recent power and speed."""

import math
from collections import deque

from tvmkern.bridge.kernels import Slots

_LEVEL_S = 0.5
_LARGEST = 3.4e38


class Power:
    """The mean power on an antenna, over a stream's last 0.5 to 1 s. Kernels add to `address`."""

    def __init__(self, sample_rate_hz: float, antennas: int) -> None:
        level = Slots(5, float)
        self._values, self.address = level.values, level.address
        self._values[0] = _LEVEL_S * sample_rate_hz * antennas

    @property
    def mean(self) -> float | None:
        """None before the first sample, and where float32 overflowed."""
        _, energy, count, earlier_energy, earlier_count = self._values.tolist()
        mean = (energy + earlier_energy) / (count + earlier_count) if count else math.nan
        return mean if math.isfinite(mean) else None

    @property
    def known(self) -> float:
        """`mean`, but 0 before the first sample, and float32's largest where that overflowed."""
        return (_LARGEST if self.mean is None else self.mean) if self._values[2] else 0.0


class Speed:
    """Samples a second, over the last second or so of the wall clock."""

    def __init__(self) -> None:
        self.due = -math.inf  # the time for the next `mark`
        self._marks: deque[tuple[float, int]] = deque(maxlen=6)

    def mark(self, count: int, now: float) -> None:
        """Note how many samples have gone until now."""
        self._marks.append((now, count))
        self.due = now + 0.25

    def rate(self, count: int, now: float) -> float:
        """0 once the stream has stood still for a while."""
        for then, before in self._marks:
            if 0 < now - then <= 1.5:
                return (count - before) / max(now - then, 0.1)
        return 0.0
