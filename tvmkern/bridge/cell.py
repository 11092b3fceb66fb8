"""Joins radios' sockets to the air. All positions count samples on one clock, the bridge's.

No direction waits for another: a receiver waits only for the senders that it hears, and a sender
only for room.
"""

import functools
from collections.abc import Callable, Sequence

from tvmkern.bridge.agenda import Agenda
from tvmkern.bridge.air import Air
from tvmkern.bridge.chain import Chain
from tvmkern.bridge.changes import Change
from tvmkern.bridge.clock import Clock
from tvmkern.bridge.inlet import Inlet
from tvmkern.bridge.outlet import Outlet
from tvmkern.bridge.receiver import Receiver
from tvmkern.bridge.sender import Sender
from tvmkern.bridge.workers import Workers

# ZeroMQ tries to connect every 0.1 s, so optional radios that already run are in by then.
_ROLL_CALL_S = 0.3


class Cell:
    """Opens sockets with `inlet` and `outlet`. Their messages then put its work on the `agenda`."""

    def __init__(
        self,
        air: Air,
        agenda: Agenda,
        workers: Workers,
        inlet: Callable[..., Inlet],
        outlet: Callable[..., Outlet],
        pace: bool,
    ) -> None:
        self.air, self.agenda, radios = air, agenda, air.scenario.radios
        rate = air.scenario.sample_rate_hz
        senders = {name: Sender(radios[name], air, agenda, inlet, pace) for name in air.tapes}
        self.clocks: dict[str, Clock] = {}
        self.chains: dict[str, Chain] = {}
        for name, radio in radios.items():
            mixer = air.mixers.get(name)
            receiver = Receiver(radio, air.faults[name], agenda, outlet) if mixer else None
            self.clocks[name] = clock = Clock(
                radio, senders.get(name), receiver, mixer, agenda, rate
            )
            clock.before_move = functools.partial(self._before_move, name)
            clock.after_move = functools.partial(self._after_move, name)
            if mixer:
                heard = [senders[sender] for sender in mixer.links]
                self.chains[name] = Chain(clock, heard, agenda, workers, rate, pace)
        for clock in self.clocks.values():
            clock.review()
        for chain in self.chains.values():
            agenda.soon(chain.advance)
            if any(radio.optional for radio in radios.values()):
                chain.hold(_ROLL_CALL_S)

    def change(self, changes: Sequence[Change]) -> int:
        """Make all these changes at one sample, which is returned; or refuse, and make none."""
        at = self.air.plan(changes)
        for name in {change.receiver for change in changes}:
            self.chains[name].settle()
            self.air.mixers[name].horizon()
        return at

    def _before_move(self, name: str) -> None:
        for each in self.chains.values():  # which may be reading the radio's tape
            each.settle()
        if chain := self.chains.get(name):
            chain.finish()

    def _after_move(self, name: str) -> None:
        if chain := self.chains.get(name):
            self.agenda.soon(chain.advance)
            for sender in chain.senders:
                listeners = (
                    n for n, mixer in self.air.mixers.items() if sender.name in mixer.links
                )
                sender.heard = any(self.clocks[each].placed for each in listeners)
