"""Small dense kernels of any width: filling, adding and summing rows, ReLU, moving weights."""

from tvm import tirx

from tvmkern.compiler.tir.emit import Expr, Function, integer, pick, splat
from tvmkern.schedules.gnn.kernel import Job
from tvmkern.spec.gnn.dense import AddAt, AddRows, Fill, Masked, Move, Rectify, SumRows
from tvmkern.spec.isa import Isa


def fill(kernel: Fill, e: Function, job: Job, isa: Isa) -> None:
    for at, lanes in e.spans(job.first * job.width, job.last * job.width, isa.lanes):
        job.out[at] = splat(job.value, lanes)


def rectify(kernel: Rectify, e: Function, job: Job, isa: Isa) -> None:
    for at, lanes in e.spans(job.first * job.width, job.last * job.width, isa.lanes):
        x, zero = job.x.load(at, lanes), splat(0.0, lanes)
        low = x * splat(job.slope, lanes) if kernel.leaky else zero
        job.out[at] = tirx.Select(job.gate.load(at, lanes) <= zero, low, x)


def add_rows(kernel: AddRows, e: Function, job: Job, isa: Isa) -> None:
    for accumulate in (0, 1):
        with e.when(job.accumulate.equal(accumulate)), e.range(job.first, job.last) as row:
            x, out = job.x + row * job.x_stride, job.out + row * job.width
            for at, lanes in e.spans(integer(0), job.width, isa.lanes):
                value = x.load(at, lanes) * splat(job.scale, lanes)
                out[at] = value + out.load(at, lanes) if accumulate else value


def add_at(kernel: AddAt, e: Function, job: Job, isa: Isa) -> None:
    with e.loop(job.count) as i:
        x, out = job.x + i * job.x_stride, job.out + job.index[i] * job.width
        for at, lanes in e.spans(integer(0), job.width, isa.lanes):
            out[at] = out.load(at, lanes) + x.load(at, lanes)


def masked(kernel: Masked, e: Function, job: Job, isa: Isa) -> None:
    """Without a branch on the mask, which would often be mispredicted."""
    i, j = e.variable(integer(0)), e.variable(integer(0))
    with e.loop_while(lambda: tirx.all(i.value < job.count, j.value < job.chosen)):
        taken, own = e.let(job.mask[i.value] != 0), job.every[i.value]
        if kernel.spreads:
            job.every[i.value] = tirx.Select(taken, job.few[j.value], own)
        else:
            job.few[j.value] = own
        i.value += integer(1)
        j.value += integer(taken)


def sum_rows(kernel: SumRows, e: Function, job: Job, isa: Isa) -> None:
    out = job.out + job.part * job.part_stride
    with e.range(job.first, job.last, 64) as start:
        for at, lanes in e.spans(integer(0), job.width, isa.lanes):
            total = e.variable(splat(0.0, lanes))
            with e.range(start, tirx.min(start + 64, job.last)) as row:
                total.value += job.x.load(row * job.width + at, lanes)
            out[at] = out.load(at, lanes) + total.value


def move(kernel: Move, e: Function, job: Job, isa: Isa) -> None:
    panels = tirx.truncdiv(job.columns + job.panel - 1, job.panel)
    with e.range(job.first, job.last) as batch, e.range(0, panels) as panel:
        x = job.x + (batch * job.x_batch + panel * job.panel * job.x_column)
        out = job.out + (batch * job.out_batch + panel * job.out_panel)
        width = e.let(tirx.min(job.panel, job.columns - panel * job.panel))
        transposed = e.let(tirx.all(job.x_column != 1, job.x_row.equal(1)))
        rows = e.let(tirx.Select(transposed, job.rows & ~3, integer(0)))
        with e.range(0, rows, 4) as row:
            _transpose(kernel, e, job, x + row, out + row * job.out_row, width)
        with e.range(rows, job.rows) as row:
            source, target = x + row * job.x_row, out + row * job.out_row
            contiguous = e.let(tirx.Select(job.x_column.equal(1), width, integer(0)))
            for at, lanes in e.spans(integer(0), contiguous, isa.lanes):
                _add(job, target, at, source.load(at, lanes), lanes)
            with e.range(contiguous, width) as at:
                _add(job, target, at, source[at * job.x_column], 1)


def _add(job: Job, out: Expr, at: Expr, value: Expr, lanes: int) -> None:
    out[at] = value * splat(job.scale, lanes) + out.load(at, lanes)


def _transpose(kernel: Move, e: Function, job: Job, x: Expr, out: Expr, width: Expr) -> None:
    """Four rows, from a source in which the rows are contiguous."""
    for at, lanes in e.spans(integer(0), width, 4):
        columns = [x.load((at + j) * job.x_column, 4) for j in range(lanes)]
        for i in range(4):
            values = pick(columns, range(i, 4 * lanes, 4))
            _add(job, out, i * job.out_row + at, values, lanes)
