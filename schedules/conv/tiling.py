"""The default tiling of each direct kernel, and the tilings that the tuner may try."""

import itertools

from tvmkern.core.isa import Isa
from tvmkern.schedules.conv import direct
from tvmkern.schedules.conv.spec import CI16, Spec, Tiling

_STAGED_BYTES = 24 * 1024  # of a 32 KB L1, leaving room for the taps


def live_sums(tiling: Tiling) -> int:
    """Accumulators that are live together."""
    parts = 1 if tiling.staged and tiling.products == 3 else tiling.planes
    return parts * tiling.rx_block * tiling.vectors


def is_valid(spec: Spec, tiling: Tiling, isa: Isa) -> bool:
    """Whether the schedule takes these decisions, and its sums and operands fit the registers."""
    pairs = (spec.tx or 1) * (spec.length or 1)
    straight = tiling.unroll == pairs and tiling.rx_block == spec.rx  # a step has no loop in it
    return (
        all(type(value) is int for value in tiling.decisions().values())
        and tiling.staged in ((0, 1) if spec.dense else (1,))
        and tiling.products in ((3, 4) if spec.sample is CI16 else (4,))
        and min(tiling.rx_block, tiling.vectors, tiling.steps, tiling.unroll) >= 1
        and spec.rx % tiling.rx_block == 0
        and pairs % tiling.unroll == 0
        and tiling.pipelined in ((0, 1) if spec.dense and tiling.staged else (0,))
        and 0 <= tiling.skew <= (0 if tiling.staged else 32)
        and (tiling.staged == 1 or straight or (tiling.steps, tiling.skew) == (1, 0))
        and 0 <= tiling.prefetch <= 4096
        and tiling.steps <= 32
        and live_sums(tiling) + 4 <= isa.registers
        and direct.scratch_floats(spec, tiling, isa) * 4 <= 2 * _STAGED_BYTES
    )


def default(spec: Spec, isa: Isa, products: int | None = None) -> Tiling:
    """A tiling from the register count. Three quarters of the registers hold sums: 12 or 24."""
    sums = isa.registers * 3 // 4
    pairs = (spec.tx or 4) * (spec.length or 4)
    if products is None:
        # The third plane and the subtractions pay once there are a few products to save.
        products = 3 if spec.sample is CI16 and spec.rx >= 2 and pairs >= 4 else 4
    if spec.dense and pairs <= 2:
        vectors = isa.registers // 8 if spec.rx == 1 else isa.registers // 16
        return Tiling(0, 4, spec.rx, vectors * 2, unroll=pairs, prefetch=256)
    per_antenna = 1 if products == 3 else 2
    # Four broadcasts by three vectors is the fewest loads for 12 FMAs.
    block = max(b for b in (1, 2, 3, 4) if spec.rx % b == 0 and b * per_antenna <= sums // 3)
    vectors = min(sums // (block * per_antenna), 8)
    if not spec.dense:
        return Tiling(1, products, block, vectors, steps=768 // (vectors * isa.lanes), prefetch=16)
    return Tiling(1, products, block, vectors, max(1, 96 // (vectors * isa.lanes)), prefetch=256)


def candidates(spec: Spec, isa: Isa) -> list[Tiling]:
    """The search space."""
    pairs = (spec.tx or 1) * (spec.length or 1)
    space = itertools.product(
        (0, 1),
        (3, 4),
        (1, 2, 3, 4, 8),
        (1, 2, 3, 4, 5, 6, 8, 12),
        (1, 2, 4, 8) if spec.dense else (8, 16, 32),
        (1, 2, 4, 8, 16),
        (0, 128, 256, 512) if spec.dense else (0, 16),
        (0, 1),
        (0, 6, 8, 10, 12, 14) if spec.dense and pairs <= 16 else (0,),
    )
    tilings = (Tiling(*decisions) for decisions in space)
    return [t for t in tilings if is_valid(spec, t, isa) and _promising(spec, t, isa, pairs)]


def _promising(spec: Spec, tiling: Tiling, isa: Isa, pairs: int) -> bool:
    if not tiling.staged:
        # Converting for every tap is cheap only in a short sum, or for many antennas.
        return (
            tiling.unroll == pairs
            and tiling.steps * tiling.vectors * pairs * tiling.rx_block <= 128
            and tiling.steps <= 4
            and tiling.vectors <= isa.registers // 4
        )
    # Two FMA units with a latency of four need eight independent sums.
    return (
        live_sums(tiling) >= 8
        and direct.granule(spec, tiling, isa) <= 256
        and tiling.unroll <= 8
        and (tiling.products == 4 or tiling.rx_block > 1)
    )
