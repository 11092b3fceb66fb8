"""Time the default export; and through its library the grid, short calls and two workers.

`python -m bench.library` saves the result, and writes it into docs/benchmarks.md.
"""

import ctypes
import functools
import itertools
import json
import subprocess
import sys
import tempfile
import time
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench import report
from tvmkern.compiler.driver.kernel import Kernel, families_of
from tvmkern.compiler.driver.state import stateful
from tvmkern.compiler.families import kernels_for
from tvmkern.compiler.tir import build, emit
from tvmkern.host import timing
from tvmkern.measure import benchmark, peak
from tvmkern.runtime.workspace import Workspace
from tvmkern.spec import isa as isas
from tvmkern.spec import reference, samples, workloads
from tvmkern.spec.isa import Isa
from tvmkern.spec.limits import GRID_ANTENNAS, GRID_LENGTHS

HERE = Path(__file__).parent
ANTENNAS, LENGTH = 4, 8
BLOCKS = (workloads.BLOCK, 7680, 1920)
SHARED_ANTENNAS, SHARED_LENGTH, SHARED_BLOCK = 8, 146, 61440
SPARSE_COUNTS = (2, 8)
_SILENCE = 256  # before a block, for the bare kernel's halo
Row = dict[str, Any]


def _table(rows: NDArray) -> NDArray:
    return np.array([samples.address(row) for row in rows], np.int64)


def _bare(
    stream: Workspace, kernels: list[Kernel], kernel: Kernel, n: int, x: NDArray, y: NDArray
) -> timing.Repeat:
    """The kernel alone on packed taps: no checks, no history and no edges."""
    f, s, repeats, *arguments = stateful("bare", "repeats", "n", "x", "y")
    with f.loop(repeats):
        kernel.emit_run(f, s.views(families_of(kernels))[kernel.family], *arguments)
    loop = f.finish(kernel.isa)
    functions = [emit.runtime_entry(loop, "run", kernel.isa)]
    run = build.link(functions, kernel.isa)["run"]
    return lambda count: run(stream.address, count, n, samples.address(x), samples.address(y))


def _load(folder: Path) -> ctypes.CDLL:
    linking = [f"-L{folder}/lib", f"-Wl,-rpath,{folder}/lib", "-ltvmkern", "-o", folder / "loop.so"]
    compiling = ["cc", "-O2", "-shared", "-fPIC", "-pthread", f"-I{folder}/include"]
    subprocess.run([*compiling, HERE / "library.c", *linking], check=True)
    library = ctypes.CDLL(str(folder / "loop.so"))
    library.stream.argtypes = [*[c_void_p] * 3, c_size_t, c_void_p, c_int, c_int]
    library.tvmkern_channel_set_taps.argtypes = [*[c_void_p] * 3, c_int]
    library.open_shared.argtypes = [c_void_p, c_int, c_int, c_void_p, c_int, c_char_p]
    library.tvmkern_channel_kernel.restype = c_char_p
    return library


def _direct_channel(library: ctypes.CDLL, isa: Isa, taps: NDArray, delays: NDArray) -> c_void_p:
    channel, sizes = c_void_p(), (*taps.shape, int(delays.max()))
    library.tvmkern_channel_create_with(ctypes.byref(channel), *sizes, isa.name.encode(), b"direct")
    library.tvmkern_channel_set_taps(channel, *map(samples.address, (taps, delays)), len(delays))
    return channel


