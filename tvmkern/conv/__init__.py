"""The radio channel kernel: planning, streaming, tuning and export."""

import tvmkern.core  # noqa: F401 (before any import of TVM)
