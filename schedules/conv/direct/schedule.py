"""The hand schedule of the direct kernels, in all its forms.

    for tile:                      the staged forms convert the tile's samples here, once
      for block of rx, for step:   sums for rx_block antennas by `vectors` vectors, in registers
        for tap, for tx:           the register forms convert here; taps are broadcast here
          multiply and add
        round, pack and store

The forms differ in where samples are converted and in the number of products, and share the rest.
With nothing staged to share, the register forms take the blocks of rx outermost.
"""

from typing import Any

from tvm import s_tir, tirx

from tvmkern.schedules.conv import rows
from tvmkern.schedules.conv.blocks import as_vector_code, hold_taps
from tvmkern.schedules.conv.direct import compute, interleaved, phased
from tvmkern.schedules.conv.direct.spec import Spec, Tiling
from tvmkern.schedules.conv.elementwise import load_once
from tvmkern.schedules.conv.intrinsics import pack
from tvmkern.schedules.conv.rewrites import ask, parking, skew, staging
from tvmkern.spec.isa import Isa
from tvmkern.spec.limits import CI16

Handle = Any  # a block or a loop of a schedule


def halo(spec: Spec, tiling: Tiling, isa: Isa) -> int:
    """Samples before its first output that a dense kernel reads; whole vectors if staged."""
    reach = (spec.length or 1) - 1
    unit = isa.lanes * max(tiling.phases, 1)
    return -(-reach // unit) * unit if tiling.staged else reach


def _step_samples(tiling: Tiling, isa: Isa) -> int:
    return tiling.vectors * isa.lanes * max(tiling.phases, 1) >> tiling.interleaved


def granule(spec: Spec, tiling: Tiling, isa: Isa) -> int:
    """Samples in one pass of the outer loop. A sparse kernel's tiles are the driver's."""
    return (tiling.steps if spec.dense else 1) * _step_samples(tiling, isa)


def _steps(spec: Spec, tiling: Tiling) -> int:
    """Steps in the schedule's own tile. The register forms' steps are unrolled after lowering."""
    return tiling.steps if spec.dense and (tiling.staged or tiling.interleaved) else 1


def loop_samples(spec: Spec, tiling: Tiling, isa: Isa) -> int:
    """What the kernel's first argument counts, in samples."""
    return _steps(spec, tiling) * _step_samples(tiling, isa)


def _tile_floats(spec: Spec, tiling: Tiling, isa: Isa) -> int:
    row = granule(spec, tiling, isa) + halo(spec, tiling, isa)
    return (spec.tx or 0) * tiling.planes * row * tiling.staged


def scratch_floats(spec: Spec, tiling: Tiling, isa: Isa) -> int:
    """The size of a dense kernel's staged tiles."""
    return _tile_floats(spec, tiling, isa) * staging.SLOTS[tiling.pipelined]


def copies(spec: Spec, tiling: Tiling, isa: Isa) -> int:
    """How many times over each packed tap is stored: a vector's worth if it serves one FMA."""
    return isa.lanes if spec.gathered and tiling.vectors == 1 and not tiling.interleaved else 1


def workload(spec: Spec, tiling: Tiling, isa: Isa) -> tirx.PrimFunc:
    """The tensor expression that `tiling` schedules."""
    tile = loop_samples(spec, tiling, isa)
    if tiling.interleaved:
        func = interleaved.convolution(spec, tile)
    elif tiling.phases:
        func = phased.convolution(spec, tiling.phases, tile, halo(spec, tiling, isa))
    elif spec.dense:
        # From -0.0, LLVM turns the first FMA of an unrolled sum into a plain product. Float output
        # starts from +0.0, so that silence comes out as all-zero bytes.
        unrolled = tiling.unroll == (spec.tx or 0) * (spec.length or 0)
        # So do three lone products, which LLVM would fuse one way in a loop and another before it.
        lone = tiling.products == 3 and spec.tx == spec.length == 1
        zero = -0.0 if unrolled and spec.sample is CI16 and not lone else 0.0
        func = compute.dense(spec, tiling.products, tile, halo(spec, tiling, isa), zero)
    elif not spec.gathered:
        func = compute.sparse(spec, tiling.products, tile)
    else:
        func = compute.gathered(spec, tiling.products, tile, copies(spec, tiling, isa))
    return rows.with_rows(func, ("x", "y"))


def _unroll(sch: s_tir.Schedule, *loops: Handle) -> None:
    for loop in loops:
        sch.unroll(loop)


def _stage(sch: s_tir.Schedule, planes: Handle, tile: Handle, lanes: int, woven: bool) -> None:
    _, lane = sch.split(sch.get_loops(planes)[-1], [None, lanes])
    sch.vectorize(lane)
    # As one block, a vector stays whole: region inference would trim the halo to the taps'
    # reach, and a ragged loop is compiled to scalar code.
    whole = sch.blockize(lane)
    sch.compute_at(whole, tile, preserve_unit_loops=True)
    antenna, plane, vector = sch.get_loops(whole)[-3:]
    sch.annotate(antenna, staging.MARK, 1)
    sch.reorder(vector, plane)
    load_once(sch, whole, vector)
    _unroll(sch, plane, *[antenna] * woven)
    if woven or int(sch.get(vector).extent) <= 16:
        sch.unroll(vector)


def _pair_loops(sch: s_tir.Schedule, pairs: list[Handle], spec: Spec, unroll: int) -> list[Handle]:
    """Unroll `unroll` passes of the loops over taps and antennas; returns them, outermost first."""
    if spec.tx is None or unroll <= spec.tx:
        outer, inner = sch.split(pairs[-1], [None, unroll])
        sch.unroll(inner)
        return [*pairs[:-1], outer, inner]
    tap, tx = pairs
    outer, inner = sch.split(tap, [None, unroll // spec.tx])
    _unroll(sch, inner, tx)
    return [outer, inner, tx]


def taps_resident(spec: Spec, tiling: Tiling, isa: Isa) -> bool:
    """Whether every tap fits in a register beside the sums, two planes and the mask."""
    pairs = (spec.tx or 0) * (spec.length or 0)
    sums = tiling.planes * tiling.rx_block * tiling.vectors
    taps = tiling.planes * spec.rx * pairs
    return (
        tiling.unroll == pairs and tiling.rx_block == spec.rx and sums + taps + 3 <= isa.registers
    )


def apply(sch: s_tir.Schedule, spec: Spec, tiling: Tiling, isa: Isa) -> None:
    """Schedule `workload(spec, tiling, isa)`."""
    if tiling.interleaved:
        return interleaved.apply(sch, spec, tiling, isa)
    if tiling.phases:
        return phased.apply(sch, spec, tiling, isa, _tile_floats(spec, tiling, isa))
    lanes, three = isa.lanes, tiling.products == 3
    y, acc = sch.get_sblock("y"), sch.get_sblock("acc")

    rx, *part, sample = sch.get_loops(y)
    group, rx = sch.split(rx, [None, tiling.rx_block])
    steps = _steps(spec, tiling)
    tile, step, vector, out_lane = sch.split(sample, [None, steps, tiling.vectors, lanes])
    outer = (tile, group) if tiling.staged else (group, tile)
    sch.reorder(*outer, step, rx, *part, vector, out_lane)
    woven = tiling.pipelined == staging.WOVEN
    _unroll(sch, *[group, step] * woven, rx, *part, vector)

    if three:
        combined = sch.get_sblock("combined")
        sch.set_scope(combined, 0, "local")
        sch.compute_at(combined, vector, preserve_unit_loops=True)
        as_vector_code(sch, sch.get_loops(combined)[-3:], lanes)
    sch.set_scope(acc, 0, "local")
    # Staged, the three products run one after another, so that each has all the registers.
    in_turn = three and tiling.staged
    if in_turn:
        parked = sch.cache_write(acc, 0, "local")
        sch.compute_at(parked, step, preserve_unit_loops=True)
    sch.compute_at(acc, step, preserve_unit_loops=True)
    rx, column, sample, *pairs = sch.get_loops(acc)[3:]
    plane = [] if three else [pairs.pop()]
    vector, lane = sch.split(sample, [None, lanes])
    pairs = _pair_loops(sch, pairs, spec, tiling.unroll)

    # The operand with fewer values is held, and the other streams through one register.
    taps_held = tiling.rx_block * (1 if three else 2) < tiling.vectors
    if in_turn:
        block = [vector, rx] if taps_held else [rx, vector]
        sch.reorder(column, *pairs, *block, lane)
    elif three:
        sch.reorder(*pairs, column, rx, vector, lane)
    else:
        block = [vector, rx, column] if taps_held else [rx, column, vector]
        sch.reorder(*pairs, *plane, *block, lane)
    _unroll(sch, *plane, *[column] * (not in_turn), rx, vector)
    sch.vectorize(lane)
    if in_turn:
        sch.reverse_compute_at(parked, column, preserve_unit_loops=True)
        as_vector_code(sch, sch.get_loops(parked)[-3:], lanes)

    if spec.dense or not tiling.staged:
        planes = sch.get_sblock("planes")
        sch.set_scope(planes, 0, "local")
        if tiling.staged:
            _stage(sch, planes, tile, lanes, woven)
        else:
            sch.compute_at(planes, plane[0] if plane else column, preserve_unit_loops=True)
            as_vector_code(sch, sch.get_loops(planes)[-3:], lanes)
    if copies(spec, tiling, isa) == 1:
        hold_taps(sch, acc, None if taps_resident(spec, tiling, isa) else pairs[-1])
    sch.decompose_reduction(acc, pairs[0])

    if in_turn:
        sch.annotate(column, parking.MARK, 1)

    if spec.planar:
        sch.vectorize(out_lane)
    else:
        pack(sch, out_lane, spec.sample, isa)
    _ask_for_rewrites(sch, spec, tiling, isa)


def _ask_for_rewrites(sch: s_tir.Schedule, spec: Spec, tiling: Tiling, isa: Isa) -> None:
    """After these, the kernel is a plain function over tables of row addresses.

    Dense: `(tiles, h, x, y, scratch)`. Gathered: `(tiles, pairs, h, x, y)`. Sparse: `(tiles, pairs,
    pitch, h, x, y, ahead)`, where `ahead` holds a row of raw input to prefetch for each of output.
    """
    if tiling.products == 3 and tiling.staged:
        ask(sch, parking.products_in_turn)
    if spec.dense and not tiling.staged and (tiling.skew or tiling.steps > 1):
        ask(sch, skew.skewed, tiling.skew, tiling.steps)
    if spec.dense:
        ask(sch, staging.in_workspace, _tile_floats(spec, tiling, isa), tiling.pipelined)
    tables = ("x", "y", "ahead") if tiling.staged and not spec.dense else ("x", "y")
    ask(sch, rows.through_tables, tables, tiling.prefetch)
