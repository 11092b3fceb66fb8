"""Emitted code that sizes a workspace for a list of kernels, and chooses among them."""

from collections.abc import Sequence

from tvm import tirx

from tvmkern.core.emit import Expr, integer, round_up, select, truth
from tvmkern.core.isa import Isa
from tvmkern.schedules.conv import history
from tvmkern.schedules.conv.compute import f32
from tvmkern.schedules.conv.direct_kernel import Direct
from tvmkern.schedules.conv.fft.kernel import Fft
from tvmkern.schedules.conv.kernel import Kernel, Shape
from tvmkern.schedules.conv.spec import CI16, Sample
from tvmkern.schedules.conv.state import HEADER_BYTES, REGIONS, Method, stateful

FINISH_TILE = 16  # noise comes in multiples of this


def _piece(kernel: Kernel, shape: Shape) -> Expr:
    """Whole granules, and enough to cover the halo, so that only a block's first needs history."""
    least = tirx.max(tirx.max(integer(kernel.piece(shape)), integer(kernel.halo(shape))), 1)
    return round_up(least, kernel.granule(shape))


def _pitch(size: Expr) -> Expr:
    """An odd number of cache lines, which keeps rows in different cache sets."""
    return round_up(size, 64) | 64


def layout(kernels: Sequence[Kernel], isa: Isa) -> tirx.PrimFunc:
    """`(header, rx, tx, max_taps, max_delay, method, moving)`: fill a zeroed header.

    Call it on `HEADER_BYTES` to learn `bytes`, then on that many zeroed bytes, 64-byte aligned.
    With `moving`, the taps hold `rx` values and then `rx` slopes.
    """
    f, s, rx, tx, max_taps, max_delay, method, moving = stateful(
        f"layout_{isa.name}", "rx", "tx", "max_taps", "max_delay", "method", "moving"
    )
    s.antennas, s.rx, s.tx = rx, rx * (moving + 1), tx
    s.max_taps, s.max_delay, s.method = max_taps, max_delay, method
    s.planes = 2

    names = ("packed_direct", "packed_fft", "scratch", "halo", "piece", "tile")
    most = {name: f.variable(1) for name in names}

    def make_room(kernel: Kernel) -> None:
        shape = kernel.largest(f, s)
        needs = {
            "packed_direct" if kernel.exact else "packed_fft": kernel.packed_floats(shape) * 4,
            "scratch": kernel.scratch_floats(shape) * 4,
            "halo": kernel.halo(shape),
            # A transform's piece is rounded up to a granule, which may be smaller than the largest.
            "piece": _piece(kernel, shape) + (0 if kernel.exact else kernel.granule(shape)),
            "tile": _piece(kernel, shape) if kernel.streams else 1,
        }
        for name, size in needs.items():
            most[name].value = tirx.max(most[name].value, integer(size))

    # The widest sparse kernel that fits shuts out the narrower ones.
    served: dict[tuple[Sample, bool, int], Expr] = {}
    for kernel in kernels:
        fits = f.let(truth(kernel.fits(s)))
        if kernel.streams:
            kind = (kernel.sample, kernel.planar, kernel.products)
            earlier: Expr = served.get(kind, truth(False))
            fits, served[kind] = fits & ~earlier, f.let(fits | earlier)
        with f.when(fits if kernel.exact else fits & (method != Method.DIRECT)):
            make_room(kernel)
            if kernel.streams and kernel.products == 3:
                s.planes = 3

    word = max(kernel.sample.bytes for kernel in kernels)
    piece = f.let(round_up(most["piece"].value, FINISH_TILE))
    s.halo_room = round_up(most["halo"].value, 16) * word
    s.inbox_pitch = _pitch(s.halo_room + piece * word)
    s.outbox_pitch = _pitch(piece * word)
    s.sums_pitch = _pitch((piece + most["halo"].value) * 4)
    sizes = {
        "taps": s.rx * tx * max_taps * 8,
        "delays": max_taps * 4,
        "inbox": tx * s.inbox_pitch,
        "outbox": rx * s.outbox_pitch,
        "sums": s.rx * 2 * s.sums_pitch,
        "ring": history.lay_out(s, most["tile"].value),
        **{name: size.value for name, size in most.items()},
    }
    s.bytes = HEADER_BYTES
    for region in REGIONS:
        setattr(s, region, s.bytes)
        s.bytes += round_up(sizes[region], 64)
    return f.finish(isa)


def chooser(kernels: Sequence[Kernel], sample: Sample, isa: Isa) -> tirx.PrimFunc:
    """`(state, n)`: pick the kernel for blocks of `n` samples, and have its taps packed.

    The first exact kernel that applies is taken, whatever `n` is. Unless the method is direct, the
    first FFT kernel that applies replaces it, if that is cheaper or the method demands it.
    """
    f, s, n = stateful(f"choose_{sample.name}_{isa.name}", "n")
    mine = [(index, kernel) for index, kernel in enumerate(kernels) if kernel.sample is sample]
    usual = f.let(s.shrink == f32(1))
    unfinished = (s.noise_rms > f32(0)) | (s.rx != s.antennas) | ~usual
    unfinished = f.let(unfinished | (s.tame == 0) if sample is CI16 else unfinished)
    best, least = f.variable(-1), f.variable(0)

    def usable(kernel: Kernel) -> Expr:
        allowed = truth(kernel.planar) | ~unfinished
        allowed &= truth(kernel.products == 4) | (s.mild != 0)
        return allowed & truth(kernel.fits(s)) & truth(kernel.applies(s))

    transforms = [(index, kernel) for index, kernel in mine if isinstance(kernel, Fft)]
    for index, kernel in mine:
        if isinstance(kernel, Direct):
            with f.when((best.value < 0) & usable(kernel)):
                best.value = index
                if transforms:
                    least.value = transforms[0][1].costs.of_direct(kernel, s, n)
    s.chosen_for, forced = n, s.method == Method.FFT
    # A transform's error follows the unclipped output, which large taps take past int16's LSB.
    suited = (s.method == Method.AUTO) & (s.one_delay == 0)
    untried = f.variable(usual & (forced | (suited & (s.mild != 0) if sample is CI16 else suited)))
    for index, transform in transforms:
        with f.when((untried.value != 0) & usable(transform)):
            untried.value, rival = 0, f.let(select(forced, 2**62, least.value))
            with f.when(transform.emit_cost(f, s, n, rival) < rival):
                best.value = index

    s.kernel = best.value
    for index, kernel in mine:
        with f.when(best.value == index):
            s.halo, s.granule, s.piece = kernel.halo(s), kernel.granule(s), _piece(kernel, s)
            s.planar, s.streams = kernel.planar, kernel.streams
            s.in_place, s.exact = kernel.in_place, kernel.exact
            ready = "ready_direct" if kernel.exact else "ready_fft"
            with f.when(getattr(s, ready) != index):
                kernel.emit_prepare(f, s)
                setattr(s, ready, index)
    return f.finish(isa)
