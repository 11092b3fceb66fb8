"""Emitted code for what every host must do alike: share a block among threads, attach a source."""

from tvm import tirx

from tvmkern.compiler.driver.motion import f64
from tvmkern.compiler.driver.state import stateful
from tvmkern.compiler.tir.emit import integer, quotient, select
from tvmkern.spec.isa import Isa
from tvmkern.spec.limits import Sample
from tvmkern.spec.state import FOREVER, Status

# In the driver's units of cost, of which a core does 2,000 to 3,500 in a microsecond.
_WAKE_COST = 150_000  # what the caller does while a sleeping thread wakes
_LEAST_COST = 250_000  # of a part


def splitter(
    sample: Sample, process: tirx.PrimFunc, plan: tirx.PrimFunc, isa: Isa
) -> tirx.PrimFunc:
    """`(state, n, threads, int64 ends[threads + 1])`: cut a block into the parts that it is worth.

    `ends[0]` gets the number of parts, and `ends[i]` the end of the `i`-th. A block that `process`
    would refuse stays whole.
    """
    f, s, n, threads, address = stateful(f"cut_{sample.name}_{isa.name}", "n", "threads", "ends")
    ends = f.array(address)
    ends[0], ends[1] = 1, n
    # A part is primed from this block alone, and should outweigh its priming.
    most = f.let(tirx.min(threads, quotient(n, s.history + 256)))
    with f.when((most < 2) | (n >= FOREVER - s.position)):
        f.leave()
    f.call(process, s.address, 0, 0, 0)  # which only checks
    with f.when(s.status != Status.OK):
        f.leave()
    # The parts may run on another kernel, so weighing every block would pack the taps twice each.
    taps = f.let((s.span << 32) + (s.count << 8) + s.rx)
    with f.when((s.weighed_for != n) | (s.weighed_taps != taps)):
        f.call(plan, s.address, n)
        s.weighed_for, s.weighed_taps = n, taps
        s.weight = integer(f64(s.cost) * f64(n) / f64(tirx.min(n, s.longest)))
    parts = f.let(tirx.min(most, quotient(s.weight, _LEAST_COST)))
    with f.when(parts > 1):
        # A caller that runs the first part takes more, so that it ends last and need not sleep too.
        lead = f.let(select(s.even_parts != 0, 0, quotient(n * _WAKE_COST, s.weight)))
        with f.range(1, parts) as part:
            ends[part] = (lead + quotient((n - lead) * part, parts)) & -64
        ends[0], ends[parts] = parts, n
    return f.finish(isa)


def attacher(isa: Isa) -> tirx.PrimFunc:
    """`(state)`: take taps from the source whose filled memory follows the workspace's `bytes`."""
    f, s = stateful(f"attach_source_{isa.name}")
    s.source, s.has_taps, s.segment_end = s.bytes, 1, 0
    return f.finish(isa)
