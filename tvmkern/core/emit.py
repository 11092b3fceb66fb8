"""Write control flow in TIR from ordinary Python, for the logic around the kernels.

Integers are int64, and an address is an integer. The result needs no lowering.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import tvm
from tvm import tirx

from tvmkern.core.build import on_stack, pointer
from tvmkern.core.isa import Isa

Expr = Any


def _settled(value: Expr) -> Expr:
    """`==` and `!=` give a placeholder that also serves as a Python bool; make it an expression."""
    return value.asobject() if hasattr(value, "asobject") else value


def integer(value: Expr) -> Expr:
    """An int64 expression from a number, a truth value or an expression."""
    return _convert(value, tvm.ir.PrimType("int64"))


def truth(value: Expr) -> Expr:
    """A boolean expression from a truth value or an expression."""
    return tirx.const(value, "bool") if isinstance(value, bool) else _settled(value)


def select(condition: Expr, yes: Expr, no: Expr) -> Expr:
    """`yes if condition else no`, for integers."""
    return tirx.Select(truth(condition), integer(yes), integer(no))


def quotient(value: Expr, divisor: Expr) -> Expr:
    """`value // divisor` for values that are not negative, without `//`'s sign correction."""
    return tirx.truncdiv(integer(value), integer(divisor))


def round_up(value: Expr, unit: Expr) -> Expr:
    """The first multiple of `unit` from `value` on."""
    return quotient(value + unit - 1, unit) * unit


def _convert(value: Expr, kind: Any) -> Expr:
    if isinstance(kind, tvm.ir.PointerType):
        return tirx.reinterpret(kind, integer(value))
    if isinstance(value, int | float):
        return tirx.const(value + 0, str(kind.dtype))
    return _settled(value).astype(str(kind.dtype))


class Array:
    """Memory as an array. Within one function, reach each byte through one `Array` only."""

    def __init__(self, function: "Function", buffer: tirx.Buffer) -> None:
        self._function, self._buffer = function, buffer

    def __getitem__(self, index: Expr) -> Expr:
        return tirx.BufferLoad(self._buffer, [integer(index)])

    def __setitem__(self, index: Expr, value: Expr) -> None:
        value = _convert(value, tvm.ir.PrimType(str(self._buffer.dtype)))
        self._function.add(tirx.BufferStore(self._buffer, value, [integer(index)]))

    @property
    def address(self) -> Expr:
        """Where it starts."""
        return tirx.reinterpret("int64", tirx.address_of(self[0]))

    @property
    def value(self) -> Expr:
        """The first element. It is read where it is used; `Function.let` takes a copy."""
        return self[0]

    @value.setter
    def value(self, value: Expr) -> None:
        self[0] = value


