"""A receiver's pass, and the levels of samples. Pitches are in bytes, and energies are float64.

A `level` is the address of five float64, or 0 for none: a span of samples, the energy and the count
of the present span, and those of the one before. `found` becomes -1 for silence, or else the number
of samples that were NaN or infinite, and are now zeros.
"""

import functools
import operator
from collections.abc import Callable

from tvm import tirx

from tvmkern.compiler.tir.emit import (
    Array,
    Expr,
    Function,
    ceiling,
    f32,
    integer,
    pick,
    select,
    splat,
)
from tvmkern.schedules.conv import elementwise, noise
from tvmkern.spec.isa import Isa
from tvmkern.spec.limits import CF32, Sample

_CHUNK = 1024  # samples, whose sums take 8 KB of L1
_CHAINS = 4  # sums of squares, so that a multiply-add need not wait for the last


def _across(f: Function, vector: Expr, lanes: int, join: Callable = operator.add) -> Expr:
    while lanes := lanes // 2:
        halves = pick([vector], range(lanes)), pick([vector], range(lanes, 2 * lanes))
        vector = f.let(join(*halves))
    return vector


def _energy(f: Function, count: Expr, isa: Isa, value: Callable[[Expr, int], Expr]) -> Expr:
    """The sum of the squares of `count` floats, of which `value(index, lanes)` emits some."""
    sums, rest = [f.variable(splat(0.0, isa.lanes)) for _ in range(_CHAINS)], f.variable(0.0)
    for at, width in f.spans(integer(0), count, _CHAINS * isa.lanes):
        lanes = min(width, isa.lanes)
        for chain, total in enumerate(sums if width > 1 else [rest]):
            each = f.let(value(at + chain * lanes, lanes))
            total.value = each * each + total.value
    whole = f.let(functools.reduce(operator.add, (each.value for each in sums)))
    return f.let((_across(f, whole, isa.lanes) + rest.value).astype("float64"))


def _aligned(f: Function, floats: int) -> Array:
    return f.array(f.let((f.local(floats + 16, "float32").address + 63) & -64), "float32")


def _bits(energy: Expr) -> Expr:
    return tirx.reinterpret("int64", energy)


def _is_not_finite(energy: Expr) -> Expr:
    return (_bits(energy) >> 52) & 0x7FF == 0x7FF


@functools.cache
def _meter(isa: Isa) -> tirx.PrimFunc:
    f = Function(f"meter_{isa.name}", "level", "energy:float64", "n")
    address, energy, n = f.params
    with f.when(address != 0):
        level = f.array(address, "float64")
        with f.when(level[2] >= level[0]):
            level[3], level[4], level[1], level[2] = level[1], level[2], 0.0, 0.0
        level[1] += energy
        level[2] += n.astype("float64")
    return f.finish(isa)


@functools.cache
def _scrubber(isa: Isa) -> tirx.PrimFunc:
    """One NaN would spread over a channel's whole length, and over an FFT's whole block."""
    f = Function(f"scrub_{isa.name}", "n", "x", "count")
    x, count = f.array(f.params[1]), f.array(f.params[2])
    with f.loop(f.params[0]) as i:
        real, imaginary = ((x[i] >> at) & 0xFF == 0xFF for at in (23, 55))
        with f.when(tirx.any(real, imaginary)):
            x[i] = 0
            count[0] += 1
    return f.finish(isa)


@functools.cache
def energies(isa: Isa) -> tirx.PrimFunc:
    """`(windows, n, rows, x, pitch, out)`: `out[w]` is the energy of window `w` of all rows."""
    f = Function(f"energies_{isa.name}", "windows", "n", "rows", "x", "pitch", "out")
    windows, n, rows, x, pitch, address = f.params
    out = f.array(address, "float64")
    with f.loop(windows) as w:
        out[w] = 0.0
        with f.loop(rows) as r:
            out[w] += _energy(f, n * 2, isa, f.array(x + r * pitch + w * n * 8, "float32").load)
    return f.finish(isa)


def taker(isa: Isa) -> tirx.PrimFunc:
    """`(level, found, n, x)`: check and measure `n` samples of complex64."""
    f = Function(f"take_{isa.name}", "level", "found", "n", "x")
    level, address, n, x = f.params
    found, energy = f.array(address), f.local(1, "float64")
    found[0] = 0
    f.call(energies(isa), 1, n, 1, x, 0, energy.address)
    with f.when(_is_not_finite(energy.value)):
        f.call(_scrubber(isa), n, x, address)
        f.call(energies(isa), 1, n, 1, x, 0, energy.address)
    with f.otherwise(), f.when(_bits(energy.value) == 0):  # as it is for tiny samples too
        words, bits = f.array(x), {}
        for lanes in (isa.lanes, 1):
            bits[lanes] = f.variable(splat(integer(0), lanes))
        for at, lanes in f.spans(integer(0), n, isa.lanes):
            bits[lanes].value = bits[lanes].value | words.load(at, lanes)
        every = _across(f, bits[isa.lanes].value, isa.lanes, operator.or_) | bits[1].value
        unsigned = integer(0x7FFFFFFF_7FFFFFFF)  # TVM 0.27's `&` cuts a bare number to 32 bits
        found[0] = select(every & unsigned == 0, -1, 0)
    f.call(_meter(isa), level, energy.value, n)
    return f.finish(isa)


