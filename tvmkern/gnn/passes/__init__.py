"""The passes. Each is a function from program to program, and any of them can be left out."""

from collections.abc import Callable, Collection

from tvmkern.gnn.ir import Program
from tvmkern.gnn.passes.bundle import bundle
from tvmkern.gnn.passes.horizontal import fuse_horizontally
from tvmkern.gnn.passes.prune import prune
from tvmkern.gnn.passes.stitch import stitch
from tvmkern.gnn.passes.vertical import fuse_vertically

PIPELINE: dict[str, Callable[[Program], Program]] = {
    "prune": prune,
    "stitch": stitch,
    "vertical": fuse_vertically,
    "horizontal": fuse_horizontally,
    "bundle": bundle,
}


def optimize(program: Program, without: Collection[str] = ()) -> Program:
    """Run the pipeline, except for the passes named in `without`."""
    for name, rewrite in PIPELINE.items():
        if name not in without:
            program = rewrite(program)
            program.verify()
    return program
