"""Tuning logs on disk: `<root>/<family>/<isa>/<cpu>/`, a manifest and a file for each kernel.

A kernel's file holds its `trials`, and a `winner` with the MetaSchedule `record` and the
`decisions` by name. Only the decisions are read back, so a log outlives the trace's format.
"""

import json
import os
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tvmkern.core import settings
from tvmkern.core.files import replacing
from tvmkern.core.isa import Isa, cpu_family

FORMAT = 1
MANIFEST = "manifest.json"
SHIPPED = Path(__file__).parent.parent / "tuning_logs"

Decisions = dict[str, int]

_reported: set[tuple[Path, bytes]] = set()


class TuningLogWarning(UserWarning):
    """A tuning log could not be used."""


class UnusableLogError(ValueError):
    """A file is damaged, stale or of a newer format."""

    def __init__(self, path: Path, reason: str, *, newer: bool = False) -> None:
        super().__init__(f"tuning log {path} {reason}")
        self.path, self.newer = path, newer


@dataclass(frozen=True)
class Found:
    """A winner's decisions, and which log they came from, for people to read."""

    decisions: Decisions
    source: str


def folder_of(root: Path, family: str, isa: Isa, cpu: str) -> Path:
    """Where one CPU's logs for one instruction set live."""
    return root / family / isa.name / re.sub(r"[^a-z0-9_-]+", "-", cpu.lower())


def read(path: Path) -> dict[str, Any]:
    """A manifest or a kernel's file, in a format that this release knows."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise UnusableLogError(path, f"is damaged ({error})") from None
    number = content.get("format") if isinstance(content, dict) else None
    if type(number) is not int or number < 1:
        raise UnusableLogError(path, "is damaged (it has no format version)")
    if number > FORMAT:
        reason = f"has format {number}, newer than this release's {FORMAT}; upgrade tvmkern"
        raise UnusableLogError(path, reason, newer=True)
    return dict(content)


def write(path: Path, content: dict[str, Any]) -> None:
    """Replace a file whole, with a line for each entry and each trial."""

    def text(value: Any) -> str:
        if isinstance(value, list) and value and isinstance(value[0], dict):
            return "[\n  " + ",\n  ".join(map(text, value)) + "\n ]"
        return json.dumps(value, separators=(",", ":"))

    entries = {"format": FORMAT, **content}
    lines = ",\n".join(f" {json.dumps(name)}: {text(value)}" for name, value in entries.items())
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        partial.write_text("{\n" + lines + "\n}\n")


def versions() -> dict[str, str]:
    """The versions of what emits the kernels."""
    import tvm

    return {
        **{name: version(name) for name in ("tvmkern", "apache-tvm", "numpy")},
        "llvm": str(tvm.target.codegen.llvm_version_major()),
    }


def well_formed(decisions: Any) -> bool:
    """Whether a value read from a log is whole numbers by name."""
    return isinstance(decisions, dict) and all(type(v) is int for v in decisions.values())


def _winner(path: Path, valid: Callable[[Decisions], bool]) -> Decisions | None:
    read(path.parent / MANIFEST)
    content = read(path)
    if "winner" not in content:
        raise UnusableLogError(path, "is damaged (it has no winner)")
    if (winner := content["winner"]) is None:  # its first search has not finished
        return None
    if not isinstance(winner, dict) or not well_formed(decisions := winner.get("decisions")):
        raise UnusableLogError(path, "is damaged (its winner has no decisions)")
    try:
        if valid(winner["decisions"]):
            return dict(winner["decisions"])
    except (TypeError, KeyError):
        pass
    raise UnusableLogError(path, f"is stale (the schedule does not take {decisions}); tune again")


def _warn_once(error: UnusableLogError) -> None:
    try:
        content = error.path.read_bytes()
    except OSError:
        content = b""
    if (error.path, content) not in _reported:
        _reported.add((error.path, content))
        warnings.warn(f"{error}; using the default rule", TuningLogWarning, stacklevel=4)


def _folders(root: Path, family: str, isa: Isa, any_cpu: bool) -> list[Path]:
    own = folder_of(root, family, isa, cpu_family())
    others = sorted(own.parent.glob("*/")) if any_cpu and os.path.isdir(own.parent) else []
    return [own, *(folder for folder in others if folder != own)]


def find(
    family: str, isa: Isa, key: str, valid: Callable[[Decisions], bool], root: Path | None = None
) -> Found | None:
    """A kernel's tuned decisions: the user's for this CPU, else the shipped ones, else None.

    A `root` that is named stands for the user's folder, and may hold another CPU's logs. A log
    that is damaged, newer or not `valid` gives one warning, and None.
    """
    users = _folders(root or settings.user_logs(), family, isa, any_cpu=root is not None)
    for folder in [*users, *_folders(SHIPPED, family, isa, any_cpu=True)]:
        path = folder / f"{key}.json"
        if not os.path.lexists(path):
            continue
        try:
            decisions = _winner(path, valid)
        except UnusableLogError as error:
            _warn_once(error)
            return None
        if decisions is not None:
            if folder in users:
                return Found(decisions, f"user log {path}")
            return Found(decisions, f"shipped log {path.relative_to(SHIPPED).as_posix()}")
    return None
