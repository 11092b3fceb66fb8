"""The one generator of a channel's code: kernels in, plain C functions out.

Python calls these functions through the TVM runtime, and the exported library from C.
"""

import contextlib
from collections.abc import Iterator, Sequence

from tvm import tirx

from tvmkern.compiler.driver import choice, history, hosting, motion, scale, stream, taps
from tvmkern.compiler.driver.kernel import Costs, Kernel
from tvmkern.compiler.driver.layout import layout
from tvmkern.compiler.driver.source import Source
from tvmkern.compiler.driver.state import State, stateful
from tvmkern.compiler.tir import emit
from tvmkern.compiler.tir.emit import Function
from tvmkern.spec.isa import Isa
from tvmkern.spec.limits import CI16, MAX_ANTENNAS, Sample
from tvmkern.spec.state import FOREVER, Arithmetic, Status

_MXCSR = 0x9FC0  # flush subnormals both ways, mask exceptions, round to nearest
_FPCR = 1 << 24  # the same on Arm

Program = dict[str, tirx.PrimFunc]  # the entries by role; see `generate`


@contextlib.contextmanager
def _fast_floats(f: Function, isa: Isa) -> Iterator[None]:
    """Flush subnormals, which would be a hundred times slower; then restore the caller's state."""
    if isa.architecture == "x86_64":
        saved, wanted = f.local(1, "int32"), f.variable(tirx.const(_MXCSR, "int32"))
        f.intrinsic("llvm.x86.sse.stmxcsr", emit.as_pointer(saved.address))
        f.intrinsic("llvm.x86.sse.ldmxcsr", emit.as_pointer(wanted.address))
        yield
        f.intrinsic("llvm.x86.sse.ldmxcsr", emit.as_pointer(saved.address))
    elif isa.architecture == "aarch64":
        kept = {
            name: f.variable(tirx.call_llvm_intrin("int64", f"llvm.aarch64.get.{name}"))
            for name in ("fpcr", "fpsr")
        }
        f.intrinsic("llvm.aarch64.set.fpcr", emit.integer(_FPCR))
        yield
        for name, value in kept.items():
            f.intrinsic(f"llvm.aarch64.set.{name}", value.value)
    else:
        yield


def guarded(inner: tirx.PrimFunc, name: str, isa: Isa) -> tirx.PrimFunc:
    """`inner` as an entry, which has its own floating-point mode and leaves the caller's alone."""
    f = Function(f"{name}_{isa.name}", *(f"{p.name}:{p.ty.dtype}" for p in inner.params))
    with _fast_floats(f, isa):
        f.call(inner, *f.params)
    return f.finish(isa)


def _noise_setter(isa: Isa) -> tirx.PrimFunc:
    f, s, rms, seed = stateful(f"set_noise_{isa.name}", "rms:float32", "seed")
    s.noise_rms, s.seed, s.chosen_for = rms, seed, -1
    return f.finish(isa)


def _emit_start(f: Function, s: State, sample: Sample, n: emit.Expr) -> None:
    """Refuse a call that cannot go on, and leave if there is nothing to do."""
    s.status = Status.OK
    with f.when(s.has_taps == 0):
        s.status = Status.NO_TAPS
        f.leave()
    if sample is not CI16:
        with f.when(s.arithmetic == Arithmetic.FIXED):
            s.status = Status.FIXED_FLOATS
            f.leave()
    with f.when(s.sample != sample.bytes):
        with f.when(s.sample != 0):
            s.status = Status.SAMPLE_CHANGED
            f.leave()
        s.chosen_for = -1
    taps.refuse(f, s, n >= FOREVER - s.position, Status.TOO_FAR)
    with f.when(n <= 0):
        f.leave()
    s.sample = sample.bytes


