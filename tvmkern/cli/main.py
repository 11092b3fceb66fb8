"""Parse the command line, run a subcommand, and turn failures into one line."""

import argparse
import importlib
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, NoReturn

# Each is a module here with `configure(parser)` and `run(args)`, imported only when it is chosen.
COMMANDS = {
    "demo": "send a 4x4 OFDM signal through a multipath channel, checked and timed",
    "info": "show the CPU, the instruction sets, the versions and the tuning logs",
    "apply": "send a file of samples through a channel",
    "bench": "time the kernels against the CPU's peak",
    "tune": "search for the fastest schedules on this CPU",
    "export": "write a C library",
    "plot": "draw a channel's delay profile, frequency response and fading",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")


def _report(message: object) -> None:
    print("tvmkern:", " ".join(str(message).split()), file=sys.stderr)


def _interrupt(*_: Any) -> NoReturn:
    raise KeyboardInterrupt


def _run(argv: Sequence[str]) -> None:
    parser = _Parser(prog="tvmkern", description="CPU kernels emitted by Apache TVM.")
    parser.add_argument("--version", action="version", version=f"tvmkern {version('tvmkern')}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if argv and argv[0] == name:
            module = importlib.import_module(f"tvmkern.cli.{name}")
            module.configure(command)
            command.set_defaults(run=module.run)
    args = parser.parse_args(argv)
    args.run(args)
    sys.stdout.flush()


def main(argv: Sequence[str] | None = None) -> int:
    """Run `tvmkern` and return its exit status."""
    # As an exception, a request to stop removes partial output on its way up.
    previous = signal.signal(signal.SIGTERM, _interrupt)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _report(f"warning: {message}")
            _run(sys.argv[1:] if argv is None else argv)
    except KeyboardInterrupt:
        _report("interrupted")
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        _report(f"{error.filename}: {error.strerror}" if error.filename else error)
        return 1
    except MemoryError as error:
        _report(f"out of memory: {error}")
        return 1
    except (ValueError, TypeError, RuntimeError, ImportError) as error:
        _report(error)
        return 1
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0
