"""What one receiver hears: the sum of its links, and its noise."""

import functools
from collections.abc import Mapping

import numpy as np

from tvmkern.bridge import wire
from tvmkern.bridge.change_queue import ChangeQueue
from tvmkern.bridge.faults import Faults
from tvmkern.bridge.kernels import Block, Kernels, Rows, Slots
from tvmkern.bridge.link import RunningLink
from tvmkern.bridge.noise import Noise
from tvmkern.bridge.scenario import Radio


class Mixer:
    """Knows nothing of sockets. `position` is its next sample, on the bridge's clock.

    It is `done` with the samples before that, unless another thread is still mixing them.
    """

    def __init__(
        self,
        radio: Radio,
        links: Mapping[str, RunningLink],
        sample_rate_hz: float,
        kernels: Kernels,
        faults: Faults,
    ) -> None:
        self.position, self.done, self.links = 0, 0, links
        self._rx, self._type = len(radio.receives_on), radio.sample_type
        self._kernels, self._faults = kernels, faults
        self.noise = Noise(self._rx, sample_rate_hz, kernels)
        self.noise.state(radio.noise)
        self.changes = ChangeQueue(links, self.noise, sample_rate_hz)
        seed = radio.seed or 0
        self._generators = Slots(self._rx * kernels.noise_bytes, np.uint8)
        self._seeded = seed - (seed >> 63 << 64), self._generators.address  # the seed is signed
        self._links = [*enumerate(links.values())]
        in_place = links and radio.sample_type == "cf32"  # which keeps the block in the cache
        out = self._links[0][1].out if in_place else Rows(self._rx, wire.DTYPES[self._type])
        self._out, table = out, Slots(2 * len(links) + 1, np.int64)
        self.block: Block = [row.data for row in out.array.view(f"i{out.array.itemsize}")]
        self._table, pitch = table.values, 0  # the links' blocks, their levels, what was found
        for index, link in self._links:
            self._table[len(links) + index], pitch = link.level.address, link.out.pitch
        given = table.address, len(links), self._rx, pitch
        self._sum = functools.partial(kernels.mix["cf32"], *given)
        self._mix = functools.partial(
            kernels.mix[self._type], *given, out.address, out.pitch, *self._seeded
        )

    def horizon(self) -> float:
        """Make the changes that are due, and return where the next block must end at the latest."""
        if self.changes.due <= self.position:
            self.changes.advance(self.position)
        return self.changes.due

    def skip_to(self, position: int) -> None:
        """Let time pass while the receiver is away."""
        while self.position < position:
            self.position = self.done = int(min(position, self.horizon()))

    def mix(self, start: int, end: int) -> None:
        """Put those samples at the start of `block`, as they are sent. Any thread may do it."""
        table, noise = self._table, self.noise
        for index, link in self._links:
            table[index] = link.run(start, end, link.out)
        if noise.snr:
            self._mix_while_measuring(start, end - start)
        else:
            self._mix(end - start, start, noise.values["noise_rms"])
        self.done = end
        if table[-1] > 0:
            self._faults.report("overflow", "would get samples past float32; lower the gain")

    def _mix_while_measuring(self, start: int, n: int) -> None:
        signal, out = self.noise.signal, self._out
        block = signal.address + 8 * self.noise.kept
        self._sum(block, signal.pitch, 0, 0, n, 0, 0.0)
        for first, end in self.noise.measure(n, self._table[-1] < 0):
            x = block + 8 * first, self._rx, signal.pitch
            y = out.address + first * out.array.itemsize, out.pitch
            noise = *self._seeded, start + first, self.noise.values["noise_rms"]
            self._kernels.convert(self._type, *x, *y, n=end - first, noise=noise)
