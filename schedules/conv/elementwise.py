"""Schedules for the passes around the multiplications: split and join."""

import functools

from tvm import s_tir, tirx

from tvmkern.core import build
from tvmkern.core.isa import Isa
from tvmkern.schedules.conv import compute, direct, rows
from tvmkern.schedules.conv.spec import Sample

TILE = 16  # a whole number of vectors on every instruction set


def _lower(sch: s_tir.Schedule, name: str, table: str, isa: Isa) -> tirx.PrimFunc:
    func = build.plain_function(sch.mod["main"], f"{name}_{isa.name}", isa)
    return rows.through_tables(func, [table])


def _start(func: tirx.PrimFunc, table: str) -> s_tir.Schedule:
    return s_tir.Schedule(rows.with_rows(build.accept_unaligned(func), [table]))


@functools.cache
def split(sample: Sample, planes: int, tile: int, isa: Isa) -> tirx.PrimFunc:
    """`(tiles, samples, table of planes)`; a `tile` of 1 serves ragged ends."""
    sch = _start(compute.split(sample, planes, tile), "y")
    y = sch.get_sblock("y")
    plane, i = sch.get_loops(y)
    lanes = min(tile, isa.lanes)
    outer, vector, lane = sch.split(i, [None, tile // lanes, lanes])
    sch.reorder(outer, vector, plane, lane)
    direct.load_once(sch, y, vector)
    sch.unroll(vector)
    sch.unroll(plane)
    sch.vectorize(lane)
    return _lower(sch, f"split_{sample.name}_p{planes}_x{tile}", "y", isa)


@functools.cache
def join(sample: Sample, isa: Isa, moving: bool = False) -> tirx.PrimFunc:
    """`(tiles, gain, [first, step,] table of rows, samples)`."""
    sch = _start(compute.join(sample, TILE, moving), "x")
    y, scaled = sch.get_sblock("y"), sch.get_sblock("scaled")
    _, vector, lane = sch.split(sch.get_loops(y)[0], [None, TILE // isa.lanes, isa.lanes])
    sch.set_scope(scaled, 0, "local")
    sch.compute_at(scaled, vector, preserve_unit_loops=True)
    part, scaled_lane = sch.get_loops(scaled)[-2:]
    sch.unroll(part)
    sch.unroll(vector)
    sch.vectorize(scaled_lane)
    direct.pack(sch, lane, sample, isa)
    return _lower(sch, f"join_{sample.name}" + "_moving" * moving, "x", isa)
