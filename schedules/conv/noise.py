"""Complex Gaussian noise, added to a channel's sums in the pass that makes them samples.

An antenna's stream is cut into *batches*. For each, a block of Philox seeds eight SFC64 generators,
which is NumPy's of that name, and needs no multiplier. Three steps of the eight give a *group* its
words: 32 int32 `a`, then 32 int16 `b`. This layout is part of what a seed means, so every
instruction set has the same. The Box-Muller transform then gives `radius * exp(1j * angle)`:

    u = 1 - (low 31 bits of a + fine / 512) / 2**31
    radius = rms * sqrt(-ln u), negated by the top bit of a;  angle = pi * b / 2**16

`fine` is 9 more bits of the batch's Philox block, which let I and Q reach 7.4 standard deviations.
A batch can share them, as they move under one sample in a million by over 1e-4 of its size.
`-ln u` is within 1.2e-4, and so is the cosine; the sine is within 1.5e-4.

Words, logarithms and samples have a loop each, as one loop's constants would not fit in registers.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator

import numpy as np
from tvm import tirx

from tvmkern.compiler.tir.emit import Array, Expr, Function, f32, select, splat
from tvmkern.schedules.conv import philox
from tvmkern.schedules.conv.blocks import fenced
from tvmkern.schedules.conv.intrinsics import interleave, words_of
from tvmkern.schedules.conv.philox import u64
from tvmkern.schedules.conv.polynomials import fitted, horner, through_ends
from tvmkern.spec.isa import Isa
from tvmkern.spec.limits import CI16, Sample

GENERATORS, GROUP, BATCH = 8, 32, 4096
# An antenna's memory is the Philox block as uint64: the generators' three words, then these.
MEMORY_BYTES = 256
_FINE, _KEPT_GROUP, _KEPT_SEED = 24, 25, 26
_GROUPS, _GROUP_BITS = BATCH // GROUP, GROUP.bit_length() - 1
_CHUNK = 512  # samples, whose 5 KB of intermediate values wait in L1
_STREAM = "n position antenna seed memory rms:float32"

Vector = tuple[Expr, Expr, Expr]  # its first sample's index, I and Q


def _emit_step(f: Function, state: list[Array], count: Expr) -> Expr:
    a, b, c = (word.value for word in state)
    result = f.let(a + b + count)
    state[0].value, state[1].value = b ^ (b >> u64(11)), c + (c << u64(3))
    state[2].value = ((c << u64(24)) | (c >> u64(40))) + result
    return result


def _minus_log2(f: Function, a: Expr, fine: Expr, lanes: int) -> Expr:
    """`-log2(u)`, where `fine` is doubled. A float's own bits are a first guess at it."""
    floats = f"float32x{lanes}"
    # This is -2**41 u. Its exponent is from 128 to 168, so one mask makes that 128.
    bits = f.let(tirx.reinterpret(a.ty, (a | -(2**31)).astype(floats) * f32(1024) + fine))
    mantissa = f.let(tirx.reinterpret(floats, bits & 0x407FFFFF))
    *higher, constant = through_ends(lambda m: m / 2 - np.log2(m), 4, 2, 4)
    # The sign bit counts as -256. The 2e-5 keeps rounding from making the result negative.
    guess = bits.astype(floats) * f32(-(2.0**-23)) + f32(constant + 168 - 256 + 2e-5)
    return horner([*map(f32, higher), guess], mantissa)


