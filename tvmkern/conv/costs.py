"""The weights by which `method="auto"` compares kernels and transforms."""

from tvmkern.schedules.conv.fft.model import Costs

DEFAULT = Costs(
    (
        *(
            (f"{form}_rx{rx}_m{m}", 0.55)
            for form in ("dense", "sparse")
            for rx in (1, 2, 3, 4)
            for m in (3, 4)
        ),
        ("dense_vector", 1.0),
        ("dense_antenna", 50.0),
        ("sparse_vector", 3.0),
        ("sparse_antenna", 50.0),
        ("sparse_pair", 2.0),
        ("bins_row", 50.0),
        ("bins_level", 2.0),
        ("fft_antenna", 80.0),
        ("fft_halo", 4.0),
        ("fft_batch", 150.0),
        ("fft_batch_vector", 0.3),
        ("fft_row", 5.0),
        ("fft_vector", 1.5),
        ("fft_level", 1.55),
        ("fft_product", 2.2),
        ("fft_rows_past_l1", 1.0),
        ("fft_rows_past_l2", 3.0),
        ("fft_rows_past_l3", 3.0),
        ("fft_bins_past_l1", 1.0),
        ("fft_bins_past_l2", 1.5),
        ("fft_bins_past_l3", 4.0),
    )
)
