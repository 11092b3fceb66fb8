"""`tvmkern info`"""

import argparse
import platform
from pathlib import Path

from tvmkern.core import isa, logs, settings


def configure(parser: argparse.ArgumentParser) -> None:
    """It has no options."""


def _logs_in(root: Path) -> str:
    folders = sorted(path.parent for path in root.glob(f"*/*/*/{logs.MANIFEST}"))
    counts = (f"{f.relative_to(root)} ({len(list(f.glob('*.json'))) - 1})" for f in folders)
    return ", ".join(counts) or "none"


def run(args: argparse.Namespace) -> None:
    """Print what decides how kernels run here."""
    versions = {**logs.versions(), "python": platform.python_version()}
    lines = {
        "cpu": isa.cpu_name(),
        "instruction sets": ", ".join(each.name for each in isa.available()),
        "auto picks": isa.resolve().name,
        "versions": ", ".join(f"{name} {number}" for name, number in versions.items()),
        "your log folder": settings.user_logs(),
        "your logs": _logs_in(settings.user_logs()),
        "shipped logs": _logs_in(logs.SHIPPED),
    }
    for label, value in lines.items():
        print(f"{label + ':':<18}{value}")
