"""A link at work: its channel, its present settings and its output's level."""

from typing import Any

from tvmkern.bridge import models
from tvmkern.bridge.kernels import Kernels, Rows
from tvmkern.bridge.line import Line
from tvmkern.bridge.meters import Power
from tvmkern.bridge.scenario import Link
from tvmkern.bridge.stage import MARGIN, Stage
from tvmkern.bridge.tape import Tape
from tvmkern.radio.description import Design
from tvmkern.spec import keys, moving_delay
from tvmkern.spec.fractional import FILTER_DELAY
from tvmkern.spec.taps import Taps

_NEW_ECHOES = 8192  # samples of history that are kept for a model yet to come
_MOST_STAGES = 8  # replacements that cut each other's fades short would pile up


class RunningLink:
    """`run` is a stage's, or a fade between several. `changing` gets the kernels for changes."""

    def __init__(self, link: Link, tape: Tape, kernels: Kernels, changing: bool) -> None:
        self.link, self._tape, self._kernels, design = link, tape, kernels, link.design
        self._rate = link.sample_rate_hz
        self.values = {
            "gain_db": float(design.description.gain_db),
            "frequency_offset_hz": float(design.description.frequency_offset_hz),
        }
        self.level = Power(self._rate, design.shape[0])
        self.out, self._part = Rows(design.shape[0]), Rows(design.shape[0])
        with keys.within(link.place):
            channel = design.build(**models.options(link, design, changing))
        self.stage = Stage(design, channel, tape, kernels)
        self.run = self.stage.run
        self._leaving: list[Stage] = []
        self._turns, self._turned_to = 0.0, 0  # the phase that offsets have made, and up to where
        self.delay = Line.still(link.delay)  # in samples
        self.stage.set_lag(Line.still(self.stage.lag_for(link.delay)))
        echoes = (
            max(self.stage.reach, link.max_delay, _NEW_ECHOES) if changing else self.stage.reach
        )
        tape.history = max(tape.history, link.longest_delay + FILTER_DELAY + MARGIN + 1 + echoes)
        if changing or link.delay:
            moving_delay.table()

    def set(self, name: str, value: float, position: int) -> None:
        """Change one of `values` from `position` on."""
        self._turn_to(position)
        for stage in (*self._leaving, self.stage):
            if name == "gain_db":
                stage.set_gain(value, position)
            else:
                stage.set_offset(value / self._rate, position)
        self.values[name] = value

    def move_taps(self, taps: Taps, position: int, over: int) -> None:
        """Go to these taps, times the gain, in a straight line."""
        self.stage.move_taps(taps, position, over)

    def move_delay(self, delay: float, position: int, over: int) -> None:
        """Go to this delay, in samples, in a straight line."""
        self.delay = self.delay.toward(delay, position, over)
        for stage in (*self._leaving, self.stage):
            stage.set_lag(stage.lag.toward(stage.lag_for(delay), position, over))

    def replace(self, design: Design, channel: Any, position: int, over: int) -> None:
        """Fade to a new channel, which takes on the link's gain, offset and delay."""
        stage, delay = Stage(design, channel, self._tape, self._kernels), self.delay
        self._turn_to(position)
        stage.join(position, self._turns)
        stage.set_gain(self.values["gain_db"], position)
        stage.set_offset(self.values["frequency_offset_hz"] / self._rate, position)
        lag = Line.still(stage.lag_for(delay.at(position)))
        stage.set_lag(lag.toward(stage.lag_for(delay.new), position, max(delay.end - position, 0)))
        stage.share = Line(position, over, 0.0, 1.0)
        leaving = [
            each for each in (*self._leaving, self.stage) if each.share.at(position) and over
        ]
        leaving.sort(key=lambda each: -each.share.at(position))
        self._leaving, self.stage = leaving[: _MOST_STAGES - 1], stage
        for each in self._leaving:
            each.share = each.share.toward(0.0, position, over)
        self.run = self._fade

    def _fade(self, start: int, end: int, out: Rows) -> int:
        if not self._leaving or start >= self.stage.share.end:
            self._leaving, self.run = [], self.stage.run
            return self.run(start, end, out)
        part, n = self._part, end - start
        out.array[:, :n] = 0
        for stage in (*self._leaving, self.stage):
            if stage.run(start, end, part):
                rows = len(out.array), part.address, part.pitch, out.address, out.pitch
                self._kernels.blend(n, *rows, *stage.share.arguments(start))
        return out.address

    def _turn_to(self, position: int) -> None:
        turns = (position - self._turned_to) * self.values["frequency_offset_hz"] / self._rate
        self._turns, self._turned_to = (self._turns + turns + 0.5) % 1 - 0.5, position
