"""Which integer kernels a channel carries."""

import math
from collections.abc import Sequence
from dataclasses import replace
from types import SimpleNamespace

from tvmkern.compiler import tuned
from tvmkern.compiler.catalogue import Choice
from tvmkern.compiler.integer.kernels import integer_kernel
from tvmkern.compiler.integer.scaled import SPECS, Scaled
from tvmkern.schedules.conv.direct.spec import RX_BLOCKS, rx_block
from tvmkern.schedules.conv.integer import scaled
from tvmkern.schedules.conv.integer.spec import SHORT_CELLS, Form, Spec, Tiling, default, is_valid
from tvmkern.spec.isa import with_vnni
from tvmkern.spec.limits import CI16
from tvmkern.spec.request import Request
from tvmkern.spec.state import Arithmetic


def log_key(spec: Spec, vnni: bool) -> str:
    """The name of a kernel's log."""
    return spec.name + "_vnni" * vnni


def _choices(spec: Spec, request: Request, vnni: bool) -> list[Choice]:
    isa, target = request.isa, replace(request.isa, vnni=vnni)
    return tuned.winners(
        request,
        log_key(spec, vnni),
        lambda decisions: is_valid(spec, Tiling(**decisions), target),
        lambda decisions: integer_kernel(spec, Tiling(**decisions), isa, vnni),
    ) or [Choice(integer_kernel(spec, default(spec, target), isa, vnni))]


def _specs(form: Form, request: Request) -> list[Spec]:
    if request.planar_only:
        return []
    cells = [
        Spec(form, side, length)
        for side, length in (SHORT_CELLS if form != "chunked" else ())
        if request.rx in (side, None) and request.tx in (side, None)
        if request.tap_shapes is None or (length, length) in request.tap_shapes
    ]
    return cells + [Spec(form, block) for block in _blocks(request)]


def _blocks(request: Request) -> Sequence[int]:
    return RX_BLOCKS if request.rx is None else (rx_block(request.rx),)


def _scaled_choices(spec: scaled.Spec, request: Request) -> list[Choice]:
    isa = request.isa
    return tuned.winners(
        request,
        spec.name,
        lambda decisions: scaled.is_valid(spec, scaled.Tiling(**decisions), isa),
        lambda decisions: Scaled(spec, scaled.Tiling(**decisions), isa),
    ) or [Choice(Scaled(spec, scaled.default(spec), isa))]


def _unbeaten(specs: list[scaled.Spec], request: Request) -> list[scaled.Spec]:
    """Float32 gains with the pairs: where tuning found it faster, it takes longer sums too."""
    tried = (spec for spec in specs if not spec.planar)
    beaten = [spec for spec in tried if _scaled_choices(spec, request)[-1].beaten]

    def reach(spec: scaled.Spec) -> float:
        return spec.pairs or math.inf

    return [s for s in specs if all(s.rx != b.rx or reach(s) < reach(b) for b in beaten)]


def _scaled_specs(request: Request) -> list[scaled.Spec]:
    """For each of the taps that are expected, the first kernel that takes them."""
    # With 32 registers float32 hides its conversions better, and most such CPUs have VNNI.
    suits = request.isa.madd and request.isa.fma and request.isa.registers == 16
    if not suits or request.steps or request.arithmetic not in (Arithmetic.AUTO, None):
        return []
    specs = _unbeaten([spec for spec in SPECS if request.rx in (spec.rx, None)], request)
    if request.planar_only or request.tap_shapes is not None:
        specs = [spec for spec in specs if spec.planar == request.planar_only]
    if request.tap_shapes is None or request.tx is None:
        return [spec for spec in specs if not spec.pairs or spec.pairs >= (request.tx or 1)]
    wanted = []
    for count, span in request.tap_shapes:
        taps = SimpleNamespace(tx=request.tx, count=count, span=span)
        wanted += [s for s in specs if Scaled(s, scaled.default(s), request.isa).applies(taps)][:1]
    return [spec for spec in specs if spec in wanted]


def offer(request: Request, earlier: Sequence[Choice]) -> list[Choice]:
    """Scaled kernels where they win, split ones with VNNI, and fixed ones if they may be wanted."""
    if request.sample is not CI16:
        return []
    vnni = request.vnni is not False and with_vnni(request.isa) is not None
    wanted: list[tuple[Spec, bool]] = []
    if vnni and request.arithmetic in (Arithmetic.AUTO, None):
        wanted += [
            (spec, True) for spec in (*_specs("split", request), *_specs("chunked", request))
        ]
    if request.arithmetic in (Arithmetic.FIXED, None):
        for with_it in [True] * vnni + [False] * (not (vnni and request.vnni)):
            wanted += [(spec, with_it) for spec in _specs("fixed", request)]
        wanted += [(Spec("fixed", block, general=True), False) for block in _blocks(request)]
    choices = [each for spec in _scaled_specs(request) for each in _scaled_choices(spec, request)]
    return choices + [each for spec, with_it in wanted for each in _choices(spec, request, with_it)]
