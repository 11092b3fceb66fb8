"""The passes. Each is a function from program to program, and any of them can be left out."""

from collections.abc import Callable, Collection

from tvmkern.gnn.ir import Program
from tvmkern.gnn.passes import bundle, horizontal, prune, stitch, vertical

PIPELINE: dict[str, Callable[[Program], Program]] = {
    "prune": prune.prune,
    "stitch": stitch.stitch,
    "vertical": vertical.fuse_vertically,
    "horizontal": horizontal.fuse_horizontally,
    "bundle": bundle.bundle,
}


def optimize(program: Program, without: Collection[str] = ()) -> Program:
    """Run the pipeline, except for the passes named in `without`."""
    for name, rewrite in PIPELINE.items():
        if name not in without:
            program = rewrite(program)
            program.verify()
    return program