def measure_cell(library: ctypes.CDLL, isa: Isa, side: int, count: int, sparse: bool) -> Row:
    """A cell of `bench.grid`, on the same taps and against the same roof."""
    taps = workloads.taps(np.random.default_rng(0), side, side, count)
    scattered = workloads.sparse_delays(np.random.default_rng(count), count)
    delays = scattered if sparse else np.arange(count, dtype=np.int32)
    x = workloads.signal(np.random.default_rng(0), side, workloads.BLOCK)
    y = samples.output_for(x, x.shape, x.dtype)
    channel, tables = _direct_channel(library, isa, taps, delays), (_table(x), _table(y))
    call = functools.partial(
        library.stream, channel, *map(samples.address, tables), workloads.BLOCK, None, 0
    )
    if call(1) or reference.error(y[:, :4096], reference.convolve(x[:, :4096], taps, delays)) > 1:
        raise RuntimeError(f"the result for {side}x{side}, {count} taps is wrong")
    loop, flops = peak.fma_loop(isa)
    times = timing.best_times({"call": call, "peak": loop, "copy": peak.copy_loop(isa, x, y)}, 0.6)
    roof = max(8 * taps.size * workloads.BLOCK / flops * times["peak"], times["copy"])
    kernel = library.tvmkern_channel_kernel(channel).decode()
    library.tvmkern_channel_destroy(channel)
    facts = {"isa": isa.name, "rx": side, "length": count, "sparse": sparse, "kernel": kernel}
    return {**facts, "seconds": times["call"], "share_of_roof": roof / times["call"]}


def measure_cells(library: ctypes.CDLL) -> list[Row]:
    """Each cell, from the pass in which it took the fewest seconds."""
    cells = [(*each, False) for each in itertools.product(GRID_ANTENNAS, GRID_LENGTHS)]
    cells += [(*each, True) for each in itertools.product(GRID_ANTENNAS, SPARSE_COUNTS)]
    passes = [
        [measure_cell(library, isa, *cell) for isa in isas.worth_timing() for cell in cells]
        for _ in range(report.PASSES)
    ]
    return [min(rows, key=lambda row: row["seconds"]) for rows in zip(*passes, strict=True)]


def measure_call(library: ctypes.CDLL, isa: Isa, block: int) -> dict[str, Any]:
    """Best seconds for one block of each contender, once they match the reference."""
    rng = np.random.default_rng(0)
    taps = workloads.taps(rng, ANTENNAS, ANTENNAS, LENGTH)
    padded = workloads.signal(rng, ANTENNAS, _SILENCE + block)
    padded[:, :_SILENCE] = 0
    x, y = padded[:, _SILENCE:], samples.aligned((ANTENNAS, block, 2), np.int16)
    inputs, outputs = _table(x), _table(y)

    stream = benchmark.open_stream(taps, delays := np.arange(LENGTH, dtype=np.int32), isa)
    kernels = [each.kernel for each in kernels_for(benchmark.request_for(taps, delays, isa))]
    kernel = kernels[stream.kernel(block)]
    whole = block - block % stream.field("granule")
    channel = _direct_channel(library, isa, taps, delays)

    def through(new_taps: int | None) -> timing.Repeat:
        rows = samples.address(inputs), samples.address(outputs)
        return lambda count: library.stream(channel, *rows, block, new_taps, LENGTH, count)

    contenders = {
        "swapping": through(samples.address(taps)),
        "library": through(None),
        "bare": _bare(stream, kernels, kernel, whole, inputs, outputs),
    }
    exact = reference.convolve(x[:, :whole], taps)
    for name, repeat in contenders.items():
        y[...] = 0
        library.tvmkern_channel_reset(channel)
        repeat(1)
        if reference.error(y[:, :whole], exact) > 1:
            raise RuntimeError(f"the {name} result is wrong")
    if library.tvmkern_channel_kernel(channel).decode() != kernel.name:
        raise RuntimeError(f"the library did not run {kernel.name}")
    times = timing.best_times(contenders, seconds=2)
    times["bare"] *= block / whole
    library.tvmkern_channel_destroy(channel)
    seconds = {f"{name}_seconds": value for name, value in times.items()}
    return {"isa": isa.name, "block": block, "kernel": kernel.name, **seconds}


