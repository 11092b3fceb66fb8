"""Option types that several subcommands share."""

import argparse
import re
from collections.abc import Callable
from typing import TypeVar

Item = TypeVar("Item")


def shape(text: str) -> tuple[int, int]:
    """`RXxTX` as `(rx, tx)`."""
    match = re.fullmatch(r"(\d+)x(\d+)", text.strip().lower())
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a shape; write RXxTX, such as 4x4")
    return int(match[1]), int(match[2])


def count(text: str) -> int:
    """A whole number from 1 up."""
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def list_of(item: Callable[[str], Item]) -> Callable[[str], list[Item]]:
    """A comma-separated list, without repeats."""
    return lambda text: list(dict.fromkeys(item(part.strip()) for part in text.split(",")))