class Function:
    """A C function `int32 name(params)` under construction. It always returns zero.

    A parameter is `"name"` for an int64, or `"name:dtype"`.
    """

    def __init__(self, name: str, *params: str) -> None:
        self.name = name
        split = (param.partition(":") for param in params)
        self.params = [tirx.Var(param, dtype or "int64") for param, _, dtype in split]
        self._scopes: list[list[Any]] = [[]]

    def add(self, statement: Any) -> None:
        """Append a statement."""
        self._scopes[-1].append(statement)

    def _close(self) -> Any:
        body = self._scopes.pop() or [tirx.Evaluate(0)]
        return body[0] if len(body) == 1 else tirx.SeqStmt(body)

    @contextlib.contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        """`if condition:`"""
        self._scopes.append([])
        yield
        body = self._close()
        self.add(tirx.IfThenElse(truth(condition), body, None))

    @contextlib.contextmanager
    def otherwise(self) -> Iterator[None]:
        """`else:`, straight after a `when`."""
        before = self._scopes[-1].pop()
        self._scopes.append([])
        yield
        body = self._close()
        self.add(tirx.IfThenElse(before.condition, before.then_case, body))

    @contextlib.contextmanager
    def loop(self, count: Expr) -> Iterator[Expr]:
        """`for i in range(count):`"""
        i = tirx.Var("i", "int64")
        self._scopes.append([])
        yield i
        body = self._close()
        self.add(tirx.For(i, integer(0), integer(count), tirx.ForKind.SERIAL, body))

    @contextlib.contextmanager
    def loop_while(self, condition: Expr) -> Iterator[None]:
        """`while condition:`"""
        self._scopes.append([])
        yield
        body = self._close()
        self.add(tirx.While(condition, body))

    def leave(self) -> None:
        """`return`"""
        self.add(tirx.Return(tirx.const(0, "int32")))

    def let(self, value: Expr) -> Expr:
        """The value as it is now."""
        value = integer(value) if isinstance(value, int) else _settled(value)
        variable = tirx.Var("v", value.ty)
        self.add(tirx.Bind(variable, value))
        return variable

    def local(self, size: int, dtype: str = "int64") -> Array:
        """An uninitialised array on the stack."""
        buffer = tirx.decl_buffer((size,), dtype, "local", scope="local")
        self.add(on_stack(tirx.AllocBuffer(buffer)))
        return Array(self, buffer)

    def variable(self, value: Expr, dtype: str = "int64") -> Array:
        """A variable, to read and set through `.value`."""
        variable = self.local(1, dtype)
        variable.value = value
        return variable

    def array(self, address: Expr, dtype: str = "int64") -> Array:
        """The memory at `address`."""
        buffer = tirx.decl_buffer((integer(2**60),), dtype, "memory", data_alignment=1)
        self.add(tirx.DeclBuffer(buffer, data=_convert(address, pointer("p", dtype).ty)))
        return Array(self, buffer)

    def call(self, callee: tirx.PrimFunc, *args: Expr) -> None:
        """Call a plain function, converting each argument to its parameter's type."""
        converted = [_convert(a, p.ty) for a, p in zip(args, callee.params, strict=True)]
        self.add(
            tirx.Evaluate(tirx.call_extern("int32", callee.attrs["global_symbol"], *converted))
        )

    def intrinsic(self, name: str, *args: Expr) -> None:
        """Call an LLVM intrinsic for its effect."""
        self.add(tirx.Evaluate(tirx.call_llvm_intrin("void", name, *args)))

    def copy(self, to: Expr, source: Expr, size: Expr) -> None:
        """`memmove`"""
        ends = (as_pointer(to), as_pointer(source))
        self.intrinsic("llvm.memmove", *ends, integer(size), truth(False))

    def clear(self, to: Expr, size: Expr) -> None:
        """`memset` to zero."""
        zero = tirx.const(0, "int8")
        self.intrinsic("llvm.memset", as_pointer(to), zero, integer(size), truth(False))

    def finish(self, isa: Isa) -> tirx.PrimFunc:
        """The plain function."""
        func = tirx.PrimFunc(self.params, self._close(), tvm.ir.PrimType("int32"))
        return func.with_attr({"global_symbol": self.name, "target": isa.target})


def as_pointer(address: Expr) -> Expr:
    """An address as a `void *`."""
    return _convert(address, pointer("p", "uint8").ty)


def runtime_entry(callee: tirx.PrimFunc, name: str, isa: Isa) -> tirx.PrimFunc:
    """An entry through which the TVM runtime calls a plain function, addresses as integers."""
    kinds = [
        "int64" if isinstance(p.ty, tvm.ir.PointerType) else str(p.ty.dtype) for p in callee.params
    ]
    entry = Function(name, *(f"arg{index}:{kind}" for index, kind in enumerate(kinds)))
    entry.call(callee, *entry.params)
    func = entry.finish(isa)
    func = tirx.PrimFunc(func.params, func.body, None, func.attrs)
    return tirx.transform.MakePackedAPI()(tvm.IRModule({name: func}))[name]
