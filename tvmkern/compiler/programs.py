"""What the runtime asks of the compiler when its cache misses."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from tvm import tirx

from tvmkern.compiler import compiled, costs
from tvmkern.compiler.catalogue import Choice, in_order
from tvmkern.compiler.driver import handover, program, state
from tvmkern.compiler.driver.kernel import Costs, Kernel, families_of
from tvmkern.compiler.families import kernels_for
from tvmkern.compiler.sources import clusters, fading, paths, probe, snapshots, train
from tvmkern.compiler.tir import build
from tvmkern.spec.built import Built
from tvmkern.spec.isa import Isa
from tvmkern.spec.request import ProgramRequest, Request
from tvmkern.spec.state import Method

SOURCES = {each.SOURCE.name: each.SOURCE for each in (fading, clusters, train, paths, snapshots)}


def _with_effects(request: Request) -> list[Choice]:
    """Kernels for a channel with no noise or motion, then kernels that leave unrounded sums."""
    usual, planar = kernels_for(request), replace(request, planar_only=True)
    if not request.steps:
        return in_order([*(each for each in usual if not each.kernel.planar), *kernels_for(planar)])
    # Slopes are further rows for all but a transform, and more rows share more loads.
    doubled = replace(planar, rx=2 * (request.rx or 1), method=Method.DIRECT)
    return kernels_for(doubled) + [each for each in usual if each.kernel.family.blockwise]


def choices_for(wanted: ProgramRequest) -> list[Choice]:
    """A program's kernels, in the order that its `kernel` field counts them."""
    if not wanted.kernels:
        return []
    return _with_effects(wanted.kernels) if wanted.effects else kernels_for(wanted.kernels)


def _costs(wanted: ProgramRequest) -> Costs:
    return costs.find(wanted.isa, wanted.kernels.logs) if wanted.kernels else Costs()


def describe(wanted: ProgramRequest, choices: Sequence[Choice]) -> Built:
    """No code, but its `identity`, which many requests share, and each kernel's `origins`."""
    kernels = [choice.kernel for choice in choices]
    whole = kernels, _costs(wanted), replace(wanted, kernels=None)
    origins = {choice.kernel.name: asdict(choice.plan) for choice in choices}
    identity = hashlib.sha256(ascii(whole).encode()).hexdigest()
    return Built(b"", {"identity": identity, "origins": origins})


def _built(entries: Mapping[str, tirx.PrimFunc], isa: Isa, **facts: Any) -> Built:
    return Built(build.object_code(compiled.link(entries, isa)), facts)


def _facts(kernel: Kernel) -> dict[str, Any]:
    """With the real multiplications in a complex product, for kernels that have such a count."""

    products = getattr(kernel.tiling, "products", None)
    plan = asdict(Choice(kernel).plan)
    return {
        "plan": plan,
        "form": kernel.tiling.form if products else kernel.family.name,
        "products": products,
    }


def driver(wanted: ProgramRequest, choices: Sequence[Choice]) -> Built:
    """`compiled.entries` and `take_over`, with the header's slots and the kernels."""
    isa, kernels = wanted.isa, [choice.kernel for choice in choices]
    source = SOURCES[wanted.source] if wanted.source else None
    made = program.generate(
        isa,
        kernels,
        _costs(wanted),
        effects=wanted.effects,
        source=source,
        counts_clipped=bool(source),
    )
    sample = kernels[0].sample if kernels else None
    taker = handover.taker(sample, made[f"remember_{sample.name}"] if sample else None, isa)
    families = families_of(kernels)
    return _built(
        compiled.entries(made, sample, isa) | {"take_over": taker},
        isa,
        slots=state.header_slots(families),
        header_bytes=state.header_bytes(families),
        kernels=[_facts(kernel) for kernel in kernels],
    )


def source_entries(name: str, roles: Sequence[str], isa: Isa) -> Built:
    """Some of a source's `lay_out`, `fill` and `probe`."""
    source = SOURCES[name]
    makers = {"lay_out": source.lay_out, "fill": source.fill}
    makers["probe"] = lambda isa: probe.prober(source, isa)
    made = {role: make(isa) for role in roles if (make := makers[role])}
    guarded = {role: program.guarded(each, f"run_{role}", isa) for role, each in made.items()}
    return _built(guarded, isa, roles=list(made))
