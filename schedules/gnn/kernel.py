"""The frame of every GNN kernel: its operands by name, and storing its sums.

Loops over ragged rows with gathered operands are beyond TVM's schedule primitives, whose
`vectorize` quietly falls back to scalars there. These kernels state their vectors outright.
"""

from collections.abc import Callable
from types import SimpleNamespace

from tvm import tirx

from tvmkern.compiler.tir.emit import Array, Expr, Function, integer, lanes_of
from tvmkern.spec.gnn.calls import SCRATCH_SLOT, SLOT_SHIFT, KernelSpec
from tvmkern.spec.isa import Isa
from tvmkern.spec.logs import Decisions

Job = SimpleNamespace  # the operands by name, with `first`, `last`, `part` and the `decisions`
_ELEMENTS = {"f32*": "float32", "u8*": "uint8", "i32*": "int32", "u32*": "uint32", "i64*": "int64"}


def store(e: Function, accumulate: Expr, sums: list[tuple[Array, Expr, Array]]) -> None:
    """`out[at] (+)= total` for each (out, at, total). All are read before any is written."""
    with e.when(accumulate != 0):
        for out, at, total in sums:
            total.value = (value := total.value) + out.load(at, lanes_of(value))
    for out, at, total in sums:
        out[at] = total.value


def address_glue(name: str, parameters: int) -> str:
    """LLVM IR that takes the address of a function, which TIR cannot express."""
    return (
        f"declare i32 @{name}({', '.join(['i64'] * parameters)})\n"
        f"define i64 @address_of_{name}() {{ ret i64 ptrtoint (ptr @{name} to i64) }}\n"
    )


def lower(kernel: KernelSpec, emit: Callable, isa: Isa, decisions: Decisions) -> tirx.PrimFunc:
    """The kernel as a plain function, whose body `emit` writes."""
    e = Function(kernel.name, "operands", "slots", "first", "last", "part", "scratch")
    params = e.params
    record, slots = e.array(params[0], "int64"), e.array(params[1], "int64")
    job = Job(first=params[2], last=params[3], part=params[4], decisions=decisions)
    for index, operand in enumerate(kernel.signature.split(",")):
        (kind, name), value = operand.split(), record[index]
        if kind == "f32":
            value = e.let(tirx.reinterpret("float32", value.astype("int32")))
        elif kind != "int":
            # With a bare Python number, TVM 0.27's `&` would cut the mask to 32 bits.
            slot, offset = e.let(value >> SLOT_SHIFT), value & integer((1 << SLOT_SHIFT) - 1)
            own = slot.equal(SCRATCH_SLOT).astype("int64") * params[5]
            value = e.array(slots[slot] + own + offset, _ELEMENTS[kind])
        setattr(job, name, value)
    emit(kernel, e, job, isa)
    return e.finish(isa, address_glue(kernel.name, len(params)))
