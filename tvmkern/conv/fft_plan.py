"""Which FFT kernels a channel carries."""

from tvmkern.conv import costs
from tvmkern.conv.plan import DEFAULT_RULE, Choice, Request
from tvmkern.core import logs
from tvmkern.schedules.conv.fft import product, tiling
from tvmkern.schedules.conv.fft.kernel import Fft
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


def _could_win(request: Request) -> bool:
    """Whether some taps that may come are near enough the crossing to be weighed."""
    if request.expected is None or request.rx is None or request.tx is None:
        return True
    counts = [count for count, _ in request.expected]
    if all(span <= request.max_delay for _, span in request.expected):
        counts.append(request.max_delay + 1)  # room was asked for, so longer taps may come
    # In FMAs, and leaning to the FFT: a direct kernel takes 3 or 4 for each link and tap, and the
    # smallest transforms about 21 for each antenna and 5 for each link.
    links = request.rx * request.tx
    return links * max(counts) * 5.5 > (request.rx + request.tx) * 21 + links * 6


def kernels_for(request: Request) -> list[Choice]:
    """The FFT kernels that could serve a request. They take a second to compile."""
    if request.method == Method.AUTO and not _could_win(request):
        return []
    (chosen, source), weights = _tiling(request), costs.find(request.isa, request.logs)
    blocks = product.blocks_for(chosen.rx_block, request.rx, request.tx)
    forms = [True] if request.planar_only else [False] + [True] * (request.expected is None)
    return [
        Choice(Fft(request.sample, planar, blocks, chosen, weights, request.isa), source)
        for planar in forms
    ]
