"""Every cell of the grid, as a user gets it."""

import numpy as np
import pytest

import tvmkern
from tests.runtime.checker import CELLS, ISA_NAMES, check_stream
from tvmkern.spec import workloads
from tvmkern.spec.isa import has_vnni, named


@pytest.mark.parametrize("isa", ISA_NAMES)
@pytest.mark.parametrize(("n", "length"), CELLS)
def test_cell_runs_its_own_kernel_and_matches_the_reference(isa, n, length):
    rng = np.random.default_rng([n, length])
    taps = workloads.taps(rng, n, n, length)
    x = rng.integers(-32768, 32768, (n, 5003, 2), dtype=np.int16)  # full scale: some outputs clip
    channel = tvmkern.Channel(taps, isa=isa, method="direct")
    split = has_vnni(named(isa)) and n * length <= 16
    if split or (isa == "avx2" and n * length <= {1: 16, 2: 8, 4: 8, 8: 0}[n]):
        assert channel.plan.arithmetic == ("split" if split else "scaled")
        check_stream(channel, x, taps, None, channel._spaces[0].field("granule"))
        channel = tvmkern.Channel(taps, isa=isa, method="direct", arithmetic="float")
    assert channel.plan.kernel.startswith(f"conv_ci16_cf32_rx{n}_tx{n}_l{length}_")
    assert (channel.plan.isa, channel.plan.method) == (isa, "direct")
    check_stream(channel, x, taps, None, channel._spaces[0].field("granule"))