def _sample_functions(
    kernels: Sequence[Kernel],
    sample: Sample,
    advance: tirx.PrimFunc | None,
    costs: Costs,
    isa: Isa,
    counts_clipped: bool,
) -> Program:
    planes = sorted({2, *(kernel.planes for kernel in kernels if kernel.sample is sample)})
    append = history.appender(sample, planes, isa)
    choose = choice.chooser(kernels, sample, costs, isa)
    run = stream.runner(kernels, sample, isa)
    finish = stream.finisher(sample, advance is not None, isa)
    noisy = advance is not None and any(k.takes_noise and k.sample is sample for k in kernels)
    deliver = stream.deliverer(sample, run, finish, noisy, counts_clipped, isa)
    block = stream.streamer(sample, append, deliver, isa)

    f, s, n, x, y = stateful(f"process_{sample.name}_{isa.name}", "n", "x", "y")
    _emit_start(f, s, sample, n)
    with _fast_floats(f, isa):
        with f.when(s.segment_end == FOREVER), f.when(s.chosen_for != n):
            f.call(choose, s.address, n)
        with f.when(s.segment_end == FOREVER):
            f.call(block, s.address, n, x, y)
        if advance is not None:
            with f.otherwise():
                motion.emit_follow(f, s, (n, x, y), sample, (advance, choose, block))
    entries = {"process": f.finish(isa)}

    if sample is not CI16:
        f, s, n, x, y = stateful(f"add_{sample.name}_{isa.name}", "n", "x", "y")
        s.adding = 1
        f.call(entries["process"], s.address, n, x, y)
        s.adding = 0
        entries["add"] = f.finish(isa)

    f, s, n, x = stateful(f"remember_{sample.name}_{isa.name}", "n", "x")
    _emit_start(f, s, sample, n)
    with _fast_floats(f, isa):
        history.emit_keep_last(f, s, append, n, x)
    entries["remember"] = f.finish(isa)

    f, s, n = stateful(f"plan_{sample.name}_{isa.name}", "n")
    with _fast_floats(f, isa):
        if advance is not None:
            with f.when(s.position >= s.segment_end):
                f.call(advance, s.address)
        f.call(choose, s.address, tirx.min(n, s.longest))
    entries["choose"] = f.finish(isa)
    split = hosting.splitter(sample, entries["process"], entries["choose"], isa)
    entries["split"] = guarded(split, f"split_{sample.name}", isa)
    return {f"{role}_{sample.name}": entry for role, entry in entries.items()}


def generate(
    isa: Isa,
    kernels: Sequence[Kernel],
    costs: Costs,
    *,
    effects: bool = True,
    source: Source | None = None,
    counts_clipped: bool = False,
) -> Program:
    """The entries for channels that run on `kernels`, which are listed best first.

    For each sample type, the list must hold a planar kernel that serves any taps. Every symbol ends
    in the instruction set's name. Arguments are int64 unless it says otherwise; `x` and `y` are
    tables of row addresses.

    layout             (header, rx, tx, max_taps, max_delay, method, moving); see `layout`
    set_taps           (state, float taps[rx][tx][count][2], int32 delays or 0, count)
    set_noise          (state, float32 rms, seed)
    set_arithmetic     (state, arithmetic)
    reset              (state)
    skip               (state, n)
    process_<sample>   (state, n, x, y); rows are the same buffer or do not overlap
    add_cf32           the same, adding to `y`
    choose_<sample>    (state, n): set the `kernel` field to an index of the kernel list
    remember_<sample>  (state, n, x): add to the history without computing any output
    split_<sample>     (state, n, threads, ends); see `hosting.splitter`

    What follows the position is there only with `effects`: noise, the `source`, and these.

    move_taps          `set_taps`'s arguments, then `over`
    set_offset         (state, float64 cycles a sample)
    lay_out_source, fill_source  (memory); see `Source`
    attach_source      (state); see `hosting.attacher`

    `counts_clipped` costs a pass over int16 output, so it is for hosts that read `clipped`.
    """
    advance = motion.advancer(source, isa)
    entries = {
        "layout": layout(kernels, isa),
        "set_taps": guarded(taps.setter(isa), "set_taps", isa),
        "set_noise": _noise_setter(isa),
        "set_arithmetic": guarded(scale.arithmetic_setter(advance, isa), "set_arithmetic", isa),
        "reset": history.resetter(isa),
        "skip": history.skipper(isa),
    }
    if effects:
        entries["move_taps"] = guarded(motion.mover(isa), "move_taps", isa)
        entries["set_offset"] = guarded(motion.offset_setter(isa), "set_offset", isa)
    if source:
        setup = {"lay_out_source": source.lay_out, "fill_source": source.fill}
        entries |= {role: guarded(make(isa), role, isa) for role, make in setup.items() if make}
        entries["attach_source"] = hosting.attacher(isa)
    for sample in dict.fromkeys(kernel.sample for kernel in kernels):
        entries |= _sample_functions(
            kernels, sample, advance if effects else None, costs, isa, counts_clipped
        )
    return entries


def strided(entry: tirx.PrimFunc, isa: Isa) -> tirx.PrimFunc:
    """`process`, `add` or `remember` for arrays: `(state, repeats, n, x, x_pitch[, y, y_pitch])`.

    Pitches are in bytes. `repeats` lets a benchmark leave the interpreter out.
    """
    names = [param.name for param in entry.params[2:]]
    f, s, repeats, n, *arrays = stateful(
        f"strided_{entry.attrs['global_symbol']}",
        "repeats",
        "n",
        *(part for name in names for part in (name, f"{name}_pitch")),
    )
    tables = []
    for first, pitch, count in zip(arrays[::2], arrays[1::2], (s.tx, s.antennas), strict=False):
        tables.append(f.local(MAX_ANTENNAS))
        with f.loop(count) as row:
            tables[-1][row] = first + row * pitch
    with f.loop(repeats):
        f.call(entry, s.address, n, *(table.address for table in tables))
    return f.finish(isa)
