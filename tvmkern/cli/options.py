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


def add_cells(parser: argparse.ArgumentParser) -> None:
    """The options that pick cells of the grid."""
    parser.add_argument("--shape", type=list_of(shape), help="such as 4x4 or 2x2,4x2 (RXxTX)")
    parser.add_argument("--length", type=list_of(count), help="tap counts, such as 8 or 8,16")
    parser.add_argument("--isa", type=list_of(str), help="avx512, avx2 or generic")
    parser.add_argument("--block", type=count, default=30720, help="samples a call (%(default)s)")
