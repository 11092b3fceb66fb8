"""A channel's workspace: a header of 64-bit fields, then the regions that it locates.

The header holds offsets and never addresses, so a copy of a workspace is a copy of the channel.
"""

import enum
from typing import Any

from tvm import tirx

from tvmkern.core.emit import Expr, Function


class Status(enum.IntEnum):
    """What the last call left in the `status` field. After a failure nothing else has changed."""

    OK = 0
    NO_TAPS = 1
    BAD_COUNT = 2
    BAD_DELAY = 3
    BAD_TAP = 4
    SAMPLE_CHANGED = 5


class Method(enum.IntEnum):
    """Which kernels may be chosen."""

    AUTO = 0
    DIRECT = 1
    FFT = 2


REGIONS = (
    "taps",  # float32 [rx][tx][count][2]: the taps that are nonzero on some link
    "delays",  # int32 [count]
    "packed_direct",  # the taps as the chosen direct kernel reads them
    "packed_fft",
    "scratch",
    "inbox",  # per antenna: halo_room samples, then a piece of input
    "outbox",  # per antenna: a piece of output
    "sums",  # per antenna: a piece of unrounded I, and one of Q
    "ring",  # per antenna and plane: the history; see history.py
)
FLOATS = ("noise_rms", "ramp_step", "shrink")
FIELDS = (
    "status",
    "bytes",
    # Fixed at creation. `rx` counts the convolution's outputs: twice `antennas` if taps move.
    *("antennas", "rx", "tx", "max_taps", "max_delay", "method"),
    *("history", "planes", "ring_size", "ring_margin", "ring_pitch"),
    *("halo_room", "inbox_pitch", "outbox_pitch", "sums_pitch"),
    # The taps. `shrink` is the power of two that keeps enormous ones from overflowing.
    *("has_taps", "count", "span", "one_delay", "tame", "mild", "ramp_origin"),
    # The stream. `position` counts all samples, and `sample` is their size, or 0 after a reset.
    *("position", "sample", "seed", "ring_head", "ring_used", "tile_start"),
    # The kernel for blocks of `chosen_for` samples, and those that the packed taps belong to.
    *("chosen_for", "kernel", "halo", "granule", "piece", "planar", "streams", "in_place"),
    *("exact", "ready_direct", "ready_fft"),
    # The transform in use, and what fft/sizing.py keeps to choose it.
    *("fft_bits", "fft_parts", "fft_overlap", "fft_points", "fft_tables", "fft_cost", "fft_regret"),
    *("fft_lag", "fft_pinned", "taps_born", "taps_life"),
    *FLOATS,
    *REGIONS,
)
SLOTS = {name: slot for slot, name in enumerate(FIELDS)}
HEADER_BYTES = 512
assert 8 * len(FIELDS) <= HEADER_BYTES


class State:
    """The header inside an emitted function: `s.count` reads a field, `s.count = v` writes it.

    A region reads as its address, and is written as its offset.
    """

    def __init__(self, function: Function, address: Expr) -> None:
        self.__dict__.update(address=address, _fields=function.array(address))

    def __getattr__(self, name: str) -> Any:
        value = self._fields[SLOTS[name]]
        if name in FLOATS:
            return tirx.reinterpret("float32", value.astype("int32"))
        return self.address + value if name in REGIONS else value

    def __setattr__(self, name: str, value: Any) -> None:
        self._fields[SLOTS[name]] = tirx.reinterpret("int32", value) if name in FLOATS else value


def stateful(name: str, *params: str) -> tuple[Any, ...]:
    """Start `name(state, *params)`; returns the function, its state and its other parameters."""
    function = Function(name, "state", *params)
    return function, State(function, function.params[0]), *function.params[1:]
