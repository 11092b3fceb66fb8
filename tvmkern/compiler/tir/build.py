"""Lower TIR to plain C functions, and link them with entries for the TVM runtime."""

import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx
from tvm.tirx.build import codegen_build

from tvmkern.host.locks import COMPILER_LOCK
from tvmkern.spec.isa import Isa

# An interrupt in a Python callback under TVM would otherwise come back as an empty RuntimeError.
tvm_ffi.register_error("KeyboardInterrupt", KeyboardInterrupt)

CALLEES = "callees"  # the attribute that lists the functions that a function calls

_PACKING = ("MakePackedAPI", "FP8StorageLegalize", "BF16StorageLegalize", "AnnotateEntryFunc")
# LLVM does the first of these itself, and faster; the rest serve GPUs or 8- and 16-bit floats.
_NEEDLESS = ("CommonSubexprElim", "FP8ComputeLegalize", "BF16ComputeLegalize")
# For `link`: inline nothing, and unroll only tiny loops. Functions that pass data to each other
# through memory need that: TVM tells LLVM that no two buffers overlap, which stops being true once
# a writer and a reader are inlined into one caller. TVM sets LLVM's options without counting them
# as given, so -inline-threshold and -unroll-threshold have no effect; these two are always read.
AS_WRITTEN = ("-inline-instr-cost:int=100000", "-unroll-threshold-aggressive:uint=0")
# TVM's debug information cannot be turned off. Tracking its variables is a third of an object file.
_UNTRACKED = (
    "-livedebugvalues-input-bb-limit:uint=0",
    "-livedebugvalues-input-dbg-value-limit:uint=0",
)


def target(isa: Isa) -> tvm.target.Target:
    """The TVM target, as its own host."""
    config: dict[str, object] = {"kind": "llvm", "mcpu": isa.mcpu}
    if isa.vnni:  # without fast-dpwssd, LLVM splits the dot product into two instructions
        config["mattr"] = ["+avx512vnni", "+fast-dpwssd"]
    if isa.triple:
        config["mtriple"] = isa.triple
    made = tvm.target.Target(config)
    return made.with_host(made)


def rewrite(node: Any, kind: type, change: Any) -> Any:
    """Apply `change` to every node of a kind, innermost first."""
    return tvm_ffi.structural_map(node, (kind, change))


def statements(body: Any) -> list[Any]:
    """A body as a flat list."""
    if isinstance(body, tirx.SeqStmt):
        return [statement for part in body.seq for statement in statements(part)]
    return [body]


