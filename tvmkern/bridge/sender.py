"""A radio's transmit side: asks for samples while there is room, and puts them on its tape."""

import functools
import math
from collections.abc import Callable
from typing import Any

from tvmkern.bridge.agenda import Agenda, Task
from tvmkern.bridge.air import Air
from tvmkern.bridge.inlet import Inlet
from tvmkern.bridge.pacing import Pacer
from tvmkern.bridge.scenario import Radio
from tvmkern.bridge.wire import Decoder

NEVER = 2**62  # a position
# A radio sends some milliseconds ahead of what it has received, and blocks until that is taken.
_ROOM_S, _LEAST_ROOM = 0.02, 2**18
_UNTIDY = 2**15  # samples that may come before the tape next forgets any
_REOPEN_S, _LONGEST_REST_S = 0.1, 0.05


class Sender:
    """Its clock gives each run an origin. Until then the run's messages wait, and it is silence.

    `on_arrival` is called when all its sockets are connected, and `on_loss` when it has gone.
    """

    on_arrival: Task
    on_loss: Task

    def __init__(
        self, radio: Radio, air: Air, agenda: Agenda, inlet: Callable[..., Inlet], pace: bool
    ) -> None:
        self.name, self._agenda, rate = radio.name, agenda, air.scenario.sample_rate_hz
        self.tape, level = air.tapes[radio.name], air.levels[radio.name]
        self.listeners = [mixer for mixer in air.mixers.values() if radio.name in mixer.links]
        faults = air.faults[radio.name]
        self._decode = Decoder(radio.sample_type, air.kernels, level, faults).decode
        self.inlets = [
            inlet(address, faults, functools.partial(self._take, antenna), self._changed)
            for antenna, address in enumerate(radio.sends_on)
        ]
        antennas = len(self.inlets)
        self.reach = NEVER  # how far a receiver can go: once it is placed, as far as has come
        self.waiting: dict[Task, None] = {}  # for it to reach further
        self.connected = self.is_full = self._leaving = False
        self.heard = False  # whether any receiver takes its samples, and so sets its pace
        self.counts = [0] * antennas  # of this run's samples
        self.asked_at: list[float | None] = [None] * antennas  # of the requests yet to be answered
        self._early: list[tuple[int, int, int, object]] = []
        self._limit = self._tidy_at = 0  # up to where there is known to be room; when to look again
        self._room = max(_LEAST_ROOM, round(_ROOM_S * rate))
        self._pacers = [Pacer(rate if pace else None) for _ in self.inlets]
        self._empties, self._rest_until = [0] * antennas, [-math.inf] * antennas
        agenda.soon(self._open)

    def place(self, origin: int) -> None:
        """Put this run's sample 0 at `origin`."""
        self.tape.restart(origin)
        for message in self._early:
            self.tape.append(*message)
        self._early, self.reach = [], self.tape.length
        self._wake()

    def end_run(self) -> None:
        """Keep what came on all antennas, and look for the radio's next run."""
        self.tape.restart(self.tape.length)
        self._early, self.reach, self.connected, self._leaving = [], NEVER, False, False
        for antenna, inlet in enumerate(self.inlets):
            inlet.close()
            self.counts[antenna], self.asked_at[antenna] = 0, None
        self._agenda.at(self._agenda.now() + _REOPEN_S, self._open)
        self._wake()

    def ask(self) -> None:
        """Ask where there is room; in real time if no receiver sets the pace."""
        tape, now = self.tape, self._agenda.now()
        slowest = min([each.done for each in self.listeners], default=tape.length)
        tape.release(slowest)
        self.is_full, limit = False, slowest + self._room
        self._limit, self._tidy_at = limit if self.connected else 0, tape.length + _UNTIDY
        for antenna, inlet in enumerate(self.inlets):
            if self.asked_at[antenna] is not None or not (self.connected and inlet.connected):
                continue
            if tape.counts[antenna] + (self.reach == NEVER) * self.counts[antenna] >= limit:
                self.is_full = True
            elif self._rest_until[antenna] > now:
                self._agenda.at(self._rest_until[antenna], self.ask)
            else:
                self.asked_at[antenna] = now
                inlet.ask()

    def _wake(self) -> None:
        self._agenda.due |= self.waiting
        self.waiting.clear()
        self._agenda.soon(self.ask)

    def _take(self, antenna: int, message: Any) -> None:
        tape, inlet, due = self.tape, self.inlets[antenna], self._agenda.due
        self.asked_at[antenna], now = None, self._agenda.now()
        if decoded := self._decode(message, inlet.address):
            n, address, owner = decoded
            self.counts[antenna] += n
            self._empties[antenna] = 0
            if self.reach == NEVER:
                self._early.append((antenna, n, address, owner))
            else:
                tape.append(antenna, n, address, owner)
                self.reach = tape.length
            if not self.heard:
                self._pacers[antenna].spend(n, now)
                self._rest_until[antenna] = self._pacers[antenna].due
            elif inlet.connected and self.reach <= tape.counts[antenna] < self._limit:
                self.asked_at[antenna] = now  # as `ask` would, in a tenth of the time
                inlet.ask()
        else:  # asking again at once for ever would spin against a radio with nothing to send
            self._empties[antenna] += 1
            self._rest_until[antenna] = now + min(
                1e-3 * (self._empties[antenna] - 2), _LONGEST_REST_S
            )
        if self.waiting:
            due |= self.waiting
            self.waiting.clear()
        if self.asked_at[antenna] is None:
            self.ask()
        elif self.reach >= self._tidy_at:
            due[self.ask] = None
        if self._leaving:
            due[self._review] = None

    def _changed(self) -> None:
        self._leaving = any(inlet.lost for inlet in self.inlets)
        if not all(inlet.connected or inlet.lost for inlet in self.inlets):
            self._agenda.at(self._agenda.now() + _REOPEN_S, self._open)
        self._review()

    def _review(self) -> None:
        counts = list(zip(self.inlets, self.counts, strict=True))
        if lost := [count for inlet, count in counts if inlet.lost]:
            # The other antennas' last messages may still be on their way.
            if all(inlet.lost or count >= min(lost) for inlet, count in counts):
                self.on_loss()
        elif not self.connected and all(inlet.connected for inlet in self.inlets):
            self.connected = True
            self.on_arrival()
            self.ask()

    def _open(self) -> None:
        for inlet in self.inlets:
            if not inlet.lost:
                inlet.open()
