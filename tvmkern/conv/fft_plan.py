"""Which FFT kernels a channel carries."""

from tvmkern.conv.plan import Choice, Request
from tvmkern.schedules.conv.state import Method


def kernels_for(request: Request) -> list[Choice]:
    """The FFT kernels that could serve a request."""
    if request.method == Method.FFT:
        raise ValueError('method="fft" is not available yet; pass "direct" or "auto"')
    return []
