"""Emitted code that streams a block of any length through the chosen kernel.

The body of a block goes straight from the caller's input to the caller's output. Its head, which
needs history, its ragged tail, and all of an in-place block pass through the inbox; a ragged tail
comes back through the outbox. Edges thus run the same instructions as bodies.
"""

from collections.abc import Sequence

from tvm import tirx

from tvmkern.compiler.driver import clipping, history
from tvmkern.compiler.driver.kernel import Kernel, families_of
from tvmkern.compiler.driver.layout import FINISH_TILE
from tvmkern.compiler.driver.motion import is_turning, turn_now
from tvmkern.compiler.driver.state import State, stateful
from tvmkern.compiler.tir.emit import Array, Expr, Function, f32, quotient, round_up, select
from tvmkern.schedules.conv import elementwise, noise
from tvmkern.schedules.conv import motion as passes
from tvmkern.spec.isa import Isa
from tvmkern.spec.limits import CF32, MAX_ANTENNAS, Sample

_LONGEST_CALL = 2**24  # kernels index with 32 bits
_SHORT_BLOCK = 512  # samples, over all antennas
_LONG_HALO = 64  # samples; a shorter one comes back from the ring as quickly


def runner(kernels: Sequence[Kernel], sample: Sample, isa: Isa) -> tirx.PrimFunc:
    """`(state, n, x, y)`: call the chosen kernel."""
    f, s, n, x, y = stateful(f"run_{sample.name}_{isa.name}", "n", "x", "y")
    chosen, views = s.kernel, s.views(families_of(kernels))
    for index, kernel in enumerate(kernels):
        if kernel.sample is sample:
            with f.when(chosen == index):
                kernel.emit_run(f, views[kernel.family], n, x, y)
                f.leave()
    return f.finish(isa)


def _noise_of(s: State, r: Expr, skipped: Expr = 0) -> tuple[Expr, ...]:
    return s.position + skipped, r, s.seed, s.generators + r * noise.MEMORY_BYTES


def _emit_added_noise(f: Function, s: State, n: Expr, y: Array, isa: Isa) -> None:
    """Complex64 is not rounded, so noise can follow any kernel. A ragged end is done apart."""
    whole, spare = f.let(n & -isa.lanes), f.local(isa.lanes).address
    with f.loop(s.antennas) as r:
        f.call(noise.adder(isa), whole, *_noise_of(s, r), s.noise_rms, y[r])
        with f.when(whole < n):
            end, size = y[r] + whole * CF32.bytes, (n - whole) * CF32.bytes
            f.copy(spare, end, size)
            f.call(noise.adder(isa), n - whole, *_noise_of(s, r, whole), s.noise_rms, spare)
            f.copy(end, spare, size)


def _emit_noisy(f: Function, s: State, n: Expr, y: Array, sample: Sample, isa: Isa) -> None:
    # A tap and its slope give a part under 2**17 * largest_tap, and the noise one under 8 * rms.
    reach = s.largest_tap * (s.tx * s.count).astype("float32") * f32(2**14) + s.noise_rms
    levels = s.noise_rms * s.tap_scale, f32(1) / s.tap_scale, f.let(reach < f32(2**27))
    with f.loop(s.antennas) as r:
        rows = (s.sums + (r * 2 + c) * s.sums_pitch for c in (0, 1))
        f.call(noise.joiner(sample, isa), n, *_noise_of(s, r), *levels, *rows, y[r])


