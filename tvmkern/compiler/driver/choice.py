"""Emitted code that chooses the kernel for a block."""

from collections.abc import Sequence

from tvm import tirx

from tvmkern.compiler.driver.kernel import Costs, Kernel, families_of
from tvmkern.compiler.driver.layout import allowed, piece_of
from tvmkern.compiler.driver.motion import is_turning
from tvmkern.compiler.driver.state import stateful
from tvmkern.compiler.tir.emit import Expr, f32, select, truth
from tvmkern.spec.isa import Isa
from tvmkern.spec.limits import CI16, Sample

_UNRIVALLED = 2**62


def chooser(kernels: Sequence[Kernel], sample: Sample, costs: Costs, isa: Isa) -> tirx.PrimFunc:
    """`(state, n)`: pick the kernel for blocks of `n` samples, and have its taps packed.

    The first usable kernel that is not blockwise is taken, whatever it costs, so that the bits do
    not depend on `n`. The first usable one of each blockwise family replaces it, if that is cheaper
    or the method demands it.
    """
    f, s, n = stateful(f"choose_{sample.name}_{isa.name}", "n")
    mine = [(index, kernel) for index, kernel in enumerate(kernels) if kernel.sample is sample]
    views = s.views(families_of(kernels))
    with f.when(s.new_taps != 0):
        for own in views.values():
            own.ready = -1
    noisy, unfinished = f.let(s.noise_rms > f32(0)), is_turning(s) | (s.tap_scale != f32(1))
    still = f.let(s.rx == s.antennas)
    unfinished = f.let(unfinished | (s.sums_fit_int32 == 0) if sample is CI16 else unfinished)
    best, least, s.chosen_for = f.variable(-1), f.variable(_UNRIVALLED), n

    def weigh_first(entrants: list[tuple[int, Kernel]], rival: Expr) -> None:
        untried = f.variable(1)
        for index, kernel in entrants:
            own = views[kernel.family]
            suits = truth(kernel.fits(own))
            if not kernel.planar:
                suits &= ~unfinished & (still | truth(kernel.follows_steps(f, own)))
                suits &= truth(kernel.takes_noise) | ~noisy
            suits &= tirx.any(*(truth(s.arithmetic == each) for each in kernel.family.runs_under))
            if kernel.blocks:
                suits &= (n >= kernel.blocks.start) & (n < kernel.blocks.stop)
            suits &= (untried.value != 0) & truth(kernel.applies(own))
            with f.when(suits), f.when(kernel.serves(f, own)):
                untried.value, cost = 0, f.let(kernel.emit_cost(f, own, n, costs, rival))
                with f.when(cost < rival):
                    best.value, least.value = index, cost

    weigh_first([each for each in mine if not each[1].family.blockwise], least.value)
    for family in (each for each in views if each.blockwise):
        with f.when(allowed(family, s)):
            rival = f.let(select(s.method == family.method, _UNRIVALLED, least.value))
            weigh_first([each for each in mine if each[1].family == family], rival)

    s.kernel, s.cost, s.new_taps = best.value, least.value, 0
    for index, kernel in mine:
        with f.when(best.value == index):
            own = views[kernel.family]
            s.stepped = truth(kernel.follows_steps(f, own))
            s.halo, s.granule = kernel.halo(own), kernel.granule(own)
            s.piece, s.lag = piece_of(kernel, own), kernel.lag(own)
            s.planar, s.reads_ring = kernel.planar, kernel.reads_ring
            s.in_place = s.halo == 0 if kernel.in_place else False
            s.blockwise = kernel.family.blockwise
            with f.when(own.ready != index):
                kernel.emit_prepare(f, own)
                own.ready = index
    return f.finish(isa)
