"""What every GNN kernel shares: its description and its calling convention.

A kernel is `int32 kernel(operands, slots, first, last, part, scratch)`, all int64. It works on
rows `first` to `last` of one job, whose operands are a record of int64 in the order of
`KernelSpec.signature`. An address in a record is `slot << 48 | bytes`, relative to `slots[slot]`,
so one record serves every step of training. Sizes and strides count elements.
"""

import dataclasses
from dataclasses import dataclass
from typing import ClassVar

from tvmkern.spec.isa import Isa

FAMILY = "gnn"  # the folder of the tuning logs
LOOKAHEAD = 64  # entries past their end for which arrays over edges must be readable
SLOT_SHIFT = 48
SCRATCH_SLOT = 1  # its addresses are relative to the running thread's scratch
# A launch, as int64. Its threads advance the two counters.
TABLE, SLOTS, NEXT_TASK, END_TASK, WORKERS, SCRATCH_BYTES = range(6)
# A task is (first job, end of jobs, part, parts, nodes, block size): blocks part, part + parts,
# ... each go through all of its jobs in turn.
TASK_SIZE = 6
# A job is (its length, kernel, cuts, operands...). In block b it has rows cuts[b] to cuts[b + 1].
# In place of an address, cuts may be -n: then n rows are cut at multiples of the block size.
JOB_HEADER = 3


@dataclass(frozen=True)
class KernelSpec:
    """A kernel's sizes that are fixed when it is built. None of them depends on a graph."""

    kind: ClassVar[str]
    operands: ClassVar[str]  # "type name, ...", of int, f32, f32*, u8*, i32*, u32* and i64*

    @property
    def name(self) -> str:
        """Such as `gemm_k32_n64`."""
        fields = dataclasses.asdict(self).items()
        return "_".join([self.kind, *(v if isinstance(v, str) else f"{k}{v}" for k, v in fields)])

    @property
    def signature(self) -> str:
        """Its `operands`, and any whose number depends on its sizes."""
        return self.operands

    def choices(self, isa: Isa) -> dict[str, tuple[int, ...]]:
        """The values that each decision may take. Every combination gives a correct kernel."""
        return {}

    def default(self, isa: Isa) -> dict[str, int]:
        """The decisions to use without a tuning log."""
        return {}


class Driver(KernelSpec):
    """`int32 work(launch)`, which each thread runs: it claims tasks and calls their kernels."""

    kind = "work"


class Fit(KernelSpec):
    """Fit a table to a graph: lay out two arenas, and then work out the table's numbers.

    `terms` is a list of (index, factor, offset), each for `factor * values[index] + offset`: the
    sizes of the `first_pieces` of one arena, of the `second_pieces` of the other, and then `count`
    numbers for `out`. `values` starts with `given` values. After them go each piece's start, at a
    multiple of 16, and then the two arenas' sizes.
    """

    kind = "fit"
    operands = (
        "i64* values, i64* out, i64* terms, int given, int first_pieces, int second_pieces, "
        "int count"
    )
