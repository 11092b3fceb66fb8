"""The default tiling of each direct kernel, and the tilings that the tuner may try."""

import itertools

from tvmkern.schedules.conv.direct import schedule
from tvmkern.schedules.conv.direct.spec import Spec, Tiling
from tvmkern.schedules.conv.rewrites.staging import WOVEN
from tvmkern.spec.isa import Isa
from tvmkern.spec.limits import CF32, CI16

_SCRATCH_BYTES = 48 * 1024  # the largest L1
_OPERANDS = 4  # registers that the sums leave for samples, taps and a constant
_STRAIGHT_FMAS = 768  # the most that are unrolled; more would overflow the micro-op cache


def live_sums(tiling: Tiling) -> int:
    """Accumulators that are live together."""
    parts = 1 if tiling.staged and tiling.products == 3 else tiling.planes
    return parts * tiling.rx_block * tiling.vectors * max(tiling.phases, 1)


def _pairs(spec: Spec) -> int:
    return (spec.tx or 1) * (spec.length or 1)


def is_valid(spec: Spec, tiling: Tiling, isa: Isa) -> bool:
    """Whether the schedule takes these decisions, and its sums and operands fit the registers."""
    if not (
        min(tiling.rx_block, tiling.vectors, tiling.steps, tiling.unroll) >= 1
        and tiling.products in ((3, 4) if spec.sample is CI16 else (4,))
        and spec.rx % tiling.rx_block == 0
        and _pairs(spec) % tiling.unroll == 0
        and 0 <= tiling.prefetch <= 4096
        and live_sums(tiling) + _OPERANDS <= isa.registers
    ):
        return False
    if tiling.phases and not (
        spec.length
        and (tiling.staged, tiling.products) == (1, 3)
        and tiling.phases in ((1, 2, 4, 8) if spec.length > 1 else (1,))
        and tiling.unroll % spec.length == 0
        and tiling.pipelined != WOVEN
    ):
        return False
    plain = tiling.pipelined == tiling.skew == 0
    if tiling.interleaved:
        return (
            (tiling.interleaved, tiling.staged, spec.sample) == (1, 0, CF32)
            and plain
            and (spec.dense or (spec.gathered and (tiling.steps, tiling.prefetch) == (1, 0)))
            and not spec.planar
        )
    if spec.gathered:
        return plain and (tiling.staged, tiling.steps, tiling.prefetch) == (0, 1, 0)
    if not spec.dense:
        return plain and tiling.staged == 1 and tiling.steps <= 128
    fmas = tiling.steps * tiling.vectors * spec.rx * _pairs(spec) * tiling.products
    straight = tiling.unroll == _pairs(spec) and fmas <= _STRAIGHT_FMAS
    if tiling.staged == 0:
        return straight and tiling.pipelined == 0 and 0 <= tiling.skew <= 32
    return (
        (tiling.staged, tiling.skew) == (1, 0)
        and tiling.pipelined in ((0, 1, WOVEN) if straight else (0, 1))
        and schedule.scratch_floats(spec, tiling, isa) * 4 <= _SCRATCH_BYTES
    )


def round_alike(one: Tiling, other: Tiling) -> bool:
    """Whether two tilings give the same bits: only these decisions order a sum."""
    return len({(each.products, each.phases > 0, each.interleaved) for each in (one, other)}) == 1


def _in_registers(spec: Spec, isa: Isa, products: int) -> Tiling:
    # 4 antennas * 3 products = 12 sums, beside two planes, a tap and the mask: 16 registers.
    block = min(spec.rx, 4)
    vectors = isa.registers // 16 * (2 if spec.rx == 1 else 1) if block <= 2 else 1
    if spec.gathered:
        return Tiling(0, products, block, vectors * (2 if spec.rx == 1 else 1))
    # A pipeline holds results of two steps, so it needs half of the registers free.
    roomy = block <= 2 and (isa.registers > 16 or spec.length == 1)
    skew = (6 if spec.rx == 1 else 8) if roomy and isa.fma else 0
    return Tiling(0, products, block, vectors, 2 if skew else 1, _pairs(spec), skew=skew)


def _phased(spec: Spec, isa: Isa) -> Tiling | None:
    """For long enough sums. The blocks are those that were fastest on Ice Lake, and on Zen 3."""
    pairs, length = _pairs(spec), spec.length or 0
    if isa.registers == 16:
        # 2 antennas * 2 phases * 2 vectors = 8 sums + a window of 4 taps + 2 samples.
        block, phases, vectors, steps, wanted = 2, 2, 2, 4, spec.rx > 1 and length >= 8
    else:
        # 16 sums + a window of 8 taps + 2 samples; 24 sums are much slower.
        block = min(spec.rx, 4)
        phases, vectors, steps = 8 // block, min(spec.rx, 2), 4 if spec.rx == 4 else 2
        wanted = pairs >= 16
    if not (wanted and isa.pack and isa.fma):
        return None
    pipelined = int(isa.registers > 16 or spec.rx == 2)
    return Tiling(1, 3, block, vectors, steps, max(length, 8), 256, pipelined, phases=phases)


