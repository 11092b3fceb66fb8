import fcntl
import os

import pytest

import tvmkern
from tests.conv.export.binding import Library
from tests.conv.export.tools import need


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


@pytest.fixture(scope="session")
def library(exported):
    return Library(exported)
