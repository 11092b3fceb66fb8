"""Emitted code that checks a channel's taps, keeps them, and packs them for the direct kernels."""

import functools

from tvm import tirx

from tvmkern.core.emit import Expr, quotient, select
from tvmkern.core.isa import Isa
from tvmkern.schedules.conv.compute import f32
from tvmkern.schedules.conv.spec import MAX_DELAY
from tvmkern.schedules.conv.state import Status, stateful

_TAME_GAIN = 65000.0  # times 32,768 stays under 2**31, so no clamp is needed before the pack
# Three products find a small part as a difference of terms up to 2**16 * |tap|, whose rounding
# stays under a quarter of an LSB up to here.
_MILD_TAP = 64.0
_ENORMOUS_TAP = 2.0**64
_INFINITY_BITS = 0x7F800000


def _magnitude(bits: Expr) -> Expr:
    """A float's bits without the sign. They order as the magnitudes do, with NaN on top."""
    return bits & 0x7FFFFFFF


def _float(bits: Expr) -> Expr:
    return tirx.reinterpret("float32", bits)


@functools.cache
def setter(isa: Isa) -> tirx.PrimFunc:
    """`(state, taps, delays or 0, count)`: check, then keep the taps that are not zero."""
    f, s, source, listed, count = stateful(f"keep_taps_{isa.name}", "taps", "delays", "count")

    def refuse(condition: Expr, status: Status) -> None:
        with f.when(condition):
            s.status = status
            f.leave()

    given, given_delays = f.array(source, "int32"), f.array(listed, "int32")

    def delay_of(k: Expr) -> Expr:
        return f.let(tirx.if_then_else(listed == 0, k, given_delays[k].astype("int64")))

    refuse((count < 1) | (count > s.max_taps), Status.BAD_COUNT)
    with f.loop(count) as k:
        delay = delay_of(k)
        refuse((delay < 0) | (delay > s.max_delay), Status.BAD_DELAY)
    links, biggest = f.let(s.rx * s.tx), f.variable(0, "int32")
    with f.loop(links * count * 2) as i:
        biggest.value = tirx.max(biggest.value, _magnitude(given[i]))
    refuse(biggest.value >= _INFINITY_BITS, Status.BAD_TAP)

    # Each live tap's index waits in the place of its delay until the taps are copied.
    delays, live = f.array(s.delays, "int32"), f.variable(0)
    with f.loop(count) as k:
        link, found = f.variable(0), f.variable(0, "int32")
        with f.loop_while((link.value < links) & (found.value == 0)):
            at = (link.value * count + k) * 2
            found.value = _magnitude(given[at] | given[at + 1])
            link.value += 1
        with f.when(found.value != 0):
            delays[live.value] = k
            live.value += 1
    with f.when(live.value == 0):
        delays[0] = 0
        live.value = 1

    # A bound on the gain mostly settles it. The gain itself is one long chain of additions.
    kept = f.array(s.taps, "int32")
    gain = f.variable(_float(biggest.value) * (s.tx * live.value * 2).astype("float32"), "float32")
    with f.when((live.value == count) & (gain.value < f32(_TAME_GAIN))):
        f.copy(s.taps, source, links * count * 8)
    with f.otherwise():
        gain.value = 0.0
        with f.loop(s.rx) as r:
            total = f.variable(0.0, "float32")
            with f.loop(s.tx) as t, f.loop(live.value) as k:
                row = r * s.tx + t
                parts = [f.let(given[(row * count + delays[k]) * 2 + c]) for c in (0, 1)]
                for c, part in enumerate(parts):
                    kept[(row * live.value + k) * 2 + c] = part
                total.value += _float(_magnitude(parts[0])) + _float(_magnitude(parts[1]))
            gain.value = tirx.max(gain.value, total.value)

    first, last = f.variable(MAX_DELAY), f.variable(0)
    with f.loop(live.value) as k:
        delay = delay_of(delays[k].astype("int64"))
        delays[k] = delay
        first.value, last.value = tirx.min(first.value, delay), tirx.max(last.value, delay)

    s.count, s.span = live.value, last.value + 1
    s.one_delay = first.value == last.value
    s.tame = gain.value < f32(_TAME_GAIN)
    s.mild = _float(biggest.value) <= f32(_MILD_TAP)
    s.shrink = tirx.Select(
        _float(biggest.value) > f32(_ENORMOUS_TAP), f32(1 / _ENORMOUS_TAP), f32(1)
    )
    s.has_taps, s.status = 1, Status.OK
    s.chosen_for = s.ready_direct = s.ready_fft = -1
    return f.finish(isa)


@functools.cache
def packer(isa: Isa) -> tirx.PrimFunc:
    """`(state, products, block, length or 0, copies, gain)`: see `compute.taps_shape`.

    Each `block` of receive antennas follows the last. With a `length`, a tap's place is its delay.
    """
    f, s, products, block, length, copies, gain = stateful(
        f"pack_taps_{isa.name}", "products", "block", "length", "copies", "gain:float32"
    )
    taps, delays = f.array(s.taps, "float32"), f.array(s.delays, "int32")
    tx, count = f.let(s.tx), f.let(s.count)
    pairs = f.let(select(length > 0, length, count) * tx)
    size = f.let(s.rx * pairs * products)
    f.clear(s.packed_direct, size * 4)
    h = f.array(s.packed_direct, "float32")
    with f.loop(quotient(s.rx, block)) as group, f.loop(block) as r:
        base = f.let(group * pairs * block * products)
        with f.loop(tx) as t, f.loop(count) as k:
            at = (((group * block + r) * tx + t) * count + k) * 2
            re, im = f.let(taps[at] * gain), f.let(taps[at + 1] * gain)
            pair = f.let(select(length > 0, delays[k], k) * tx + t)
            with f.when(products == 3):
                for c, value in enumerate((im - re, re + im, re)):
                    h[base + (c * pairs + pair) * block + r] += value
            with f.otherwise():
                for p, c, value in ((0, 0, re), (0, 1, im), (1, 0, -im), (1, 1, re)):
                    h[base + ((pair * 2 + p) * block + r) * 2 + c] += value
    with f.when(copies > 1), f.loop(size) as i:
        value = f.let(h[size - 1 - i])
        with f.loop(copies) as lane:
            h[(size - 1 - i) * copies + lane] = value
    return f.finish(isa)
