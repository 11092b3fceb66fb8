"""Samples as they travel: bare complex64, or pairs of int16."""

import ctypes
import functools
from typing import Any

import numpy as np

from tvmkern.bridge.faults import Faults
from tvmkern.bridge.kernels import Kernels, Slots
from tvmkern.bridge.meters import Power
from tvmkern.spec import samples

DTYPES = {"cf32": np.dtype(np.complex64), "ci16": np.dtype(np.int32)}  # of a whole sample
MAX_SAMPLES = 2**22  # in a sender's message; srsRAN 4G's longest has 3,072,000
# Up to here a message is read, so that its size can be reported. Past it, ZeroMQ hangs up.
MAX_BYTES = 2**28
_FEW = 1024  # samples in ZeroMQ's receive buffer, all of which a shorter message would keep alive
# GNU Radio's header of tags: this magic and version, then an offset and a count in 64 bits each.
_TAGGED, _TAG_COUNT = b"\xf0\x5f\x01", slice(11, 19)
_TAGGED_FIRST = _TAGGED[:1]
_first_byte, _address = ctypes.c_char.from_buffer, ctypes.addressof


def _has_tags(message: memoryview) -> bool:
    if message[:3] != _TAGGED:
        return False
    count = int.from_bytes(message[_TAG_COUNT], "little")
    # With no tags the header is 19 bytes. Samples followed by zeros could look like that.
    return count < message.nbytes if count else message.nbytes % 4 == 3


class Decoder:
    """Reads one radio's messages, and adds them to its `level`."""

    def __init__(self, sample_type: str, kernels: Kernels, level: Power, faults: Faults) -> None:
        self._type, self._faults, found = sample_type, faults, Slots(1, np.int64)
        self._size, self._found = DTYPES[sample_type].itemsize, found.values
        kernel = kernels.take if sample_type == "cf32" else kernels.widen
        self._take = functools.partial(kernel, level.address, found.address)

    def decode(self, message: Any, address: str) -> tuple[int, int, object] | None:
        """Writable bytes as `Tape.append` takes them, or None if they hold no samples."""
        n = (size := len(message)) // self._size
        if size != n * self._size or not 0 < n <= MAX_SAMPLES:
            self._refuse(memoryview(message), address)
            return None
        owner: Any = _first_byte(bytearray(message) if n < _FEW else message)
        if owner.value == _TAGGED_FIRST and _has_tags(memoryview(message)):
            self._refuse(memoryview(message), address)
            return None
        if self._size == 8:
            self._take(n, x := _address(owner))
        else:
            self._take(n, _address(owner), x := samples.address(wide := np.empty(n, np.complex64)))
            owner = wide
        if found := self._found[0]:
            if found < 0:  # a handset sends mostly zeros, for which its links need not run
                return n, 0, None
            text = f"sent {found:,} NaN or infinite samples on {address}; took them as zeros"
            self._faults.report("not_finite", text)
        return n, x, owner

    def _refuse(self, message: memoryview, address: str) -> None:
        n, spare = divmod(message.nbytes, self._size)
        if _has_tags(message):
            self._faults.report(
                "tags",
                f"sent a header of GNU Radio's tags on {address}; dropped the message "
                "(turn Pass Tags off)",
            )
        elif spare:
            self._faults.report(
                "not_whole",
                f"sent {message.nbytes:,} bytes on {address}, which is not whole {self._type} "
                f"samples of {self._size} bytes; dropped the message (check the sample type)",
            )
        elif n:
            self._faults.report(
                "too_long",
                f"sent a message of {n:,} samples on {address}, past the size limit of "
                f"{MAX_SAMPLES:,}; dropped it",
            )
