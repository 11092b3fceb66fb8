"""The library's AVX-512 code runs, in an emulator, whatever the CPU at hand."""

import json

import pytest

from tests.compiler.export.bochs import run_with_avx512
from tests.compiler.export.tools import HERE, STRICT, pkg_config, run, x86_only
from tests.runtime.checker import STANDS_IN

pytestmark = x86_only


@pytest.mark.parametrize(
    "vnni", [pytest.param(False, marks=STANDS_IN), True], ids=["without", "with"]
)
def test_every_avx512_kernel_gets_right_results(exported, tmp_path, vnni):
    program, flags = tmp_path / "selfcheck", pkg_config(exported, "--static", "--cflags", "--libs")
    run(
        "cc",
        *STRICT,
        "-static",
        "-DEVERY_KERNEL",
        *["-DONLY_VNNI"] * vnni,
        HERE / "selfcheck.c",
        *flags,
        "-lm",
        "-o",
        program,
    )
    passed, printed = run_with_avx512(program, tmp_path, vnni)
    assert passed, printed[-3000:]
    *ran, isa = printed.split()
    held = json.loads((exported / "share/tvmkern/manifest.json").read_text())["kernels"]
    assert isa == "avx512"
    wanted = {
        each["kernel"] for each in held if each["isa"] == isa and ("vnni" in each["kernel"]) == vnni
    }
    assert {name for name in ran if "vnni" in name or not vnni} == wanted != set()


@pytest.mark.parametrize(
    ("result", "passes"), [("page[4095]", True), ("page[4096]", False), ("!page[0]", False)]
)
def test_the_emulator_reports_a_failure_and_a_read_past_a_buffer(tmp_path, result, passes):
    (source := tmp_path / "probe.c").write_text(f"""
        #include <sys/mman.h>
        int main(void) {{
            char *page = mmap(0, 8192, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            return mprotect(page + 4096, 4096, PROT_NONE) | {result};
        }}""")
    run("cc", *STRICT, "-static", source, "-o", tmp_path / "probe")
    assert run_with_avx512(tmp_path / "probe", tmp_path)[0] == passes
