"""Tuning, its logs, and how channels use them."""

import json
import shutil
import socket
import subprocess
import sys
import time
import warnings

import numpy as np
import psutil
import pytest

import tvmkern
from tvmkern.cli.main import main
from tvmkern.conv import trial
from tvmkern.core import isa, logs, timing
from tvmkern.core.task import WrongResultError

CELL = {"shapes": [(2, 2)], "lengths": [2], "isa": "auto", "block": 2048}
KEY = "conv_ci16_cf32_rx2_tx2_l2.json"
TAPS = np.ones((2, 2, 2))


def log_in(root):
    (path,) = root.glob(f"conv/*/*/{KEY}")
    return path


def plan():
    return tvmkern.Channel(TAPS, method="direct").plan


@pytest.fixture(scope="module")
def tuned_once(tmp_path_factory):
    root = tmp_path_factory.mktemp("logs")
    tvmkern.tune(**CELL, trials=3, logs=root)
    return root


@pytest.fixture
def root(tuned_once, tmp_path, monkeypatch):
    shutil.copytree(tuned_once, tmp_path / "logs")
    monkeypatch.setenv("TVMKERN_LOGS", str(tmp_path / "logs"))
    return tmp_path / "logs"


def test_a_channel_reports_the_log_that_tuning_wrote(root):
    assert plan().tuned and plan().source == f"user log {log_in(root)}"
    manifest = json.loads((log_in(root).parent / "manifest.json").read_text())
    assert (manifest["format"], manifest["cpu"], manifest["seed"]) == (1, isa.cpu_family(), 0)
    assert "--trials 3" in manifest["command"] and "apache-tvm" in manifest["versions"]
    winner = json.loads(log_in(root).read_text())["winner"]
    assert winner["seconds"] <= winner["default_seconds"]
    assert f"by {winner['decisions']['vectors']} vectors" in plan().tiling


def test_another_cpus_logs_are_left_alone(root):
    folder = log_in(root).parent
    folder.rename(folder.with_name("another"))
    assert not plan().source.startswith("user log")
    assert logs.find("conv", isa.resolve(), KEY[:-5], lambda _: True, root).source.startswith(
        "user"
    )


def edit(change):
    def rewrite(path):
        content = json.loads(path.read_text())
        change(content)
        path.write_text(json.dumps(content))

    return rewrite


def decide(**decisions):
    return edit(lambda content: content["winner"]["decisions"].update(decisions))


@pytest.mark.parametrize(
    ("name", "spoil", "word"),
    [
        (KEY, lambda path: path.write_bytes(path.read_bytes()[:200]), "damaged"),
        (KEY, lambda path: path.write_bytes(b"\xff\x00"), "damaged"),
        (KEY, lambda path: path.write_text("[]"), "damaged"),
        (KEY, edit(lambda content: content.update(winner=3)), "damaged"),
        (KEY, decide(vectors="2"), "damaged"),
        (KEY, decide(vectors=999), "stale"),
        (KEY, decide(unroll=0), "stale"),
        (KEY, decide(unheard_of=1), "stale"),
        (KEY, edit(lambda content: content.update(format=2)), "newer"),
        ("manifest.json", edit(lambda content: content.update(format=2)), "newer"),
        ("manifest.json", lambda path: path.unlink(), "damaged"),
    ],
)
def test_an_unusable_log_gives_one_warning_and_the_default(root, name, spoil, word):
    path = log_in(root).with_name(name)
    spoil(path)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        plans = plan(), plan()
    (message,) = (str(each.message) for each in caught)
    assert str(path) in message and word in message
    assert all(not each.tuned and each.source == "default rule" for each in plans)


def test_a_log_outlives_its_trace(root):
    edit(lambda content: content["winner"].update(record="from another TVM"))(log_in(root))
    assert plan().tuned


def test_tuning_never_overwrites_a_newer_log(root):
    edit(lambda content: content.update(format=2))(log_in(root))
    before = log_in(root).read_bytes()
    with pytest.raises(ValueError, match="newer"):
        tvmkern.tune(**CELL, trials=4)
    assert log_in(root).read_bytes() == before


def test_an_interrupted_search_keeps_its_trials_and_goes_on(root, monkeypatch, capsys):
    def trials():
        return json.loads(log_in(root).read_text())["trials"]

    def interrupted(*args, best_times=timing.best_times):
        if len(trials()) == 5:
            raise KeyboardInterrupt
        return best_times(*args)

    command = [
        "tune",
        "--shape",
        "2x2",
        "--length",
        "2",
        "--isa",
        "auto",
        "--block",
        "2048",
        "--trials",
        "14",
    ]
    with monkeypatch.context() as patch:
        patch.setattr(timing, "best_times", interrupted)
        assert main(command) == 130
    kept = trials()
    assert len(kept) == 5 and plan().tuned
    assert main(command) == 0  # past the cost model's warm-up
    assert trials()[:5] == kept and len({str(each["decisions"]) for each in trials()}) == 14
    assert "default us" in capsys.readouterr().out


def test_a_wrong_candidate_cannot_win(tmp_path, monkeypatch):
    def build(task, decisions, real=trial.DirectTask.build):
        if decisions != task.default():
            monkeypatch.setattr(trial.reference, "error", lambda *_: 2.0)
            with pytest.raises(WrongResultError):
                real(task, decisions)
        return real(task, decisions)

    monkeypatch.setattr(trial.DirectTask, "build", build)
    with pytest.warns(UserWarning, match="ruled out"):
        (outcome,) = tvmkern.tune(**CELL, trials=2, logs=tmp_path)
    first, second = json.loads(outcome.log.read_text())["trials"]
    assert outcome.decisions == first["decisions"] and second["time"] is None


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


def test_tuning_measures_through_an_rpc_server(tmp_path):
    port = free_port()
    options = f"--host 127.0.0.1 --port {port} --port-end {port + 1}".split()
    server = psutil.Popen(
        [sys.executable, "-m", "tvm.exec.rpc_server", *options], stderr=subprocess.DEVNULL
    )
    try:
        for _ in range(600):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.1)
        (outcome,) = tvmkern.tune(**CELL, trials=2, logs=tmp_path, rpc=f"127.0.0.1:{port}")
    finally:
        for process in [*server.children(recursive=True), server]:
            process.kill()
        server.wait()
    assert outcome.log.parent.name == isa.cpu_family() and 0 < outcome.tuned_s <= outcome.default_s


def test_a_missing_rpc_server_is_one_line(capsys):
    assert main(["tune", "--rpc", f"127.0.0.1:{free_port()}"]) == 1
    assert "no TVM RPC server answers" in capsys.readouterr().err
