import gc
import shutil

import numpy as np
import pytest
import tvm
import tvm_ffi

import tvmkern
from tests.conv.export.tools import need, snapshot
from tvmkern.conv import reference, workloads
from tvmkern.schedules.conv.spec import CF32, CI16

TAPS = workloads.taps(np.random.default_rng(0), 3, 2, 4)
DELAYS = np.array([9, 0, 40, 9], np.int32)
X, Y = np.ones((2, 50, 2), np.int16), np.ones((3, 50, 2), np.int16)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    need("cc")
    folder = tmp_path_factory.mktemp("module")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CC", "cc -Wall -Wextra -Werror")  # a module has all of the glue
        return tvmkern.export(folder, shapes=[(3, 2)], isas="generic", format="tvm")


@pytest.fixture
def module(path):
    return tvm.runtime.load_module(str(path))


def test_a_module_comes_instead_of_the_c_library(path):
    files = {name for name, content in snapshot(path.parents[1]).items() if content}
    assert files == {"lib/tvmkern_module.so", "share/tvmkern/module_manifest.json"}


@pytest.mark.parametrize("sample", [CI16, CF32], ids=["int16", "float"])
def test_it_streams_arrays_and_their_slices(module, sample):
    x = workloads.signal(np.random.default_rng(1), 2, 1000, sample)
    y = np.zeros((3, *x.shape[1:]), x.dtype)
    channel = module["create"](3, 2, 4, 40, "generic", "direct")
    assert module["isa"](channel) == "generic"
    for delays in (DELAYS, None):
        module["set_taps"](channel, TAPS, delays)
        for part in (np.s_[:, :333], np.s_[:, 333:333], np.s_[:, 333:]):
            module["process"](channel, x[part], y[part])
        assert reference.error(y, reference.convolve(x, TAPS, delays)) <= 1
        module["reset"](channel)


def test_it_takes_tvm_tensors_and_adds_noise(module):
    x, y = (tvm.runtime.tensor(np.zeros((n, 20000, 2), np.int16)) for n in (2, 3))
    channel = module["create"](3, 2, 4, 3)
    module["set_taps"](channel, TAPS)
    module["set_noise"](channel, 100, 1)
    module["process"](channel, x, y)
    assert y.numpy().std() * 2**0.5 == pytest.approx(100, rel=0.02)


def test_a_channel_may_outlive_its_module(path, tmp_path):
    copy = shutil.copy(path, tmp_path)  # which nothing else keeps loaded
    channel = tvm_ffi.load_module(str(copy), keep_module_alive=False)["create"](3, 2, 1, 0)
    gc.collect()
    with pytest.raises(TypeError, match="functions of the module"):
        channel()


@pytest.mark.parametrize(
    ("name", "arguments", "error", "words"),
    [
        ("process", (X,), TypeError, "takes a channel, x and y"),
        ("process", (X, Y.astype(np.float32)), TypeError, "both int16"),
        ("process", (X[:, ::2], Y[:, ::2]), TypeError, "contiguous"),
        ("process", (X, Y[:2]), ValueError, "shape"),
        ("process", (X, Y[:, :49]), ValueError, "shape"),
        ("process", (Y[:2, 1:], Y[:, :-1]), ValueError, "overlaps"),
        ("set_taps", (TAPS.astype(np.complex128),), TypeError, "complex64"),
        ("set_taps", (TAPS, DELAYS.astype(np.int64)), TypeError, "int32"),
        ("set_taps", (TAPS[:2],), ValueError, "other antennas"),
        ("set_taps", (TAPS, DELAYS[:3]), ValueError, "differ in number"),
        ("set_taps", (TAPS, DELAYS + 1), ValueError, "max_delay"),
        ("set_noise", ("loud", 1), TypeError, "rms"),
        ("set_noise", (-1.0, 1), ValueError, "negative"),
    ],
)
def test_bad_arguments_raise(module, name, arguments, error, words):
    channel = module["create"](3, 2, 4, 40)
    module["set_taps"](channel, TAPS)
    with pytest.raises(error, match=words):
        module[name](channel, *arguments)


def test_only_create_makes_a_channel(module):
    for other in (None, 1, X, module["reset"], lambda password: password):
        with pytest.raises(TypeError, match="takes a channel"):
            module["reset"](other)
    with pytest.raises(TypeError, match="integers"):
        module["create"](3, 2, 4.0, 3)
    with pytest.raises(ValueError, match="limits"):
        module["create"](2**32 + 3, 2, 4, 3)
    with pytest.raises(ValueError, match="other antenna counts"):
        module["create"](2, 2, 4, 3)