@functools.cache
def generator(isa: Isa) -> tirx.PrimFunc:
    """`(n, position, antenna, seed, memory, a, b, powers)`: the groups that hold `n` samples.

    `powers` gets `-log2(u)` as float32. The antenna's `memory`, zeros at first, keeps the
    generators where the next samples need them. It only saves stepping there again.
    """
    params = "n position antenna seed memory a b powers"
    f = Function(f"noise_words_{isa.name}", *params.split())
    n, position, antenna, seed, address = f.params[:5]
    memory, a, b, powers = map(f.array, f.params[4:], ("uint64", "int32", "int16", "float32"))
    lanes, width = isa.lanes, isa.lanes // 2
    first, keep, end = (
        f.let(at >> _GROUP_BITS) for at in (position, position + n, position + n - 1)
    )
    kept = memory[_KEPT_GROUP]
    usable = (memory[_KEPT_SEED] == seed) & (kept <= first) & (kept > (first & -_GROUPS))
    group = f.variable(select(usable, kept, first & -_GROUPS))
    # A run of groups ends at the first that is wanted, at a batch's end, and at the one to keep.
    with f.loop_while(lambda: group.value <= end):
        start = group.value
        with f.when((start & (_GROUPS - 1)) == 0):
            f.call(philox.block(isa), start // _GROUPS, antenna, seed, address)
        goal = select(start < first, first, select(start < keep, keep, keep + 1))
        group.value = stop = f.let(tirx.min(goal, (start | (_GROUPS - 1)) + 1))
        place, pace = (
            f.let(tirx.max(start - first, 0) * GROUP),
            f.let(select(start < first, 0, GROUP)),
        )
        slots = [range(at, 3 * GENERATORS, GENERATORS) for at in range(0, GENERATORS, width)]
        states = [[f.variable(memory.load(slot, width)) for slot in each] for each in slots]
        counter = f.variable(splat(u64((start & (_GROUPS - 1)) * 3), width))
        with f.loop(stop - start) as i:
            to = f.let(place + i * pace)
            for out, at, size in ((a, to, lanes), (a, to + GROUP // 2, lanes), (b, to, 2 * lanes)):
                count = counter.value
                # Behind a fence, or LLVM would add the count's two terms to each generator.
                following = fenced(tirx.reinterpret(f"int32x{lanes}", count + u64(1)))
                counter.value = tirx.reinterpret(count.ty, following)
                for k, state in enumerate(states):
                    word = _emit_step(f, state, count)
                    out[at + k * size] = tirx.reinterpret(f"{out.buffer.dtype}x{size}", word)
        with f.when(stop <= keep):
            for each, state in zip(slots, states, strict=True):
                for slot, word in zip(each, state, strict=True):
                    memory[slot] = word.value
        fine = f.let(splat((memory[_FINE] & 1022).astype("float32"), lanes))
        with f.loop((stop - start) * pace >> lanes.bit_length() - 1) as i:
            at = f.let(place + i * lanes)
            powers[at] = _minus_log2(f, a.load(at, lanes), fine, lanes)
    memory[_KEPT_GROUP], memory[_KEPT_SEED] = keep, seed
    return f.finish(isa)


def _unit(f: Function, b: Expr) -> tuple[Expr, Expr]:
    """The cosine and sine of `pi * b / 2**16`, times the root of `ln 2`."""
    square, size, unit = f.let(b * b), math.sqrt(math.log(2)), 2.0**-16
    cosine = fitted(lambda v: np.cos(np.pi * np.sqrt(v) * unit), 3, 0, 2**30, square, size)
    sinc = fitted(lambda v: np.sinc(np.sqrt(v) * unit), 2, 0, 2**30, square, size * math.pi * unit)
    return cosine, b * sinc


@contextlib.contextmanager
def _chunks(f: Function, isa: Isa) -> Iterator[Callable[[], Iterator[Vector]]]:
    """Loop over the chunks of `f`'s noise; gives a function that loops over one chunk's vectors."""
    n, position, antenna, seed, memory, rms = f.params[:6]
    lanes, room = isa.lanes, _CHUNK + GROUP
    scratch = f.let((f.local(room * 10 + 64, "int8").address + 63) & -64)
    places = scratch, scratch + room * 8, scratch + room * 4
    skipped = f.let(position & (GROUP - 1))  # groups are aligned to the stream, not to the call
    a, b, powers = (
        f.array(place, dtype) + skipped
        for place, dtype in zip(places, ("int32", "int16", "float32"), strict=True)
    )

    def vectors() -> Iterator[Vector]:
        with f.loop((count + lanes - 1) >> lanes.bit_length() - 1) as vector:
            i = f.let(vector * lanes)
            signed = tirx.Select(a.load(i, lanes) < 0, splat(-rms, lanes), splat(rms, lanes))
            radius = f.let(tirx.sqrt(powers.load(i, lanes)) * signed)
            unit = _unit(f, f.let(b.load(i, lanes).astype(f"float32x{lanes}")))
            yield done + i, radius * unit[0], radius * unit[1]

    with f.range(0, n, _CHUNK) as done:
        count = f.let(tirx.min(n - done, _CHUNK))
        f.call(generator(isa), count, position + done, antenna, seed, memory, *places)
        yield vectors


@functools.cache
def joiner(sample: Sample, isa: Isa) -> tirx.PrimFunc:
    """`(n, position, antenna, seed, memory, rms, gain, small, re, im, y)`: finish `n` samples.

        y[i] = word(gain * (re[i] + 1j * im[i] + noise(seed, antenna, position + i)))

    The power of the noise's I and Q together is `rms ** 2`. `small` promises a `gain` of 1 and
    results under 2**31. The rows need no alignment, and are read and written in whole vectors.
    `memory` is as for `generator`. Every `isa` gives the same values but for rounding.
    """
    params = f"{_STREAM} gain:float32 small re im y"
    f = Function(f"join_with_noise_{sample.name}_{isa.name}", *params.split())
    gain, small = f.params[6:8]
    *rows, y = map(f.array, f.params[8:], ("float32", "float32", sample.word))
    with _chunks(f, isa) as vectors:
        for any_size in (False, True):
            with f.otherwise() if any_size else f.when(small != 0):
                for i, *parts in vectors():
                    z = [p + row.load(i, isa.lanes) for p, row in zip(parts, rows, strict=True)]
                    if any_size:
                        z = [v * gain for v in z]
                        z = [tirx.min(v, f32(65536)) for v in z] if sample is CI16 else z
                    y[i] = words_of(f.let(z[0]), f.let(z[1]), sample, isa)
    return f.finish(isa)


@functools.cache
def adder(isa: Isa) -> tirx.PrimFunc:
    """`(n, position, antenna, seed, memory, rms, y)`: add `joiner`'s noise to complex64 samples.

    They too are read and written in whole vectors, of `isa.lanes` samples.
    """
    f = Function(f"add_noise_{isa.name}", *_STREAM.split(), "y")
    y, floats = f.array(f.params[6], "float32"), 2 * isa.lanes
    with _chunks(f, isa) as vectors:
        for i, re, im in vectors():
            both = tirx.reinterpret(f"float32x{floats}", interleave(re, im, isa.lanes))
            y[2 * i] = y.load(2 * i, floats) + fenced(both)
    return f.finish(isa)
