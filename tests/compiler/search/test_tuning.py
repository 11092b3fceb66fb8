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
from tvmkern.compiler import toolset, trial, winners
from tvmkern.compiler.direct.task import DirectTask
from tvmkern.compiler.fft.kernel import Fft
from tvmkern.compiler.fft.task import beside_general
from tvmkern.compiler.search import cpuid
from tvmkern.compiler.search.machine import Machine
from tvmkern.compiler.search.task import WrongResultError
from tvmkern.host import timing
from tvmkern.schedules.conv.fft import tiling as fft_tiling
from tvmkern.schedules.conv.fft.product import blocks_for
from tvmkern.spec import isa, logs, workloads
from tvmkern.spec.limits import CI16
from tvmkern.spec.state import Method

CELL = {"shapes": [(2, 2)], "lengths": [2], "isa": "auto", "block": 2048, "arithmetic": "float"}
KEY = "conv_ci16_cf32_rx2_tx2_l2.json"
TAPS = np.ones((2, 2, 2))


def log_in(root):
    (path,) = root.glob(f"conv/*/*/{KEY}")
    return path


def plan():
    return tvmkern.Channel(TAPS, method="direct", arithmetic="float").plan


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
    (search,) = logs.read(log_in(root))
    assert (log_in(root).parent.name, plan().tuned_block) == (toolset.cpu_family(), 2048)
    assert "--trials 3 --seed 0" in search["command"] and "apache-tvm" in search["versions"]
    winner = search["winner"]
    assert winner["seconds"] <= winner["default_seconds"]
    assert f"by {winner['decisions']['vectors']} vectors" in plan().tiling


def test_another_cpus_logs_are_left_alone(root):
    folder = log_in(root).parent
    folder.rename(folder.with_name("another"))
    assert not plan().source.startswith("user log")
    assert winners.find("conv", isa.resolve(), KEY[:-5], lambda _: True, root)[0].source.startswith(
        "user"
    )


@pytest.mark.parametrize(
    ("cpu", "taken"),
    [("znver4", "znver5"), ("sapphirerapids", "icelake-server"), ("znver5", "znver5")],
)
def test_a_log_is_borrowed_from_the_cpu_whose_name_is_nearest(root, monkeypatch, cpu, taken):
    folder = log_in(root).parent.rename(root / "held")
    for name in ("icelake-server", "znver5"):
        shutil.copytree(folder, root / "conv" / isa.resolve().name / name)
    monkeypatch.setattr(toolset, "cpu_family", lambda: cpu)
    assert taken in winners.find("conv", isa.resolve(), KEY[:-5], lambda _: True, root)[0].source


def edit(change):
    def rewrite(path):
        content = json.loads(path.read_text())
        change(content)
        path.write_text(json.dumps(content))

    return rewrite


def decide(**decisions):
    return edit(lambda content: content["searches"][0]["winner"]["decisions"].update(decisions))


