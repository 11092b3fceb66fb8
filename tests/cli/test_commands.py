"""demo, info and bench, and how failures are reported."""

import json
import os
import re
import signal
import subprocess
import sys
import time

import pytest

from tvmkern.cli import info
from tvmkern.cli.main import COMMANDS, main
from tvmkern.compiler import toolset
from tvmkern.spec import isa


def test_demo_reports_the_error_the_plan_and_the_speed(capsys):
    assert main(["demo"]) == 0
    text = capsys.readouterr().out
    assert 0.4 < float(re.search(r"error +([\d.]+) LSB", text)[1]) <= 1
    assert re.search(r"plan +direct on \w+: conv_ci16_\w+_rx4_", text)
    assert "rx4_tx4_l8" in text or isa.has_vnni(isa.available()[0])  # which takes the split form
    assert "times real time" in text and "of the FMA peak" in text


def test_info_names_the_cpu_and_the_logs(capsys):
    assert main(["info"]) == 0
    text = capsys.readouterr().out
    assert toolset.cpu_name() in text and "conv/avx2/" in text


def test_bench_json_holds_consistent_shares(capsys):
    assert (
        main(
            [
                "bench",
                "--shape",
                "2x2,3x1",
                "--length",
                "2",
                "--isa",
                "auto",
                "--block",
                "4096",
                "--json",
            ]
        )
        == 0
    )
    cells = json.loads(capsys.readouterr().out)["cells"]
    assert [(cell["rx"], cell["tx"], cell["length"]) for cell in cells] == [(2, 2, 2), (3, 1, 2)]
    for cell in cells:
        at_peak = 8 * cell["rx"] * cell["tx"] * 2 * 4096 / (cell["peak_gflops"] * 1e9)
        roof = max(at_peak, cell["copy_seconds"])
        assert cell["share_of_roof"] == pytest.approx(roof / cell["seconds"])
        assert cell["times_cgemm"] == pytest.approx(cell["cgemm_seconds"] / cell["seconds"])


def test_bench_prints_a_line_for_each_cell(capsys):
    assert (
        main(["bench", "--shape", "1x1", "--length", "1,2", "--isa", "generic", "--block", "1000"])
        == 0
    )
    assert len(re.findall(r"^generic +1x1 .*%", capsys.readouterr().out, re.M)) == 2


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("", "COMMAND"),
        ("nonsense", "invalid choice"),
        ("bench --shape 4by4", "RXxTX"),
        ("bench --shape 65x1", "1 to 64"),
        ("bench --length 0", "from 1 up"),
        ("bench --length 5000", "4,096"),
        ("bench --isa sse", "choose from"),
        ("bench --block 99999999999", "block"),
        ("tune --shape 0x2", "1 to 64"),
        ("tune --rpc nowhere", "HOST:PORT"),
        ("tune --shape 1x1 --length 1 --logs /dev/null/logs", "/dev/null"),
    ],
)
def test_a_failure_is_one_line_and_no_output(command, words, capsys):
    try:
        status = main(command.split())
    except SystemExit as stop:
        status = stop.code
    output = capsys.readouterr()
    assert status != 0 and not output.out
    assert len(output.err.splitlines()) == 1 and words in output.err


def test_no_help_imports_tvm():
    code = """if True:
        import sys
        from tvmkern.cli.main import COMMANDS, main
        for words in ([], *([name] for name in COMMANDS)):
            try:
                main([*words, "--help"])
            except SystemExit as stop:
                assert stop.code == 0 and "tvm" not in sys.modules, words
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.stderr, done.stdout.count("usage:")) == ("", 1 + len(COMMANDS))


def as_another_error():
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        raise SystemError("initialization failed") from None


def in_a_finalizer():
    type("Lock", (), {"__del__": lambda _: signal.raise_signal(signal.SIGTERM)})()
    time.sleep(600)


@pytest.mark.parametrize("interrupt", [as_another_error, in_a_finalizer])
def test_a_signal_during_an_import_still_stops_with_one_line(monkeypatch, capsys, interrupt):
    monkeypatch.setattr(info, "run", lambda _: interrupt())
    assert (main(["info"]), capsys.readouterr().err) == (130, "tvmkern: interrupted\n")


def test_a_hangup_stays_ignored_under_nohup(monkeypatch):
    monkeypatch.setattr(info, "run", lambda _: os.kill(os.getpid(), signal.SIGHUP))
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        assert main(["info"]) == 0
    finally:
        signal.signal(signal.SIGHUP, previous)
