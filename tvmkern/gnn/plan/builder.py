"""What the jobs of one direction share: phases, memory, and the places of tensors and gradients.

Whatever depends on the graphs is a `Size`. Its index counts up through the values that are given
and then the pieces of the saved arena, and down from -1 through those of the temporary one.
"""

import enum
import math
import weakref
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tvmkern.gnn.ir import Ref
from tvmkern.gnn.runtime.graph import Graph, Side
from tvmkern.gnn.runtime.launch import (
    BLOCK,
    FIRST_SLOT,
    MAX_SLOTS,
    Sweep,
    Worklist,
    address_of,
    bits,
    slot_address,
)
from tvmkern.gnn.runtime.library import Library
from tvmkern.gnn.runtime.sizes import Size
from tvmkern.spec.gnn.calls import LOOKAHEAD, SLOT_SHIFT
from tvmkern.spec.gnn.dense import AddRows, Fill, Move, SumRows

ONE = bits(1.0)
FILL, ADD_ROWS, SUM_ROWS, MOVE = Fill(), AddRows(), SumRows(), Move()

# The slots of a run: the two arenas, the tensors and the outputs; backward, then the outputs'
# gradients and new gradients.
_SAVED, _TEMPORARY, _TENSORS = range(FIRST_SLOT, FIRST_SLOT + 3)
_SMALL = 1 << 16  # gradients up to this size are allocated together, by shape
SKIPPED_WIDTHS = range(256, 1 << 17)  # a row's columns are listed on the stack


class Phase(enum.IntEnum):
    """Forward runs the first three phases, and backward all."""

    WEIGHTS = 0
    TRANSFORM = 1  # of nodes; backward, of an activation's gradient
    DESTINATIONS = 2
    ACROSS = 3  # the gradient of a softmax across relations
    SOURCES = 4
    COLLECT = 5  # add up the threads' partial sums
    PARAMETERS = 6


class Rows(NamedTuple):
    """A matrix whose row i is at `address + 4 * stride * order[i]`."""

    address: int
    order: int
    stride: int


class Span(NamedTuple):
    """The rows that a sweep's jobs run over."""

    sweep: Sweep
    cuts: int
    rows: int


class Arena:
    """Hands out places in one allocation, on 64-byte boundaries."""

    def __init__(self, slot: int, first_index: int, step: int) -> None:
        self._start, self._first, self._step = slot_address(slot), first_index, step
        self.counts: list[int] = []

    def take(self, count: int) -> int:
        """The address of `count` new float32 values."""
        index = self._first + self._step * len(self.counts)
        self.counts.append(count)
        return Size(self._start, index, 4, self._start)


class GraphSizes:
    """Stands for any graph, with the fields of a `Graph`."""

    def __init__(self, sizes: Sequence[int], example: Graph) -> None:
        self.count, self.listed, self.dst_position = sizes[:3]
        length = len(Side._fields)
        self.by_src, self.by_dst = Side(*sizes[3 : 3 + length]), Side(*sizes[3 + length :])
        self.example, self.is_typed = weakref.ref(example), example.is_typed


class _Sequences:
    """Constant arrays for operands that need no data. Longer ones replace them as needed."""

    def __init__(self, count: int) -> None:
        self.count = count
        identity = np.arange(count + LOOKAHEAD + 1, dtype=np.int32)
        self._arrays = (identity, identity % BLOCK, np.ones(count + 1, np.float32))
        self.identity, self.ring, self.ones = map(address_of, self._arrays)


_sequences = _Sequences(0)


