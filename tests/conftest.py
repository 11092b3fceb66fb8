import fcntl
import gc
import os
import shutil
import tempfile

# BLAS's threads spin against the other workers. This must come before NumPy is imported.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

import tvmkern
from tests.compiler.export.tools import need

# With torch and TVM loaded, a full collection is slow, and emitting code would start many.
gc.set_threshold(50_000, 20, 100)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Hypothesis also draws constants from the modules imported so far, which differ from run to run.
providers._get_local_constants = lambda: providers._local_constants

# The developer's own settings, tuning logs and kernel cache must not reach the tests.
_no_logs = tempfile.TemporaryDirectory()
os.environ["TVMKERN_LOGS"] = _no_logs.name
# xdist's workers inherit the folder of kernels from the process that starts them.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _kernels = tempfile.TemporaryDirectory()
    os.environ["TVMKERN_CACHE"] = os.environ.get("TVMKERN_TEST_CACHE", _kernels.name)
os.environ.pop("TVMKERN_ISA", None)
os.environ.pop("TVMKERN_METHOD", None)
os.environ.pop("TVMKERN_ARITHMETIC", None)


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """The folder of a default export, made once for all of xdist's workers."""
    need("cc")
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root
    with open(root / "export.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (root / "deployed").exists():
            tvmkern.export(root / "built")
            (root / "built").rename(root / "deployed")  # nothing may remember where it was made
    return root / "deployed"


@pytest.fixture(scope="session", autouse=True)
def _export_first(request):
    """One worker exports at once, so that the others need not wait for it later."""
    wanted = any("exported" in item.fixturenames for item in request.session.items)
    if wanted and os.environ.get("PYTEST_XDIST_WORKER") == "gw0" and shutil.which("cc"):
        request.getfixturevalue("exported")
