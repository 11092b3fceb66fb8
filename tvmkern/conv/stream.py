"""A compiled driver and one workspace, in the TVM runtime. Callers have checked everything."""

import functools
from collections.abc import Sequence

import numpy as np
import tvm
from numpy.typing import NDArray

from tvmkern.conv import samples
from tvmkern.conv.plan import Choice, Plan, Request
from tvmkern.core import build, emit
from tvmkern.schedules.conv import driver, segments
from tvmkern.schedules.conv.kernel import Kernel
from tvmkern.schedules.conv.spec import MAX_TAPS
from tvmkern.schedules.conv.state import HEADER_BYTES, SLOTS, Status


def compile_module(kernels: Sequence[Kernel], noise: bool = False) -> tvm.runtime.Module:
    """The driver for kernels of one sample type, with an entry for each of its roles."""
    isa, sample = kernels[0].isa, kernels[0].sample
    with build.COMPILER_LOCK:
        program = driver.generate(kernels, isa, noise=noise)
        functions = list(program.functions)
        for role, entry in program.entries.items():
            role = role.removesuffix(f"_{sample.name}")
            if role in ("process", "remember"):
                entry = driver.strided(entry, isa)
                functions.append(entry)
            if role == "process":
                follow = segments.follower(program.entries["set_taps"], entry, sample, isa)
                functions += [follow, emit.runtime_entry(follow, "follow", isa)]
            functions.append(emit.runtime_entry(entry, role, isa))
        return build.link(functions, isa, as_written=True)


class _Entries:
    """A module's functions, looked up once."""

    def __init__(self, kernels: tuple[Kernel, ...], noise: bool) -> None:
        with build.COMPILER_LOCK:
            self.module = module = compile_module(kernels, noise)
            self.layout, self.reset = module["layout"], module["reset"]
            self.set_taps, self.set_noise = module["set_taps"], module["set_noise"]
            self.process, self.remember = module["process"], module["remember"]
            self.choose, self.follow = module["choose"], module["follow"]


_compiled = functools.lru_cache(maxsize=128)(_Entries)


class Stream:
    """One stream of one sample type.

    With `moving`, `request.rx` is twice the receive antennas: the first half of the rows of the
    taps are their values, and the second half their slopes. See `segments.follower`.
    """

    def __init__(
        self,
        request: Request,
        choices: Sequence[Choice],
        *,
        max_taps: int = MAX_TAPS,
        noise_rms: float = 0.0,
        seed: int = 0,
        moving: bool = False,
    ) -> None:
        assert request.rx and request.tx
        self.choices, self._noisy = tuple(choices), noise_rms > 0
        self._entries = self._compile()
        sizes = (request.rx // (1 + moving), request.tx, max_taps, request.max_delay)
        arguments = (*sizes, int(request.method), int(moving))
        self._adopt(samples.aligned((HEADER_BYTES,), np.uint8, zeroed=True))
        self._entries.layout(self.address, *arguments)
        self._adopt(samples.aligned((self.field("bytes"),), np.uint8, zeroed=True))
        self._entries.layout(self.address, *arguments)
        self._entries.set_noise(self.address, noise_rms, seed - (seed >> 63 << 64))

    def _compile(self) -> _Entries:
        return _compiled(tuple(choice.kernel for choice in self.choices), self._noisy)

    def _adopt(self, workspace: NDArray) -> None:
        self._workspace, self.address = workspace, samples.address(workspace)
        self._header = workspace[:HEADER_BYTES].view(np.int64)
        self.run = self._entries.process  # (address, repeats, n, x, x_pitch, y, y_pitch)

    def __getstate__(self) -> tuple[tuple[Choice, ...], bool, NDArray]:
        return self.choices, self._noisy, self._workspace

    def __setstate__(self, state: tuple[tuple[Choice, ...], bool, NDArray]) -> None:
        self.choices, self._noisy, workspace = state
        self._entries = self._compile()
        self._adopt(samples.aligned(workspace.shape, np.uint8))
        self._workspace[:] = workspace

    def field(self, name: str) -> int:
        """An integer field of the header."""
        return int(self._header[SLOTS[name]])

    @property
    def position(self) -> int:
        """Samples processed so far, which noise and moving taps follow. `reset` leaves it."""
        return self.field("position")

    @position.setter
    def position(self, value: int) -> None:
        self._header[SLOTS["position"]] = value

    def set_taps(self, taps: NDArray[np.complex64], delays: NDArray[np.int32]) -> None:
        """Take contiguous taps `(request.rx, tx, k)` and their delays."""
        where = samples.address(taps), samples.address(delays)
        self._entries.set_taps(self.address, *where, len(delays))
        self._check_taps()

    def _check_taps(self) -> None:
        if status := self.field("status"):
            raise ValueError(f"the taps were refused: {Status(status).name}")

    def process(self, x: NDArray, y: NDArray) -> None:
        """Blocks with an antenna axis and plain rows, which are the same or do not overlap."""
        rows = samples.address(x), x.strides[0], samples.address(y), y.strides[0]
        self.run(self.address, 1, x.shape[1], *rows)

    def remember(self, x: NDArray) -> None:
        """Add a block to the history, and compute nothing."""
        self._entries.remember(self.address, 1, x.shape[1], samples.address(x), x.strides[0])

    def reset(self) -> None:
        """Forget the history."""
        self._entries.reset(self.address)

    def choice(self, n: int) -> Choice:
        """The kernel that runs blocks of `n` samples."""
        self._entries.choose(self.address, n)
        return self.choices[self.field("kernel")]

    def plan(self, n: int) -> Plan:
        """The plan for blocks of `n` samples."""
        return Plan.of(self.choice(n))
