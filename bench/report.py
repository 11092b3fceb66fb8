"""Saving results, and writing the generated parts of the docs."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
# A neighbour on a shared server can slow the core for longer than one cell takes to time.
PASSES = 3


def save(path: Path, saved: dict[str, Any]) -> None:
    """Write results with a line for each row, and five digits."""
    saved = json.loads(json.dumps(saved), parse_float=lambda text: float(f"{float(text):.5g}"))

    def text(part: Any) -> str:
        if isinstance(part, list):
            return "[\n" + ",\n".join(map(json.dumps, part)) + "\n]"
        return json.dumps(part)

    path.write_text("{\n" + ",\n".join(f'"{k}": {text(v)}' for k, v in saved.items()) + "\n}\n")


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A Markdown table, aligned to the right."""
    return "".join(f"| {' | '.join(line)} |\n" for line in (header, ["---:"] * len(header), *rows))


def fill(page: Path, parts: dict[str, str]) -> None:
    """Replace what stands between `<!-- name -->` and `<!-- /name -->`, for each part."""
    text = page.read_text()
    for name, part in parts.items():
        between = rf"(?s)(?<=<!-- {name} -->\n).*?(?=<!-- /{name} -->)"
        text, found = re.subn(between, lambda _, part=part: part, text)
        if not found:
            raise ValueError(f"{page.name} has no marker for {name!r}")
    page.write_text(text)
