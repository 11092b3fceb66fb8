"""The tensor expressions alone, and the schedules across their decisions."""

import itertools

import numpy as np
import pytest
import tvm

import tvmkern
from tests.runtime.checker import (
    WIDE,
    WIDE_CASE,
    assert_close,
    check_stream,
    guarded,
    in_blocks,
    stream_of,
)
from tvmkern.compiler.direct.kernels import direct_kernel, gathered_limits
from tvmkern.compiler.integer.kernels import integer_kernel
from tvmkern.compiler.tir import build, emit
from tvmkern.compiler.toolset import cpu_family
from tvmkern.schedules.conv.direct import compute, interleaved, phased, tiling
from tvmkern.schedules.conv.direct.spec import RX_BLOCKS, Spec, Tiling
from tvmkern.schedules.conv.integer import compute as integer_compute
from tvmkern.schedules.conv.integer import spec as integer
from tvmkern.spec import isa, logs, samples, workloads
from tvmkern.spec.limits import CF32, CI16, GRID_ANTENNAS, GRID_LENGTHS

CELLS = list(itertools.product(GRID_ANTENNAS, GRID_LENGTHS))


def check(kernels, spec, seed=0):
    rng = np.random.default_rng(seed)
    tx, count = spec.tx or 2, spec.length or (2 if spec.gathered else 25)
    taps = workloads.taps(rng, spec.rx, tx, count)
    delays = np.arange(count) if spec.dense else workloads.sparse_delays(rng, count)
    if spec.gathered:
        delays = delays * (gathered_limits(spec)[1] - 1) // delays.max()
    stream = stream_of(kernels, taps, delays)
    assert stream.choice(1).kernel.spec == spec
    x = workloads.signal(rng, tx, 4001, spec.sample)
    check_stream(stream, x, taps, delays, stream.field("granule"))


@pytest.mark.parametrize(("sample", "products"), [(CI16, 4), (CI16, 3), (CF32, 4)])
@pytest.mark.parametrize("rx", [1, 3])
def test_tensor_expression_without_a_schedule_matches_the_reference(sample, products, rx):
    rng = np.random.default_rng(1)
    tx, length, n = 2, 4, 70
    taps, x = workloads.taps(rng, rx, tx, length), workloads.signal(rng, tx, n, sample)
    re, im = (part.transpose(2, 1, 0) / sample.scale for part in (taps.real, taps.imag))
    if products == 3:
        h = np.stack([im - re, re + im, re])
    else:
        h = np.stack([np.stack([re, im], -1), np.stack([-im, re], -1)], 2)
    words = np.pad(x.reshape(tx, -1).view(sample.word), ((0, 0), (length - 1, 0)))
    y = tvm.runtime.tensor(np.zeros((rx, n), sample.word))
    func = compute.dense(Spec(sample, rx, tx, length), products, 1, length - 1)
    tvm.compile(func, "llvm")(n, tvm.runtime.tensor(h.astype("f4")), tvm.runtime.tensor(words), y)
    result = y.numpy().view(samples.dtype_of(sample)).reshape(samples.shape_of(sample, rx, n))
    assert_close(result, x, taps)


def test_three_lone_products_give_the_same_bits_in_any_cut():
    target, rng = isa.available()[0], np.random.default_rng(0)
    kernel = direct_kernel(Spec(CI16, 1, 1, 1), Tiling(0, 3, 1, 1, steps=2, skew=12), target)
    stream = stream_of([kernel], workloads.taps(rng, 1, 1, 1), np.arange(1))
    x = workloads.signal(rng, 1, 2**20)
    whole = guarded(stream.process, x, 1)
    for cut in (8, 16):
        assert np.array_equal(in_blocks(stream.process, x, 1, [cut]), whole)


