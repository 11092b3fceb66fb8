"""The channel's arithmetic as tensor expressions. Each builds and runs with no schedule."""

from collections.abc import Callable
from typing import Any

from tvm import te, tirx

from tvmkern.schedules.conv.spec import CI16, Sample, Spec

Expr = Any


def f32(value: float) -> Expr:
    """A float32 constant."""
    return tirx.const(value, "float32")


def plane_of(word: Expr, plane: Expr, sample: Sample) -> Expr:
    """I (plane 0), Q (1) or I + Q (2) of one sample, times `sample.scale`. Exact for int16."""
    if sample is CI16:
        i, q = (word << 16).astype("float32"), (word & -65536).astype("float32")
        return tirx.Select(plane == 0, i, tirx.Select(plane == 1, q, i + q))
    i, q = (tirx.reinterpret("float32", half.astype("int32")) for half in (word, word >> 32))
    return tirx.Select(plane == 0, i, q)


def word_of(i: Expr, q: Expr, sample: Sample) -> Expr:
    """One sample from its parts; int16 is rounded to nearest, ties to even, and saturates."""
    if sample is CI16:
        i, q = tirx.convert(i), tirx.convert(q)
        integers = str(i.ty.dtype).replace("float", "int")  # of one lane or of many
        i, q = (
            tirx.round(tirx.max(tirx.min(v, f32(32767)), f32(-32768))).astype(integers)
            for v in (i, q)
        )
        return (i & 0xFFFF) | (q << 16)
    i, q = (tirx.reinterpret("uint32", v).astype("int64") for v in (i, q))
    return i | (q << 32)


def taps_shape(rx: int, pairs: tuple[Expr, ...], products: int) -> tuple[Expr, ...]:
    """The layout of packed taps; `pairs` is `(length, tx)`, or their product alone.

    Four products: `h[pair, p, r, c]` is the real matrix `[[re, im], [-im, re]]`, from input plane
    `p` to output part `c`. Three: `h[c, pair, r]` is `im - re`, `re + im` and `re`.
    """
    return (3, *pairs, rx) if products == 3 else (*pairs, 2, rx, 2)


def _convolution(
    spec: Spec,
    products: int,
    n: Expr,
    pairs: tuple[Expr, ...],
    source: Callable[..., Expr],
    copies: int = 1,
    zero: float = 0.0,
) -> tuple[te.Tensor, te.Tensor]:
    """`(h, y)`, where `source(*pair, plane, i)` is the delayed sample that meets `h[pair]`."""
    shape = taps_shape(spec.rx, pairs, products)
    h = te.placeholder((*shape, copies) if copies > 1 else shape, "float32", name="h")

    def tap(i: Expr, *index: Expr) -> Expr:
        return h[(*index, i % copies)] if copies > 1 else h[index]

    axes = [te.reduce_axis((0, extent), name) for extent, name in zip(pairs, "kt", strict=False)]
    total = te.comm_reducer(lambda a, b: a + b, lambda _: f32(zero), name="sum")

    if products == 3:
        acc = te.compute(
            (spec.rx, 3, n),
            lambda r, c, i: total(source(*axes, c, i) * tap(i, c, *axes, r), axes),
            name="acc",
        )
        sums = te.compute(
            (spec.rx, 2, n),
            lambda r, c, i: tirx.Select(
                c == 0, acc[r, 2, i] - acc[r, 1, i], acc[r, 2, i] + acc[r, 0, i]
            ),
            name="combined",
        )
    else:
        p = te.reduce_axis((0, 2), "p")

        def term(r: Expr, c: Expr, i: Expr) -> Expr:
            x = source(*axes, p, i)
            if spec.rx > 2 or (spec.rx == 2 and spec.length != 1):
                return x * tap(i, *axes, p, r, c)
            # The same product from half as many taps, which can then stay in registers.
            negated = tirx.reinterpret("float32", tirx.reinterpret("int32", x) ^ -(2**31))
            return tirx.Select(c < p, negated, x) * tap(i, *axes, 0, r, (c + p) % 2)

        sums = te.compute(
            (spec.rx, 2, n), lambda r, c, i: total(term(r, c, i), [*axes, p]), name="acc"
        )

    if spec.planar:
        return h, te.compute((spec.rx, 2, n), lambda r, c, i: sums[r, c, i], name="y")
    return h, te.compute(
        (spec.rx, n), lambda r, i: word_of(sums[r, 0, i], sums[r, 1, i], spec.sample), name="y"
    )


