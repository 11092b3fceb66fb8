"""A wheel holds the linked folders, and works from a read-only place outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SOURCES = ("tvmkern", "schedules", "tuning_logs")


def build(source, hook):
    code = f"from setuptools import build_meta; build_meta.{hook}('..')"
    return subprocess.run([sys.executable, "-c", code], cwd=source, capture_output=True, text=True)


@pytest.mark.parametrize("linked", [True, False])
def test_the_wheel_is_complete_and_runs_the_demo(tmp_path, linked):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in SOURCES:
        skip = shutil.ignore_patterns("__pycache__", ".lock")
        shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=skip)
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    if not linked:  # as git checks them out with core.symlinks=false
        for name in SOURCES[1:]:
            (source / "tvmkern" / name).unlink()
            (source / "tvmkern" / name).write_text(f"../{name}")
        assert "core.symlinks=true" in build(source, "build_editable").stderr
    build(source, "build_wheel").check_returncode()
    (wheel,) = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(site)

    for name in SOURCES:
        installed = site / "tvmkern" / ("" if name == "tvmkern" else name)
        for path in (source / name).rglob("*.*"):
            assert (installed / path.relative_to(source / name)).exists(), path
    if not linked:
        return  # the same files would run
    before = sorted(site.rglob("*"))
    code = (
        "import sys, tvmkern.cli.main as m; assert m.__file__.startswith(sys.argv[1]);"
        "sys.exit(m.main(['demo']))"
    )
    env = {**os.environ, "PYTHONPATH": str(site)}
    subprocess.run([sys.executable, "-Bc", code, site], cwd=site, env=env, check=True)
    assert sorted(site.rglob("*")) == before
