"""Which kernels a library holds, in the order that its driver tries them."""

from collections.abc import Sequence
from pathlib import Path

from tvmkern.conv import catalogue
from tvmkern.conv.plan import Choice, Request, without_repeats
from tvmkern.core.isa import Isa
from tvmkern.schedules.conv.direct_kernel import Sparse
from tvmkern.schedules.conv.spec import CF32, CI16, MAX_DELAY
from tvmkern.schedules.conv.state import Method

Shapes = Sequence[tuple[int, int]] | None  # (rx, tx); None is every shape


def _rank(choice: Choice) -> tuple[int, int]:
    """Dense kernels, then all the sparse ones of each width from the widest, then FFTs.

    A width ends with its general kernel, so a shape never falls through to a narrower one, which
    a `Channel` of that shape would not hold.
    """
    kernel = choice.kernel
    if isinstance(kernel, Sparse):
        return 1, -kernel.spec.rx
    return 0 if kernel.exact else 2, 0


def kernels(isa: Isa, shapes: Shapes, logs: Path | None) -> list[Choice]:
    """What serves any taps, noise and sample type on these shapes."""
    requests = (
        Request(isa, sample, Method.AUTO, rx, tx, None, MAX_DELAY, logs=logs)
        for sample in (CI16, CF32)
        for rx, tx in shapes or [(None, None)]
    )
    found = without_repeats(each for request in requests for each in catalogue.kernels_for(request))
    return sorted(found, key=_rank)
