"""What a block costs on each path: counts of work, each with a weight that is measured.

The counts are TIR expressions. The driver weighs them to choose a kernel and a transform, and
tuning evaluates the same expressions on numbers to fit the weights.
"""

import functools
import operator
from collections.abc import Mapping
from dataclasses import dataclass

from tvm import tirx

from tvmkern.core.emit import Expr, integer, quotient, select
from tvmkern.core.isa import Isa
from tvmkern.schedules.conv.compute import f32
from tvmkern.schedules.conv.direct_kernel import Direct
from tvmkern.schedules.conv.fft import overlap_save, transforms
from tvmkern.schedules.conv.fft.tiling import FftTiling
from tvmkern.schedules.conv.kernel import Shape

# Working sets, in bytes, past which a level of the cache is taken to miss.
_CACHE_LEVELS = {"l1": 24 << 10, "l2": 384 << 10, "l3": 8 << 20}


def ceiling(value: Expr, divisor: Expr) -> Expr:
    """`value / divisor`, rounded up."""
    return quotient(value + divisor - 1, divisor)


def direct_work(kernel: Direct, shape: Shape, n: Expr) -> dict[str, Expr]:
    """The work in a block of `n` samples of a direct kernel."""
    spec, granule = kernel.spec, kernel.granule(shape)
    form = "dense" if spec.dense else "gathered" if spec.gathered else "sparse"
    vectors = quotient(ceiling(n, granule) * granule, kernel.isa.lanes)
    pairs = shape.tx * (spec.length or shape.count)
    # A block of antennas shares its loads, so its size decides how busy the multipliers are.
    products = f"{form}_rx{min(spec.rx, 4)}"
    work = {
        products: vectors * shape.rx * pairs * kernel.products,
        f"{form}_vector": vectors * (shape.rx + shape.tx),
        f"{form}_antenna": shape.rx + shape.tx,
    }
    if form == "sparse":
        work["sparse_pair"] = pairs * ceiling(n, kernel.piece(shape))
    return work


def fft_work(tiling: FftTiling, isa: Isa, shape: Shape, n: Expr) -> dict[str, Expr]:
    """The work in a block of `n` samples, by the transform that `shape`'s `fft_` fields give."""
    size, inputs = transforms.power(shape.fft_bits), shape.tx * shape.fft_parts
    vectors, widest = quotient(size, isa.lanes), tirx.max(shape.rx, inputs)
    blocks = ceiling(n, size - shape.fft_overlap)
    most = overlap_save.batch(tiling, shape.fft_bits, widest)
    # A long block's head and tail are batches of their own.
    batches = select(blocks > 2, ceiling(blocks, most) + 1, ceiling(blocks, most))
    rows, links = blocks * (shape.rx + inputs), shape.rx * inputs
    halo = shape.fft_parts * shape.fft_overlap
    recalled = select(shape.fft_lag > 0, halo * batches + n, halo)
    work = {
        "fft_antenna": shape.rx + shape.tx,
        "fft_halo": quotient(shape.tx * recalled, isa.lanes),
        "fft_batch": batches,
        "fft_batch_vector": batches * vectors * shape.fft_bits,
        "fft_level": rows * vectors * shape.fft_bits,
        "fft_product": blocks * vectors * links,
    }
    staged, lines = tirx.min(blocks, most) * widest * size * 8, size >> 3
    for level, room in _CACHE_LEVELS.items():
        work[f"fft_rows_past_{level}"] = select(staged > room, rows * lines, 0)
        missing = staged + links * size * 8 > room
        work[f"fft_bins_past_{level}"] = select(missing, batches * lines * links, 0)
    return work


def bins_work(isa: Isa, rows: Expr, bits: Expr) -> dict[str, Expr]:
    """The work of turning `rows` parts of links into bins; spreading them out is one level more."""
    return {"fft_level": rows * quotient(transforms.power(bits), isa.lanes) * (bits + 1)}


@dataclass(frozen=True)
class Costs:
    """The weight of each kind of work, in units of the time of two vector FMAs at peak."""

    weights: tuple[tuple[str, float], ...]

    def weigh(self, work: Mapping[str, Expr]) -> Expr:
        """The cost of some work, as an int64."""
        weights = dict(self.weights)
        terms = [
            integer(count).astype("float32") * f32(weights[name])
            for name, count in work.items()
            if weights[name]
        ]
        return functools.reduce(operator.add, terms, f32(0)).astype("int64")

    def of_direct(self, kernel: Direct, shape: Shape, n: Expr) -> Expr:
        """The cost of a block of `n` samples on a direct kernel."""
        return self.weigh(direct_work(kernel, shape, n))
