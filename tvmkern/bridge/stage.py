"""One channel on a link, behind the link's delay. A link has several while it changes its model."""

import math
from typing import Any

import numpy as np

from tvmkern.bridge.kernels import MAX_BLOCK, Kernels, Rows, Slots
from tvmkern.bridge.line import Line
from tvmkern.bridge.tape import Tape
from tvmkern.radio.description import Design
from tvmkern.spec import moving_delay, quantities, samples
from tvmkern.spec.fractional import FILTER_DELAY, FILTER_TAPS
from tvmkern.spec.taps import Taps

MARGIN = FILTER_TAPS // 2 + 1  # samples that the delay's filter may read on either side
_SILENCE = Rows(1)
_SILENCE.array[:] = 0


class Stage:
    """Gives fixed taps and models the same verbs. It does no work while nobody hears it."""

    def __init__(self, design: Design, channel: Any, tape: Tape, kernels: Kernels) -> None:
        self.design, self._channel, self._tape, self._kernels = design, channel, tape, kernels
        self.reach: int = channel.max_delay
        self.filter_delay: int = channel.filter_delay
        self.share, self._process = Line.still(1.0), channel.row_processor()
        self.taps, self._move_end = design.taps, 0  # fixed taps, before the gain
        self._gain = quantities.amplitude(design.description.gain_db)
        self._position = self._heard_to = 0  # of the channel, and of the input in its history
        self._delayed: Rows | None = None
        self.set_lag(Line.still(0.0))

    def set_lag(self, lag: Line) -> None:
        """Delay the input by that many samples."""
        self.lag, self._whole_lag = lag, int(lag.new)
        plain = lag.new.is_integer() and self._tape.antennas == 1 and not self.design.is_fixed_point
        self._in_place_from = lag.end if plain else 2**62

    def lag_for(self, delay: float) -> float:
        """The lag that gives a delay in samples. Each filter's own comes out, if there is room."""
        for lag in (delay - self.filter_delay, delay):
            if lag >= FILTER_DELAY or (lag >= 0 and lag.is_integer()):
                return lag
        return delay + FILTER_DELAY

    def run(self, start: int, end: int, out: Rows) -> int:
        """Write that block to `out`, and return its address; or 0 if it is silence."""
        if start < self._in_place_from:
            return self._run_on_rows(start, end, out)
        pieces = self._tape.pieces(start - self._whole_lag, end - self._whole_lag, self.reach)
        if not pieces:
            return 0
        if start != self._heard_to:
            return self._run_on_rows(start, end, out)
        y = out.address
        for n, x in pieces:
            self._process(n, x or _SILENCE.address, 0, y, out.pitch)
            y += 8 * n
        self._position = self._heard_to = end
        return out.address

    def join(self, position: int, turns: float) -> None:
        """Bring a new channel to `position`, with the phase that the link's offsets have made."""
        if position and turns:
            self.set_offset(turns / position, 0)
        self._catch_up(position)

    def set_offset(self, cycles: float, position: int) -> None:
        """Turn the output by this much more at each sample from `position` on."""
        self._catch_up(position)
        if self.taps is None:
            self._channel.set_frequency_offset_hz(cycles * self._channel.sample_rate_hz)
        else:
            self._channel.set_frequency_offset(cycles)
        self._process = self._channel.row_processor()

    def set_gain(self, gain_db: float, position: int) -> None:
        """Replace the gain from `position` on."""
        self._catch_up(position)
        before, self._gain = self._gain, quantities.amplitude(gain_db)
        if self.taps is None:
            self._channel.set_gain_db(gain_db)
            self._process = self._channel.row_processor()
            return
        if left := max(self._move_end - position, 0):
            ratio = np.float64(self._gain / before)
            self._channel.set_taps(self._channel.taps * ratio, self._channel.delays)
        self.move_taps(self.taps, position, left)

    def move_taps(self, taps: Taps, position: int, over: int) -> None:
        """Go to these taps, times the gain, in a straight line."""
        self._catch_up(position)
        self._channel.move_taps(taps.taps.astype(complex) * self._gain, over, taps.delays)
        self.taps, self._move_end = taps, position + over
        self._process = self._channel.row_processor()

    def _catch_up(self, position: int) -> None:
        if position != self._position:
            self._channel.skip(position - self._position)
            self._position = position

    def _run_on_rows(self, start: int, end: int, out: Rows) -> int:
        """For several antennas, a delay that needs its filter, int16, or a history to make up."""
        primed, lag, n = 0 if self._heard_to == start else self.reach, self.lag, end - start
        first, behind, ahead = start - primed, self._whole_lag, self._whole_lag
        if filtered := not lag.new.is_integer() or (lag.over and first < lag.end):
            ends = lag.at(first), lag.at(end)
            behind, ahead = math.ceil(max(ends)) + MARGIN, math.floor(min(ends)) - MARGIN
        if not (excerpt := self._tape.read(first - behind, end - ahead, self.reach - primed)):
            return 0
        x, pitch, _ = excerpt
        self._catch_up(start)
        if filtered:
            rows = self._delay(x + 8 * behind, pitch, first, primed + n)
            x, pitch = rows.address, rows.pitch
        if self.design.is_fixed_point:
            self._run_in_int16(x, pitch, primed, n, out)
        else:
            if primed:
                self._channel.remember_rows(primed, x, pitch)
            self._process(n, x + 8 * primed, pitch, out.address, out.pitch)
        self._position = self._heard_to = end
        return out.address

    def _delay(self, x: int, pitch: int, start: int, n: int) -> Rows:
        tx = self.design.shape[1]
        self._delayed = self._delayed or Rows(tx)
        y = self._delayed if n <= MAX_BLOCK else Rows(tx, n=n)
        line, table = self.lag.arguments(start), samples.address(moving_delay.table())
        self._kernels.delay(n, tx, x, pitch, y.address, y.pitch, *line, table)
        return y

    def _run_in_int16(self, x: int, pitch: int, primed: int, n: int, out: Rows) -> None:
        (rx, tx), found = self.design.shape, Slots(1, np.int64)
        source, y = Rows(tx, np.int32, primed + n), Rows(rx, np.int32, n)
        self._kernels.convert("ci16", x, tx, pitch, source.address, source.pitch, n=primed + n)
        if primed:
            self._channel.remember_rows(primed, source.address, source.pitch)
        self._process(n, source.address + 4 * primed, source.pitch, y.address, y.pitch)
        for r in range(rx):
            rows = y.address + r * y.pitch, out.address + r * out.pitch
            self._kernels.widen(0, found.address, n, *rows)
