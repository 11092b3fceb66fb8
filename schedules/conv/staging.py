"""Move a staged tile from the stack to the channel's workspace, and convert it ahead of time."""

from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from tvmkern.core.build import pointer

BUFFER = "planes_local"
MARK = "pragma_staging"  # the schedule's annotation on the loops that convert a tile
PEEL = "pragma_products"  # and on the loop over three products


def _rewrite(node: Any, kind: type, change: Any) -> Any:
    return tvm_ffi.structural_map(node, (kind, change))


def _pipelined(loop: Any, half: int) -> Any:
    """Convert tile i + 1, into the other half of the scratch, before computing tile i.

    The loads of a tile then never wait for its stores to leave the store queue.
    """
    convert, *compute = loop.body.seq
    tile = loop.loop_var

    def in_half(body: Any, turn: Any) -> Any:
        def shift(buffer: Any, index: Any) -> Any:
            if buffer.name != BUFFER:
                return index
            if isinstance(index, tirx.Ramp):
                return tirx.Ramp(index.base + (turn & 1) * half, index.stride, index.lanes)
            return index + (turn & 1) * (half // tvm.DataType(str(buffer.dtype)).lanes)

        body = _rewrite(
            body,
            tvm.ir.TensorLoad,
            lambda n: tirx.BufferLoad(n.source, [shift(n.source, n.indices[0])]),
        )
        return _rewrite(
            body,
            tirx.BufferStore,
            lambda n: tirx.BufferStore(n.buffer, n.value, [shift(n.buffer, n.indices[0])]),
        )

    def converting(which: Any, turn: Any) -> Any:
        body = _rewrite(convert, tvm.ir.Var, lambda v: which if v.same_as(tile) else v)
        return in_half(body, turn)

    zero = tirx.const(0, "int32")
    ahead = converting(tirx.min(tile + 1, loop.extent - 1), tile + 1)
    body = tirx.SeqStmt([ahead, *(in_half(part, tile) for part in compute)])
    return tirx.SeqStmt(
        [converting(zero, zero), tirx.For(tile, loop.min, loop.extent, loop.kind, body)]
    )


def in_workspace(func: tirx.PrimFunc, floats: int, pipelined: bool) -> tirx.PrimFunc:
    """Add a last parameter, the scratch, which holds the staged tile of `floats`, or two."""
    scratch = pointer("scratch", "float32")

    def declare(alloc: Any) -> Any:
        if not floats or alloc.buffer.name != BUFFER:
            return alloc
        data = tirx.reinterpret(pointer("tile", str(alloc.buffer.dtype)).ty, scratch)
        return tirx.DeclBuffer(alloc.buffer, data=data)

    def unmark(attr: Any) -> Any:
        return attr.body if attr.attr_key == MARK else attr

    def overlap(loop: Any) -> Any:
        first = loop.body.seq[0] if isinstance(loop.body, tirx.SeqStmt) else None
        marked = isinstance(first, tirx.AttrStmt) and first.attr_key == MARK
        return _pipelined(loop, floats) if marked else loop

    body = _rewrite(func.body, tirx.For, overlap) if pipelined else func.body
    body = _rewrite(_rewrite(body, tirx.AttrStmt, unmark), tirx.AllocBuffer, declare)
    return tirx.PrimFunc([*func.params, scratch], body, func.ret_type, func.attrs)


def last_product_apart(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """Run the third product after the loop over the first two.

    The loop makes the first two sums wait in memory; unrolled, LLVM would keep them as values and
    spill inside the inner loops. The third goes straight from its registers to the output.
    """

    def peel(attr: Any) -> Any:
        if attr.attr_key != PEEL:
            return attr
        loop, two = attr.body, tirx.const(2, "int32")
        third = _rewrite(loop.body, tvm.ir.Var, lambda v: two if v.same_as(loop.loop_var) else v)
        return tirx.stmt_seq(tirx.For(loop.loop_var, loop.min, two, loop.kind, loop.body), third)

    body = _rewrite(func.body, tirx.AttrStmt, peel)
    func = tirx.PrimFunc(func.params, body, func.ret_type, func.attrs)
    return tirx.transform.ConvertSSA()(tvm.IRModule({"main": func}))["main"]
