import contextlib
import io
import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import tvm_ffi

from tests.compiler.export.binding import Library, RefusedError
from tests.compiler.export.tools import HERE, ROOT, build, need, run, snapshot, x86_only
from tvmkern.cli.main import main
from tvmkern.compiler import tuned
from tvmkern.compiler.driver import program
from tvmkern.schedules.conv.direct.spec import Spec, Tiling
from tvmkern.spec import isa as isas
from tvmkern.spec import logs, reference, workloads
from tvmkern.spec.limits import CI16

SMALL = ["--shape", "1x1,3x2", "--isa", "generic"]
TUNED = Spec(CI16, 1, 1, 4), Tiling(1, 4, 1, 5, steps=3)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """A small export with a tuning log of another CPU, and what the command printed."""
    need("cc")
    root = tmp_path_factory.mktemp("small")
    folder = logs.folder_of(root / "logs", tuned.FAMILY, isas.GENERIC, "another")
    folder.mkdir(parents=True)
    search = {"block": 30720, "winner": {"decisions": TUNED[1].decisions()}, "trials": []}
    logs.write(folder / f"{TUNED[0].name}.json", [search])
    target = root / '-it\'s $HOME; `a` "folder"'
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main(["export", str(target), *SMALL, "--logs", str(root / "logs")]) == 0
    return target, printed.getvalue()


@pytest.fixture
def earlier(small, tmp_path):
    folder = shutil.copytree(small[0], tmp_path / "out", symlinks=True)
    (folder / "lib/theirs.txt").write_text("the user's")
    return folder


def refusal(capsys, *arguments):
    try:
        status = main(["export", *map(str, arguments)])
    except SystemExit as stop:
        status = stop.code
    (line,) = capsys.readouterr().err.splitlines()
    assert status
    return line


def test_it_shows_each_step_and_what_it_wrote(small):
    folder, printed = small
    *steps, last = printed.splitlines()
    assert [line.split()[0] for line in steps] == ["[1/3]", "[2/3]", "[3/3]"]
    assert last == f"wrote {folder}/lib/libtvmkern.so"


def test_a_smaller_library_serves_its_shapes_and_refuses_the_rest(small):
    library, rng = Library(small[0]), np.random.default_rng(0)
    for rx, tx in [(1, 1), (3, 2)]:
        for method, reach in [("direct", 3), ("direct", 500), ("fft", 500)]:
            taps, x = workloads.taps(rng, rx, tx, 4), workloads.signal(rng, tx, 2000)
            channel, delays = library.channel(rx, tx, 4, reach, None, method), [0, 1, 2, reach]
            channel.set_taps(taps, delays)
            assert reference.error(channel.process(x), reference.convolve(x, taps, delays)) <= 1
            assert (channel.isa, "fft" in channel.kernel) == ("generic", method == "fft")
    with pytest.raises(RefusedError, match=r"^SHAPE:.*--shape"):
        library.channel(2, 3, 4, 3)
    with pytest.raises(RefusedError, match=r"^ISA:"):
        library.channel(1, 1, 4, 3, "avx2")


def test_the_manifest_names_the_log_that_gave_a_tiling(small):
    manifest = json.loads((small[0] / "share/tvmkern/manifest.json").read_text())
    assert (manifest["shapes"], list(manifest["isas"])) == (["1x1", "3x2"], ["generic"])
    (tuned,) = [each for each in manifest["kernels"] if each["source"].startswith("user log")]
    assert tuned["kernel"].startswith(TUNED[0].name) and tuned["tiling"] == str(TUNED[1])
    assert tuned["source"].endswith(f"another/{TUNED[0].name}.json")


@pytest.mark.thorough
def test_exporting_again_gives_the_same_bytes_and_spares_other_files(small, earlier):
    before = snapshot(earlier)
    (earlier / "lib/libtvmkern.a").unlink()
    assert main(["export", str(earlier), *SMALL, "--logs", str(small[0].parent / "logs")]) == 0
    assert snapshot(earlier) == before


@pytest.mark.thorough
def test_logs_that_serve_no_kernel_get_a_warning(capsys, tmp_path):
    need("cc")
    assert main(["export", str(tmp_path / "out"), *SMALL, "--logs", str(tmp_path)]) == 0
    assert f"warning: {tmp_path} holds no tuning log" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--shape", "4"], "RXxTX"),
        (["--shape", "2x2,0x1"], "0x1"),
        (["--isa", "auto"], "generic"),
        (["--isa", "generic,"], "generic"),
        (["--format", "zip"], "tvm"),
        (["--logs", "no such folder"], "no such folder"),
    ],
)
def test_a_bad_option_gets_one_line_and_no_folder(capsys, tmp_path, options, words):
    need("cc")
    assert words in refusal(capsys, tmp_path / "out", *options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [
        ("PATH", "", "needs a C compiler"),
        ("CC", "no-such-cc", "CC is 'no-such-cc'"),
        ("CC", "cc 'unclosed", "not a command"),
        ("CC", "false", "failed: exit status 1"),
        ("CC", "cc -nostdinc", "stdlib.h"),
    ],
)
def test_a_missing_or_broken_compiler_is_found_first(
    capsys, monkeypatch, earlier, variable, value, words
):
    before = snapshot(earlier)
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv(variable, value)
    assert words in refusal(capsys, earlier)
    assert snapshot(earlier) == before


def test_a_folder_that_cannot_be_written_is_named(capsys, tmp_path):
    (tmp_path / "file").write_text("the user's")
    for target in (tmp_path / "file", tmp_path / "file/out"):
        assert f"cannot write to {target}: " in refusal(capsys, target)
    assert snapshot(tmp_path) == {"file": b"the user's"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_the_earlier_export_whole(earlier, tmp_path, monkeypatch, number):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    before = snapshot(tmp_path)
    with subprocess.Popen(
        [sys.executable, "-m", "tvmkern", "export", earlier, "--shape", "1x1"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A job that a shell starts in the background inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        assert child.stdout.readline().startswith("[1/")
        child.send_signal(number)
        assert child.communicate()[1] == "tvmkern: interrupted\n"
    assert child.returncode == 130
    assert snapshot(tmp_path) == before


def test_an_interrupt_in_a_callback_under_tvm_is_still_an_interrupt(capsys, monkeypatch, tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    need("cc")
    monkeypatch.setattr(program, "generate", lambda *_, **__: tvm_ffi.convert(interrupt)())
    assert refusal(capsys, tmp_path / "out") == "tvmkern: interrupted"


@x86_only
def test_a_cpu_that_runs_nothing_in_the_library_gets_a_code(tmp_path):
    need("cc", "qemu-x86_64")
    assert main(["export", str(tmp_path), "--shape", "4x2", "--isa", "avx512"]) == 0
    program = build(tmp_path, ROOT / "examples/stream.c", tmp_path / "stream")
    done = subprocess.run(["qemu-x86_64", "-cpu", "Haswell", program], capture_output=True)
    assert done.returncode == 1 and b"lacks the instruction set" in done.stderr


@x86_only
def test_a_cross_compiler_gives_a_right_library_for_arm(tmp_path, monkeypatch):
    compiler = "aarch64-linux-gnu-gcc"
    need(compiler, "qemu-aarch64")
    monkeypatch.setenv("CC", compiler)
    assert main(["export", str(tmp_path)]) == 0
    options = ["-static", "-lm", "-pthread"]
    program = build(tmp_path, HERE / "selfcheck.c", tmp_path / "check", *options, compiler=compiler)
    assert run("qemu-aarch64", program).strip() == "generic"
