"""The decisions of the FFT path's schedule."""

from dataclasses import asdict, dataclass

from tvmkern.core.isa import Isa


@dataclass(frozen=True)
class FftTiling:
    """How transforms of any size run. The size itself is chosen for each block, by its cost."""

    radix: int  # of the middle passes: 4 or 8; the first pass takes the bits that are left over
    batch_kb: int  # blocks are transformed together until their rows fill this much
    least_blocks: int  # but at least this many, which share each load of the taps' bins
    chunk_kb: int  # the inner passes and the product finish this much before they move on
    rx_block: int  # the product's register block is this many antennas by two blocks

    @property
    def radix_bits(self) -> int:
        """log2 of `radix`."""
        return self.radix.bit_length() - 1

    @property
    def first_radices(self) -> tuple[int, ...]:
        """One for each remainder of a size's bits by `radix_bits`."""
        return tuple(4 << extra for extra in range(self.radix_bits))

    def decisions(self) -> dict[str, int]:
        """The decisions by name, as tuning logs keep them."""
        return asdict(self)

    def __str__(self) -> str:
        return (
            f"overlap-save, radix {self.radix}, batches of {self.batch_kb} KB or "
            f"{self.least_blocks} blocks, chunks of {self.chunk_kb} KB, {self.rx_block} rx by 2 blocks"
        )


def default(isa: Isa) -> FftTiling:
    """The tiling that needs no measurement: half of a 32 KB L1 for a batch."""
    # 2 parts * rx_block * 2 blocks are sums, which is half of the registers.
    return FftTiling(radix=4, batch_kb=16, least_blocks=2, chunk_kb=8, rx_block=isa.registers // 8)
