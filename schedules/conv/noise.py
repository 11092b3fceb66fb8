"""Complex Gaussian noise from a counter: Philox4x32-7, then the Box-Muller transform.

Philox is from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011).
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from tvm import s_tir, te, tirx

from tvmkern.core.build import accept_unaligned
from tvmkern.core.isa import Isa

Expr = Any

# One Philox call makes two samples, CALLS apart. This layout is part of what a seed means, so it
# is the same for every instruction set.
CALLS = 16
GROUP = 2 * CALLS
ROUNDS = 7
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)


def _u32(value: int) -> Expr:
    return tirx.const(value % 2**32, "uint32")


def _f32(value: float) -> Expr:
    return tirx.const(float(value), "float32")


def _i64(value: int) -> Expr:
    return tirx.const(value, "int64")


def _halves(value: Expr) -> tuple[Expr, Expr]:
    wide = value.astype("uint64")
    return wide.astype("uint32"), (wide >> tirx.const(32, "uint64")).astype("uint32")


def _philox_round(words: Sequence[Expr], key: Sequence[Expr]) -> list[Expr]:
    def product(word: Expr, by: int) -> tuple[Expr, Expr]:
        return word * _u32(by), _halves(word.astype("uint64") * tirx.const(by, "uint64"))[1]

    low0, high0 = product(words[0], _MULTIPLIERS[0])
    low1, high1 = product(words[2], _MULTIPLIERS[1])
    return [high1 ^ (words[1] ^ key[0]), low1, high0 ^ (words[3] ^ key[1]), low0]


def _fitted(exact: Callable, degree: int, low: float, high: float, x: Expr) -> Expr:
    """The polynomial in `x` that meets `exact` at the Chebyshev points of `[low, high]`."""
    coefficients = Chebyshev.interpolate(exact, degree, (low, high)).convert(kind=Polynomial).coef
    return functools.reduce(lambda total, c: total * x + c, map(_f32, coefficients[::-1]))


def _choose(index: Expr, values: Sequence[Expr]) -> Expr:
    chosen = values[-1]
    for at, value in enumerate(values[:-1]):
        chosen = tirx.Select(index == at, value, chosen)
    return chosen


def polar_noise(group: Expr, antenna: Expr, seed: Expr, rms: Expr) -> te.Tensor:
    """Radius, cosine and sine, `(3, 2, CALLS)`, of the noise of the samples from `group * GROUP`.

    Sample `j` takes words `2 * (j // CALLS)` and the next, `a` and `b`, of Philox with the key
    `seed` and the counter (`group * CALLS + j % CALLS` in 64 bits, `antenna`, 0):

        u = (low 31 bits of a + (low 9 bits of b, made odd) / 512) / 2**31
        radius = rms * sqrt(-ln u), negated by the top bit of a;  angle = pi * int32(b) / 2**32

    The 40 bits of `u` let I and Q reach 7.4 standard deviations.
    """
    first, high = _halves(group * CALLS)

    def after_round(number: int, words: te.Tensor | None) -> te.Tensor:
        key = [k + _u32(number * step) for k, step in zip(_halves(seed), _KEY_STEPS, strict=True)]

        def word(w: Expr, j: Expr) -> Expr:
            counter = [first | j.astype("uint32"), high, antenna.astype("uint32"), _u32(0)]
            before = counter if words is None else [words[v, j] for v in range(4)]
            return _choose(w, _philox_round(before, key))

        return te.compute((4, CALLS), word, name=f"round{number}")

    words = after_round(0, None)
    for number in range(1, ROUNDS):
        words = after_round(number, words)

    # From here on the axes are (which of a call's two samples, the call).
    root_half = int(np.float32(math.sqrt(0.5)).view(np.int32))

    def split_uniform(h: Expr, j: Expr) -> Expr:
        coarse = (words[2 * h, j] & _u32(2**31 - 1)).astype("int32").astype("float32")
        fine = ((words[2 * h + 1, j] & _u32(511)) | _u32(1)).astype("int32").astype("float32")
        # Above bit 23 is then the exponent of u, for a mantissa from sqrt(1/2) to sqrt(2).
        return tirx.reinterpret("int32", fine * _f32(1 / 512) + coarse) - (root_half + (31 << 23))

    uniform = te.compute((2, CALLS), split_uniform, name="uniform")

    def polar(c: Expr, h: Expr, j: Expr) -> Expr:
        z = tirx.reinterpret("float32", (uniform[h, j] & (2**23 - 1)) + root_half) - _f32(1)
        ratio = _fitted(lambda v: -np.log1p(v) / v, 6, math.sqrt(0.5) - 1, math.sqrt(2) - 1, z)
        power = z * ratio + (uniform[h, j] >> 23).astype("float32") * _f32(-math.log(2))
        sign = words[2 * h, j] & _u32(2**31)
        signed = tirx.reinterpret("float32", tirx.reinterpret("uint32", rms) ^ sign)
        angle = words[2 * h + 1, j].astype("int32").astype("float32") * _f32(math.pi / 2**32)
        square, end = angle * angle, (math.pi / 2) ** 2
        cosine = _fitted(lambda v: np.cos(np.sqrt(v)), 4, 0, end, square)
        sine = angle * _fitted(lambda v: np.sinc(np.sqrt(v) / np.pi), 3, 0, end, square)
        return _choose(c, [tirx.sqrt(power) * signed, cosine, sine])

    return te.compute((3, 2, CALLS), polar, name="polar")


def _schedule(func: tirx.PrimFunc) -> tirx.PrimFunc:
    # Vectors of all the calls, which LLVM splits into registers: their chains of dependent
    # instructions then lie side by side, close enough for the CPU to overlap them.
    sch = s_tir.Schedule(func)
    for name in [*(f"round{number}" for number in range(ROUNDS)), "uniform", "polar"]:
        block = sch.get_sblock(name)
        *outer, calls = sch.get_loops(block)
        for loop in outer:
            sch.unroll(loop)
        sch.vectorize(calls)
    return sch.mod["main"]


@functools.cache
def noise_kernel(isa: Isa) -> tirx.PrimFunc:
    """`(n, position, antenna, seed, rms, re, im)`: add the noise of `n` samples from `position`.

        re[i] + 1j * im[i] += noise(seed, antenna, position + i)

    `n` and `position` are any numbers from 0; the arrays need no alignment. The power of I and Q
    together is `rms ** 2`. Every `isa` gets the same schedule, whose vectors LLVM cuts to its
    width, and the same values but for rounding.
    """
    n, position, antenna, seed = (
        tirx.Var(name, "int64") for name in ("n", "position", "antenna", "seed")
    )
    rms, group = tirx.Var("rms", "float32"), tirx.Var("group", "int64")
    re, im = (tirx.decl_buffer((n,), "float32", name) for name in ("re", "im"))
    noise = polar_noise(position // GROUP + group, antenna, seed, rms)
    generate = _schedule(te.create_prim_func([position, group, antenna, seed, rms, noise]))
    polar = generate.params[-1]

    # Groups are aligned to the stream, so the first and last may stick out of the arrays.
    skipped = position & (GROUP - 1)
    start = group * GROUP - skipped

    def add(h: Expr, j: Expr, at: Expr) -> Any:
        return tirx.SeqStmt(
            [
                tirx.BufferStore(part, polar[0, h, j] * polar[c, h, j] + part[at], [at])
                for c, part in ((1, re), (2, im))
            ]
        )

    j, i = tirx.Var("j", "int64"), tirx.Var("i", "int64")
    whole = [
        tirx.For(j, _i64(0), _i64(CALLS), tirx.ForKind.VECTORIZED, add(h, j, start + h * CALLS + j))
        for h in range(2)
    ]
    # Both loops count from 0: TVM 0.27 shifts an inner loop's bounds wrongly if they do not.
    low, high = tirx.max(-start, 0), tirx.min(n - start, GROUP)
    one = add((low + i) // CALLS, (low + i) % CALLS, start + low + i)
    ragged = tirx.For(i, _i64(0), high - low, tirx.ForKind.SERIAL, one)
    inside = tirx.all(start >= 0, start + GROUP <= n)
    finish = tirx.IfThenElse(inside, tirx.SeqStmt(whole), ragged)
    body = tirx.SeqStmt([tirx.AllocBuffer(polar), generate.body, finish])
    loop = tirx.For(group, _i64(0), (skipped + n + GROUP - 1) // GROUP, tirx.ForKind.SERIAL, body)
    func = tirx.PrimFunc([n, position, antenna, seed, rms, re, im], loop, attrs=generate.attrs)
    return accept_unaligned(func)
