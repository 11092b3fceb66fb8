"""Keeps what a receiver is sent, on a thread of its own, so that no disk holds the cell up."""

import contextlib
import queue
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tvmkern.bridge.faults import log
from tvmkern.bridge.kernels import Block
from tvmkern.bridge.recording_file import RecordingFile, set_aside, split_name
from tvmkern.bridge.scenario import Radio, Scenario
from tvmkern.files.recordings import formats
from tvmkern.files.recordings.recording import Header
from tvmkern.files.recordings.types import SampleType, interleave
from tvmkern.files.transfer import naming_errors, recorder

MOST_WAITING_BYTES = 2**28
_BLOCK_BYTES = 256  # what Python takes for a block, beside its samples


class RecordingError(OSError):
    """A recording ended early. What it had written until then is readable."""


class Recorder:
    """A disk that fills, or falls too far behind, ends the recording but not the cell."""

    def __init__(self, radio: Radio, scenario: Scenario) -> None:
        assert radio.record is not None
        self._name, self._path = radio.name, radio.record
        self._sent = SampleType.named(radio.sample_type)
        links = [link for link in scenario.links if link.receiver == radio.name]
        facts = {
            "receiver": radio.name,
            "links": [
                {"from": link.sender, **link.design.facts()}
                | ({"delay_s": link.delay / link.sample_rate_hz} if link.delay else {})
                for link in links
            ],
            "noise_seed": radio.seed,
            **radio.noise,
        }
        # A compressed archive is of no use until it ends, so it is a plain one until then.
        stem, extension = split_name(self._path)
        self._compressed = self._path if extension.lower().startswith(".sigmf.") else None
        if self._compressed:
            self._path = self._path.with_name(f"{stem}.sigmf")
        target = formats.destination(self._path, self._sent, None)
        kind, antennas = target.sample_type, len(radio.receives_on)
        self._header = Header(kind, antennas, None, scenario.sample_rate_hz, facts=facts)
        with naming_errors(self._path), contextlib.ExitStack() as undo:
            groups = [(self._compressed,)] if self._compressed else []
            kept = [set_aside(files, undo) for files in (*groups, target.files)]
            self._file = RecordingFile(target.files, self._header, undo)
            undo.pop_all()
        for earlier in filter(None, kept):
            log.info("kept the earlier recording of %s as %s", radio.name, earlier)
        self._error: str | None = None
        self._blocks = queue.SimpleQueue[NDArray | None]()
        self._queued = self._written = 0  # bytes; each thread counts one of them
        self._thread = threading.Thread(target=self._write, name="bridge recording", daemon=True)
        self._thread.start()

    def status(self) -> dict[str, Any]:
        """As JSON holds it."""
        count = self._file.size // self._file.frame
        return {"file": str(self._path), "samples": count, "error": self._error}

    def add(self, block: Block) -> None:
        """Record a block as it was sent. Never waits."""
        if self._error:
            return
        if self._queued - self._written > MOST_WAITING_BYTES:
            self._fail(f"the disk fell {MOST_WAITING_BYTES >> 20} MiB behind")
            return
        self._blocks.put(kept := np.array(block))
        self._queued += kept.nbytes + _BLOCK_BYTES

    def close(self) -> None:
        """Write what waits. Raises `RecordingError` if the recording ended early."""
        self._blocks.put(None)
        self._thread.join()
        self._file.close()
        if self._compressed and not self._error:
            self._compress()
        kept = f"{self.status()['samples']:,} samples of {self._name}"
        if self._error:
            raise RecordingError(f"{self._path} holds only the first {kept}: {self._error}")
        log.info("recorded %s to %s", kept, self._path)

    def _fail(self, cause: str) -> None:
        self._error = cause
        log.warning("stopped recording to %s: %s", self._path, cause)

    def _write(self) -> None:
        kind, sent = self._header.sample_type, self._sent
        while (block := self._blocks.get()) is not None:
            frames = block[..., None].view(sent.component)
            if kind != sent:
                frames = kind.encode(sent.decode(frames), kind.full_scale / sent.full_scale)[0]
            try:
                self._file.append(interleave(frames))
            except OSError as error:
                self._fail((error.strerror or str(error)).lower())
                return
            self._written += block.nbytes + _BLOCK_BYTES

    def _compress(self) -> None:
        assert self._compressed
        header, scale = self._header, np.float32(1 / self._sent.full_scale)
        given = header.antennas, header.sample_rate_hz, self._sent.name, header.facts
        try:
            with recorder(self._compressed, *given) as write:
                for block in formats.open_recording(self._path).blocks():
                    write(block * scale)
        except OSError as error:
            raise RecordingError(f"{self._path} stays uncompressed: {error.strerror}") from None
        self._path.unlink()
        self._path = self._compressed
