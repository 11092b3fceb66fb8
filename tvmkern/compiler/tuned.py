"""From a kernel's tuning log to the kernels that a channel carries."""

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import Any

from tvmkern.compiler.catalogue import Choice
from tvmkern.compiler.winners import find
from tvmkern.spec import logs
from tvmkern.spec.request import Request

FAMILY = "conv"  # the folder of the logs


def winners(
    request: Request,
    key: str,
    valid: Callable[[logs.Decisions], bool],
    make: Callable[[logs.Decisions], Any],
    round_alike: Callable[[Any, Any], bool] = lambda *_: True,
) -> list[Choice]:
    """The winner for typical blocks, after those for other blocks that give the same bits.

    `make` gives a kernel with `blocks` and a `tiling`; `round_alike` compares two tilings.
    """
    found = find(FAMILY, request.isa, key, valid, request.logs) if request.tuned else []
    kernels = [make(each.decisions) for each in found]
    alike = {
        each.block or 1: (kernel, each)
        for each, kernel in zip(found, kernels, strict=True)
        if round_alike(kernel.tiling, kernels[0].tiling)
    }
    # Each serves the blocks that are nearer to its own, as a ratio, than to its neighbours'.
    ends = [0, *(math.isqrt(a * b) + 1 for a, b in itertools.pairwise(sorted(alike))), 2**62]
    others = [
        Choice(dataclasses.replace(kernel, blocks=range(*span)), each.source, each.block)
        for (kernel, each), span in zip(
            (alike[b] for b in sorted(alike)), itertools.pairwise(ends), strict=False
        )
        if each is not found[0]
    ]
    return others + [
        Choice(kernel, each.source, each.block, each.beaten)
        for kernel, each in zip(kernels, found[:1], strict=False)
    ]