def _interleaved(spec: Spec, isa: Isa) -> Tiling:
    """Straight code schedules best with half of the registers as sums, and a loop with more."""
    pairs, wide = _pairs(spec), isa.registers > 16
    straight = spec.dense and spec.rx * pairs <= 16
    sums = isa.registers * (2 if straight or not isa.fma else 3) // 4
    block = 2 if spec.rx % 2 == 0 and not (wide or straight) else min(spec.rx, 4)
    vectors = min(sums // (2 * block), 8)
    if spec.gathered:
        return Tiling(0, 4, block, vectors, interleaved=1)
    unroll = pairs if straight else min(spec.length or 1, 4)
    return Tiling(0, 4, block, vectors, 1 if block == spec.rx else 4, unroll, interleaved=1)


def default(spec: Spec, isa: Isa, products: int | None = None) -> Tiling:
    """A tiling from the register count."""
    if spec.sample is CF32 and (spec.dense or spec.gathered):
        return _interleaved(spec, isa)
    if spec.dense and not products and (phased := _phased(spec, isa)):
        return phased
    # With one antenna each product has its own load, and the third plane costs more than it saves.
    products = products or (3 if spec.sample is CI16 and spec.rx > 1 else 4)
    pairs = _pairs(spec)
    # Converting at each tap costs five instructions, and saves six stores for each antenna.
    short = pairs <= (2 if spec.rx == 1 else 4 * min(spec.rx, 4))
    if spec.gathered or (spec.dense and short):
        return _in_registers(spec, isa, products)

    # Two FMA units with a latency of four need 8 sums. Unrolled code schedules best with half of
    # the registers as sums, and a rolled loop with three quarters: 4 taps by 3 vectors is 12.
    sums = isa.registers * (2 if spec.dense or not isa.fma else 3) // 4
    parts = 1 if products == 3 else 2
    block = max(b for b in (1, 2, 3, 4) if spec.rx % b == 0 and b * parts * 2 <= sums)
    block = 2 if block == 4 and parts == 2 and isa.registers == 16 else block
    vectors = min(sums // (block * parts), 8)
    step = vectors * isa.lanes
    if not spec.dense:
        # Prefetching gains 3 to 8 points where the ring is past L1, as with 8 antennas.
        return Tiling(
            1,
            products,
            block,
            vectors,
            768 // step,
            prefetch=16 * (spec.rx == 4 and not spec.planar),
        )
    # With 16 taps the hardware's prefetching keeps up, and the registers have none to spare.
    ahead = 256 if pairs < 16 else 0
    woven = Tiling(1, products, block, vectors, unroll=pairs, prefetch=ahead, pipelined=WOVEN)
    if spec.rx == 1 and is_valid(spec, woven, isa):
        return woven
    return Tiling(1, products, block, vectors, max(1, 128 // step), min(pairs, 4), prefetch=256)


def candidates(spec: Spec, isa: Isa) -> list[Tiling]:
    """The search space."""
    pairs = _pairs(spec)
    if spec.sample is CF32 and (spec.dense or spec.gathered):
        choices = (1, 2, 3, 4), (1, 2, 3, 4, 5, 6, 8, 12), (1, 4), (1, 2, 4, 8, 16), (0, 128)
        every = (Tiling(0, 4, *each, interleaved=1) for each in itertools.product(*choices))
        return [each for each in every if is_valid(spec, each, isa) and _promising(spec, each, isa)]
    staged = itertools.product(
        (1,),
        (3, 4),
        (1, 2, 3, 4, 8),
        (1, 2, 3, 4, 5, 6, 8, 12),
        (1, 2, 4, 8) if spec.dense else (8, 16, 32),
        sorted({1, 2, 4, 8, min(pairs, 32)}),
        (0, 64, 256) if spec.dense else (0, 16),
        (0, 1, WOVEN),
    )
    in_registers = itertools.product(
        (0,), (3, 4), (1, 2, 3, 4), (1, 2, 3, 4, 6), (1, 2, 4), (pairs,), (0, 64, 256), (0,),
        (0, 4, 6, 8, 10, 12, 14),
    )  # fmt: skip
    unrolls = sorted({min(pairs, (spec.length or 1) << bits) for bits in range(3)})
    phased = itertools.product(
        (1,), (3,), (1, 2, 4), (1, 2, 3, 4), (1, 2, 4, 8), unrolls, (0, 256), (0, 1), (0,),
        (1, 2, 4, 8),
    )  # fmt: skip
    tilings = (Tiling(*each) for each in itertools.chain(staged, in_registers, phased))
    # Tuning runs in the cache, where prefetching costs one antenna a point or two. On a long stream
    # it gains 5 to 15, as it does for a wide ring. So where the default has it, it stays.
    if (spec.rx == 1 or not spec.dense) and default(spec, isa).prefetch:
        tilings = (each for each in tilings if each.prefetch)
    return [each for each in tilings if is_valid(spec, each, isa) and _promising(spec, each, isa)]


def _promising(spec: Spec, tiling: Tiling, isa: Isa) -> bool:
    if tiling.interleaved:
        enough = live_sums(tiling) >= min(8, 2 * _pairs(spec) if spec.dense else 8)
        return enough and tiling.rx_block >= min(spec.rx, 2) and tiling.steps <= spec.rx
    if not tiling.staged:
        return tiling.rx_block >= min(spec.rx, 4) and _pairs(spec) <= 16
    return (
        live_sums(tiling) >= 8
        and schedule.granule(spec, tiling, isa) <= 256
        and (tiling.products == 4 or tiling.rx_block * max(tiling.phases, 1) > 1)
    )
