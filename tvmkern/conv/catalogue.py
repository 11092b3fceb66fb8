"""The kernels that serve a request, best first."""

from tvmkern.conv import fft_plan
from tvmkern.conv.plan import Choice, Request, without_repeats
from tvmkern.core import logs
from tvmkern.schedules.conv import tiling
from tvmkern.schedules.conv.direct_kernel import dense_serves, direct_kernel
from tvmkern.schedules.conv.spec import (
    CI16,
    GRID_ANTENNAS,
    GRID_LENGTHS,
    RX_BLOCKS,
    Spec,
    Tiling,
    rx_block,
)
from tvmkern.schedules.conv.state import Method

FAMILY = "conv"


def _default(spec: Spec, request: Request, products: int | None = None) -> Choice:
    return Choice(direct_kernel(spec, tiling.default(spec, request.isa, products), request.isa))


def _tuned(spec: Spec, request: Request) -> Choice:
    def valid(decisions: logs.Decisions) -> bool:
        return tiling.is_valid(spec, Tiling(**decisions), request.isa)

    if found := logs.find(FAMILY, request.isa, spec.name, valid, request.logs):
        return Choice(direct_kernel(spec, Tiling(**found.decisions), request.isa), found.source)
    return _default(spec, request)


def _dense_specs(request: Request) -> list[Spec]:
    return [
        Spec(request.sample, n, n, length)
        for n in GRID_ANTENNAS
        if request.rx in (n, None) and request.tx in (n, None)
        for length in GRID_LENGTHS
        if request.expected is None or any(dense_serves(length, *e) for e in request.expected)
    ]


def kernels_for(request: Request, *, tuned: bool = True) -> list[Choice]:
    """Dense kernels for the expected taps, sparse ones for any, the general one, then any FFT."""
    blocks = RX_BLOCKS if request.rx is None else (rx_block(request.rx),)
    planar = [Spec(request.sample, block, planar=True) for block in blocks]
    choices = []
    if not request.planar_only:
        rounded = _dense_specs(request)
        if request.sample is CI16:  # splitting complex64 takes too many shuffles to do for each tap
            rounded += [Spec(CI16, block, gathered=True) for block in blocks]
        rounded += [Spec(request.sample, block) for block in blocks]
        choices += [(_tuned if tuned else _default)(spec, request) for spec in rounded]
    if request.planar_only or request.expected is None:
        choices += [_default(spec, request) for spec in planar]
    choices += [_default(spec, request, products=4) for spec in planar]
    if request.method != Method.DIRECT:
        choices += fft_plan.kernels_for(request)
    return without_repeats(choices)
