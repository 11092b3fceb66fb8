"""A recording that has its own name from the start, and is readable after every write."""

import contextlib
import itertools
import os
import stat
import tarfile
import time
from collections.abc import Sequence
from pathlib import Path

from numpy.typing import NDArray

from tvmkern.files.recordings import formats, sigmf_metadata
from tvmkern.files.recordings.recording import Header
from tvmkern.spec.samples import PAGE

_BLOCK = tarfile.BLOCKSIZE
_ENDING = 3 * _BLOCK  # the most that a tar file has after its last member's bytes


def split_name(path: Path) -> tuple[str, str]:
    """The stem, and the extension, of which `.sigmf.gz` is one."""
    at = path.name.lower().rfind(".sigmf") if formats.container(path) != "raw" else len(path.stem)
    return path.name[:at], path.name[at:]


def set_aside(files: Sequence[Path], undo: contextlib.ExitStack) -> Path | None:
    """Rename an earlier recording's files, with the first free number. Returns the first.

    `undo` gives them their names back, and removes the files that are new.
    """
    files, moved = [Path(os.path.realpath(each)) for each in files], []
    for number in itertools.count(1):
        names = [each.with_name(f".{number}".join(split_name(each))) for each in files]
        if not any(map(os.path.lexists, names)):
            break
    for old, new in zip(files, names, strict=True):
        if old.is_file():
            moved.append(old.rename(new))
            undo.callback(new.replace, old)
        elif not old.exists():
            undo.callback(old.unlink, missing_ok=True)
    return moved[0] if moved else None


def _member(name: str, size: int) -> bytes:
    member = tarfile.TarInfo(name)
    member.size, member.mtime = size, int(time.time())
    return member.tobuf(tarfile.GNU_FORMAT)  # whose length does not depend on the size


class RecordingFile:
    """Raw samples, a SigMF pair, or a SigMF archive that is not compressed.

    `files` are a pair's metadata and dataset, or the one file. `size` counts the samples' bytes.
    """

    def __init__(self, files: tuple[Path, ...], header: Header, undo: contextlib.ExitStack) -> None:
        self.frame = 2 * header.antennas * header.sample_type.component.itemsize
        self.size, self._start, self._name = 0, 0, None
        kind = formats.container(files[0])
        if kind == "sigmf":
            files[0].write_bytes(sigmf_metadata.dump(header, None))
        self._file = undo.enter_context(files[-1].open("wb", buffering=0))
        self._is_plain = stat.S_ISREG(os.fstat(self._file.fileno()).st_mode)
        if kind == "archive":
            stem, meta = split_name(files[0])[0] or "recording", sigmf_metadata.dump(header, None)
            self._name = f"{stem}/{stem}.sigmf-data"
            first = (
                _member(f"{stem}/{stem}.sigmf-meta", len(meta)) + meta + bytes(-len(meta) % _BLOCK)
            )
            self._write(first + _member(self._name, 0))
            self._start = self._file.tell()
            self._end_archive()

    def append(self, frames: NDArray) -> None:
        """Add whole frames, as bytes. After an `OSError`, the file holds the frames that fitted."""
        try:
            if self._is_plain and not self._name and PAGE % self.frame:
                # A kill ends a write at a page's end, which would be inside a frame.
                self._file.truncate(self.size + frames.nbytes)
            self._write(frames.data)
            self.size += frames.nbytes
            self._end_archive()
        except OSError:
            if self._is_plain:
                with contextlib.suppress(OSError):
                    self._keep_what_fitted(frames.nbytes)
            raise

    def close(self) -> None:
        """There is nothing left to write."""
        self._file.close()

    def _keep_what_fitted(self, tried: int) -> None:
        fitted = max(self._file.tell() - self._start - _ENDING * bool(self._name), 0)
        fitted = min(fitted, self.size + tried)
        self.size = fitted - fitted % self.frame
        self._file.seek(self._start + self.size)
        self._end_archive()
        self._file.truncate(self._start + self.size + len(self._ending()))

    def _ending(self) -> bytes:
        return bytes(-self.size % _BLOCK + 2 * _BLOCK) if self._name else b""

    def _end_archive(self) -> None:
        """The dataset is the last member, so its header can follow its growth."""
        if self._name:
            self._write(self._ending())
            header = _member(self._name, self.size)
            os.pwrite(self._file.fileno(), header, self._start - len(header))
            self._file.seek(self._start + self.size)

    def _write(self, data: bytes | memoryview) -> None:
        left = memoryview(data)
        while left:
            left = left[self._file.write(left) :]
