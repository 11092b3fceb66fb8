"""The way to one receiver: from the senders that it hears, through its mixer, at its pace."""

import functools
import time
from collections.abc import Callable
from concurrent.futures import Future

from tvmkern.bridge.agenda import Agenda
from tvmkern.bridge.clock import Clock
from tvmkern.bridge.kernels import MAX_BLOCK, Block
from tvmkern.bridge.meters import Speed
from tvmkern.bridge.pacing import SLACK_S, Pacer
from tvmkern.bridge.sender import NEVER, Sender
from tvmkern.bridge.workers import Workers

# A reply costs more than its samples do, so messages that have already come are joined to this.
_JOINED_S, _LEAST_JOINED = 1.5e-3, 4096
_SILENCE_S = 1e-3  # in a reply, to a radio whose own messages do not cut it
WORTH_A_THREAD_S = 600e-6  # of CPU; on two cores, a thread slows jobs under 400 µs


class Chain:
    """`advance` runs when something that the receiver waited for has come, and only then."""

    def __init__(
        self,
        clock: Clock,
        senders: list[Sender],
        agenda: Agenda,
        workers: Workers,
        sample_rate_hz: float,
        pace: bool,
    ) -> None:
        assert clock.receiver and clock.mixer
        self._clock, self._receiver, self._mixer = clock, clock.receiver, clock.mixer
        self.senders, self._agenda, self._workers = senders, agenda, workers
        self.record: Callable[[Block], None] | None = None
        self._pacer, self._paced = Pacer(sample_rate_hz), pace
        self._longest = min(MAX_BLOCK, round(SLACK_S * sample_rate_hz) or 1) if pace else MAX_BLOCK
        self._joined = max(_LEAST_JOINED, round(_JOINED_S * sample_rate_hz))
        self._silence = round(_SILENCE_S * sample_rate_hz) or 1
        self._speed, self._count = Speed(), 0
        self._held = False  # by `hold`, or while another thread mixes
        self._job: Future | None = None
        # Many light links keep few cores busy with their messages, and leave none for a thread.
        self._worth_s = WORTH_A_THREAD_S * max(len(senders) / (workers.free or 1), 1)
        self._cost_s = 0.0  # of a sample, lately
        self._task = self._receiver.on_request = self.advance

    def hold(self, seconds: float) -> None:
        """Start only after that time."""
        self._held = True
        self._agenda.at(self._agenda.now() + seconds, self._resume)

    def rate(self) -> float:
        """Samples a second, lately."""
        return self._speed.rate(self._count, self._agenda.now())

    def advance(self) -> None:
        """Mix and send the next block, or arrange to be called when that may be possible."""
        if self._held:
            return
        if not (wanted := self._receiver.wanted):
            if not self._receiver.is_served:
                self._follow()
            return
        mixer, start, reach = self._mixer, self._mixer.position, NEVER
        for sender in self.senders:
            if sender.reach <= start:
                sender.waiting[self._task] = None
                return
            if sender.reach < reach:
                reach, nearest = sender.reach, sender
        if (now := self._agenda.now()) < self._pacer.due:
            self._agenda.at(self._pacer.due, self._task)
            return
        if reach - start > self._joined:
            if reach != NEVER:
                reach = nearest.tape.cut(start + self._joined)
            elif (reach := self._end_of_silence(start)) <= start:
                return
        end = start + min(reach - start, wanted, self._longest)
        if end > mixer.changes.due:
            end = int(min(end, mixer.horizon()))
        mixer.position, n = end, end - start
        if is_timed := now >= self._speed.due:
            self._speed.mark(self._count, now)
        self._count += n
        if self._paced:
            self._pacer.spend(n, now)
        if self._workers.free and self._cost_s * n >= self._worth_s:
            job = functools.partial(self._timed_mix, start, end)
            self._job, self._held = self._workers.start(job, self._collect), True
        else:
            (self._timed_mix if is_timed else mixer.mix)(start, end)
            self._deliver(n, now)

    def settle(self) -> None:
        """Wait until no other thread is mixing. Any thread that holds the cell may."""
        if self._job:
            self._job.exception()

    def finish(self) -> None:
        """Send the block that another thread is mixing, if there is one."""
        if job := self._job:
            self._job, self._workers.free = None, self._workers.free + 1
            self._deliver(job.result(), self._agenda.now())
            self._resume()

    def _resume(self) -> None:
        self._held = False
        self._agenda.soon(self._task)

    def _collect(self) -> None:
        if self._job and self._job.done():
            self.finish()

    def _deliver(self, n: int, now: float) -> None:
        self._receiver.give(self._mixer.block, n, now)
        if self.record:
            self.record([row[:n] for row in self._mixer.block])
        for sender in self.senders:
            if sender.is_full:
                self._agenda.soon(sender.ask)

    def _timed_mix(self, start: int, end: int) -> int:
        began = time.thread_time()  # the wall's clock would count waiting for a core
        self._mixer.mix(start, end)
        self._cost_s = (time.thread_time() - began) / (end - start)
        return end - start

    def _end_of_silence(self, start: int) -> int:
        for sender in self.senders:
            sender.waiting[self._task] = None
        if (heard := max([each.tape.length for each in self.senders], default=0)) > start:
            return heard  # the rest of a run that has ended
        end = self._clock.end_of_silence(start, self._task)
        return start + self._silence if end == NEVER else end

    def _follow(self) -> None:
        """Keep a receiver that is away level with its senders, so that it holds nobody up."""
        if not self._clock.placed:
            reach = min([each.reach for each in self.senders], default=NEVER)
            ended = max([each.tape.length for each in self.senders], default=0)
            self._mixer.skip_to(ended if reach == NEVER else reach)
            for sender in self.senders:
                sender.waiting[self._task] = None
        for sender in self.senders:
            if sender.is_full:
                self._agenda.soon(sender.ask)