def dense(spec: Spec, products: int, tile: int, halo: int, zero: float = 0.0) -> tirx.PrimFunc:
    """`(tiles, h, x, y)`: `y[r, i] = word(sum over k, t of h[k, t, r] * x[t, halo + i - k])`.

    `x` starts `halo >= length - 1` samples before the first output, and does not overlap `y`.
    Only whole tiles are computed; history and the tail are the caller's. `h` is laid out as
    `taps_shape` says, divided by the sample's scale. Each sum starts from `zero`, and runs in the
    order k, t.
    """
    tiles = te.var("tiles")
    n = tiles * tile
    x = te.placeholder((spec.tx, n + halo), spec.sample.word, name="x")
    planes = te.compute(
        (spec.tx, 3 if products == 3 else 2, n + halo),
        lambda t, p, i: plane_of(x[t, i], p, spec.sample),
        name="planes",
    )
    pairs = (spec.length, spec.tx)
    h, y = _convolution(
        spec, products, n, pairs, lambda k, t, p, i: planes[t, p, i + halo - k], zero=zero
    )
    return te.create_prim_func([tiles, h, x, y])


def sparse(spec: Spec, products: int, tile: int) -> tirx.PrimFunc:
    """`(tiles, pairs, pitch, h, x, y)`: `y[r, i] = word(sum over j of h[j, r] * x[j, i])`.

    `j` counts the (tap, transmit antenna) pairs. `x[j]` is that antenna's converted samples at that
    tap's delay, with the planes `pitch` floats apart. The rest is as for `dense`.
    """
    tiles, pairs, pitch = te.var("tiles"), te.var("pairs"), te.var("pitch")
    n = tiles * tile
    x = te.placeholder((pairs, pitch * 2 + n), "float32", name="x")
    h, y = _convolution(spec, products, n, (pairs,), lambda j, p, i: x[j, p * pitch + i])
    return te.create_prim_func([tiles, pairs, pitch, h, x, y])


def gathered(spec: Spec, products: int, tile: int, copies: int) -> tirx.PrimFunc:
    """`(tiles, pairs, h, x, y)`: as `sparse`, but `x[j]` is raw samples.

    Each tap is stored `copies` times over, so that an FMA can take it straight from memory.
    """
    tiles, pairs = te.var("tiles"), te.var("pairs")
    n = tiles * tile
    x = te.placeholder((pairs, n), spec.sample.word, name="x")
    planes = te.compute(
        (pairs, 3 if products == 3 else 2, n),
        lambda j, p, i: plane_of(x[j, i], p, spec.sample),
        name="planes",
    )
    h, y = _convolution(spec, products, n, (pairs,), lambda j, p, i: planes[j, p, i], copies)
    return te.create_prim_func([tiles, pairs, h, x, y])


def split(sample: Sample, planes: int, tile: int) -> tirx.PrimFunc:
    """`(tiles, x, y)`: `y[p, i]` is plane `p` of `x[i]`."""
    tiles = te.var("tiles")
    x = te.placeholder((tiles * tile,), sample.word, name="x")
    y = te.compute((planes, tiles * tile), lambda p, i: plane_of(x[i], p, sample), name="y")
    return te.create_prim_func([tiles, x, y])


def join(sample: Sample, tile: int, moving: bool) -> tirx.PrimFunc:
    """`(tiles, gain, x, y)`: `y[i] = word(gain * x[0, i], gain * x[1, i])`, for any magnitude.

    With `moving` it is `(tiles, gain, first, step, x, y)`. Rows 2 and 3 of `x` are then the output
    of the taps' slopes, and are added to rows 0 and 1 times `(first + i) * step`.
    """
    tiles, gain = te.var("tiles"), te.var("gain", "float32")
    first, step = ramp = te.var("first"), te.var("step", "float32")
    n = tiles * tile
    x = te.placeholder((4 if moving else 2, n), "float32", name="x")

    def scale(c: Expr, i: Expr) -> Expr:
        value = x[c, i] + (first + i).astype("float32") * step * x[c + 2, i] if moving else x[c, i]
        # Past 2**31 the conversion to int32 would wrap to its most negative value.
        return tirx.min(value * gain, f32(65536)) if sample is CI16 else value * gain

    scaled = te.compute((2, n), scale, name="scaled")
    y = te.compute((n,), lambda i: word_of(scaled[0, i], scaled[1, i], sample), name="y")
    return te.create_prim_func([tiles, gain, *(ramp if moving else ()), x, y])
