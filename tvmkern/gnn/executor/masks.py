"""Picking and setting edges by a mask. Torch first lists the mask's places, which is slow."""

from typing import Any

import torch

from tvmkern.gnn.executor.kept import memory_of
from tvmkern.gnn.runtime.library import Library
from tvmkern.spec.gnn.dense import Masked

LEAST = 1 << 13  # values
_ALL = slice(None)


def _is_plain(x: Any) -> bool:
    usual = type(x) is torch.Tensor and x.layout == torch.strided and x.is_cpu and not x.is_nested
    return usual and x.is_contiguous() and not x.requires_grad and not x.is_neg()


def _mask(x: Any, key: Any) -> torch.Tensor | None:
    """The mask in `vector[mask]` or `edge_index[:, mask]`, if that is worth a kernel."""
    pair = type(key) is tuple and len(key) == 2 and type(key[0]) is slice and key[0] == _ALL
    mask = key[1] if pair else key
    if type(mask) is not torch.Tensor or mask.dtype != torch.bool or mask.numel() < LEAST:
        return None
    numbers = _is_plain(x) and x.dtype in (torch.int64, torch.int32, torch.float32)
    fits = numbers and _is_plain(mask) and mask.dim() == 1
    return mask if fits and x.shape == (*(2,) * pair, len(mask)) else None


def _run(
    mask: torch.Tensor, every: torch.Tensor, few: torch.Tensor, spreads: bool, library: Library
) -> None:
    size, count, chosen = every.element_size(), len(mask), few.shape[-1]
    for row in range(every.dim()):
        ends = every.data_ptr() + row * count * size, few.data_ptr() + row * chosen * size
        library.call(Masked(8 * size, spreads), mask.data_ptr(), count, chosen, *ends)


def pick(x: Any, key: Any, library: Library) -> Any:
    """`x[key]`, or `NotImplemented`."""
    if (mask := _mask(x, key)) is None:
        return NotImplemented
    few = x.new_empty(*x.shape[:-1], int(mask.count_nonzero()))
    _run(mask, x, few, False, library)
    return few


def put(x: Any, key: Any, few: Any, library: Library) -> Any:
    """`x[key] = few`, or `NotImplemented`."""
    if (mask := _mask(x, key)) is None or not _is_plain(few) or x.is_inference():
        return NotImplemented
    apart = memory_of(x) not in (memory_of(few), memory_of(mask))
    if not apart or (few.dtype, few.shape) != (x.dtype, (*x.shape[:-1], int(mask.count_nonzero()))):
        return NotImplemented
    _run(mask, x, few, True, library)
    torch.autograd.graph.increment_version(x)
    return None