@pytest.mark.parametrize(("side", "length", "phases"), [(1, 16, 8), (2, 2, 4), (1, 2, 2)])
def test_the_phased_expression_and_its_schedule_match_the_reference(side, length, phases):
    spec, rng, n = Spec(CI16, side, side, length), np.random.default_rng(1), 64
    taps, x = workloads.taps(rng, side, side, length), workloads.signal(rng, side, n)
    re, im = (part.transpose(2, 1, 0) / CI16.scale for part in (taps.real, taps.imag))
    words = np.pad(x.reshape(side, -1).view("i4"), ((0, 0), (16, 0)))
    h, y = (
        np.stack([im - re, re + im, re]).astype("f4"),
        tvm.runtime.tensor(np.zeros((side, n), "i4")),
    )
    plain = tvm.compile(phased.convolution(spec, phases, 8, 16), "llvm")
    plain(n // 8, tvm.runtime.tensor(np.ascontiguousarray(h)), tvm.runtime.tensor(words), y)
    assert_close(y.numpy().view("i2").reshape(side, n, 2), x, taps)
    check(
        [
            direct_kernel(
                spec, Tiling(1, 3, side, 1, unroll=length, phases=phases), isa.available()[0]
            )
        ],
        spec,
    )


def test_the_interleaved_expression_matches_the_reference():
    rng, n = np.random.default_rng(1), 20
    taps, x = workloads.taps(rng, 3, 2, 4), workloads.signal(rng, 2, n, CF32)
    h = np.zeros(compute.taps_shape(3, (4, 2), 4), "f4")
    h[:, :, 0] = np.stack([taps.real, taps.imag], -1).transpose(2, 1, 0, 3)
    given = map(tvm.runtime.tensor, (h, np.pad(x, ((0, 0), (3, 0))).view("f4")))
    y = tvm.runtime.tensor(np.zeros((3, n), CF32.word))
    tvm.compile(interleaved.convolution(Spec(CF32, 3, 2, 4), 1), "llvm")(n, *given, y)
    assert_close(y.numpy().view(np.complex64), x, taps)


@pytest.mark.filterwarnings("error")
def test_a_logged_winner_with_chained_products_in_registers_runs_staged(tmp_path, monkeypatch):
    target, rng = isa.available()[0], np.random.default_rng(0)
    logged = {"decisions": Tiling(0, 3, 2, 1, 2, 4, skew=8, phases=1).decisions()}
    (folder := logs.folder_of(tmp_path, "conv", target, cpu_family())).mkdir(parents=True)
    search = {"block": logs.TYPICAL_BLOCK, "winner": logged, "trials": [logged]}
    logs.write(folder / f"{Spec(CI16, 2, 2, 2).name}.json", [search])
    monkeypatch.setenv("TVMKERN_LOGS", str(tmp_path))
    taps, x = workloads.taps(rng, 2, 2, 2), workloads.signal(rng, 2, 1000)
    channel = tvmkern.Channel(taps, arithmetic="float")
    assert_close(channel.process(x), x, taps)
    assert channel.plan.source.startswith("user log") and channel.plan.tiling.startswith("chained,")


@pytest.mark.parametrize("form", ["fixed", "split", "chunked"])
def test_the_integer_codelets_give_the_bits_of_their_expression(form):
    target, rng = isa.available()[0], np.random.default_rng(0)
    spec, chosen = integer.Spec(form, 4), integer.Tiling(2, 2, 2)
    chunks, n = 3 if form == "chunked" else 1, 4 * target.lanes
    x = rng.integers(-(2**31), 2**31, (chunks * 4, n), np.int32)
    h = rng.integers(-3000, 3000, (2, chunks, 2, 2 + spec.has_bytes, 2, 2, 2), np.int16).view("i4")
    given = [h[..., 0], rng.integers(0, 4, (2, chunks, 2, 3), np.int32), np.int32([13])]
    given = [*map(tvm.runtime.tensor, given)]
    wanted, y = tvm.runtime.tensor(np.zeros((2, 2, n), "i4")), np.zeros((4, n), "i4")
    plain = tvm.compile(integer_compute.convolution(spec, 2, 2, n // 2), "llvm")
    plain(2, 2, chunks, 2, 0, *given, 1.0, tvm.runtime.tensor(x), wanted)

    kernel = integer_kernel(spec, chosen, target, isa.has_vnni(target))
    run = build.link([emit.runtime_entry(kernel.function(), "run", target)], target)["run"]
    tables = [np.array([row.ctypes.data for row in each]) for each in (x, y)]
    addresses = [np.from_dlpack(each).ctypes.data for each in given]
    run(2, 2, chunks, 2, 0, *addresses, 1.0, *(each.ctypes.data for each in tables))
    assert y.tobytes() == wanted.numpy().tobytes() and len(np.unique(y)) > n


def check_defaults(target, sample, cells=CELLS):
    specs = [Spec(sample, n, n, length) for n, length in cells]
    specs += [Spec(sample, block, gathered=True) for block in RX_BLOCKS]
    specs += [Spec(sample, block) for block in RX_BLOCKS]
    for spec in specs:
        assert tiling.is_valid(spec, tiling.default(spec, target), target), spec
    kernels = [direct_kernel(spec, tiling.default(spec, target), target) for spec in specs]
    for spec in specs:
        check(kernels, spec)


@pytest.mark.parametrize("target", [*isa.available(), WIDE_CASE], ids=lambda each: each.name)
def test_default_tilings_are_right_for_complex64(target):
    check_defaults(target, CF32, [(1, 1), (1, 16), (2, 2), (2, 8), (4, 1), (4, 4), (8, 1), (8, 16)])


@pytest.mark.parametrize("target", [WIDE_CASE], ids=["wide"])
def test_default_tilings_are_right_at_the_width_of_avx512(target):
    check_defaults(target, CI16)


@pytest.mark.parametrize(
    "target",
    [isa.available()[0], pytest.param(WIDE, marks=pytest.mark.thorough)],
    ids=lambda each: each.name,
)
def test_drawn_candidates_are_right(target):
    by_form = {}  # the kernels of one form share a program, whose driver then compiles once
    for side, length in [(1, 2), (2, 2), (4, 4), (8, 1)]:
        spec, rng = Spec(CI16, side, side, length), np.random.default_rng(side)
        space = tiling.candidates(spec, target)
        for form in sorted({each.form for each in space} - {"4 phases", "8 phases"}):
            drawn = rng.choice([each for each in space if each.form == form])
            by_form.setdefault(form, []).append(direct_kernel(spec, drawn, target))
    for kernels in by_form.values():
        for kernel in kernels:
            check(kernels, kernel.spec)
