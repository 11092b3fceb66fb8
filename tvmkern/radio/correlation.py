"""Correlation between antennas, as TS 38.101-4 (downlink) and TS 38.104 (uplink) define it."""

import numpy as np

# The correlation between the two ends of the transmitting array, and of the receiving one. Seen
# this way, the uplink's levels equal the downlink's.
LEVELS = {
    "low": (0.0, 0.0),
    "medium": (0.3, 0.9),
    "medium_a": (0.3, 0.3874),
    "high": (0.9, 0.9),
}


def level(name: str) -> str:
    """The key of `LEVELS` that `name` spells."""
    if not isinstance(name, str):
        raise TypeError(f"correlation is {name!r}; pass one of {', '.join(LEVELS)} as a string")
    key = name.strip().lower().replace("-", "_").replace(" ", "_")
    if key not in LEVELS:
        raise ValueError(f"correlation is {name!r}; choose from {', '.join(LEVELS)}")
    return key


def root(ends: float, antennas: int) -> np.ndarray:
    """The symmetric square root of an array's correlation matrix."""
    places = np.linspace(0, 1, antennas)
    # Large arrays make the matrix singular to rounding, which a Cholesky factor would not survive.
    values, vectors = np.linalg.eigh(ends ** np.subtract.outer(places, places) ** 2)
    return (vectors * np.sqrt(values.clip(0))) @ vectors.T
