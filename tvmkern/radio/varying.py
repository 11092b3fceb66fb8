"""A stream whose taps follow the count of samples, a segment at a time."""

import copy
import dataclasses
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tvmkern.conv import catalogue
from tvmkern.conv.channel import Channel
from tvmkern.conv.plan import Plan, Request
from tvmkern.conv.stream import Stream


class Timeline(Protocol):
    """Which taps hold where."""

    shape: tuple[int, int]
    moving: bool  # whether taps come with slopes
    extents: set[tuple[int, int]]  # the (tap count, largest delay + 1) to expect, the largest too

    def load(self, stream: Stream, position: int) -> tuple[int, int]:
        """Give `stream` the taps of the segment that holds `position`; return its bounds."""


class _Segmented(Stream):
    """Cuts each block where the taps change."""

    def __init__(self, request: Request, timeline: Timeline, **noise: Any) -> None:
        request = dataclasses.replace(
            request,
            rx=timeline.shape[0] * (1 + timeline.moving),
            expected=tuple(sorted(timeline.extents)),
            planar_only=request.planar_only or timeline.moving,
        )
        choices, max_taps = catalogue.kernels_for(request), max(timeline.extents)[0]
        super().__init__(request, choices, max_taps=max_taps, moving=timeline.moving, **noise)
        self._timeline, self._size = timeline, request.sample.bytes
        self._start, self._end = timeline.load(self, 0)

    def _adopt(self, workspace: NDArray) -> None:
        super()._adopt(workspace)
        self._run_segment = vars(self).pop("run")

    def __getstate__(self) -> Any:
        return super().__getstate__(), self._timeline, self._size, self._start, self._end

    def __setstate__(self, state: Any) -> None:
        inherited, self._timeline, self._size, self._start, self._end = state
        super().__setstate__(inherited)

    def run(self, state: int, _: int, n: int, x: int, x_pitch: int, y: int, y_pitch: int) -> None:
        """The driver's entry, once for each segment."""
        position = self.position
        last = position + n
        while position < last:
            if position >= self._end:
                self._start, self._end = self._timeline.load(self, position)
            count = min(last, self._end) - position
            self._run_segment(state, 1, count, x, x_pitch, y, y_pitch)
            position, x, y = position + count, x + count * self._size, y + count * self._size

    def plan(self, n: int) -> Plan:
        return super().plan(min(n, self._end - self._start))


class _Engine(Channel):
    """`Channel`'s handling of blocks, around a segmented stream. Its own taps are a stand-in."""

    def __init__(self, timeline: Timeline, **options: Any) -> None:
        self._timeline = timeline
        longest = max(span for _, span in timeline.extents) - 1
        super().__init__(np.zeros((*timeline.shape, 1)), [longest], **options)

    def _open(self, request: Request, like: Stream | None = None) -> Stream:
        return _Segmented(request, self._timeline, noise_rms=self._noise_rms, seed=self._seed)


class Varying:
    """`Channel`'s verbs, but for `set_taps`, on a timeline."""

    def __init__(self, timeline: Timeline, **options: Any) -> None:
        self._engine = _Engine(timeline, **options)

    @property
    def rx(self) -> int:
        """Receive antennas."""
        return self._engine.rx

    @property
    def tx(self) -> int:
        """Transmit antennas."""
        return self._engine.tx

    @property
    def seed(self) -> int:
        """The seed in use, with which a new object replays this one."""
        return self._engine._seed

    @property
    def position(self) -> int:
        """Samples processed so far. `reset` does not change it."""
        return self._engine._streams[0].position

    @property
    def plan(self) -> Plan:
        """How the present taps run, for blocks as long as the last (at first, 30,720 samples)."""
        return self._engine.plan

    def process(self, x: ArrayLike, out: NDArray | None = None) -> NDArray:
        """The next block, in any form that `Channel.process` takes; `out` may be `x`."""
        return self._engine.process(x, out)

    def flush(self) -> NDArray:
        """The echoes still under way, for a silent input, in the last block's form; resets."""
        return self._engine.flush()

    def reset(self) -> None:
        """Forget the history. Time and noise run on, and the sample type may now change."""
        self._engine.reset()

    def __copy__(self) -> "Varying":
        return copy.deepcopy(self)
