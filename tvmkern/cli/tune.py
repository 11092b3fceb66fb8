"""`tvmkern tune`"""

import argparse
import sys

from tvmkern.cli import options
from tvmkern.conv import tuning
from tvmkern.core import search, settings


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the options."""
    options.add_cells(parser)
    parser.add_argument(
        "--trials",
        type=options.count,
        default=tuning.TRIALS,
        help="for each kernel, counting those already logged (%(default)s)",
    )
    parser.add_argument("--logs", metavar="DIR", help="where logs go; see `tvmkern info`")
    parser.add_argument("--rpc", metavar="HOST:PORT", help="measure on this TVM RPC server")
    parser.add_argument("--seed", type=int, default=0, help="of the search (%(default)s)")


def run(args: argparse.Namespace) -> None:
    """Tune, then print before and after."""
    try:
        outcomes = tuning.tune(
            args.shape,
            args.length,
            args.isa,
            block=args.block,
            trials=args.trials,
            logs=args.logs,
            rpc=args.rpc,
            seed=args.seed,
            progress=True,
        )
    except KeyboardInterrupt:
        print("Every finished trial is logged; the same command goes on.", file=sys.stderr)
        raise
    print(search.table(outcomes))
    print(f"Logs are in {args.logs or settings.user_logs()}", end="")
    print("; set TVMKERN_LOGS to that folder to use them." if args.logs else ".")