def widener(isa: Isa) -> tirx.PrimFunc:
    """`(level, found, n, x, y)`: measure `n` samples of int16, and copy them as complex64."""
    f = Function(f"widen_{isa.name}", "level", "found", "n", "x", "y")
    level, found, n = f.params[:3]
    x, y = f.array(f.params[3], "int16"), f.array(f.params[4], "float32")

    def widened(at: Expr, lanes: int) -> Expr:
        y[at] = value = f.let(x.load(at, lanes).astype("float32" + f"x{lanes}" * (lanes > 1)))
        return value

    energy = _energy(f, n * 2, isa, widened)
    f.array(found)[0] = select(_bits(energy) == 0, -1, 0)
    f.call(_meter(isa), level, energy, n)
    return f.finish(isa)


def _gather(f: Function, part: Array, total: Array, n: Expr, add: bool, isa: Isa) -> Expr:
    """Put or add `n` samples to the rows of I and of Q in `total`. Gives their energy."""
    sums = {lanes: [f.variable(splat(0.0, lanes)) for _ in "IQ"] for lanes in (isa.lanes, 1)}
    for at, lanes in f.spans(integer(0), n, isa.lanes):
        pairs = [part.load(2 * at + half * lanes, lanes) for half in (0, 1)]
        for c, energy in enumerate(sums[lanes]):
            value = f.let(pick(pairs, range(c, 2 * lanes, 2))) if lanes > 1 else pairs[c]
            place = at + c * _CHUNK
            total[place] = total.load(place, lanes) + value if add else value
            energy.value = pairs[c] * pairs[c] + energy.value
    whole, rest = (f.let(i.value + q.value) for i, q in sums.values())
    return f.let((_across(f, whole, isa.lanes) + rest).astype("float64"))


def mixer(sample: Sample, isa: Isa) -> tirx.PrimFunc:
    """`(table, count, rows, pitch, y, y_pitch, seed, memory, n, position, rms)`

        y[r, i] = sample(sum over p of parts[p][r, i] + noise(seed, r, position + i))

    `table` holds the addresses of `count` parts of complex64, with 0 for silence, then their
    levels, and then `found`. The noise is a channel's, and `memory` is its generators', zeros at
    first. Rows of `y` are written in whole tiles, and may be a part's.
    """
    params = "table count rows pitch y y_pitch seed memory n position rms:float32"
    f = Function(f"mix_{sample.name}_{isa.name}", *params.split())
    table, count, rows, pitch, y, y_pitch, seed, memory, n, position, rms = f.params
    parts, scrubbed, loud = f.array(table), f.variable(0), f.variable(0)
    total, planes, tile = _aligned(f, 2 * _CHUNK), f.local(2), elementwise.TILE
    for c in (0, 1):
        planes[c] = total.address + c * _CHUNK * 4
    with f.loop(rows) as r, f.range(0, n, _CHUNK) as done:
        length = f.let(tirx.min(n - done, _CHUNK))
        tiles = f.let(ceiling(length, tile))
        heard, overflows = f.variable(0), f.variable(0)
        with f.loop(count) as p:
            energy = f.variable(tirx.const(0, "float64"))
            with f.when(parts[p] != 0):
                part = f.array(parts[p] + r * pitch + done * 8, "float32")
                with f.when(heard.value == 0):
                    energy.value = _gather(f, part, total, length, False, isa)
                with f.otherwise():
                    energy.value = _gather(f, part, total, length, True, isa)
                heard.value, loud.value = 1, loud.value | _bits(energy.value)
                overflows.value = overflows.value | integer(_is_not_finite(energy.value))
            f.call(_meter(isa), parts[count + p], energy.value, length)
        with f.when(heard.value == 0):
            f.clear(total.address, 2 * _CHUNK * 4)
        target = f.let(y + r * y_pitch + done * sample.bytes)
        with f.when(rms > f32(0)):
            stream = position + done, r, seed, memory + r * noise.MEMORY_BYTES
            rest = rms, f32(1), 0, planes[0], planes[1], target
            f.call(noise.joiner(sample, isa), length, *stream, *rest)
        with f.otherwise():
            f.call(elementwise.join(sample, isa), tiles, f32(1), planes.address, target)
        if sample is CF32:
            with f.when(overflows.value != 0):
                f.call(_scrubber(isa), length, target, scrubbed.address)
    parts[2 * count] = select(loud.value == 0, -1, scrubbed.value)
    return f.finish(isa)
