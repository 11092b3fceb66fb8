"""Scenarios are read whole, or refused by key before any socket opens."""

import socket
from pathlib import Path

import pytest
import zmq

from tvmkern.bridge import Bridge, Scenario

EXAMPLES = sorted((Path(__file__).parents[2] / "examples/bridge").glob("*.toml"))
GOOD = """sample_rate_hz = 1.92e6
control = "tcp://127.0.0.1:5555"

[radios.gnb]
from = ["tcp://127.0.0.1:2000"]
to = ["tcp://127.0.0.1:2001"]
noise_rms = 0.01

[radios.ue]
to = ["tcp://127.0.0.1:2100"]
optional = true

[[links]]
from = "gnb"
to = "ue"
model = "EPA"
doppler_hz = 5

[[changes]]
at_s = 2
link = ["gnb", "ue"]
gain_db = -3
"""
MODEL = 'model = "EPA"\ndoppler_hz = 5'


@pytest.fixture
def written(tmp_path, monkeypatch):
    """Writes a scenario. Nothing here may open a socket."""
    monkeypatch.setattr(zmq, "Context", None)
    (tmp_path / "echo.csv").write_text("1\n0.5\n")

    def write(text, encoding="utf-8"):
        (tmp_path / "cell.toml").write_bytes(text.encode(encoding))
        return tmp_path / "cell.toml"

    return write


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("sample_rate_hz = 1.92e6", "", "sample_rate_hz is missing"),
        ("1.92e6", "1.92", "sample_rate_hz: .*was Hz meant"),
        ("1.92e6", "1,92e6", "not TOML.*line 1.*sample_rate_hz"),
        ("1.92e6", '1.92e6\nsample_type = "sc16"', "sample_type"),
        ("control", "contrl", "'contrl' is unknown; was control meant"),
        ("tcp://127.0.0.1:5555", "5555", "control is '5555'"),
        ("127.0.0.1:2000", "*:2000", "radios.gnb: from .*connected to"),
        (":2001", ":70000", "radios.gnb: to "),
        ("127.0.0.1:2100", "localhost:2001", "radios.ue.to .* as radios.gnb.to does"),
        ("noise_rms = 0.01", "noise_rms = -1", "radios.gnb: noise_rms"),
        ("noise_rms = 0.01", "noise_rms = 1\nsnr_db = 3", "noise_rms does not go with snr_db"),
        ("0.01", '"0.01"', "noise_rms is '0.01', which is text; pass a number"),
        ("doppler_hz = 5", "seed = 18446744073709551616", r"links\[1\]: seed"),
        ("doppler_hz = 5", "max_delay = 9\ndelay_s = 1e-3", "delay_s is 1,920.0 .* max_delay"),
        ("doppler_hz = 5", "delay = 1e-3", "was delay_s meant"),
        ("doppler_hz = 5", "delay_s = -1e-3", r"links\[1\]: delay_s"),
        ("noise_rms = 0.01", "signal_db = 3", "signal_db goes with snr_db"),
        ("noise_rms = 0.01", "snr_db = 3\nbandwidth_hz = 9e6", "bandwidth_hz"),
        ("1.92e6", "1.92e6\nthreads = 0", "threads"),
        ("optional = true", 'record = "ue.npy"', "length first"),
        ("gain_db = -3", 'model = "EPB"', r"changes\[1\]: .*EPB"),
        ("optional = true", 'record = "-"', "radios.ue: record"),
        ("optional = true", 'optional = "no"', "radios.ue: optional"),
        ("optional = true", 'record = "ue.txt"', "radios.ue.record"),
        ('to = ["tcp://127.0.0.1:2100"]', "", "radios.ue: .*from, in to"),
        ("[[links]]", "[links]", r"\[\[links\]\]"),
        ('to = "ue"', 'to = "ue9"', r"links\[1\]: to is 'ue9'"),
        ('from = "gnb"', 'from = "ue"', "radios.ue has no from"),
        ('"EPA"', '"EPB"', r"links\[1\]: model: .*EPB"),
        (MODEL, "", "needs a model or taps"),
        (MODEL, 'taps = "absent.csv"', r"links\[1\]: taps: .*absent.csv"),
        ('model = "EPA"', 'taps = "echo.csv"', "doppler_hz does not go with taps"),
        ("doppler_hz = 5", "doppler_hz = -5", r"links\[1\]: doppler_hz"),
        ("doppler_hz = 5", "doppler = 5", "was doppler_hz meant"),
        ("doppler_hz = 5", 'correlation = "some"', r"links\[1\]: .*correlation"),
        ("doppler_hz = 5", "gain_db = nan", r"links\[1\]: gain_db"),
        ("doppler_hz = 5", 'seed = "one"', r"links\[1\]: seed"),
        ("doppler_hz = 5", 'shape = "2x2"', r"links\[1\]: shape .*1x1"),
        (MODEL, 'model = "none"\narithmetic = "fixed"', "arithmetic .*ci16"),
        (MODEL, f'{MODEL}\n[[links]]\nfrom = "gnb"\nto = "ue"\n{MODEL}', r"links\[2\]: .*earlier"),
        ("at_s = 2", "", r"changes\[1\]: .*at_s"),
        ("gain_db = -3", "taps = [[[[1, 0]]]]", r"changes\[1\]: taps .*model"),
    ],
)
def test_a_bad_scenario_is_refused_by_its_key(written, old, new, words):
    assert GOOD.count(old) == 1
    with pytest.raises((ValueError, TypeError), match=words):
        Bridge(written(GOOD.replace(old, new)))


