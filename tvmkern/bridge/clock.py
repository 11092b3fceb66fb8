"""One clock for a radio: each of its runs has one origin, for both directions."""

from collections.abc import Callable

from tvmkern.bridge.agenda import Agenda, Task
from tvmkern.bridge.faults import log
from tvmkern.bridge.mixer import Mixer
from tvmkern.bridge.receiver import Receiver
from tvmkern.bridge.scenario import Radio
from tvmkern.bridge.sender import NEVER, Sender

_STANDSTILL_S, _LEAD_S = 1.0, 0.01
# Time stands still for an absent base station, and it stopped after a whole subframe. So it may
# return on its old frames' timing, and its handsets would notice nothing but keep the old frame
# numbers. LTE and NR repeat their synchronisation signals at multiples of this.
_HALF_FRAME_S = 5e-3


class Clock:
    """A radio is `placed`, with its sample 0 at `origin` on the bridge's clock, or else away.

    A run ends, in both directions, when either loses its peer. The next one of a needed radio is
    placed at once, where the further direction stopped, and the cell waits there. That of an
    optional radio is placed when all its sockets are there, where the cell then is.

    What is left of an ended run ends no other. In `Receiver` that is a leftover. Here it is a
    sender that outlasted its receiver, and is connected to again as long as it holds its port.
    """

    before_move: Task  # lets a block that is being mixed arrive
    after_move: Task

    def __init__(
        self,
        radio: Radio,
        sender: Sender | None,
        receiver: Receiver | None,
        mixer: Mixer | None,
        agenda: Agenda,
        sample_rate_hz: float,
    ) -> None:
        self.radio, self.sender, self.receiver, self.mixer = radio, sender, receiver, mixer
        self.origin: int | None = None  # of the latest run
        self.placed = self._sender_outlasts = self._announced = False
        self._agenda, self._lead = agenda, round(_LEAD_S * sample_rate_hz)
        self._half_frame = max(round(_HALF_FRAME_S * sample_rate_hz), 1)
        self._leads, self._starved_since = 0, -1.0
        if sender:
            sender.on_arrival, sender.on_loss = self.review, self._sender_lost
        if receiver:
            receiver.on_arrival, receiver.on_loss = self.review, self._receiver_lost

    def review(self) -> None:
        """Place the radio and serve its receiver, as far as its sockets allow."""
        sender, receiver = self.sender, self.receiver
        sends = not sender or sender.connected
        if receiver and sends and all(outlet.peer for outlet in receiver.outlets):
            receiver.test_leftovers()
        asks = not receiver or (receiver.asking and not receiver.leftovers)
        if not self.placed and (not self.radio.optional or (sends and asks)):
            self._place()
        if self.placed and receiver and asks and not receiver.is_served:
            receiver.is_served = True
            receiver.answered_at = [self._agenda.now()] * len(receiver.outlets)
            self._agenda.soon(receiver.serve)
        if self.placed and sends and asks and not self._announced:
            self._announced = True
            log.info("%s joined at sample %d", self.radio.name, self.origin)

    def end_of_silence(self, position: int, retry: Callable[[], None]) -> int:
        """How far the radio may be fed while all that it hears are away: as far as it has sent.

        A radio that receives before it sends would never start. So one that has sent nothing for
        a second gets a short lead, and keeps that lead if it answers and stands still again.
        """
        if not self.sender or self.origin is None:
            return NEVER
        sent, granted = self.sender.reach, self.origin + self._lead * self._leads
        end = sent + self._lead if self._leads > 1 else max(sent, granted)
        if end > position:
            self._starved_since = -1.0
            return end
        self.sender.waiting[retry], now = None, self._agenda.now()
        if self._leads < 2 and self.origin + self._leads <= sent <= granted:
            if self._starved_since < 0:
                self._starved_since = now
            if now >= self._starved_since + _STANDSTILL_S:
                self._leads, self._starved_since = self._leads + 1, -1.0
                return self.end_of_silence(position, retry)
            self._agenda.at(self._starved_since + _STANDSTILL_S, retry)
        return end

    def _place(self) -> None:
        sender, receiver, mixer = self.sender, self.receiver, self.mixer
        self.before_move()
        ends = [mixer.position] if mixer else []
        if sender:
            ends += [sender.tape.length, *(each.position for each in sender.listeners)]
        elif receiver and not self.radio.optional:
            ends = receiver.sent  # with no other direction to agree with, it need miss nothing
        origin = max(ends) if sender else min(ends)
        lasted = 0 if self.origin is None else origin - self.origin
        if sender and receiver and lasted and lasted % self._half_frame == 0:
            origin += self._half_frame // 5
        self.origin, self.placed = origin, True
        if sender:
            sender.place(self.origin)
        if receiver and mixer:
            mixer.skip_to(self.origin)
            receiver.place(self.origin)
        self.after_move()

    def _sender_lost(self) -> None:
        assert self.sender
        leftover = self._sender_outlasts and not any(self.sender.counts)
        self._sender_outlasts = False
        if not leftover:
            self._end()
            return
        self.sender.end_run()
        if self.placed and self.origin is not None:
            self.sender.place(self.origin)

    def _receiver_lost(self) -> None:
        self._sender_outlasts = bool(self.sender)
        self._end()

    def _end(self) -> None:
        if self.receiver:
            self.receiver.end_run()
        self.before_move()
        if self.sender:
            self.sender.end_run()
        if self._announced:
            end = self.sender.tape.length if self.sender else min(self.receiver.sent)  # type: ignore[union-attr]
            after = "silence follows" if self.radio.optional else "waiting for it to return"
            log.info("%s stopped at sample %d; %s", self.radio.name, end, after)
        self.placed, self._announced, self._leads, self._starved_since = False, False, 0, -1.0
        self.after_move()
        self.review()