def given_values(graphs: Sequence[Graph], rows: list[int], widest: int) -> tuple[list[int], object]:
    """The values of the `Size`s that are given, and what must be kept while they are in use."""
    global _sequences
    longest = max(widest, *rows, *[g.count for g in graphs], *[g.sources for g in graphs])
    if (kept := _sequences).count < longest:
        kept = _sequences = _Sequences(longest + longest // 4)
    values = [kept.identity, kept.ring, kept.ones, *rows]
    for graph in graphs:
        values += graph.numbers
    return values, kept


class Given:
    """The `Size`s for `given_values`."""

    def __init__(self, values: list[int], graphs: Sequence[Graph], outputs: int) -> None:
        sizes = [Size(value, index) for index, value in enumerate(values)]
        self.count, self.sequences, self.rows = len(sizes), sizes[:3], sizes[3 : 3 + outputs]
        rest, self.graphs = iter(sizes[3 + outputs :]), []
        for graph in graphs:
            self.graphs.append(GraphSizes([next(rest) for _ in graph.numbers], graph))


@dataclass
class Gradients:
    """Gradients of one shape, allocated as one tensor."""

    slot: int
    tensors: list[int] = field(default_factory=list)


@dataclass
class Operands:
    """The tensors that a launch reads. One that is both features and a weight is listed twice."""

    places: dict[tuple[Ref, bool], int] = field(default_factory=dict)
    labels: list[str] = field(default_factory=list)
    varying: set[int] = field(default_factory=set)  # those with a row for each node or edge
    wide: set[int] = field(default_factory=set)  # features that may well be mostly zeros


class Tensors(NamedTuple):
    """What a plan knows of the operands."""

    shapes: Sequence[tuple[int, ...] | None]  # None for one that varies
    needs_grad: Sequence[bool]
    mostly_zero: Collection[int]


class Requirement(NamedTuple):
    """The tensor at `place` has `rows` by `width` values: in that shape, unless it is `flat`."""

    place: int
    rows: int
    width: int
    flat: bool
    label: str


class Builder:
    """Collects the jobs of one direction.

    With `tensors` that have no shapes it makes a sketch, which is never run: it finds the operands
    and the kernels, as if every gradient were needed.
    """

    def __init__(
        self,
        library: Library,
        worklist: Worklist,
        operands: Operands,
        tensors: Tensors,
        given: Given,
    ) -> None:
        self.library, self.worklist = library, worklist
        self._operands, self._tensors, self._shapes = operands, tensors, tensors.shapes
        self.saved, self.temporary = Arena(_SAVED, given.count, 1), Arena(_TEMPORARY, -1, -1)
        self.given = given.count
        self.gradients: list[Gradients] = []
        self.requirements: dict[tuple[int, int], Requirement] = {}
        self.equal: list[tuple[int, int, str]] = []  # counts of destinations that must agree
        self.reusable = True  # whether the jobs serve other graphs
        self.notes: dict[Hashable, Any] = {}  # what the parts of a plan keep for this direction
        self._by_shape: dict[tuple[int, ...] | None, Gradients] = {}
        self._gradient_at: dict[int, int] = {}
        self._outputs, self._count = _TENSORS + len(self._shapes), len(given.rows)
        self._free_slot = self._outputs + 2 * self._count
        if self._free_slot + len(self._shapes) > MAX_SLOTS:
            raise ValueError(
                f"a layer has {len(self._shapes):,} tensors, and at most {MAX_SLOTS // 3:,} can "
                "share a launch; use RGCNConv, which holds all relations in one"
            )
        self.identity, self.ring, self.ones = given.sequences

    def _place(self, ref: Ref, features: bool, label: str) -> int:
        places = self._operands.places
        if (place := places.get((ref, features))) is None:
            place = places[ref, features] = len(places)
            self._operands.labels.append(label)
        return place

    def _varying(self, ref: Ref, features: bool, rows: int, width: int, label: str) -> int:
        assert isinstance(rows, Size)
        place = self._place(ref, features, label)
        self._operands.varying.add(place)
        self.requirements[place, rows.index] = Requirement(place, rows, width, not features, label)
        return slot_address(_TENSORS + place)

    def features(self, ref: Ref, rows: int, width: int, label: str) -> int:
        """The address of a tensor that must be `rows` by `width`."""
        return self._varying(ref, True, rows, width, label)

    def edge_values(self, ref: Ref, edges: int, width: int, label: str) -> int:
        """The address of a tensor that must have `width` values for each of `edges`."""
        return self._varying(ref, False, edges, width, label)

    def weight(self, ref: Ref, count: int, label: str) -> int:
        """The address of a tensor that must have at least `count` values."""
        place = self._place(ref, False, label)
        if self._shapes and (shape := self._shapes[place]) is not None and math.prod(shape) < count:
            raise ValueError(
                f"{label} got weights of shape {tuple(shape)}; expected {count} values"
            )
        return slot_address(_TENSORS + place)

    def places_read(self) -> set[int]:
        """The places of the tensors that the jobs so far point into."""
        sweeps = (sweep for launch in self.worklist.launches() for sweep in launch)
        return {(int(n) >> SLOT_SHIFT) - _TENSORS for sweep in sweeps for n in sweep.code}

    def mostly_zero(self, ref: Ref, width: int) -> bool:
        """Whether a product should skip the zeros of these features."""
        if width not in SKIPPED_WIDTHS:
            return False
        self._operands.wide.add(place := self._operands.places[ref, True])
        return place in self._tensors.mostly_zero

    def output(self, index: int) -> int:
        """The address of an output."""
        return slot_address(self._outputs + index)

    def output_grad(self, index: int) -> int:
        """The address of an output's gradient."""
        return slot_address(self._outputs + self._count + index)

    def dense(self, address: int, width: int) -> Rows:
        """Contiguous rows."""
        return Rows(address, self.identity, width)

    def block_scratch(self, width: int) -> Rows:
        """Rows that last only while their block goes through its sweep."""
        return Rows(self.worklist.scratch(BLOCK * width), self.ring, width)

    def serial(self, phase: Phase, owner: Hashable) -> Sweep:
        """A sweep whose jobs simply run in order."""
        return self.worklist.sweep(phase, owner, None)

    def zeros(self, count: int, owner: Hashable) -> int:
        """The address of new temporary values, cleared in the first phase."""
        address = self.temporary.take(count)
        self.serial(Phase.WEIGHTS, owner).add(FILL, -1, address, count, 0, work=count / 4)
        return address

    def wants(self, ref: Ref, features: bool = False) -> bool:
        """Whether a tensor needs its gradient."""
        return not self._shapes or self._tensors.needs_grad[self._operands.places[ref, features]]

    def _gradient(self, place: int) -> tuple[int, bool]:
        """A gradient's address, and whether it is new and so has yet to be cleared."""
        if place in self._gradient_at:
            return self._gradient_at[place], False
        shape, size = self._shapes[place] if self._shapes else None, self._size(place)
        if shape is None or size > _SMALL or (group := self._by_shape.get(shape)) is None:
            group = self._by_shape[shape] = Gradients(self._free_slot)
            self._free_slot += 1
            self.gradients.append(group)
        self._gradient_at[place] = slot_address(group.slot) + 4 * size * len(group.tensors)
        group.tensors.append(place)
        return self._gradient_at[place], True

    def _size(self, place: int) -> int:
        return math.prod(self._shapes[place] or ()) if self._shapes else 1

    def sources(self, ref: Ref, rows: int, turn: Hashable) -> Sweep:
        """The sweep that may add to the gradient of features. Those at one end of a graph share
        their first turn, as their jobs gather the same rows.
        """
        assert isinstance(rows, Size)
        owner = self.notes.setdefault((Phase.SOURCES, ref), (ref, turn) if turn else rows.index)
        return self.worklist.sweep(Phase.SOURCES, owner, rows, turn)

    def features_grad(
        self, ref: Ref, rows: int, width: int, turn: Hashable, every_row: bool = False
    ) -> tuple[Sweep, int, bool]:
        """That sweep, the gradient's address, and whether a job on `every_row` must add."""
        sweep = self.sources(ref, rows, turn)
        address, new = self._gradient(self._operands.places[ref, True])
        if new and not every_row:
            sweep.add(FILL, -rows, address, width, 0, work=rows * width / 4)
        return sweep, address, not (new and every_row)

    def weight_grad(self, ref: Ref, count: int | None = None) -> tuple[Sweep, int]:
        """The sweep that may add to the gradient of a weight, and that gradient's address.

        For `edge_values`, give their `count`.
        """
        sweep, place = self.serial(Phase.PARAMETERS, ref), self._operands.places[ref, False]
        address, new = self._gradient(place)
        if new:
            count = self._size(place) if count is None else count
            sweep.add(FILL, -1, address, count, 0, work=count / 4)
        return sweep, address

    def edge_grad(self, ref: Ref) -> tuple[Sweep, int, bool]:
        """As `weight_grad`, for a job that writes every edge, with whether it must add."""
        address, new = self._gradient(self._operands.places[ref, False])
        return self.serial(Phase.PARAMETERS, ref), address, not new

    def partial_sums(self, count: int, parts: int, owner: Hashable) -> tuple[int, int]:
        """Cleared sums for each part of a sweep, later added into the first: (address, stride)."""
        stride = -(-count // 16) * 16
        address = self.zeros(stride * parts, owner)
        sweep = self.serial(Phase.COLLECT, owner)
        if parts > 1:
            others = (address + 4 * stride, stride, address, 0)
            sweep.add(SUM_ROWS, 1 - parts, *others, work=count * parts / 4)
        return address, stride
