"""The emitted code that joins links and moves their delays, and the memory that it works in."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tvmkern.runtime import cache
from tvmkern.spec import isa, samples
from tvmkern.spec.built import Built

MAX_BLOCK = 2**16
_SPARE = (
    136  # samples, which take a kernel's last tile and keep rows out of each other's cache sets
)

Block = list[memoryview]  # each antenna's samples as they are sent, an integer for each


class Rows:
    """Room for a block on each antenna. Kernels take its `address`, and its `pitch` in bytes."""

    def __init__(self, antennas: int, dtype: DTypeLike = np.complex64, n: int = MAX_BLOCK) -> None:
        self.array: NDArray = samples.aligned((antennas, n + _SPARE), dtype)
        self.address, self.pitch = samples.address(self.array), self.array.strides[0]


class Slots:
    """A few numbers that kernels read or write. `values` is quicker to index than an array."""

    def __init__(self, count: int, dtype: DTypeLike) -> None:
        array = np.zeros(count or 1, dtype)
        self.values: Any = array.data
        self.address = samples.address(array)


class Kernels:
    """The entries of `compiler.bridge`."""

    def __init__(self) -> None:
        target = isa.resolve()

        def build() -> Built:
            from tvmkern.compiler.bridge import program

            return program.entries(target)

        loaded = cache.load(("bridge", target), build, "the bridge's kernels")
        self.energies, self.take, self.widen = loaded["energies"], loaded["take"], loaded["widen"]
        self.noise_bytes: int = loaded.facts["noise"]  # that an antenna's generators keep
        self.delay, self.blend = loaded["delay"], loaded["blend"]
        self.mix = {name: loaded[f"mix_{name}"] for name in ("cf32", "ci16")}

    def convert(
        self, sample_type: str, x: int, *rows: int, n: int, noise: tuple = (0, 0, 0, 0.0)
    ) -> None:
        """`mix` for one part. `noise` is its seed, memory, position and rms."""
        table = Slots(3, np.int64)
        table.values[0] = x
        self.mix[sample_type](table.address, 1, *rows, *noise[:2], n, *noise[2:])