@pytest.mark.parametrize(
    ("name", "spoil", "word"),
    [
        (KEY, lambda path: path.write_bytes(path.read_bytes()[:200]), "damaged"),
        (KEY, lambda path: path.write_bytes(b"\xff\x00"), "damaged"),
        (KEY, lambda path: path.write_text("[]"), "damaged"),
        (KEY, edit(lambda content: content["searches"][0].update(winner=3)), "damaged"),
        (KEY, decide(vectors="2"), "damaged"),
        (KEY, decide(vectors=999), "stale"),
        (KEY, decide(unroll=0), "stale"),
        (KEY, decide(unheard_of=1), "stale"),
        (KEY, edit(lambda content: content.update(format=3)), "newer"),
        (KEY, edit(lambda content: content["searches"][0].update(block=0)), "damaged"),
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
    edit(lambda content: content["searches"][0]["winner"].update(record="from another TVM"))(
        log_in(root)
    )
    assert plan().tuned


def test_tuning_never_overwrites_a_newer_log(root):
    edit(lambda content: content.update(format=3))(log_in(root))
    before = log_in(root).read_bytes()
    with pytest.raises(ValueError, match="newer"):
        tvmkern.tune(**CELL, trials=4)
    assert log_in(root).read_bytes() == before


def test_an_interrupted_search_keeps_its_trials_and_goes_on(root, monkeypatch, capsys):
    def trials():
        return logs.read(log_in(root))[0]["trials"]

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
        "--arithmetic",
        "float",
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
    out, err = capsys.readouterr()
    assert "default us" in out and f"[1/1] {KEY[:-5]}" in err and "\r" not in err


def test_a_wrong_candidate_cannot_win(tmp_path, monkeypatch):
    def build(task, decisions, real=DirectTask.build):
        if decisions != task.default():
            monkeypatch.setattr(trial.reference, "error", lambda *_: 2.0)
            with pytest.raises(WrongResultError):
                real(task, decisions)
        return real(task, decisions)

    monkeypatch.setattr(DirectTask, "build", build)
    with pytest.warns(UserWarning, match="ruled out"):
        (outcome,) = tvmkern.tune(**CELL, trials=2, logs=tmp_path)
    first, second = logs.read(outcome.log)[0]["trials"]
    assert outcome.decisions == first["decisions"] and second["time"] is None


def test_each_block_keeps_its_own_trials_and_command(root):
    (before,) = logs.read(log_in(root))
    tvmkern.tune(**CELL | {"block": 256}, trials=2)
    first, second = logs.read(log_in(root))
    assert first == before
    assert (second["block"], len(second["trials"])) == (256, 2) and "--block 256" in second[
        "command"
    ]


@pytest.mark.thorough
def test_two_runs_on_one_folder_lose_nothing(root):
    command = [
        sys.executable,
        "-m",
        "tvmkern",
        "tune",
        "--shape",
        "2x2",
        "--length",
        "2",
        "--isa",
        "auto",
    ]
    runs = [
        subprocess.Popen(
            [*command, "--arithmetic", "float", "--block", block, "--trials", "4"],
            stderr=subprocess.DEVNULL,
        )
        for block in ("512", "4096")
    ]
    assert [run.wait() for run in runs] == [0, 0]
    kept = {search["block"]: len(search["trials"]) for search in logs.read(log_in(root))}
    assert kept == {2048: 3, 512: 4, 4096: 4}


def test_a_block_takes_the_nearest_winner_that_changes_no_bit(root):
    def search(block, **decisions):
        plain = {"staged": 1, "products": 4, "rx_block": 2, "vectors": 2}
        return {"block": block, "winner": {"decisions": plain | decisions}, "trials": []}

    usual = search(30720, steps=4)
    rng = np.random.default_rng(0)
    taps, x = workloads.taps(rng, 2, 2, 2), workloads.signal(rng, 2, 40000)
    logs.write(log_in(root), [usual])
    whole = tvmkern.convolve(x, taps, method="direct", arithmetic="float")
    logs.write(log_in(root), [search(64, products=3), search(1024, staged=0, unroll=4), usual])
    channel, parts, used = tvmkern.Channel(taps, method="direct", arithmetic="float"), [], []
    for block in np.split(x, np.cumsum([60, 5000, 6000, 1000]), axis=1):
        parts.append(channel.process(block))
        used.append(channel.plan.tuned_block)
    assert used == [1024, 1024, 30720, 1024, 30720] and "blocks of 30,720" in str(channel.plan)
    assert np.array_equal(np.concatenate(parts, axis=1), whole)


def test_a_candidate_whose_bits_depend_on_the_cut_cannot_win():
    machine = Machine()
    fft = Fft(CI16, False, blocks_for(1, 1, 1), fft_tiling.default(isa.resolve()), isa.resolve())
    problem, driver = (
        trial.Problem(machine, 1, 1, np.arange(64), 30720),
        beside_general(machine, fft),
    )
    problem.checked(driver, Method.FFT)
    driver.slots["blockwise"] = driver.slots["lag"]  # a zero, so that it claims not to be
    with pytest.raises(WrongResultError, match="bits change"):
        problem.checked(driver, Method.FFT)


@pytest.mark.parametrize(
    ("kind", "kernel"),
    [
        ({"arithmetic": "fixed"}, "conv_ci16_fixed_rx2"),
        ({"dtype": np.complex64}, "conv_cf32_cf32_rx2_tx2_l2"),
    ],
)
def test_fixed_and_complex64_kernels_are_tuned_and_used(root, kind, kernel):
    (outcome,) = tvmkern.tune(**CELL | kind, trials=2)
    assert outcome.kernel.startswith(kernel)
    assert tvmkern.Channel(TAPS, method="direct", **kind).plan.source == f"user log {outcome.log}"


@pytest.mark.thorough
def test_trials_beside_an_earlier_default_are_kept_but_not_counted(root):
    edit(lambda content: content["searches"][0]["trials"].reverse())(log_in(root))
    before = logs.read(log_in(root))[0]["trials"]
    for count in (1, 2):
        (outcome,) = tvmkern.tune(**CELL, trials=count)
        (search,) = logs.read(log_in(root))
        assert (outcome.trials, search["superseded"], search["trials"][:3]) == (count, 3, before)


@pytest.mark.skipif(isa.GENERIC.architecture != "x86_64", reason="only x86 has cpuid")
def test_a_server_is_asked_for_the_flags_that_its_kernel_sees():
    wanted = isa.features() & set(isa.with_vnni(isa.AVX512).features)
    assert cpuid.features(cpuid.module()["ask"]) == wanted


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


@pytest.mark.thorough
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
    assert (
        outcome.log.parent.name == toolset.cpu_family() and 0 < outcome.tuned_s <= outcome.default_s
    )


def test_a_missing_rpc_server_is_one_line(capsys):
    assert main(["tune", "--rpc", f"127.0.0.1:{free_port()}"]) == 1
    assert "no TVM RPC server answers" in capsys.readouterr().err
