"""Emitted code for a channel's history: a ring of converted samples.

Each antenna has a row for each plane. The first `ring_margin` samples of a row are repeated past
its end, so a tile at any delay is contiguous, and a long delay costs no more than a short one.
Sparse kernels read the ring itself; the others get their halo back from it as raw samples.
"""

from tvm import tirx

from tvmkern.compiler.driver.state import State, stateful
from tvmkern.compiler.driver.taps import refuse
from tvmkern.compiler.tir.emit import Expr, Function, f32, quotient, round_up, select
from tvmkern.schedules.conv import elementwise
from tvmkern.schedules.conv.elementwise import TILE
from tvmkern.spec.isa import Isa
from tvmkern.spec.limits import Sample
from tvmkern.spec.state import FOREVER, Status


def lay_out(s: State, tile: Expr) -> Expr:
    """Size the ring for tiles of up to `tile` samples; returns its bytes."""
    s.history = round_up(s.max_delay, TILE)
    s.ring_margin = round_up(tile, TILE)
    # One tile of each turn is converted twice, so a turn has at least three.
    s.ring_size = tirx.max(round_up(s.history, s.ring_margin) + s.ring_margin, s.ring_margin * 3)
    # An odd number of cache lines keeps the rows in different cache sets.
    s.ring_pitch = (s.ring_size + s.ring_margin) | 16
    return s.tx * s.planes * s.ring_pitch * 4


def plane_at(s: State, t: Expr, plane: Expr, at: Expr) -> Expr:
    """The address of a sample in one plane of one antenna."""
    return s.ring + ((t * s.planes + plane) * s.ring_pitch + at) * 4


def _writer(sample: Sample, plane_counts: list[int], isa: Isa) -> tirx.PrimFunc:
    """`(state, n, x, offset, at)`: convert `x[t][offset:][:n]` to the ring at `at`."""
    f, s, n, x, offset, at = stateful(f"write_{sample.name}_{isa.name}", "n", "x", "offset", "at")
    given, planes = f.array(x), f.local(3)
    tiles = f.let(quotient(n, TILE))

    def convert(tile: int, count: Expr, skip: Expr) -> None:
        with f.when(count > 0), f.loop(s.tx) as t:
            for plane in range(3):
                planes[plane] = plane_at(s, t, plane, at + skip)
            source = given[t] + (offset + skip) * sample.bytes
            for each in plane_counts:
                with f.when(len(plane_counts) == 1 or s.planes == each):
                    f.call(
                        elementwise.split(sample, each, tile, isa), count, source, planes.address
                    )

    convert(TILE, tiles, 0)
    convert(1, n - tiles * TILE, tiles * TILE)
    return f.finish(isa)


def appender(sample: Sample, plane_counts: list[int], isa: Isa) -> tirx.PrimFunc:
    """`(state, n, x, offset)`: append at most a ring of samples."""
    write = _writer(sample, plane_counts, isa)
    f, s, n, x, offset = stateful(f"append_{sample.name}_{isa.name}", "n", "x", "offset")
    done, s.inbox_held = f.variable(0), 0
    with f.loop_while(lambda: done.value < n):
        head = s.ring_head
        run = f.let(tirx.min(n - done.value, s.ring_size - head))
        f.call(write, s.address, run, x, offset + done.value, head)
        with f.when(head < s.ring_margin):
            repeated = tirx.min(run, s.ring_margin - head)
            f.call(write, s.address, repeated, x, offset + done.value, head + s.ring_size)
        s.ring_used = tirx.max(s.ring_used, head + run)
        s.ring_head = select(head + run < s.ring_size, head + run, 0)
        done.value += run
    return f.finish(isa)


def emit_keep_last(
    f: Function, s: State, append: tirx.PrimFunc, n: Expr, x: Expr, offset: Expr = 0
) -> None:
    """Append as much of `x[t][offset:][:n]` as the history holds."""
    kept = f.let(tirx.min(n, s.history))
    with f.when(kept > 0):
        with f.when(kept == s.history):
            s.ring_head = s.ring_margin  # aligned, and clear of the repeated part
        f.call(append, s.address, kept, x, offset + n - kept)


