"""Which tuning log serves this CPU, and what won in it."""

import contextlib
import hashlib
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from tvmkern.compiler import toolset
from tvmkern.host import settings
from tvmkern.spec import logs
from tvmkern.spec.isa import Isa
from tvmkern.spec.logs import TYPICAL_BLOCK, Decisions, UnusableLogError, folder_of, read

_AMD = "znver"  # how LLVM's names for AMD's CPUs start


@dataclass(frozen=True)
class Found:
    """A winner's decisions, and which log they came from, for people to read."""

    decisions: Decisions
    source: str
    block: int | None
    beaten: bool  # by the kernel that would run in its place


def locked(folder: Path) -> FileLock:
    """Hold this from reading a log to writing it, so that two runs take turns and lose nothing."""
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / ".lock")


def _decisions(path: Path, winner: Any, valid: Callable[[Decisions], bool]) -> Decisions:
    decisions = winner.get("decisions") if isinstance(winner, dict) else None
    if not isinstance(decisions, dict) or any(type(v) is not int for v in decisions.values()):
        raise UnusableLogError(path, "is damaged (its winner has no decisions)")
    with contextlib.suppress(TypeError, KeyError):
        if valid(decisions):
            return decisions
    raise UnusableLogError(path, f"is stale (the schedule does not take {decisions}); tune again")


def _report(error: UnusableLogError) -> None:
    content = b""
    with contextlib.suppress(OSError):
        content = error.path.read_bytes()
    logs.report(str(error), hashlib.sha256(content).hexdigest())


def _folders(root: Path, family: str, isa: Isa, any_cpu: bool) -> list[Path]:
    own = folder_of(root, family, isa, toolset.cpu_family())
    others = sorted(own.parent.glob("*/")) if any_cpu and os.path.isdir(own.parent) else []
    # Names that start alike, such as znver4 and znver5, are of CPUs that are akin.
    others.sort(key=lambda each: -len(os.path.commonprefix([each.name, own.name])))  # noqa: RUF071
    return [own, *(folder for folder in others if folder != own)]


def _shipped_folders(family: str, isa: Isa) -> list[Path]:
    """Those of this CPU's maker, if there are any: forms that win on AMD's can lose on Intel's."""
    own, *others = _folders(logs.SHIPPED, family, isa, any_cpu=True)
    akin = [each for each in others if each.name.startswith(_AMD) == own.name.startswith(_AMD)]
    return [own, *(akin if akin or own.is_dir() else others)]


def find(
    family: str, isa: Isa, key: str, valid: Callable[[Decisions], bool], root: Path | None = None
) -> list[Found]:
    """The winners of the user's log for this CPU, else of a shipped one; nearest to typical first.

    A `root` that is named stands for the user's folder, and may hold another CPU's logs. A log
    that is damaged, newer or not `valid` gives one warning, and no winners.
    """
    users = _folders(root or settings.user_logs(), family, isa, any_cpu=root is not None)
    for folder in [*users, *_shipped_folders(family, isa)]:
        path = folder / f"{key}.json"
        if not os.path.lexists(path):
            continue
        source = f"user log {path}"
        if folder not in users:
            source = f"shipped log {path.relative_to(logs.SHIPPED).as_posix()}"
        try:
            found = [
                Found(
                    _decisions(path, won, valid), source, search["block"], bool(won.get("beaten"))
                )
                for search in read(path)
                if (won := search["winner"]) is not None  # else it has not finished
            ]
        except UnusableLogError as error:
            _report(error)
            return []
        if found:
            return sorted(found, key=lambda each: abs(math.log((each.block or 1) / TYPICAL_BLOCK)))
    return []
