"""A stream whose taps follow the count of samples, a segment at a time."""

import abc
import copy
import dataclasses
import threading
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from tvmkern.conv import catalogue, checks, samples
from tvmkern.conv.plan import Plan, Request
from tvmkern.conv.stream import Stream
from tvmkern.core import isa as isas
from tvmkern.schedules.conv.spec import CI16, Sample

_TYPICAL_BLOCK = 30720


class Varying(abc.ABC):
    """`Channel`'s verbs for a subclass that says which taps hold where."""

    def __init__(
        self,
        shape: tuple[int, int],
        extents: set[tuple[int, int]],
        moving: bool,
        *,
        noise_rms: float,
        seed: int,
        method: str,
        isa: str,
        dtype: DTypeLike,
    ) -> None:
        """`extents` are the (tap count, largest delay + 1) to come; `moving` taps have slopes."""
        (self._rx, self._tx), self._moving = shape, moving
        self._noise_rms, self._seed = checks.noise_rms(noise_rms), seed
        self._max_taps, span = map(max, zip(*extents, strict=True))
        self._request = Request(
            isa=isas.resolve(isa),
            sample=samples.sample_of(np.dtype(dtype)),
            method=checks.method(method),
            rx=self._rx * (1 + moving),
            tx=self._tx,
            expected=tuple(sorted(extents)),
            max_delay=span - 1,
            planar_only=moving or self._noise_rms > 0,
        )
        self._lock = threading.RLock()
        self._started = self._bare = False
        self._block = _TYPICAL_BLOCK
        self._open(self._request, 0)

    @abc.abstractmethod
    def _load(self, stream: Stream, position: int) -> tuple[int, int]:
        """Give `stream` the taps of the segment that holds `position`; return its bounds."""

    @property
    def rx(self) -> int:
        """Receive antennas."""
        return self._rx

    @property
    def tx(self) -> int:
        """Transmit antennas."""
        return self._tx

    @property
    def seed(self) -> int:
        """The seed in use, with which a new object replays this one."""
        return self._seed

    @property
    def position(self) -> int:
        """Samples processed so far. `reset` does not change it."""
        return self._stream.position

    @property
    def plan(self) -> Plan:
        """How the present taps run, for blocks as long as the last (at first, 30,720 samples)."""
        with self._lock:
            return self._stream.plan(min(self._block, self._segment[1] - self._segment[0]))

    def process(self, x: ArrayLike, out: NDArray | None = None) -> NDArray:
        """The next block, in any form that `Channel.process` takes; `out` may be `x`."""
        with self._lock:
            source, sample, bare = samples.checked_input(x, self._tx)
            n, dropped = source.shape[1], bare and self._rx == 1
            shape, dtype = samples.shape_of(sample, self._rx, n), samples.dtype_of(sample)
            if out is None:
                out = samples.aligned(shape[dropped:], dtype)
            else:
                samples.check_output(out, shape[dropped:], sample)
            self._use(sample)
            self._bare = bare
            if n == 0:
                return out
            self._started, self._block = True, n
            target = np.asarray(out)[None] if dropped else np.asarray(out)
            if samples.overlap_unevenly(source, target) or not samples.has_plain_rows(
                source, sample
            ):
                with np.errstate(all="ignore"):
                    source = np.array(source, dtype, order="C")
            if samples.has_plain_rows(target, sample):
                self._run(source, target, sample.bytes)
            else:
                target[...] = self._run(source, samples.aligned(shape, dtype), sample.bytes)
            return out

    def flush(self) -> NDArray:
        """The echoes still under way, for a silent input, in the last block's form; resets."""
        with self._lock:
            sample = self._request.sample
            shape = samples.shape_of(sample, self._tx, self._request.max_delay)
            tail = self.process(np.zeros(shape[self._bare :], samples.dtype_of(sample)))
            self.reset()
            return tail

    def reset(self) -> None:
        """Forget the history. Time and noise run on, and the sample type may now change."""
        with self._lock:
            self._stream.reset()
            self._started = False

    def __copy__(self) -> "Varying":
        return copy.deepcopy(self)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        isas.resolve(state["_request"].isa.name)
        vars(self).update(state, _lock=threading.RLock())

    def _open(self, request: Request, position: int) -> None:
        options: dict[str, Any] = {"noise_rms": self._noise_rms, "seed": self._seed}
        kernels = catalogue.kernels_for(request)
        stream = Stream(request, kernels, max_taps=self._max_taps, moving=self._moving, **options)
        stream.position = position
        self._segment = self._load(stream, position)
        self._request, self._stream = request, stream

    def _use(self, sample: Sample) -> None:
        if sample is not self._request.sample:
            if self._started:
                came = "int16" if sample is CI16 else "complex"
                raise TypeError(
                    f"samples are {came}, unlike this stream's so far; call reset() first"
                )
            self._open(dataclasses.replace(self._request, sample=sample), self.position)

    def _run(self, x: NDArray, y: NDArray, size: int) -> NDArray:
        stream, position = self._stream, self.position
        source, target, last = samples.address(x), samples.address(y), position + x.shape[1]
        while position < last:
            if position >= self._segment[1]:
                self._segment = self._load(stream, position)
            count = min(last, self._segment[1]) - position
            stream.run(stream.address, 1, count, source, x.strides[0], target, y.strides[0])
            position, source, target = (
                position + count,
                source + count * size,
                target + count * size,
            )
        return y