def emit_recall(
    f: Function, s: State, sample: Sample, isa: Isa, lag: Expr = 0, ahead: Expr = 0
) -> None:
    """Put the last `s.halo` samples, as they came, before the start of each inbox.

    With a `lag`, the inbox starts that many samples in the past, and its first `ahead` are filled
    too. Both are multiples of `TILE`, and `ahead` is at most `lag`.
    """
    wanted, back = f.let(round_up(s.halo, TILE) + ahead), f.let(lag - ahead)
    known, planes = f.let(tirx.min(wanted, s.history - back)), f.local(2)
    behind = f.let(known + back)
    start = f.let(s.ring_head - behind + select(s.ring_head < behind, s.ring_size, 0))
    # The margin makes up the last tile before the wrap.
    before_wrap = f.let(tirx.min(known, round_up(s.ring_size - start, TILE)))
    with f.loop(s.tx) as t:
        end = f.let(s.inbox + t * s.inbox_pitch + s.halo_room + ahead * sample.bytes)
        with f.when(wanted > known):
            f.clear(end - wanted * sample.bytes, (wanted - known) * sample.bytes)
        parts = ((0, before_wrap, 0), (before_wrap, known - before_wrap, s.ring_size))
        for skip, count, wrap in parts:
            with f.when(count > 0):
                for plane in (0, 1):
                    planes[plane] = plane_at(s, t, plane, start + skip - wrap)
                to = end - (known - skip) * sample.bytes
                gain = f32(1 / sample.scale)
                f.call(
                    elementwise.join(sample, isa), quotient(count, TILE), gain, planes.address, to
                )
        # No tap reaches these, but their rounding errors would spread through a transform.
        unreached = f.let(s.halo - (s.span - 1 - lag))
        with f.when((s.blockwise != 0) & (unreached > 0)):
            f.clear(end - (ahead + s.halo) * sample.bytes, unreached * sample.bytes)


def skipper(isa: Isa) -> tirx.PrimFunc:
    """`(state, n)`: let `n` samples of silence pass."""
    f, s, n = stateful(f"skip_{isa.name}", "n")
    refuse(f, s, (n < 0) | (n >= FOREVER - s.position), Status.TOO_FAR)
    with f.when(n >= s.history):
        _emit_forget(f, s)
    with f.otherwise(), f.when(s.ring_used > 0):
        left = f.variable(n)
        with f.loop_while(lambda: left.value > 0):
            head = s.ring_head
            run = f.let(tirx.min(left.value, s.ring_size - head))
            with f.loop(s.tx) as t, f.loop(s.planes) as plane:
                f.clear(plane_at(s, t, plane, head), run * 4)
                with f.when(head < s.ring_margin):
                    repeated = tirx.min(run, s.ring_margin - head)
                    f.clear(plane_at(s, t, plane, head + s.ring_size), repeated * 4)
            s.ring_used = tirx.max(s.ring_used, head + run)
            s.ring_head = select(head + run < s.ring_size, head + run, 0)
            left.value -= run
    s.position, s.status, s.inbox_held = s.position + n, Status.OK, 0
    return f.finish(isa)


def _emit_forget(f: Function, s: State) -> None:
    """Touch only the part of the ring that was used."""
    with f.loop(s.tx) as t, f.loop(s.planes) as plane:
        f.clear(plane_at(s, t, plane, 0), s.ring_used * 4)
        f.clear(plane_at(s, t, plane, s.ring_size), tirx.min(s.ring_used, s.ring_margin) * 4)
    s.ring_head = s.ring_used = s.inbox_held = 0


def resetter(isa: Isa) -> tirx.PrimFunc:
    """`(state)`: forget the history, and the sample type."""
    f, s = stateful(f"reset_{isa.name}")
    _emit_forget(f, s)
    s.sample = 0
    return f.finish(isa)


def shared_delay(f: Function, nearest: Expr, span: Expr, limit: int) -> Expr:
    """The delay that all taps share, if it is worth the copies that remove it, or past `limit`."""
    shared = f.let(quotient(nearest, TILE) * TILE)
    return f.let(select((shared >= (span - shared) * 3 + 128) | (span > limit), shared, 0))
