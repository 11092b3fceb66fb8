"""Steps that the hand schedules share: seeding a sum, vector code, and codelets."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from tvmkern.compiler.tir.build import rewrite
from tvmkern.compiler.tir.emit import Expr, lanes_of


def _changed(block: Any, **changes: Any) -> s_tir.SBlock:
    names = "iter_vars reads writes name_hint body init alloc_buffers match_buffers annotations"
    return s_tir.SBlock(**{name: getattr(block, name) for name in names.split()} | changes)


def started(func: tirx.PrimFunc, name: str, start: Callable[..., Expr]) -> tirx.PrimFunc:
    """Start each sum of the tensor `name` from `start(*its own index)`.

    TVM 0.27 keeps the tensor that a reduction's `init` names, but drops its value.
    """

    def change(block: Any) -> Any:
        if block.name_hint != name:
            return block
        value, reads = start(*block.init.indices), list(block.reads)
        if isinstance(value, tvm.ir.TensorLoad):
            axes = [tvm.ir.Range.from_min_extent(each, 1) for each in value.indices]
            reads.append(tirx.BufferRegion(value.source, axes))
        init = tirx.BufferStore(block.init.buffer, value, block.init.indices)
        return _changed(block, init=init, reads=reads)

    return func.with_body(rewrite(func.body, s_tir.SBlock, change))


def seeded(
    func: tirx.PrimFunc, name: str, source: str, index: Callable[..., Sequence[Expr]]
) -> tirx.PrimFunc:
    """Start each sum of the tensor `name` from `source[index(*its own index)]`."""
    (buffer,) = (b for b in (*func.params, *func.body.block.alloc_buffers) if b.name == source)
    return started(
        func, name, lambda *own: tirx.BufferLoad(buffer, [*map(tirx.convert, index(*own))])
    )


def as_vector_code(sch: s_tir.Schedule, loops: Sequence[Any], lanes: int) -> None:
    """Make a nest straight code, on vectors of its last loop."""
    vector, lane = sch.split(loops[-1], [None, lanes])
    for loop in (*loops[:-1], vector):
        sch.unroll(loop)
    sch.vectorize(lane)


def hold_taps(sch: s_tir.Schedule, acc: Any, loop: Any) -> None:
    """Load the taps into registers at `loop`, or with None once for the whole call."""
    index = [region.source.name for region in sch.get(acc).reads].index("h")
    taps = sch.cache_read(acc, index, "local", consumer_blocks=[acc])
    outside = 0
    if loop is not None:
        outside = [sch.get(each).same_as(sch.get(loop)) for each in sch.get_loops(acc)].index(True)
        outside += 1
        sch.compute_at(taps, loop)
    for each in sch.get_loops(taps)[outside:]:
        sch.unroll(each)


def fenced(words: Expr) -> Expr:
    """No instruction; but LLVM neither merges shuffles across it nor repeats a load behind it."""
    floats = str(words.ty.dtype).replace("int", "float")
    fenced = tirx.call_llvm_pure_intrin(
        floats, "llvm.arithmetic.fence", tirx.reinterpret(floats, words)
    )
    return tirx.reinterpret(str(words.ty.dtype), fenced)


def barrier(value: Expr) -> tirx.Stmt:
    """No instruction; but LLVM's scheduler, which would load far ahead and spill, stops here."""
    return tirx.Evaluate(tirx.call_llvm_intrin("void", "llvm.fake.use", value))


