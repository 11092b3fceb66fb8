"""Small dense kernels of any width: filling, adding and summing rows, ReLU, moving, dropout."""

from dataclasses import dataclass

from tvmkern.spec.gnn.calls import KernelSpec


class Fill(KernelSpec):
    """`out[r, :width] = value`, for contiguous rows."""

    kind = "fill"
    operands = "f32* out, int width, f32 value"


@dataclass(frozen=True)
class Rectify(KernelSpec):
    """`out = slope * x where gate <= 0, else x`, for contiguous rows; unless `leaky`, 0 there.

    With x as the gate it is ReLU, and with ReLU's result its gradient. `out` may be x.
    """

    kind = "rectify"
    operands = "f32* x, f32* gate, f32* out, int width, f32 slope"
    leaky: bool


class AddRows(KernelSpec):
    """`out[r, :width] (+)= scale * x[r, :width]`. An `x_stride` of 0 repeats one row, a bias."""

    kind = "add_rows"
    operands = "f32* x, int x_stride, f32* out, int width, int accumulate, f32 scale"


class AddAt(KernelSpec):
    """`out[index[i], :width] += x[i, :width]` for i in `range(count)`, in order."""

    kind = "add_at"
    operands = "f32* x, int x_stride, i64* index, int count, f32* out, int width"


@dataclass(frozen=True)
class Masked(KernelSpec):
    """`few[:] = every[mask]`, or with `spreads` the reverse, for values of `bits` bits.

    `mask` has `count` bytes, of which `chosen` are not zero.
    """

    kind = "masked"
    bits: int
    spreads: bool

    @property
    def signature(self) -> str:
        return f"u8* mask, int count, int chosen, i{self.bits}* every, i{self.bits}* few"


class SumRows(KernelSpec):
    """`out[part, :width] += sum over r of x[r, :width]`, 64 rows at a time."""

    kind = "sum_rows"
    operands = "f32* x, int width, f32* out, int part_stride"


class Move(KernelSpec):
    """`out[b, i, j] += scale * x[b, i, j]`, at any strides: it packs, transposes and sums weights.

    b runs from first to last. `out` is in panels of `panel` values of j, `out_panel` apart, and
    within a panel j is contiguous. An `out_batch` of 0 sums over b.
    """

    kind = "move"
    operands = (
        "f32* x, int x_batch, int x_row, int x_column, f32* out, int out_batch, int out_row, "
        "int out_panel, int panel, int rows, int columns, f32 scale"
    )


WORDS = 624


@dataclass(frozen=True)
class Dropout(KernelSpec):
    """`out[i] = x[i] * (scale if draw i is under threshold else 0)`, for i in `range(count)`.

    `state` has the generator's words, and then how many of them are used; it is advanced. A draw
    and `threshold` have 53 bits. Unless `multiplies`, x is taken as ones.
    """

    kind = "dropout"
    operands = "u32* state, f32* x, f32* out, int count, int threshold, f32 scale"
    multiplies: bool
