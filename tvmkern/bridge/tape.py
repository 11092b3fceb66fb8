"""A radio's samples on the bridge's clock."""

import ctypes
from bisect import bisect_right
from operator import itemgetter
from typing import Any

import numpy as np

from tvmkern.spec import samples

# Rows of samples as kernels take them: the address, the pitch in bytes, and what keeps them alive.
Excerpt = tuple[int, int, Any]
_END = itemgetter(1)


class Tape:
    """The messages of all runs, as they came. Whatever lies between them is silence.

    `history` is how many samples stay behind the slowest receiver, for delays and echoes.
    Other threads read meanwhile, so a list of messages only grows, or is replaced whole.
    """

    def __init__(self, antennas: int) -> None:
        self.history, self.antennas = 0, antennas
        self.counts = [0] * antennas  # where each antenna's next message goes
        self.length = 0  # up to where every antenna's have come
        # Each message's start, its end, its address, and what keeps it alive.
        self._messages: list[list[tuple[int, int, int, Any]]] = [[] for _ in range(antennas)]
        self._last: tuple[int, int, Excerpt] | None = None  # which other links will want too

    def append(self, antenna: int, n: int, address: int, owner: object) -> None:
        """Keep `n` samples, without copying them. An address of 0 is silence."""
        start = self.counts[antenna]
        self.counts[antenna] = end = start + n
        if address:
            self._messages[antenna].append((start, end, address, owner))
        self.length = end if self.antennas == 1 else min(self.counts)

    def restart(self, origin: int) -> None:
        """Drop what has not come on every antenna, and go on at `origin`, from `length` up."""
        self._messages = [
            [(a, min(b, self.length), x, owner) for a, b, x, owner in each if a < self.length]
            for each in self._messages
        ]
        self.counts, self.length, self._last = [origin] * self.antennas, origin, None

    def cut(self, wanted: int) -> int:
        """The first end of a message from `wanted` on, or the end of what has come."""
        index = bisect_right(messages := self._messages[0], wanted - 1, key=_END)
        return min(messages[index][1], self.length) if index < len(messages) else self.length

    def pieces(self, start: int, end: int, echoes: int, antenna: int = 0) -> list[tuple[int, int]]:
        """Those samples in place, as counts and addresses, with 0 for silence.

        There are none if all are silence, as are the `echoes` samples before them.
        """
        index, found = bisect_right(messages := self._messages[antenna], start, key=_END), []
        while index < len(messages):
            first, last, address, _ = messages[index]
            if first >= end:
                break
            if first > start:
                found.append((first - start, 0))
                start = first
            if last >= end:
                found.append((end - start, address + 8 * (start - first)))
                return found
            found.append((last - start, address + 8 * (start - first)))
            start, index = last, index + 1
        if found or (index and messages[index - 1][1] > start - echoes):
            found.append((end - start, 0))
        return found

    def read(self, start: int, end: int, echoes: int) -> Excerpt | None:
        """The `pieces` of all antennas as rows, which are a copy unless there is only one."""
        whole = end <= self.length
        rows = [self.pieces(start, end, echoes, each) for each in range(self.antennas)]
        if not any(rows):
            return None
        if len(rows) == len(rows[0]) == 1 and rows[0][0][1]:
            return rows[0][0][1], 0, None
        if (last := self._last) and last[:2] == (start, end):
            return last[2]
        joined = np.empty((len(rows), end - start), np.complex64)
        to = samples.address(joined)
        for n, address in (piece for row in rows for piece in row or [(end - start, 0)]):
            ctypes.memmove(to, address, 8 * n) if address else ctypes.memset(to, 0, 8 * n)
            to += 8 * n
        excerpt = samples.address(joined), joined.strides[0], joined
        self._last = (start, end, excerpt) if whole else None
        return excerpt

    def release(self, position: int) -> None:
        """Forget what no receiver needs, when all are done with the samples before `position`."""
        position = min(position, self.length) - self.history
        self._messages = [each[bisect_right(each, position, key=_END) :] for each in self._messages]
