"""Instruction sets, building, tuning, timing and settings."""

import sys

# tvm_ffi imports torch wherever it is installed, which costs the channel kernel two seconds and
# 200 MB. Without it, tvm_ffi takes torch's tensors through plain DLPack.
if "torch" not in sys.modules:
    sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        import tvm_ffi  # noqa: F401
    finally:
        del sys.modules["torch"]
