"""Which kernels a library holds, in the order that its driver tries them."""

from collections.abc import Sequence
from pathlib import Path

from tvmkern.conv import catalogue, fft_plan
from tvmkern.conv.plan import Choice, Request, without_repeats
from tvmkern.core.isa import Isa
from tvmkern.schedules.conv.direct_kernel import Direct
from tvmkern.schedules.conv.spec import CF32, CI16, MAX_DELAY
from tvmkern.schedules.conv.state import Method

Shapes = Sequence[tuple[int, int]] | None  # (rx, tx); None is every shape
_ANY = (None, None)


def _rank(choice: Choice) -> tuple[int, int]:
    """Dense kernels, then those with run-time delays, width by width from the widest, then FFTs.

    A width ends with its general kernel, so a shape never falls through to a narrower one, which
    a `Channel` of that shape would not hold.
    """
    kernel = choice.kernel
    if isinstance(kernel, Direct) and not kernel.spec.dense:
        return 1, -kernel.spec.rx
    return 0 if kernel.exact else 2, 0


def kernels(isa: Isa, shapes: Shapes, logs: Path | None) -> list[Choice]:
    """What serves any taps, noise and sample type on these shapes."""
    counts: Sequence[tuple[int | None, int | None]] = shapes or [_ANY]
    found = []
    for sample in (CI16, CF32):
        for rx, tx in counts:
            found += catalogue.kernels_for(
                Request(isa, sample, Method.DIRECT, rx, tx, None, MAX_DELAY, logs=logs)
            )
        # FFT kernels share symbols, so one request must cover all the shapes.
        rx, tx = counts[0] if len(counts) == 1 else _ANY
        found += fft_plan.kernels_for(
            Request(isa, sample, Method.AUTO, rx, tx, None, MAX_DELAY, logs=logs)
        )
    return sorted(without_repeats(found), key=_rank)
