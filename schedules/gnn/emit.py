"""Vectors for `core.emit`.

Loops over ragged rows with gathered operands are beyond TVM's schedule primitives, whose
`vectorize` quietly falls back to scalars there. These kernels state their vectors outright.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tvm import tirx

from tvmkern.core.build import on_stack, pointer
from tvmkern.core.emit import Expr, Function, integer, quotient
from tvmkern.core.isa import Isa

LINE = 16  # float32 values in a cache line


def lanes_of(value: Expr) -> int:
    """How many values `value` holds."""
    return int(value.ty.dtype.lanes)


def splat(value: Expr, lanes: int) -> Expr:
    """`value` in every lane; a Python float becomes float32."""
    if isinstance(value, float):
        value = tirx.const(value, "float32")
    return value if lanes == 1 else tirx.Broadcast(value, lanes)


def pick(vectors: Sequence[Expr], lanes: Sequence[int]) -> Expr:
    """The given lanes of `vectors` laid end to end."""
    if len(vectors) == 1 and list(lanes) == list(range(lanes_of(vectors[0]))):
        return vectors[0]
    return tirx.Shuffle(list(vectors), list(lanes))


def pieces(width: int, lanes: int) -> list[tuple[int, int]]:
    """`width` values as (offset, lanes) of whole vectors and a narrower last one."""
    return [(at, min(lanes, width - at)) for at in range(0, width, lanes)]


@dataclass(frozen=True)
class Array:
    """Memory at a run-time address, of any alignment."""

    emitter: "Emitter"
    buffer: Any
    offset: Expr = 0

    def __add__(self, offset: Expr) -> "Array":
        return replace(self, offset=self.emitter.let(integer(self.offset + offset)))

    def _index(self, at: Expr, lanes: int) -> list[Expr]:
        at = integer(self.offset + at)
        return [at if lanes == 1 else tirx.Ramp(at, integer(1), lanes)]

    def load(self, at: Expr, lanes: int = 1) -> Expr:
        """Read now: later stores do not change the value."""
        return self.emitter.let(tirx.BufferLoad(self.buffer, self._index(at, lanes)))

    def __getitem__(self, at: Expr) -> Expr:
        """One value; an integer is widened to int64."""
        value = self.load(at)
        return value if "float" in str(self.buffer.dtype) else integer(value)

    def __setitem__(self, at: Expr, value: Expr) -> None:
        if "int" in str(self.buffer.dtype) and (isinstance(value, int) or lanes_of(value) == 1):
            value = integer(value).astype(str(self.buffer.dtype))
        self.emitter.add(tirx.BufferStore(self.buffer, value, self._index(at, lanes_of(value))))

    def prefetch(self, at: Expr, count: int) -> None:
        """Ask for the lines of `count` float32 values. A prefetch never faults."""
        # A width that is no whole number of lines starts anywhere in a line.
        straddles = [count - 1] if count % LINE and LINE % count else []
        for offset in [*range(0, count, LINE), *straddles]:
            address = tirx.address_of(tirx.BufferLoad(self.buffer, self._index(at + offset, 1)))
            read, keep, data = 0, 3, 1
            call = tirx.call_llvm_intrin("void", "llvm.prefetch", address, read, keep, data)
            self.emitter.add(tirx.Evaluate(call))


class Register:
    """A variable that changes; LLVM keeps it in a register."""

    def __init__(self, emitter: "Emitter", value: Expr) -> None:
        self._emitter, self._buffer = emitter, emitter.stack(1, str(value.ty.dtype)).buffer
        self.set(value)

    @property
    def live(self) -> Expr:
        """The value at the time of use, as a loop's condition needs."""
        return tirx.BufferLoad(self._buffer, [0])

    def get(self) -> Expr:
        """The present value."""
        return self._emitter.let(self.live)

    def set(self, value: Expr) -> None:
        """Replace the value."""
        self._emitter.add(tirx.BufferStore(self._buffer, value, [0]))

    def add(self, value: Expr) -> None:
        """Add to the value; a product becomes a fused multiply-add."""
        self.set(self.get() + value)


class Emitter(Function):
    """A function under construction, with vectors and the loops that tile them."""

    def stack(self, count: int, dtype: str) -> Array:
        """An uninitialised array on the stack."""
        buffer = tirx.decl_buffer((count,), dtype, "local", scope="local")
        self.add(on_stack(tirx.AllocBuffer(buffer)))
        return Array(self, buffer)

    def memory(self, address: Expr, dtype: str) -> Array:
        """The memory at an int64 `address`."""
        buffer = tirx.decl_buffer((integer(1 << 40),), dtype, "memory", data_alignment=1)
        self.add(tirx.DeclBuffer(buffer, data=tirx.reinterpret(pointer("p", dtype).ty, address)))
        return Array(self, buffer)

    def register(self, value: Expr) -> Register:
        """A variable that starts as `value`."""
        return Register(self, value)

    @contextlib.contextmanager
    def range(self, start: Expr, stop: Expr, step: int = 1) -> Iterator[Expr]:
        """`for i in range(start, stop, step)`."""
        with self.loop(quotient(stop - start + (step - 1), step)) as index:
            yield self.let(start + index * step)

    def tiles(self, size: int, tile: int) -> Iterator[tuple[Expr, int]]:
        """Yield (start, size) inside a loop over the whole tiles, then once for the remainder."""
        whole = size - size % tile
        if whole == tile:
            yield 0, tile
        elif whole:
            with self.range(0, whole, tile) as start:
                yield start, tile
        if whole < size:
            yield whole, size - whole

    def spans(self, start: Expr, stop: Expr, lanes: int) -> Iterator[tuple[Expr, int]]:
        """Yield (index, lanes) inside a loop of vectors, then inside a loop of the last scalars."""
        middle = self.let(stop - ((stop - start) & (lanes - 1)))
        with self.range(start, middle, lanes) as index:
            yield index, lanes
        with self.range(middle, stop) as index:
            yield index, 1

    def linked(self, isa: Isa, glue: str) -> tirx.PrimFunc:
        """The plain function, to be linked with the LLVM IR in `glue`."""
        function = self.finish(isa)
        return function.with_body(tirx.AttrStmt(0, "pragma_import_llvm", glue, function.body))
