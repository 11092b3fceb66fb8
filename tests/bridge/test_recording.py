"""Recordings survive a full disk, a slow one, a kill and the next run."""

import errno
import resource
import signal as signals
import threading
from pathlib import Path

import numpy as np
import pytest

from tests.bridge.radios import RATE, Receiver, Sender, signal, until
from tests.bridge.test_command import one_link, running
from tvmkern import radio
from tvmkern.bridge import recording
from tvmkern.bridge.recording_file import RecordingFile

NAMES = ["rx.cf32", "rx.sigmf-meta", "rx.sigmf"]


def read(path, antennas=1):
    return np.hstack(list(radio.open_recording(path, antennas=antennas).blocks()))


def state(bridge):
    return bridge.status()["radios"]["rx"]["recording"]


@pytest.mark.parametrize("name", [*NAMES, "rx.sigmf.gz"])
def test_each_run_keeps_the_earlier_ones_recordings(link, tmp_path, name):
    for seed in range(3):
        run = link(2, 2, record=tmp_path / name)
        run.tx.send(signal(2, 1000, seed)), run.rx.receive(1000), run.bridge.close()
    for seed, stem in enumerate(["rx.1", "rx.2", "rx"]):
        assert np.array_equal(read(tmp_path / name.replace("rx", stem), 2), signal(2, 1000, seed))
    assert len(list(tmp_path.iterdir())) == (6 if "meta" in name else 3)


@pytest.mark.parametrize("name", NAMES)
def test_a_recording_is_readable_under_its_name_while_it_grows(link, tmp_path, name):
    run, x = link(record=tmp_path / name), signal(1, 3003)
    for end in (1001, 2002, 3003):
        run.tx.send(x[:, end - 1001 : end]), run.rx.receive(1001)
        until(lambda end=end: state(run.bridge)["samples"] == end)
        assert np.array_equal(read(tmp_path / name), x[:, :end])


@pytest.mark.parametrize("name", ["rx.sigmf-meta", "rx.sigmf", "rx.sigmf.gz"])
@pytest.mark.parametrize("earlier", [False, True])
def test_a_disk_too_full_to_start_is_left_as_it_was(link, tmp_path, monkeypatch, name, earlier):
    def fill(file, *_):
        if isinstance(file, Path):
            file.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    before = {name: b"earlier"} if earlier else {}
    for each, content in before.items():
        (tmp_path / each).write_bytes(content)
    monkeypatch.setattr(Path, "write_bytes", fill)
    monkeypatch.setattr(RecordingFile, "_write", fill)
    with pytest.raises(ValueError, match=r"rx.record: .*No space left"):
        link(record=tmp_path / name)
    assert {each.name: each.read_bytes() for each in tmp_path.iterdir()} == before


def test_int16_is_recorded_in_the_type_that_the_name_gives(link, tmp_path):
    run = link(sample_type="ci16", record=tmp_path / "rx.cf32")
    run.tx.send(np.full((1, 10, 2), 16384, np.int16)), run.rx.receive(10), run.bridge.close()
    assert np.array_equal(read(tmp_path / "rx.cf32"), np.full((1, 10), 0.5 + 0.5j))


def test_a_slow_disk_ends_the_recording_and_never_holds_the_cell(link, tmp_path, monkeypatch):
    ready, append = threading.Event(), RecordingFile.append
    monkeypatch.setattr(RecordingFile, "append", lambda *given: ready.wait() and append(*given))
    monkeypatch.setattr(recording, "MOST_WAITING_BYTES", 20_000)
    run, x = link(record=tmp_path / "rx.cf32"), signal(1, 9000)
    try:
        for part in np.split(x, 9, axis=1):
            run.tx.send(part)
            assert np.array_equal(run.rx.receive(1000), part)
    finally:
        ready.set()
    with pytest.raises(OSError, match=r"only the first 3,000 samples of rx: the disk fell"):
        run.bridge.close()
    assert np.array_equal(read(tmp_path / "rx.cf32"), x[:, :3000])


@pytest.mark.parametrize(
    ("name", "end", "status"),
    [("rx.sigmf", signals.SIGINT, 74), ("rx.sigmf-meta", signals.SIGKILL, -signals.SIGKILL)],
)
def test_what_fitted_on_a_full_disk_stays(ports, keep, tmp_path, name, end, status):
    sends_on, receives_on, x = ports(), ports(), signal(1, 20_000)
    options = [*one_link(sends_on, receives_on), "--model", "none", "--record", tmp_path / name]
    bridge, tx, rx = keep(running(*options)), keep(Sender(sends_on)), keep(Receiver(receives_on))
    assert bridge.stdout.readline().startswith("ready")
    resource.prlimit(bridge.pid, resource.RLIMIT_FSIZE, (100_003, 100_003))
    for part in np.split(x, 5, axis=1):
        tx.send(part)
        assert np.array_equal(rx.receive(4000), part)
    assert "stopped recording" in bridge.stderr.readline()
    bridge.send_signal(end)
    assert bridge.wait() == status
    assert end == signals.SIGKILL or "holds only the first" in bridge.stderr.read()
    kept = read(tmp_path / name)
    assert kept.shape[1] > 11_500 and np.array_equal(kept, x[:, : kept.shape[1]])
    assert radio.open_recording(tmp_path / name).sample_rate_hz == RATE