def finisher(sample: Sample, motion: bool, isa: Isa) -> tirx.PrimFunc:
    """`(state, n, y)`: from sums to samples. Motion, the offset, noise, then the one rounding.

    It may write whole `FINISH_TILE`s.
    """
    f, s, wanted, y = stateful(f"finish_{sample.name}_{isa.name}", "n", "y")
    outputs, rows, n = f.array(y), f.local(2), f.let(round_up(wanted, FINISH_TILE))
    if motion:
        with f.when((s.rx != s.antennas) & (s.stepped == 0)):
            ramp = s.position - s.ramp_start, s.hold, s.ramp_base, s.ramp_step
            f.call(passes.ramp(isa), n, *ramp, s.antennas * 2, s.sums_pitch >> 2, s.sums)
        with f.when(is_turning(s)):
            f.call(passes.turn(isa), n, *turn_now(s), s.antennas, s.sums_pitch >> 2, s.sums)
        with f.when(s.noise_rms > f32(0)):
            _emit_noisy(f, s, wanted, outputs, sample, isa)
            f.leave()
    tiles = quotient(n, elementwise.TILE)
    with f.loop(s.antennas) as r:
        for c in (0, 1):
            rows[c] = s.sums + (r * 2 + c) * s.sums_pitch
        f.call(elementwise.join(sample, isa), tiles, f32(1) / s.tap_scale, rows.address, outputs[r])
    return f.finish(isa)


def deliverer(
    sample: Sample, run: tirx.PrimFunc, finish: tirx.PrimFunc, noisy: bool, counts: bool, isa: Isa
) -> tirx.PrimFunc:
    """`(state, n, padded, x, y, offset)`: compute `padded` samples; `n` go to `y[r][offset:]`."""
    f, s, n, padded, x, y, offset = stateful(
        f"deliver_{sample.name}_{isa.name}", "n", "padded", "x", "y", "offset"
    )
    outputs, targets = f.array(y), f.local(MAX_ANTENNAS)
    written = f.let(select(s.planar != 0, round_up(n, FINISH_TILE), padded))
    straight = f.let((written == n) & (s.adding == 0))
    with f.when(straight), f.loop(s.antennas) as r:
        targets[r] = outputs[r] + offset * sample.bytes
    with f.otherwise(), f.loop(s.antennas) as r:
        targets[r] = s.outbox + r * s.outbox_pitch
    with f.when(s.planar != 0):
        sums = f.local(4 * MAX_ANTENNAS)
        with f.loop(s.rx * 2) as row:
            sums[row] = s.sums + row * s.sums_pitch
        f.call(run, s.address, padded, x, sums.address)
        f.call(finish, s.address, n, targets.address)
    with f.otherwise():
        f.call(run, s.address, padded, x, targets.address)
        if noisy:
            with f.when(s.noise_rms > f32(0)):
                _emit_added_noise(f, s, n, targets, isa)
    if counts and sample is not CF32:
        with f.loop(s.antennas) as r:
            f.call(clipping.counter(isa), s.address, n, targets[r])
    with f.when(~straight), f.loop(s.antennas) as r:
        to = f.let(outputs[r] + offset * sample.bytes)
        with f.when(s.adding == 0):
            f.copy(to, targets[r], n * sample.bytes)
        if sample is CF32:
            with f.otherwise():
                f.call(passes.accumulate(isa), n * 2, targets[r], to)
    s.position += n
    return f.finish(isa)


def _emit_overlap(f: Function, s: State, x: Expr, y: Expr) -> Expr:
    """Whether some output row is an input row, and the kernel cannot cope with that."""
    inputs, outputs, found = f.array(x), f.array(y), f.variable(0)
    with f.when(s.in_place == 0), f.loop(s.antennas) as r:
        t = f.variable(0)
        with f.loop_while(lambda: (t.value < s.tx) & (found.value == 0)):
            found.value = inputs[t.value] == outputs[r]
            t.value += 1
    return f.let(found.value != 0)


