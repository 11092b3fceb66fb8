"""What a direct kernel computes (`Spec`) and how its loops run (`Tiling`)."""

from dataclasses import asdict, dataclass, replace

from tvmkern.spec.limits import Sample

RX_BLOCKS = (4, 3, 2, 1)


def rx_block(rx: int) -> int:
    """How many receive antennas a kernel with run-time delays serves in one pass."""
    return next(block for block in RX_BLOCKS if rx % block == 0)


@dataclass(frozen=True)
class Spec:
    """A direct kernel's problem.

    With `tx` and `length` it is dense: delays 0 to `length - 1`, all known when it is compiled.
    Without, it is sparse: `rx` is one block of antennas and the rest is run-time data.
    A sparse kernel reads the driver's ring, or, if `gathered`, the caller's samples.
    `planar` leaves the sums unrounded, as a row of I and a row of Q for each antenna.
    """

    sample: Sample
    rx: int
    tx: int | None = None
    length: int | None = None
    planar: bool = False
    gathered: bool = False

    @property
    def dense(self) -> bool:
        """Whether the delays are compiled in."""
        return self.length is not None

    @property
    def name(self) -> str:
        """Such as `conv_ci16_cf32_rx4_tx4_l8`: samples, taps, then the shape."""
        shape = f"tx{self.tx}_l{self.length}" if self.dense else "sparse"
        shape += "_gathered" * self.gathered
        return f"conv_{self.sample.name}_cf32_rx{self.rx}_{shape}" + "_planar" * self.planar


@dataclass(frozen=True)
class Tiling:
    """The decisions of a direct kernel's schedule."""

    staged: int  # 1: convert a tile once, into L1; 0: convert in registers, for each tap
    products: int  # real multiplications for a complex one: 4, or 3 (int16 samples only)
    rx_block: int  # receive antennas whose sums are in registers together
    vectors: int  # vectors of samples in a step
    steps: int = 1  # steps in a tile; a sparse kernel shares them among its transmit antennas
    unroll: int = 1  # (tap, transmit antenna) pairs in one pass of the inner loop
    prefetch: int = 0  # samples ahead; 0 leaves it to the hardware
    pipelined: int = 0  # convert a later tile before (1) or among (2) this tile's products
    skew: int = 0  # in registers: how far apart a result and its use are put; see skew.py
    phases: int = 0  # three products are chained, on samples dealt into this many; see phased.py
    interleaved: int = 0  # 1: complex64 is multiplied as it lies, so a vector has half the samples

    @property
    def form(self) -> str:
        """The form's name, as tables and plans show it."""
        if self.interleaved:
            return "interleaved"
        if self.phases:
            return f"{self.phases} phases" if self.phases > 1 else "chained"
        if self.products == 3:
            return "three" if self.staged else "three in registers"
        return "staged" if self.staged else "registers"

    @property
    def planes(self) -> int:
        """Rows of converted samples for each antenna: I, Q and perhaps I + Q."""
        return 3 if self.products == 3 else 2

    @classmethod
    def from_log(cls, decisions: dict[str, int]) -> "Tiling":
        """A log may hold chained products in registers. Staged, they give the same bits."""
        logged = cls(**decisions)
        return replace(logged, staged=1, skew=0) if logged.phases and not logged.staged else logged

    def decisions(self) -> dict[str, int]:
        """The decisions by name, as tuning logs keep them."""
        return asdict(self)

    def __str__(self) -> str:
        words = [self.form, f"{self.rx_block} rx by {self.vectors} vectors"]
        words += [f"steps {self.steps}", f"unroll {self.unroll}"]
        words += [f"{name} {n}" for name in ("prefetch", "skew") if (n := getattr(self, name))]
        return ", ".join(words + [[], ["pipelined"], ["woven"]][self.pipelined])
