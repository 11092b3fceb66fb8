"""Each scheduled pass of the FFT path against its own tensor expression, and the twiddles."""

import re

import numpy as np
import pytest
from tvm import s_tir

from tests.runtime.checker import WIDE_CASE
from tvmkern.compiler.fft import overlap_save, transforms
from tvmkern.compiler.tir import build, emit
from tvmkern.schedules.conv.fft import passes, product, tensorize, tiling, twiddles
from tvmkern.spec import isa, samples
from tvmkern.spec.limits import CF32, CI16

TARGETS = pytest.mark.parametrize(
    "target", [*isa.available(), WIDE_CASE], ids=lambda each: each.name
)
FLOATS = 8192


def compiled(func, target):
    entry = emit.runtime_entry(func, "entry", target)
    function = build.link([func, entry], target)["entry"]
    return lambda *args: function(*(a if isinstance(a, int) else a.ctypes.data for a in args))


def noise(rng, dtype="float32"):
    array = samples.aligned((FLOATS,), np.dtype(dtype))
    if dtype == "int32":
        array.view(np.int16)[...] = rng.integers(-32768, 32768, 2 * FLOATS)
    else:
        parts = array.view(np.float32)
        parts[...] = rng.uniform(-9000, 9000, parts.shape)
    return array


def assert_scheduling_changes_nothing(step, scalars, target, fused=False):
    rng = np.random.default_rng(0)
    inputs = [noise(rng, operand.dtype) for operand in step.operands[:-1]]
    if (table := step.operands[0]).name == "w":
        inputs[0].reshape(-1, *table.shape)[:, 0] = [[1], [0]]
    sch = s_tir.Schedule(tensorize.workload(step))
    plain = build.plain_function(sch.mod["main"], "plain", target)
    tensorize.apply(sch, step, target, fused)
    results = []
    for func in (plain, tensorize.lower(sch, "scheduled", target)):
        y = samples.aligned((FLOATS,), np.dtype(step.operands[-1].dtype), zeroed=True)
        compiled(func, target)(*scalars, *inputs, y)
        results.append(y.view(np.int16 if y.dtype == np.int32 else np.float32).astype(float))
    allowed = 1 if step.operands[-1].dtype == "int32" else 1e-5 * np.abs(results[0]).max()
    assert results[0].any()
    assert np.abs(results[1] - results[0]).max() <= allowed


@TARGETS
@pytest.mark.parametrize(("sample", "radix"), [(CI16, 8), (CF32, 4)])
def test_the_first_pass_is_its_expression(target, sample, radix):
    assert_scheduling_changes_nothing(passes.first(sample, radix, target), (2, 2, 48, 3), target)


@TARGETS
@pytest.mark.parametrize(("sample", "radix"), [(CI16, 8), (CF32, 4), (None, 4)])
def test_the_last_pass_is_its_expression(target, sample, radix):
    step = passes.last(sample, radix, target)
    assert_scheduling_changes_nothing(step, (2, 2, 48, 3, 1000), target)


@TARGETS
@pytest.mark.parametrize("inverse", [False, True])
def test_the_inner_passes_are_their_expressions(target, inverse):
    assert_scheduling_changes_nothing(passes.middle(8, inverse, target), (2, 3), target, fused=True)
    assert_scheduling_changes_nothing(passes.leaf(inverse, target), (2, 3), target)


@pytest.mark.parametrize("block", product.blocks_for(2, None, None), ids=lambda block: block.name)
def test_the_product_is_a_complex_matrix_product(block):
    target, rng = isa.available()[0], np.random.default_rng(0)
    vectors, rx, tx, blocks = 2 * block.vectors, 2 * block.rx, block.tx or 3, 3 * block.blocks
    sch = s_tir.Schedule(product.workload(block, target.lanes))
    product.apply(sch, block)
    h, x, y = (noise(rng) for _ in range(3))
    function = compiled(build.plain_function(sch.mod["main"], "product", target), target)
    function(2, 3, 2, tx, h, x, y)

    def values(array, *shape):
        parts = array[: vectors * np.prod(shape) * 2 * target.lanes].astype(float)
        parts = parts.reshape(vectors, *shape, 2, target.lanes)
        return parts[..., 0, :] + 1j * parts[..., 1, :]

    exact = np.einsum("vrtl,vtbl->vrbl", values(h, rx, tx), values(x, tx, blocks))
    assert np.abs(values(y, rx, blocks) - exact).max() < 1e-6 * np.abs(exact).max()


def test_twiddles_are_within_a_rounding_of_the_roots_of_unity():
    target, groups = isa.GENERIC, 2 ** (transforms.MOST_BITS - 2)
    w = samples.aligned((groups // 4, 4, 2, 4), np.float32)
    compiled(build.plain_function(twiddles.table(4), "table", target), target)(len(w), 4, 11, 1, w)
    mirrored = np.array([int(f"{group:016b}"[::-1], 2) / 2**16 for group in range(groups)])
    exact = np.exp(-2j * np.pi * mirrored.reshape(-1, 1, 4) * np.arange(4)[:, None] / 4)
    assert np.abs(w - np.stack([exact.real, exact.imag], axis=2)).max() <= 2**-25 + 1e-10


@pytest.mark.parametrize("target", [isa.AVX2, isa.AVX512], ids=lambda each: each.name)
def test_the_inner_passes_and_products_are_whole_vectors_without_spills(target):
    chosen = tiling.default(target)
    function = overlap_save.run(
        CI16, False, product.blocks_for(chosen.rx_block, 4, 4), chosen, target
    )
    assembly = build.link([function], target).inspect_source("asm")
    register = {8: "ymm", 16: "zmm"}[target.lanes]
    inner = r"(?ms)^fft_(?:split|merge|to_bins|from_bins|product)\w*:$(.*?)^\.Lfunc_end"
    bodies = re.findall(inner, assembly)
    assert len(bodies) == 6
    for body in bodies:
        arithmetic = re.findall(r"(?m)^\tv(?:add|sub|mul|fn?m)\w+\t.*$", body)
        assert len(arithmetic) >= 16
        assert all("ps\t" in line and register in line for line in arithmetic)
        assert not re.search(rf"%{register}\d+, -?\d*\(%rsp\)", body)