def streamer(
    sample: Sample, append: tirx.PrimFunc, deliver: tirx.PrimFunc, isa: Isa
) -> tirx.PrimFunc:
    """`(state, n, x, y)`: one block, through the kernel that was chosen for it."""
    f, s, n, x, y = stateful(f"stream_{sample.name}_{isa.name}", "n", "x", "y")
    word, inputs, rows = sample.bytes, f.array(x), f.local(MAX_ANTENNAS)
    done, granule, piece = f.variable(0), s.granule, s.piece

    def point_at_input() -> None:
        with f.loop(s.tx) as t:
            rows[t] = inputs[t] + done.value * word

    with f.when(s.reads_ring != 0):
        with f.loop_while(lambda: done.value < n):
            count = f.let(tirx.min(piece, n - done.value))
            s.tile_start = s.ring_head
            f.call(append, s.address, count, x, done.value)
            point_at_input()
            f.call(deliver, s.address, count, round_up(count, granule), rows.address, y, done.value)
            done.value += count
        f.leave()

    # Taps that are all far away run as near ones, on an input that lags behind.
    with f.when(s.lag > 0):
        lag = s.lag
        with f.loop_while(lambda: done.value < n):
            count = f.let(tirx.min(piece, n - done.value))
            padded = f.let(round_up(count, granule))
            history.emit_recall(f, s, sample, isa, lag, tirx.min(round_up(count, FINISH_TILE), lag))
            with f.loop(s.tx) as t:
                rows[t] = box = f.let(s.inbox + t * s.inbox_pitch + s.halo_room)
                with f.when(count > lag):
                    f.copy(box + lag * word, inputs[t] + done.value * word, (count - lag) * word)
                f.clear(box + count * word, (padded - count) * word)
            history.emit_keep_last(f, s, append, count, x, done.value)
            f.call(deliver, s.address, count, padded, rows.address, y, done.value)
            done.value += count
        f.leave()

    # A short block behind a long halo follows the last one in the inbox, which has that halo.
    halo = s.halo
    slides = f.let((s.blockwise == 0) & (halo >= _LONG_HALO) & (n <= tirx.min(piece, halo * 2)))
    held = f.let(slides & (s.inbox_held >= halo))
    with f.when(~held & (halo > 0)):
        history.emit_recall(f, s, sample, isa)
    history.emit_keep_last(f, s, append, n, x)
    with f.when(slides):
        end, whole = f.let(select(held, s.inbox_end, 0)), f.let(round_up(n, granule))
        start = f.let(select(end + whole > piece, 0, end))
        with f.loop(s.tx) as t:
            box = f.let(s.inbox + t * s.inbox_pitch + s.halo_room)
            with f.when(start != end):
                f.copy(box - halo * word, box + (end - halo) * word, halo * word)
            rows[t] = box + start * word
            f.copy(rows[t], inputs[t], n * word)
        s.inbox_end, s.inbox_held = start + n, halo
        f.call(deliver, s.address, n, whole, rows.address, y, 0)
        f.leave()

    overlap = _emit_overlap(f, s, x, y)
    count, padded = f.variable(0), f.variable(0)
    with f.loop_while(lambda: done.value < n):
        left = f.let(n - done.value)
        with f.when(~overlap & (done.value >= halo) & (left >= granule)):
            limit = select((s.planar | s.adding) != 0, piece, _LONGEST_CALL)
            padded.value = quotient(tirx.min(left, limit), granule) * granule
            count.value = padded.value
            point_at_input()
        with f.otherwise():
            # Copying a short block costs less than a second call, or than granules done apart.
            short = (n <= piece) & ((s.blockwise != 0) | (n * s.tx <= _SHORT_BLOCK))
            wanted = select(overlap | short, piece, tirx.max(halo, 1))
            padded.value = round_up(tirx.min(left, wanted), granule)
            count.value = tirx.min(left, padded.value)
            behind = f.let(select(overlap | (done.value == 0), 0, halo))
            with f.loop(s.tx) as t:
                box = f.let(s.inbox + t * s.inbox_pitch + s.halo_room)
                with f.when(overlap & (done.value > 0)):
                    f.copy(box - halo * word, box + (piece - halo) * word, halo * word)
                source = inputs[t] + (done.value - behind) * word
                f.copy(box - behind * word, source, (behind + count.value) * word)
                # Only a blockwise kernel's outputs depend on later samples.
                with f.when(s.blockwise != 0):
                    f.clear(box + count.value * word, (padded.value - count.value) * word)
                rows[t] = box
        f.call(deliver, s.address, count.value, padded.value, rows.address, y, done.value)
        done.value += count.value
    return f.finish(isa)