def test_a_file_saved_on_windows_reads_the_same_and_names_files_from_its_folder(written):
    text = GOOD.replace(MODEL, 'taps = "echo.csv"').replace("\n", "\r\n")
    scenario = Scenario.read(written(text, "utf-8-sig"))
    assert scenario.links[0].design.taps.taps.tolist() == [[[1, 0.5]]]
    assert scenario.changes[0].at == 3_840_000
    with pytest.raises(ValueError, match="save it as UTF-8"):
        Scenario.read(written(text, "utf-16"))


def test_a_recording_may_not_replace_an_input_or_another_recording(written, tmp_path):
    text = GOOD.replace("optional = true", 'record = "ue.cf32"')
    with pytest.raises(ValueError, match=r"radios\.ue\.record: another radio"):
        Scenario.read(written(text.replace("noise_rms = 0.01", 'record = "ue.cf32"')))
    (tmp_path / "ue.cf32").hardlink_to(tmp_path / "echo.csv")
    with pytest.raises(ValueError, match="is the input"):
        Scenario.read(written(text.replace(MODEL, 'taps = "echo.csv"')))


def test_too_many_radios_are_refused_before_any_link_is_read():
    radios = {f"r{n}": {"from": f"ipc://tx{n}", "to": f"ipc://rx{n}"} for n in range(129)}
    with pytest.raises(ValueError, match="258 addresses; the most is 256"):
        Scenario.from_mapping({"sample_rate_hz": 1e6, "radios": radios, "links": [None]})


@pytest.mark.parametrize("host", ["*", "0.0.0.0", "192.0.2.1"])
def test_an_address_that_others_could_reach_gets_a_warning(written, host):
    text = GOOD.replace(MODEL, 'model = "none"').replace("127.0.0.1:5555", f"{host}:5555")
    with pytest.warns(UserWarning, match="no authentication") as caught:
        Bridge(written(text))
    assert len(caught) == 1


def test_an_ipc_path_that_is_taken_is_left_alone(tmp_path, monkeypatch, ports):
    monkeypatch.chdir(tmp_path)
    Path("notes").write_text("mine")
    with socket.socket(socket.AF_UNIX) as other:
        other.bind("taken")
        other.listen()
        for name, words in (("notes", "file exists"), ("taken", "in use")):
            with pytest.raises(OSError, match=words):
                Bridge(Scenario.one_link(ports(), f"ipc://{name}", 1e6, model="none")).start()
    assert Path("notes").read_text() == "mine"


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_the_examples_bind_loopback_only(path):
    scenario = Scenario.read(path)
    bound = [each for radio in scenario.radios.values() for each in radio.receives_on]
    assert all(each.startswith("tcp://127.0.0.1:") for each in [*bound, scenario.control])


def test_a_link_of_paths_that_end_must_say_what_follows(tmp_path):
    (taps := tmp_path / "p.csv").write_text("time_s,delay,re,im\n0,0,1,0\n1,0,2,0\n")
    addresses = "tcp://127.0.0.1:2000", "tcp://127.0.0.1:2001"
    with pytest.raises(ValueError, match="end after 2 s; set after to hold or repeat"):
        Scenario.one_link(*addresses, 1e6, taps=taps)
    (link,) = Scenario.one_link(*addresses, 1e6, taps=taps, after="repeat").links
    assert link.design.build().taps(2.5).item() == pytest.approx(1.5)