def with_fresh_names(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """Give each copy of a statement variables of its own."""
    return tirx.transform.ConvertSSA()(tvm.IRModule({"main": func}))["main"]


def accept_unaligned(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """Drop TVM's unchecked assumption of 64-byte alignment."""
    buffers = {
        p.name: tirx.decl_buffer(p.shape, p.dtype, p.name, data_alignment=1)
        for p in func.params
        if isinstance(p.ty, tirx.BufferType)
    }
    return tvm_ffi.structural_map(func, (tvm.ir.Var, lambda v: buffers.get(v.name, v)))


def pointer(name: str, dtype: str) -> tirx.Var:
    """A variable of the C type `dtype *`."""
    return tirx.Var(name, tvm.ir.PointerType(tvm.ir.PrimType(dtype), "global"))


def _run_pipeline(func: tirx.PrimFunc, name: str, isa: Isa, skip: Iterable[str]) -> tirx.PrimFunc:
    with COMPILER_LOCK:
        mod = tvm.IRModule({name: func.with_attr("global_symbol", name)})
        mod = tirx.transform.BindTarget(target(isa))(mod)
        with tvm.transform.PassContext(disabled_pass=[f"tirx.{p}" for p in skip]):
            return tirx.get_tir_pipeline("s_tir")[0](mod)[name]


def on_stack(alloc: Any) -> tirx.AllocBuffer:
    """Keep an allocation off TVM's heap."""
    keep = {"disable_lower_builtin": tirx.const(1, "int32")}
    return tirx.AllocBuffer(alloc.buffer, annotations={**alloc.annotations, **keep})


def plain_function(func: tirx.PrimFunc, name: str, isa: Isa) -> tirx.PrimFunc:
    """Lower to `int32 name(scalars and pointers)`: scratch on the stack, no symbols of TVM's.

    Each buffer parameter becomes a pointer to its first element, so every size that the function
    uses must be a scalar parameter.
    """
    func = _run_pipeline(func, name, isa, _PACKING + _NEEDLESS)
    params, declarations = [], []
    for param in func.params:
        if isinstance(param.ty, tirx.BufferType):
            data = pointer(f"{param.name}_ptr", str(param.dtype))
            declarations.append(tirx.DeclBuffer(param, data=data))
            param = data
        params.append(param)
    body = tirx.SeqStmt([*declarations, func.body]) if declarations else func.body
    func = tirx.PrimFunc(params, body, tvm.ir.PrimType("int32"), func.attrs)
    return tvm_ffi.structural_map(func, (tirx.AllocBuffer, on_stack))


def with_aligned_stack(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """Put a plain function's stack scratch, and what LLVM spills, on 64-byte boundaries.

    TVM aligns scratch to its element only, and LLVM aligns spills only in a frame that holds an
    aligned object. A prefetch keeps such an object alive.
    """
    anchor = tirx.decl_buffer((1,), "float32x16", "anchor", scope="local")
    keep = tirx.call_llvm_intrin("void", "llvm.prefetch", tirx.address_of(anchor), 0, 3, 1)
    body = tirx.SeqStmt([on_stack(tirx.AllocBuffer(anchor)), tirx.Evaluate(keep), func.body])
    return tirx.PrimFunc(func.params, body, func.ret_type, func.attrs)


def packed_function(func: tirx.PrimFunc, name: str, isa: Isa) -> tirx.PrimFunc:
    """Lower to an entry that the TVM runtime calls as `module[name](...)`; scratch on the stack."""
    func = _run_pipeline(func, name, isa, ("AnnotateEntryFunc", *_NEEDLESS))
    return tvm_ffi.structural_map(func, (tirx.AllocBuffer, on_stack))


def _with_callees(functions: Iterable[tirx.PrimFunc]) -> dict[str, tirx.PrimFunc]:
    named: dict[str, tirx.PrimFunc] = {}

    def gather(func: tirx.PrimFunc) -> None:
        if (name := str(func.attrs["global_symbol"]).removeprefix("__tvm_ffi_")) not in named:
            for callee in func.attrs.get(CALLEES, ()):
                gather(callee)
            named[name] = func.without_attr(CALLEES)

    for func in functions:
        gather(func)
    return named


def _needs_vnni(func: tirx.PrimFunc) -> bool:
    return bool(func.attrs["target"].attrs.get("mattr"))


def _compile(
    named: dict[str, tirx.PrimFunc], isa: Isa, options: Iterable[str]
) -> tvm.runtime.Module:
    whole = target(replace(isa, vnni=any(map(_needs_vnni, named.values()))))
    config = {key: value for key, value in whole.export().items() if key != "host"}
    with COMPILER_LOCK:
        mod = tirx.transform.LowerIntrin()(tirx.transform.LowerTVMBuiltin()(tvm.IRModule(named)))
        return codegen_build(mod, tvm.target.Target({**config, "cl-opt": [*options, *_UNTRACKED]}))


def link(
    functions: Iterable[tirx.PrimFunc], isa: Isa, options: Iterable[str] = AS_WRITTEN
) -> tvm.runtime.Module:
    """Compile lowered functions, and all that they call, with these options of LLVM's.

    If one of them needs VNNI, so does the whole module.
    """
    return _compile(_with_callees(functions), isa, options)


def objects(functions: Iterable[tirx.PrimFunc], isa: Isa) -> list[tvm.runtime.Module]:
    """As `link`, but what needs VNNI is a module apart, so that the rest runs without it."""
    named = _with_callees(functions)
    parts = ({n: f for n, f in named.items() if _needs_vnni(f) == vnni} for vnni in (False, True))
    return [_compile(part, isa, AS_WRITTEN) for part in parts if part]


def object_code(module: tvm.runtime.Module) -> bytes:
    """A linked module as an object file."""
    with COMPILER_LOCK, tempfile.TemporaryDirectory() as folder:
        module.write_to_file(path := f"{folder}/kernels.o")
        return Path(path).read_bytes()
