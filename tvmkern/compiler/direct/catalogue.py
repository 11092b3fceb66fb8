"""Which direct kernels a channel carries."""

from collections.abc import Sequence

from tvmkern.compiler import tuned
from tvmkern.compiler.catalogue import Choice
from tvmkern.compiler.direct.kernels import dense_serves, direct_kernel, gathered_serves
from tvmkern.schedules.conv.direct import tiling
from tvmkern.schedules.conv.direct.spec import RX_BLOCKS, Spec, Tiling, rx_block
from tvmkern.spec.limits import CI16, GRID_ANTENNAS, GRID_LENGTHS
from tvmkern.spec.request import Request
from tvmkern.spec.state import Arithmetic


def _default(spec: Spec, request: Request, products: int | None = None) -> Choice:
    return Choice(direct_kernel(spec, tiling.default(spec, request.isa, products), request.isa))


def _tuned(spec: Spec, request: Request) -> list[Choice]:
    return tuned.winners(
        request,
        spec.name,
        lambda decisions: tiling.is_valid(spec, Tiling.from_log(decisions), request.isa),
        lambda decisions: direct_kernel(spec, Tiling.from_log(decisions), request.isa),
        tiling.round_alike,
    ) or [_default(spec, request)]


def _dense_specs(request: Request) -> list[Spec]:
    return [
        Spec(request.sample, n, n, length)
        for n in GRID_ANTENNAS
        if request.rx in (n, None) and request.tx in (n, None)
        for length in GRID_LENGTHS
        if request.tap_shapes is None or any(dense_serves(length, *e) for e in request.tap_shapes)
    ]


def _gathered_specs(request: Request, blocks: Sequence[int], planar: bool) -> list[Spec]:
    """Those that the expected taps would take, and that which new int16 taps most often do."""
    specs = [Spec(request.sample, block, planar=planar, gathered=True) for block in blocks]
    if request.tap_shapes is None or request.tx is None or (request.sample is CI16 and not planar):
        return specs
    dense = [] if planar else [spec.length or 0 for spec in _dense_specs(request)]
    shapes = [
        (request.tx * count, span)
        for count, span in request.tap_shapes
        if not any(dense_serves(length, count, span) for length in dense)
    ]
    return [spec for spec in specs if any(gathered_serves(spec, *each) for each in shapes)]


def offer(request: Request, earlier: Sequence[Choice]) -> list[Choice]:
    """Dense kernels for the expected taps, sparse ones for any, then the general one."""
    if request.arithmetic == Arithmetic.FIXED:
        return []
    blocks = RX_BLOCKS if request.rx is None else (rx_block(request.rx),)
    planar = [Spec(request.sample, block, planar=True) for block in blocks]
    rounded, unrounded = list[Spec](), list[Spec]()
    if not request.planar_only or (request.sample is not CI16 and not request.steps):
        rounded += [*_dense_specs(request), *_gathered_specs(request, blocks, planar=False)]
    if not request.planar_only:
        rounded += [Spec(request.sample, block) for block in blocks]
    if request.sample is CI16 and (request.planar_only or request.tap_shapes is None):
        unrounded += [*_gathered_specs(request, blocks, planar=True), *planar]
    return [
        *(choice for spec in rounded for choice in _tuned(spec, request)),
        *(_default(spec, request) for spec in unrounded),
        *(_default(spec, request, products=4) for spec in planar),
    ]
