"""Which FFT kernels a channel carries."""

from tvmkern.conv import costs
from tvmkern.conv.plan import DEFAULT_RULE, Choice, Request
from tvmkern.core import logs
from tvmkern.schedules.conv.fft import product, tiling
from tvmkern.schedules.conv.fft.kernel import Fft
from tvmkern.schedules.conv.fft.sizing import MAX_SPAN
from tvmkern.schedules.conv.fft.tiling import FftTiling
from tvmkern.schedules.conv.spec import GRID_ANTENNAS
from tvmkern.schedules.conv.state import Method


def side_of(rx: int | None, tx: int | None) -> int:
    """The square channel whose tuned tiling serves this shape, or every shape."""
    widest = max(rx, tx) if rx and tx else 4
    return max(side for side in GRID_ANTENNAS if side <= widest)


def key_of(side: int) -> str:
    """The name of a tiling's log."""
    return f"fft_rx{side}_tx{side}"


def _tiling(request: Request) -> tuple[FftTiling, str]:
    def valid(decisions: logs.Decisions) -> bool:
        return FftTiling(**decisions) in tiling.space(request.isa)

    key = key_of(side_of(request.rx, request.tx))
    if found := logs.find(costs.FAMILY, request.isa, key, valid, request.logs):
        return FftTiling(**found.decisions), found.source
    return tiling.default(request.isa), DEFAULT_RULE


def _could_win(request: Request, count: int, span: int) -> bool:
    """Whether `count` taps within `span` samples are near enough the crossing to be weighed."""
    if span > MAX_SPAN or request.rx is None or request.tx is None:
        return span <= MAX_SPAN
    # In FMAs, and leaning to the FFT: a direct kernel takes 3 or 4 for each link and tap, and
    # the FFT about 3.5 for each antenna and bit of its size, and 5 for each link.
    bits = max(6, span.bit_length() + 2)
    links = request.rx * request.tx
    return links * count * 5.5 > (request.rx + request.tx) * bits * 3.5 + links * 6


def kernels_for(request: Request) -> list[Choice]:
    """The FFT kernels that could serve a request. They take a second to compile."""
    expected = request.expected
    if expected is not None:
        longest = max((span for _, span in expected), default=1)
        if request.method == Method.FFT and longest > MAX_SPAN:
            raise ValueError(
                f'method="fft" takes delays up to {MAX_SPAN - 1:,} samples, but one is '
                f'{longest - 1:,}; pass method="auto" or "direct"'
            )
        if request.max_delay >= longest:  # room was asked for, so longer taps may come
            span = min(request.max_delay + 1, MAX_SPAN)
            expected = (*expected, (span, span))
        if request.method == Method.AUTO and not any(_could_win(request, *e) for e in expected):
            return []
    (chosen, source), weights = _tiling(request), costs.find(request.isa, request.logs)
    blocks = product.blocks_for(chosen.rx_block, request.rx, request.tx)
    forms = [True] if request.planar_only else [False] + [True] * (request.expected is None)
    return [
        Choice(Fft(request.sample, planar, blocks, chosen, weights, request.isa), source)
        for planar in forms
    ]