class Part:
    """A codelet's view of the part of a tensor that its loops touch."""

    def __init__(self, buffer: Any, lanes: int) -> None:
        self._buffer, self._lanes = buffer, lanes

    def _index(self, index: Sequence[Expr]) -> list[Expr]:
        return [*[0] * (len(self._buffer.shape) - len(index)), *index]

    def scalar(self, *index: int) -> Expr:
        """One element, in every lane. Leading axes that are left out are 0."""
        return tirx.Broadcast(tirx.BufferLoad(self._buffer, self._index(index)), self._lanes)

    def vector(self, *index: int, offset: int = 0) -> Expr:
        """A vector of the last axis, which the last index counts; `offset` elements further on."""
        ramp = tirx.Ramp(index[-1] * self._lanes + offset, 1, self._lanes)
        return tirx.BufferLoad(self._buffer, self._index([*index[:-1], ramp]))

    def store(self, value: Expr, *index: int) -> tirx.Stmt:
        """The statement that sets a vector as long as `value`, which the last index counts."""
        ramp = tirx.Ramp(index[-1] * lanes_of(value), 1, lanes_of(value))
        return tirx.BufferStore(self._buffer, value, self._index([*index[:-1], ramp]))


def _half(block: Any, body: Callable[[dict[str, Any]], tirx.Stmt]) -> tirx.PrimFunc:
    """One half of an intrinsic, on buffers that are the regions of `block`."""
    parts = {}
    for each in (*block.reads, *block.writes):
        shape = [axis.extent for axis in each.region]
        strides = [*(tirx.Var("stride", "int32") for _ in shape[1:]), 1]
        parts[each.source.name] = tirx.decl_buffer(
            shape, each.source.dtype, each.source.name, strides=strides,
            scope=each.source.scope(), data_alignment=1, offset_factor=1,
        )  # fmt: skip

    def whole(regions: Iterable[Any]) -> list[Any]:
        buffers = (parts[each.source.name] for each in regions)
        return [tirx.BufferRegion(b, [tvm.ir.Range(0, n) for n in b.shape]) for b in buffers]

    root = s_tir.SBlock([], whole(block.reads), whole(block.writes), "root", body(parts))
    return tirx.PrimFunc(list(parts.values()), s_tir.SBlockRealize([], True, root))


def _pattern(block: Any, parts: dict[str, Any]) -> tirx.Stmt:
    """The block's own loops, with each index counted from the start of its part."""
    regions = {each.source.name: each.region for each in (*block.reads, *block.writes)}
    simplify = tvm.sym.Analyzer().simplify

    def moved(buffer: Any, index: Iterable[Expr]) -> list[Expr]:
        return [simplify(i - axis.min) for i, axis in zip(index, regions[buffer.name], strict=True)]

    def region(each: Any) -> Any:
        starts = moved(each.source, (axis.min for axis in each.region))
        axes = map(tvm.ir.Range.from_min_extent, starts, (axis.extent for axis in each.region))
        return tirx.BufferRegion(parts[each.source.name], list(axes))

    def load(node: Any) -> Expr:
        return tirx.BufferLoad(parts[node.source.name], moved(node.source, node.indices))

    def store(node: Any) -> Any:
        return tirx.BufferStore(
            parts[node.buffer.name], node.value, moved(node.buffer, node.indices)
        )

    def inner(node: Any) -> Any:
        return _changed(node, reads=[*map(region, node.reads)], writes=[*map(region, node.writes)])

    changes = [(tvm.ir.TensorLoad, load), (tirx.BufferStore, store), (s_tir.SBlock, inner)]
    return tvm_ffi.structural_map(block.body, changes)


def tensorize(
    sch: s_tir.Schedule,
    loop: Any,
    name: str,
    lanes: int,
    codelet: Callable[..., Iterable[tirx.Stmt]],
) -> Any:
    """Replace a loop nest by `codelet(**parts)`, as the intrinsic `name`; returns its block.

    The pattern is cut from the nest itself, so `name` must tell its shape. Tests hold each
    codelet to the tensor expression that it replaces.
    """
    handle = sch.blockize(loop)
    block = sch.get(handle)

    def instructions(parts: dict[str, Any]) -> tirx.Stmt:
        views = {key.removesuffix("_local"): Part(part, lanes) for key, part in parts.items()}
        return tirx.stmt_seq(*codelet(**views))

    pattern = _half(block, lambda parts: _pattern(block, parts))
    s_tir.TensorIntrin.register(
        f"tvmkern_{name}", pattern, _half(block, instructions), override=True
    )
    sch.tensorize(handle, f"tvmkern_{name}")
    return handle
