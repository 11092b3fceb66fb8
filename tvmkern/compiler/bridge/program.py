"""A bridge's kernels as one object file."""

from tvmkern.compiler import compiled
from tvmkern.compiler.bridge import gliding, mixing
from tvmkern.compiler.driver.program import guarded
from tvmkern.compiler.tir import build
from tvmkern.schedules.conv import noise
from tvmkern.spec.built import Built
from tvmkern.spec.isa import Isa
from tvmkern.spec.limits import CF32, CI16


def entries(isa: Isa) -> Built:
    """See `mixing` and `gliding` for their arguments."""
    made = {
        "energies": mixing.energies(isa),
        "take": mixing.taker(isa),
        "widen": mixing.widener(isa),
        "mix_cf32": mixing.mixer(CF32, isa),
        "mix_ci16": mixing.mixer(CI16, isa),
        "delay": gliding.delayer(isa),
        "blend": gliding.blender(isa),
    }
    roles = {role: guarded(each, f"run_{role}", isa) for role, each in made.items()}
    return Built(build.object_code(compiled.link(roles, isa)), {"noise": noise.MEMORY_BYTES})
