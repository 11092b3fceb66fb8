"""A channel's workspace: a header of 64-bit fields, then the regions that it locates.

The header holds offsets and never addresses, and these fields have the same slots in every
program. One program can thus take a stream over from the workspace of another.
"""

import enum

FOREVER = 2**62  # past any position


class Status(enum.IntEnum):
    """What the last call left in the `status` field. After a failure nothing else has changed."""

    OK = 0
    NO_TAPS = 1
    BAD_COUNT = 2
    BAD_DELAY = 3
    BAD_TAP = 4
    SAMPLE_CHANGED = 5
    UNSCALABLE = 6
    FIXED_FLOATS = 7
    STILL = 8
    MODEL = 9
    FIXED_MOTION = 10
    CROWDED = 11
    BAD_OFFSET = 12
    TOO_FAR = 13


class Method(enum.IntEnum):
    """Which kernels may be chosen."""

    AUTO = 0
    DIRECT = 1
    FFT = 2


class Motion(enum.IntEnum):
    """What a workspace has room for."""

    STILL = 0
    SLOPES = 1  # of a source's taps
    MOVES = 2


class Arithmetic(enum.IntEnum):
    """What the user asks of the sums; see docs/arithmetic.md."""

    AUTO = 0
    FLOAT = 1
    FIXED = 2


REGIONS = (
    "taps",  # float32 [rx][tx][count][2]: the taps that are nonzero on some link
    "delays",  # int32 [count]
    "scratch",
    "inbox",  # per antenna: halo_room samples, then a piece of input
    "outbox",  # per antenna: a piece of output
    "sums",  # per antenna: a piece of unrounded I, and one of Q
    "generators",  # per antenna: where its noise has got to; see schedules/conv/noise.py
    "ring",  # per antenna and plane: the history; see driver/history.py
    # For moves: the taps that one ends on, and room to work out the next. See driver/motion.py.
    *("target", "target_delays", "staged", "staged_delays", "places"),
)
# `largest_tap` is a real or imaginary part; `tap_scale` keeps enormous taps from overflowing.
FLOATS = ("noise_rms", "ramp_base", "ramp_step", "largest_tap", "tap_scale")
DOUBLES = ("base", "step")
FIELDS = (
    "status",
    "bytes",
    # Fixed at creation. Callers pass up to `tap_limit` taps; a move may hold up to `max_taps`.
    *("antennas", "tx", "tap_limit", "max_taps", "max_delay", "method", "can_move"),
    "rx",  # the convolution's outputs: twice `antennas` while taps move
    "source",  # the offset of the memory of the source that makes the taps, or 0
    # The host sets `has_vnni`. Under fixed arithmetic, taps are multiples of `2**-fixed_shift`.
    *("has_vnni", "arithmetic", "fixed_shift"),
    *("history", "planes", "ring_size", "ring_margin", "ring_pitch"),
    *("halo_room", "inbox_pitch", "outbox_pitch", "sums_pitch"),
    # The taps, whose delays run from `nearest` to `span - 1`. They are new until the next choice.
    *("has_taps", "new_taps", "count", "nearest", "span", "sums_fit_int32"),
    # The segment, as sources.py has it; in float32, it counts from `ramp_start`.
    *("segment_start", "segment_end", "longest", "hold", "carrier", "ramp_start", "target_count"),
    # The output turns by `phase + offset * position`, where 2**64 is a whole turn.
    *("phase", "offset"),
    # The stream. `position` counts all samples, and `sample` is their size, or 0 after a reset.
    *("position", "sample", "seed", "ring_head", "ring_used", "tile_start", "adding"),
    *("inbox_end", "inbox_held"),  # the inbox has the last `inbox_held` samples, up to `inbox_end`
    # The kernel for blocks of `chosen_for` samples, and what `Kernel` says of it.
    *("chosen_for", "kernel", "cost", "halo", "granule", "piece", "lag"),
    *("planar", "reads_ring", "in_place", "blockwise", "stepped"),
    # What the last split block cost. A host whose threads start together sets `even_parts`.
    *("weighed_for", "weighed_taps", "weight", "even_parts"),
    "clipped",  # int16 outputs at a limit, in a program that counts them; the host may clear it
    *FLOATS,
    *DOUBLES,
    *REGIONS,
)
SLOTS = {name: slot for slot, name in enumerate(FIELDS)}
