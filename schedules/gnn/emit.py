"""A small builder of vectorized TIR.

Loops over ragged rows with gathered operands are beyond TVM's schedule primitives, whose
`vectorize` quietly falls back to scalars there. These kernels state their vectors outright.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import tvm
from tvm import tirx

from tvmkern.core.build import pointer

Expr = Any
LINE = 16  # float32 values in a cache line


def i64(value: Expr) -> Expr:
    """A number or an integer expression as int64, the type of every index."""
    return tirx.const(value, "int64") if isinstance(value, int) else value.astype("int64")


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
        return replace(self, offset=self.emitter.let(i64(self.offset + offset)))

    def _index(self, at: Expr, lanes: int) -> list[Expr]:
        at = i64(self.offset + at)
        return [at if lanes == 1 else tirx.Ramp(at, i64(1), lanes)]

    def load(self, at: Expr, lanes: int = 1) -> Expr:
        """Read now: later stores do not change the value."""
        return self.emitter.let(tirx.BufferLoad(self.buffer, self._index(at, lanes)))

    def __getitem__(self, at: Expr) -> Expr:
        """One value; an integer is widened to int64."""
        value = self.load(at)
        return value if "float" in str(self.buffer.dtype) else i64(value)

    def __setitem__(self, at: Expr, value: Expr) -> None:
        if "int" in str(self.buffer.dtype) and (isinstance(value, int) or lanes_of(value) == 1):
            value = i64(value).astype(str(self.buffer.dtype))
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
        self._emitter, self._buffer = emitter, emitter.allocate(1, str(value.ty.dtype))
        self.set(value)

    def get(self) -> Expr:
        """The present value."""
        return self._emitter.let(tirx.BufferLoad(self._buffer, [0]))

    def set(self, value: Expr) -> None:
        """Replace the value."""
        self._emitter.add(tirx.BufferStore(self._buffer, value, [0]))

    def add(self, value: Expr) -> None:
        """Add to the value; a product becomes a fused multiply-add."""
        self.set(self.get() + value)


class Emitter:
    """Collects the statements of one function."""

    def __init__(self) -> None:
        self._blocks: list[list[Any]] = [[]]

    def add(self, statement: Any) -> None:
        """Append a statement."""
        self._blocks[-1].append(statement)

    def let(self, value: Expr) -> Expr:
        """Evaluate `value` here, once."""
        if isinstance(value, tirx.IntImm | tirx.Var):
            return value
        variable = tirx.Var("v", value.ty)
        self.add(tirx.Bind(variable, value))
        return variable

    def allocate(self, count: int, dtype: str) -> Any:
        """A buffer on the stack."""
        buffer = tirx.decl_buffer((count,), dtype, "local", scope="local")
        self.add(tirx.AllocBuffer(buffer, annotations={"disable_lower_builtin": tirx.const(1)}))
        return buffer

    def local(self, count: int, dtype: str) -> Array:
        """An array on the stack."""
        return Array(self, self.allocate(count, dtype))

    def register(self, value: Expr) -> Register:
        """A variable that starts as `value`."""
        return Register(self, value)

    def array(self, address: Expr, dtype: str) -> Array:
        """The memory at an int64 `address`."""
        data = pointer("data", dtype)
        self.add(tirx.Bind(data, tirx.reinterpret(data.ty, address)))
        buffer = tirx.decl_buffer((i64(1 << 40),), dtype, "array", data_alignment=1)
        self.add(tirx.DeclBuffer(buffer, data=data))
        return Array(self, buffer)

    @contextlib.contextmanager
    def _nested(self, wrap: Callable[[Any], Any]) -> Iterator[None]:
        self._blocks.append([])
        yield
        body = _sequence(self._blocks.pop())
        self.add(wrap(body))

    @contextlib.contextmanager
    def loop(self, start: Expr, stop: Expr, step: int = 1) -> Iterator[Expr]:
        """`for i in range(start, stop, step)`."""
        start, index = i64(start), tirx.Var("i", "int64")
        count = tirx.truncdiv(i64(stop) - start + (step - 1), i64(step))
        with self._nested(lambda body: tirx.For(index, i64(0), count, tirx.ForKind.SERIAL, body)):
            yield self.let(start + index * step)

    def tiles(self, size: int, tile: int) -> Iterator[tuple[Expr, int]]:
        """Yield (start, size) inside a loop over the whole tiles, then once for the remainder."""
        whole = size - size % tile
        if whole == tile:
            yield 0, tile
        elif whole:
            with self.loop(0, whole, tile) as start:
                yield start, tile
        if whole < size:
            yield whole, size - whole

    def spans(self, start: Expr, stop: Expr, lanes: int) -> Iterator[tuple[Expr, int]]:
        """Yield (index, lanes) inside a loop of vectors, then inside a loop of the last scalars."""
        middle = self.let(stop - ((stop - start) & (lanes - 1)))
        with self.loop(start, middle, lanes) as index:
            yield index, lanes
        with self.loop(middle, stop) as index:
            yield index, 1

    def when(self, condition: Expr) -> contextlib.AbstractContextManager[None]:
        """`if condition`."""
        return self._nested(lambda body: tirx.IfThenElse(condition, body, None))

    def as_long_as(self, register: Register, stop: Expr) -> contextlib.AbstractContextManager[None]:
        """`while register < stop`."""
        condition = tirx.BufferLoad(register._buffer, [0]) < stop
        return self._nested(lambda body: tirx.While(condition, body))

    def function(self, name: str, params: Sequence[Expr], target: Any, glue: str) -> tirx.PrimFunc:
        """The statements as `int32 name(params)`, linked with the LLVM IR in `glue`."""
        body = tirx.AttrStmt(0, "pragma_import_llvm", glue, _sequence(self._blocks[0]))
        function = tirx.PrimFunc(list(params), body, tvm.ir.PrimType("int32"))
        return function.with_attr({"global_symbol": name, "target": target})


def _sequence(statements: list[Any]) -> Any:
    if len(statements) > 1:
        return tirx.SeqStmt(statements)
    return statements[0] if statements else tirx.Evaluate(0)
