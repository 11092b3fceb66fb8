"""`tvmkern export`: write a C library, or a TVM module."""

import argparse
import functools

import tvmkern
from tvmkern.cli import options


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the options."""
    parser.add_argument("directory", metavar="DIR", help="gets include/, lib/ and share/")
    parser.add_argument(
        "--shape",
        type=options.list_of(options.shape),
        metavar="RXxTX,...",
        help="serve only these shapes, such as 2x2,4x2 (default: every shape)",
    )
    parser.add_argument(
        "--isa",
        type=options.list_of(str),
        metavar="ISA,...",
        help="hold only these of avx512, avx2 and generic (default: all)",
    )
    parser.add_argument("--logs", metavar="DIR", help="take tilings from these tuning logs")
    parser.add_argument(
        "--format",
        choices=("c", "tvm"),
        default="c",
        help="a C library (the default), or a module for tvm.runtime.load_module",
    )


def run(args: argparse.Namespace) -> None:
    """Export, with a line for each step."""
    product = tvmkern.export(
        args.directory,
        shapes=args.shape,
        isas=args.isa,
        logs=args.logs,
        format=args.format,
        progress=functools.partial(print, flush=True),
    )
    print(f"wrote {product}")
