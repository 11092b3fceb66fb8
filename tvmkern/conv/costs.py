"""The weights by which `method="auto"` compares kernels and transforms."""

from collections.abc import Mapping
from pathlib import Path

from tvmkern.core import logs
from tvmkern.core.isa import Isa
from tvmkern.schedules.conv.fft.model import Costs

FAMILY, KEY = "fft", "costs"
_STEPS = 1000  # logs hold whole numbers, so a weight is stored in thousandths

# Round figures from AVX2 on Zen 3, for an instruction set that has no log.
DEFAULT = Costs(
    (
        *(
            (f"{form}_rx{rx}", 0.54)
            for form in ("dense", "sparse", "gathered")
            for rx in (1, 2, 3, 4)
        ),
        ("dense_vector", 2.0),
        ("dense_antenna", 110.0),
        ("gathered_vector", 3.0),
        ("gathered_antenna", 110.0),
        ("sparse_vector", 4.0),
        ("sparse_antenna", 40.0),
        ("sparse_pair", 4.0),
        ("fft_antenna", 150.0),
        ("fft_halo", 6.0),
        ("fft_batch", 160.0),
        ("fft_batch_vector", 0.35),
        ("fft_level", 1.8),
        ("fft_product", 2.35),
        ("fft_rows_past_l1", 0.5),
        ("fft_rows_past_l2", 4.0),
        ("fft_rows_past_l3", 3.0),
        ("fft_bins_past_l1", 0.7),
        ("fft_bins_past_l2", 2.0),
        ("fft_bins_past_l3", 5.0),
    )
)


def stored(weights: Mapping[str, float]) -> logs.Decisions:
    """Weights as a log keeps them."""
    return {name: round(weight * _STEPS) for name, weight in weights.items()}


def find(isa: Isa, root: Path | None = None) -> Costs:
    """The user's measured weights, else the shipped ones, else `DEFAULT`."""

    def valid(decisions: logs.Decisions) -> bool:
        in_range = all(0 <= weight < 10**9 for weight in decisions.values())
        return in_range and decisions.keys() == dict(DEFAULT.weights).keys()

    found = logs.find(FAMILY, isa, KEY, valid, root)
    if found is None:
        return DEFAULT
    return Costs(tuple((name, weight / _STEPS) for name, weight in found.decisions.items()))
