"""The one streaming object. A `Channel` gives it still taps, and a model a source of them."""

import copy
import functools
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Generic, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from tvmkern.host import locks
from tvmkern.runtime.program import Program
from tvmkern.runtime.source import TapSource
from tvmkern.runtime.team import Block, Team
from tvmkern.runtime.workspace import Workspace, thawed
from tvmkern.spec import built, checks, logs, samples
from tvmkern.spec import isa as isas
from tvmkern.spec.arguments import whole_number
from tvmkern.spec.limits import CI16, MAX_THREADS, Sample
from tvmkern.spec.request import Plan, ProgramRequest, Request
from tvmkern.spec.state import FOREVER, Arithmetic
from tvmkern.spec.taps import Taps

_COPIED_SAMPLES = 2**18  # over all antennas, at a time, of arrays that are not in plain rows
_MOST_FORMS = 32  # blocks come in a few forms, whose checks take as long as a short one
_LAST_POSITION = FOREVER - 2**53  # which leaves years of samples before the driver would refuse one

Origin = TypeVar("Origin", bound=Taps | TapSource)


class Stream(Generic[Origin]):
    """Blocks of any form through `taps`. `tap_shapes` is a `Request`'s; the rest are `Channel`'s.

    Its program has what has been needed so far: kernels for one sample type, and perhaps noise and
    motion. When more is needed, a new program takes the stream over.
    """

    def __init__(
        self,
        taps: Origin,
        tap_shapes: Iterable[tuple[int, int]],
        max_delay: int,
        *,
        isa: str,
        method: str,
        threads: int,
        noise_rms: float,
        seed: int | np.random.Generator | None,
        dtype: DTypeLike | None,
        arithmetic: str,
        moving: bool = False,
    ) -> None:
        self._taps: Origin = taps
        record = taps.record if isinstance(taps, TapSource) else {}
        self._kind = taps.kind if isinstance(taps, TapSource) else None
        self._rx, self._tx = (
            taps.taps.shape[:2] if isinstance(taps, Taps) else (record["rx"], record["tx"])
        )
        threads = whole_number(threads, "threads", 1, MAX_THREADS)
        self._noise_rms, self._seed = checks.noise_rms(noise_rms), checks.seed(seed)
        sample = None if dtype is None else samples.sample_of(np.dtype(dtype))
        self._request = Request(
            isa=isas.resolve(isa),
            sample=CI16,
            method=checks.method(method),
            rx=self._rx,
            tx=self._tx,
            tap_shapes=tuple(sorted(tap_shapes)),
            max_delay=max_delay,
            planar_only=self._noise_rms > 0,
            arithmetic=checks.arithmetic(arithmetic),
            vnni=isas.has_vnni(isas.resolve(isa)),
            steps=bool(record.get("sloped")),
        )
        if self._kind or moving:
            self._check_motion("a model's" if self._kind else "a moving channel's")
        self._team = Team(threads) if threads > 1 else None
        self._lock = locks.stream_lock()
        self._sample: Sample | None = None
        self._effects, self._moving = bool(self._kind or moving or self._noise_rms), moving
        self._spaces: list[Workspace] = []  # one for each thread; the first holds the history
        self._started = self._bare = False
        self._block = logs.TYPICAL_BLOCK
        self._checked_forms: dict[tuple[Any, ...], tuple[int, int, int, bool]] = {}
        if sample or self._request.arithmetic == Arithmetic.FIXED:
            self._need(sample or CI16)

    @property
    def rx(self) -> int:
        """Receive antennas."""
        return int(self._rx)

    @property
    def tx(self) -> int:
        """Transmit antennas."""
        return int(self._tx)

    @property
    def max_delay(self) -> int:
        """The largest delay that a tap may have, in samples."""
        return self._request.max_delay

    @property
    def noise_rms(self) -> float:
        """The noise's present level."""
        return self._noise_rms

    @property
    def position(self) -> int:
        """Samples processed or skipped. `reset` does not change it."""
        with self._lock:
            return self._spaces[0].field("position") if self._spaces else 0

    @property
    def plan(self) -> Plan:
        """How the present taps run, for blocks like the last (at first, 30,720 of int16)."""
        with self._lock:
            self._need(self._sample or CI16)
            return self._spaces[0].plan(self._block)

    def process(self, x: ArrayLike, out: NDArray | None = None, *, add: bool = False) -> NDArray:
        """The next block: int16 `(tx, n, 2)` to `(rx, n, 2)`, or complex `(tx, n)` to `(rx, n)`.

        One antenna may drop the first axis. `out` receives the result, and may be `x` itself.
        With `add`, a complex result is added to `out`, which sums several senders.
        """
        with self._lock:
            if type(x) is np.ndarray is type(out) and type(add) is bool:
                form = (x.shape, x.strides, x.dtype, out.shape, out.strides, out.dtype, add)
                if known := self._checked_forms.get(form):
                    source, target = samples.address(x), samples.address(out)
                    apart = source + x.nbytes <= target or target + out.nbytes <= source
                    if (apart or source == target) and out.flags.writeable:
                        self._block, x_pitch, y_pitch, self._bare = known
                        self._run_rows((self._block, source, x_pitch, target, y_pitch), add)
                        return out
            return self._check_and_process(x, out, checks.flag(add, "add"))

    def row_processor(self) -> Callable[[int, int, int, int, int], None]:
        """`process` as one emitted call of `(n, x, x_pitch, y, y_pitch)`, with no check or lock.

        It is for a stream of one thread that was made with a `dtype`, until its next change.
        """
        return functools.partial(self._runs[0], self._spaces[0].address, 1)

    def remember_rows(self, n: int, x: int, pitch: int) -> None:
        """By address too: the samples only become the history, and no time passes."""
        self._spaces[0].call("remember", 1, n, x, pitch)

    def set_noise(self, rms: float, seed: int | np.random.Generator | None = None) -> None:
        """Change `noise_rms` from the next sample on. A `seed` is for the noise alone."""
        rms = checks.noise_rms(rms)
        with self._lock:
            seed = self._seed if seed is None else checks.seed(seed)
            self._need(effects=rms > 0)
            self._apply(lambda space: space.set_noise(rms, seed))
            self._noise_rms, self._seed = rms, seed

    def skip(self, n: int) -> None:
        """The same as processing `n` zeros and dropping the output, without the work."""
        with self._lock:
            if n := self._samples_ahead(n, "n"):
                self._need(state=True)
                self._spaces[0].ask("skip", n)

    def flush(self) -> NDArray:
        """The echoes still under way, for a silent input, in the last block's form; resets."""
        with self._lock:
            sample = self._sample or CI16
            shape = samples.shape_of(sample, self._tx, self._reach())
            silence = np.broadcast_to(np.zeros(shape[1:], samples.dtype_of(sample)), shape)
            tail = self._check_and_process(silence[0] if self._bare else silence, None, False)
            self.reset()
            return tail

    def reset(self) -> None:
        """Forget the history. Time, noise and moves run on, and the sample type may now change."""
        with self._lock:
            for space in self._spaces:
                space.call("reset")
            self._started, self._checked_forms = False, {}

    def __copy__(self) -> Self:
        return copy.deepcopy(self)

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            frozen = self._spaces[0].frozen() if self._spaces else None
            state: dict[str, Any] = vars(self) | {
                "_spaces": [],
                "_checked_forms": {},
                "_lock": None,
                "_runs": (),
            }
        return state | {"frozen": frozen, "compiler": built.source_at_start()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.pop("compiler", None) != built.source_at_start():
            raise ValueError("the channel was pickled by another version of tvmkern; make it again")
        isa = isas.resolve(state["_request"].isa.name)  # another machine may lack it
        if state["_request"].vnni and not isas.has_vnni(isa):
            raise ValueError(
                f"the channel was made on a CPU with VNNI, which {isas.cpu_model()} lacks"
            )
        frozen = state.pop("frozen")
        self.__dict__.update(state, _lock=locks.stream_lock())
        if frozen:
            self._open(self._sample, self._effects, self._moving, thawed(*frozen))

    def _reach(self) -> int:
        """How long an echo lasts."""
        return self.max_delay

    def _samples_ahead(self, n: int, name: str) -> int:
        return whole_number(n, name, 0, _LAST_POSITION - self.position)

    def _set_offset(self, cycles: float) -> None:
        with self._lock:
            self._need(effects=cycles != 0, state=cycles != 0)
            if self._effects:
                self._apply(lambda space: space.ask("set_offset", cycles))

    def _check_motion(self, whose: str) -> None:
        if self._request.arithmetic == Arithmetic.FIXED:
            raise ValueError(
                f'the arithmetic is "fixed", under which taps cannot move, so it does not serve '
                f'{whose} taps; use arithmetic="float"'
            )

    def _apply(self, change: Callable[[Workspace], None]) -> None:
        """Make the same change to every thread's workspace, at the same position."""
        for space in self._spaces:
            space.set_field("position", self._spaces[0].field("position"))
            change(space)

    def _need(
        self,
        sample: Sample | None = None,
        *,
        effects: bool = False,
        moving: bool = False,
        state: bool = False,
    ) -> None:
        """Have all this from now on. Without a sample type, only `state` asks for a program."""
        had = self._sample, self._effects, self._moving
        wanted = sample or self._sample, effects or self._effects, moving or self._moving
        if not (self._spaces or sample or state):
            _, self._effects, self._moving = wanted
        elif wanted != had or not self._spaces:
            self._open(*wanted, self._spaces[0].memory if self._spaces else None)

    def _open(
        self, sample: Sample | None, effects: bool, moving: bool, old: NDArray | None
    ) -> None:
        if self._request.arithmetic == Arithmetic.FIXED and sample != CI16:
            raise TypeError(
                'samples are complex but the arithmetic is "fixed", which is for int16; '
                'pass int16 samples, or use arithmetic="float"'
            )
        isa = self._request.isa
        wanted = ProgramRequest(isa, None, effects=True)
        if sample:
            wanted = ProgramRequest(isa, replace(self._request, sample=sample), effects, self._kind)
        program = Program(wanted)
        space = self._new_workspace(program, moving, old)
        # By `add`: `(state, repeats, n, x, x_pitch, y, y_pitch)`
        roles = () if not sample else ("process",) if sample == CI16 else ("process", "add")
        self._runs = tuple(program.entries[role] for role in roles)
        self._spaces, self._sample, self._effects, self._moving = [space], sample, effects, moving

    def _new_workspace(self, program: Program, moving: bool, old: NDArray | None) -> Workspace:
        taps = None if self._kind and not program.kernels else self._taps
        space = Workspace(program, self._request, taps, moving=moving)
        space.set_noise(self._noise_rms, self._seed)
        if old is not None:
            space.call("take_over", samples.address(old))
        return space

    def _use(self, sample: Sample) -> None:
        if self._started and sample != self._sample:
            came, was = ("int16", "complex") if sample == CI16 else ("complex", "int16")
            raise TypeError(f"samples are {came} but this stream is {was}; call reset() first")
        self._need(sample)

    def _check_and_process(self, x: ArrayLike, out: NDArray | None, add: bool) -> NDArray:
        source, sample, bare = samples.checked_input(x, self._tx)
        if add and sample is CI16:
            raise TypeError("add is for complex64, but samples are int16, whose sums would clip")
        if add and out is None:
            raise ValueError("add is set but out is missing; pass the array to add to")
        n, dropped = source.shape[1], bare and self._rx == 1
        shape = samples.shape_of(sample, self._rx, n)[dropped:]
        if out is None:
            out = samples.output_for(source, shape, samples.dtype_of(sample))
        else:
            samples.check_output(out, shape, sample)
        self._use(sample)
        self._bare = bare
        if n == 0:
            return out
        target = np.asarray(out)[None] if dropped else np.asarray(out)
        if samples.overlap_unevenly(source, target):
            source = source.copy()
        self._started, self._block = True, n
        if not (samples.has_plain_rows(source, sample) and samples.has_plain_rows(target, sample)):
            self._run_through_copies(source, target, sample, add)
            return out
        self._run(source, target, add)
        # `source` may be a copy, which says nothing of the next block of this form.
        if type(x) is np.ndarray and x.flags.c_contiguous and target.flags.c_contiguous:
            if len(self._checked_forms) == _MOST_FORMS:
                self._checked_forms.clear()
            form = (x.shape, x.strides, x.dtype, out.shape, out.strides, out.dtype, add)
            self._checked_forms[form] = n, source.strides[0], target.strides[0], bare
        return out

    def _run_through_copies(
        self, source: NDArray, target: NDArray, sample: Sample, add: bool
    ) -> None:
        step, dtype = _COPIED_SAMPLES // max(self._rx, self._tx), samples.dtype_of(sample)
        for start in range(0, source.shape[1], step):
            part = np.s_[:, start : start + step]
            y = samples.aligned(target[part].shape, dtype)
            with np.errstate(all="ignore"):
                x = np.ascontiguousarray(source[part], dtype)
            if add:
                y[...] = target[part]
            self._run(x, y, add)
            target[part] = y

    def _run(self, x: NDArray, y: NDArray, add: bool) -> None:
        rows = samples.address(x), x.strides[0], samples.address(y), y.strides[0]
        self._run_rows((x.shape[1], *rows), add)

    def _run_rows(self, block: Block, add: bool) -> None:
        spaces, team = self._spaces, self._team
        if not team or len(ends := team.split(spaces[0], block[0])) == 1:
            self._runs[add](spaces[0].address, 1, *block)
            return
        while len(spaces) < len(ends):
            spaces.append(self._new_workspace(spaces[0].program, self._moving, spaces[0].memory))
        assert self._sample
        team.process(self._runs[add], spaces, ends, block, self._sample.bytes)
        last = len(ends) - 1
        spaces[0], spaces[last] = spaces[last], spaces[0]