def measure_workers(library: ctypes.CDLL, profile: str | None) -> dict[str, Any]:
    """Median seconds for a block on one worker and on two, in turns, once their results agree."""
    rng, side = np.random.default_rng(0), SHARED_ANTENNAS
    taps = workloads.taps(rng, side, side, SHARED_LENGTH)
    x = workloads.signal(rng, side, SHARED_BLOCK)
    y = samples.output_for(x, x.shape, x.dtype)
    tables, channels, results = (_table(x), _table(y)), (c_void_p(), c_void_p()), []

    def seconds(channel: c_void_p) -> float:
        start = time.perf_counter()
        if library.stream(channel, *map(samples.address, tables), SHARED_BLOCK, None, 0, 1):
            raise RuntimeError("the library refused a block")
        return time.perf_counter() - start

    for workers, channel in enumerate(channels, 1):
        given = samples.address(taps), SHARED_LENGTH, profile and profile.encode()
        library.open_shared(ctypes.byref(channel), workers, side, *given)
        seconds(channel)
        results.append(y.astype(int))
    if abs(results[0] - results[1]).max() > 1:
        raise RuntimeError("two workers give another result than one")
    spinning = ctypes.c_bool.in_dll(library, "spinning")

    def spell(channel: c_void_p, spin: bool) -> list[float]:
        spinning.value = spin
        times = [seconds(channel) for _ in range(20)]
        spinning.value = False
        return times

    ways = {
        "one": (channels[0], False),
        "asleep": (channels[1], False),
        "spinning": (channels[1], True),
    }
    medians = np.median([[spell(*way) for way in ways.values()] for _ in range(20)], axis=(0, 2))
    for channel in channels:
        library.tvmkern_channel_destroy(channel)
    case = f"{side}x{side}, {profile or f'{SHARED_LENGTH} taps'}"
    times = {f"{name}_seconds": each for name, each in zip(ways, medians, strict=True)}
    return {"case": case, "isa": isas.resolve().name, **times}


def measure() -> dict[str, Any]:
    """Export with the command's defaults, then time calls."""
    with tempfile.TemporaryDirectory() as name:
        folder, start = Path(name), time.perf_counter()
        subprocess.run([sys.executable, "-m", "tvmkern", "export", folder], check=True)
        seconds = time.perf_counter() - start
        manifest = json.loads((folder / "share/tvmkern/manifest.json").read_text())
        library = _load(folder)
        conditions = benchmark.conditions()
        del conditions["blas"]
        return {
            "command": "python -m bench.library",
            "conditions": conditions,
            "export_seconds": seconds,
            "kernels": len(manifest["kernels"]),
            "library_bytes": (folder / "lib/libtvmkern.so").stat().st_size,
            "cells": measure_cells(library),
            "calls": [measure_call(library, i, n) for i in isas.worth_timing() for n in BLOCKS],
            "workers": [measure_workers(library, profile) for profile in (None, "TDLC300-100")],
        }


def tables(result: dict[str, Any]) -> str:
    """The library's part of `docs/benchmarks.md`."""
    rows = []
    for call in result["calls"]:
        times = (call["library_seconds"], call["swapping_seconds"])
        cells = (f"{each / call['bare_seconds'] - 1:+.1%}" for each in times)
        rows.append((f"{call['block']:,}, {call['isa']}", *cells))
    shares: dict[str, list[str]] = {}
    for cell in result["cells"]:
        name = f"{cell['length']}{', sparse' * cell['sparse']}, {cell['isa']}"
        shares.setdefault(name, []).append(f"{int(cell['share_of_roof'] * 100)}%")
    header = ["taps", *(f"{n}x{n}" for n in GRID_ANTENNAS)]
    text = report.table(header, ([name, *cells] for name, cells in shares.items())) + "\n"
    text += report.table(("block", "library", "with `set_taps` each time"), rows) + "\n"
    for row in result.get("workers", ()):
        asleep, spinning = (
            row["one_seconds"] / row[f"{w}_seconds"] for w in ("asleep", "spinning")
        )
        text += f"- two workers on {row['case']}: {asleep:.2f}x, or {spinning:.2f}x if they spin\n"
    return text + (
        f"- the default export: {result['export_seconds']:.0f} s, for {result['kernels']} "
        f"kernels in {result['library_bytes'] / 1e6:.1f} MB\n"
    )


def main() -> None:
    """Measure, save, and update the page."""
    report.save("library", measure())
    report.publish("library", tables)


if __name__ == "__main__":
    main()
