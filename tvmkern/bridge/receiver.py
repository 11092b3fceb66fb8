"""A radio's receive side: gives its antennas the same blocks, as each asks."""

import functools
from collections import deque
from collections.abc import Callable

import numpy as np

from tvmkern.bridge.agenda import Agenda, Task
from tvmkern.bridge.faults import Faults
from tvmkern.bridge.kernels import Block
from tvmkern.bridge.outlet import Outlet
from tvmkern.bridge.scenario import Radio

# How far one antenna may be fed ahead of another. With the longest block, it fits the smallest
# receive buffer, OpenAirInterface's 300,000 samples.
_LEAD = 2**17
_NOTHING = memoryview(b"")


class Receiver:
    """Keeps a block until every antenna has had it.

    A peer that outlasts its run is a leftover, and gets no samples: it may hang, while its
    replacement starts. `on_arrival` is called for requests that cannot be served as things stand,
    `on_request` when a new block is `wanted`, and `on_loss` when one of the run's peers has gone.
    """

    on_arrival: Task
    on_request: Task
    on_loss: Task

    def __init__(
        self, radio: Radio, faults: Faults, agenda: Agenda, outlet: Callable[..., Outlet]
    ) -> None:
        self._faults, self._agenda = faults, agenda
        self.outlets = [
            outlet(address, faults, *(functools.partial(f, at) for f in (self._asked, self._lost)))
            for at, address in enumerate(radio.receives_on)
        ]
        self._numbered = [*enumerate(self.outlets)]
        self.is_served = False  # which its clock decides
        self.wanted = 0  # the longest new block that is of use now
        self.leftovers: dict[int, bool] = {}  # by antenna, whether it has had an empty reply
        self.sent = [0] * len(self.outlets)  # each antenna's next position
        self.answered_at = [0.0] * len(self.outlets)
        self._blocks: deque[tuple[int, Block]] = deque()  # each with its start
        self._end = 0

    @property
    def asking(self) -> bool:
        """Whether any antenna waits for a reply."""
        return any(outlet.requests for outlet in self.outlets)

    def place(self, origin: int) -> None:
        """Start all antennas at `origin`: in the blocks that are kept, or past them."""
        self.sent, self._end = [origin] * len(self.sent), max(origin, self._end)
        self._forget()

    def end_run(self) -> None:
        """Serve no peer that is there now."""
        self.is_served, self.wanted = False, 0
        self.leftovers = {at: False for at, each in enumerate(self.outlets) if each.peer}

    def test_leftovers(self) -> None:
        """Give each an empty reply. One that asks again does not hang, and joins the run."""
        for antenna, outlet in enumerate(self.outlets):
            while antenna in self.leftovers and outlet.requests:
                self.leftovers[antenna] = True
                outlet.answer(_NOTHING)

    def serve(self) -> None:
        """Answer what the blocks in hand can answer, and ask for a new one if that is of use."""
        if not self.is_served:
            return
        wanted, sent = 0, self.sent
        for antenna, outlet in enumerate(self.outlets):
            while requests := outlet.requests:
                if (most := requests[0][1]) and sent[antenna] == self._end:
                    wanted = min(wanted or most, most)
                    break
                reply = self._kept(antenna)[:most] if most else _NOTHING
                if outlet.answer(reply):
                    sent[antenna] += len(reply)
                self.answered_at[antenna] = self._agenda.now()
        self._forget()
        self.wanted = 0 if self._end - min(sent) >= _LEAD else wanted
        self.on_request()

    def give(self, block: Block, n: int, now: float) -> None:
        """Send the next `n` samples, whose memory the caller may then use again."""
        start, sent, is_kept = self._end, self.sent, not self.is_served
        self._end, self.wanted = start + n, 0
        for antenna, outlet in () if is_kept else self._numbered:
            requests = outlet.requests
            ready = requests and requests[0][1] >= n and sent[antenna] == start
            if ready and outlet.answer(block[antenna][:n]):
                sent[antenna], self.answered_at[antenna] = self._end, now
            else:
                is_kept = True
            if requests:
                self._agenda.soon(self.serve)
        if is_kept:
            self._blocks.append((start, [np.array(row[:n]).data for row in block]))

    def _kept(self, antenna: int) -> memoryview:
        sent = self.sent[antenna]
        start, block = next(each for each in self._blocks if sent < each[0] + len(each[1][0]))
        return block[antenna][sent - start :]

    def _forget(self) -> None:
        had = min(self.sent)
        while self._blocks and self._blocks[0][0] + len(self._blocks[0][1][0]) <= had:
            self._blocks.popleft()

    def _asked(self, antenna: int) -> None:
        if self.is_served:
            most = self.outlets[antenna].requests[0][1]
            if self._blocks or not most:
                self._agenda.soon(self.serve)
            elif not self.wanted or most < self.wanted:
                self.wanted, self._agenda.due[self.on_request] = most, None
            return
        if self.leftovers.get(antenna):
            del self.leftovers[antenna]
            self._faults.report(
                "half_restarted",
                f"restarted without its receiver on {self.outlets[antenna].address}, so its "
                "streams may be out of step; restart the whole radio",
            )
        self.on_arrival()

    def _lost(self, antenna: int) -> None:
        if self.leftovers.pop(antenna, None) is None:
            self.on_loss()
        else:
            self._agenda.soon(self.on_arrival)
