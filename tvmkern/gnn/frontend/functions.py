"""What the compiler knows about torch's functions, and the settings that change what they do."""

import functools
from typing import Any

import torch
from torch_geometric import Index

from tvmkern.gnn import ir
from tvmkern.gnn.executor.stage import is_mostly_zero
from tvmkern.gnn.plan.builder import SKIPPED_WIDTHS

_OPERATORS_IN_PLACE = {"iadd", "isub", "imul", "idiv", "itruediv", "ipow", "imod", "ifloordiv"}
# The last three hand out the memory, for anyone to write.
_WRITERS = {*_OPERATORS_IN_PLACE, "setitem", "set", "numpy", "array", "dlpack"}


def named(*names: str) -> list[Any]:
    """Every function, method, operator and property's getter that has one of these names."""
    owners = torch, torch.Tensor, torch.nn.functional
    spelled = (spelling for name in names for spelling in (name, f"__{name}__"))
    found = (getattr(owner, spelling, None) for spelling in spelled for owner in owners)
    usable = (each for each in found if callable(each) or hasattr(each, "__get__"))
    return [each if callable(each) else each.__get__ for each in usable]  # type: ignore[union-attr]


@functools.lru_cache(maxsize=4096)
def name_of(function: Any) -> str:
    """The name of a function, method or property, without the underscores of an operator's."""
    name = getattr(function, "__name__", str(function))
    name = function.__self__.__name__ if name == "__get__" else name
    return name[2:-2] if name.startswith("__") else name


@functools.lru_cache(maxsize=4096)
def always_writes(function: Any) -> bool:
    """Whether it may change its first argument, whatever the others are."""
    name = name_of(function)
    return name in _WRITERS or (name.partition(".")[0].endswith("_") and name != "requires_grad_")


def written(function: Any, args: Any, kwargs: dict[str, Any]) -> list[torch.Tensor]:
    """The tensors that a call may change."""
    if kwargs.get("out") is not None:
        return ir.collect(kwargs["out"], torch.Tensor)
    if kwargs.get("max_norm") is not None:  # an embedding scales its rows
        return ir.collect(args[1], torch.Tensor)
    if always_writes(function) or kwargs.get("inplace"):
        return ir.collect(args[0] if args else kwargs, torch.Tensor)
    return []


def is_floats(value: Any) -> bool:
    """Whether it is a plain tensor of float32 on the CPU."""
    plain = type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout == torch.strided
    return plain and value.dtype == torch.float32 and value.is_cpu and not value.is_nested


def vector(index: Any) -> torch.Tensor | None:
    """It as a plain tensor, if it is a vector of indices."""
    index = index.as_tensor() if type(index) is Index else index
    plain = type(index) is torch.Tensor and index.layout == torch.strided and index.is_cpu
    integers = plain and index.dtype in (torch.int64, torch.int32)
    return index if integers and index.dim() == 1 else None


def is_linear(k: int, weight: Any, bias: Any) -> bool:
    """Whether these are the usual weight and bias for a `linear` of `k` features."""
    usual = is_floats(weight) and weight.dim() == 2 and weight.shape[1] == k and weight.numel() > 0
    return usual and (bias is None or (is_floats(bias) and bias.shape == weight.shape[:1]))


LEAST_PRODUCT = 1 << 22  # multiply-adds: 0.1 ms, about what a launch costs beyond torch's call
# Rows for each column of the narrower side. With fewer, packing the weights is not repaid. Only a
# part of a dense product's time is saved, so it must also be twice the least.
_LEAST_ROWS = 24


def is_large_linear(x: Any, weight: Any, bias: Any = None) -> bool:
    """Whether the arguments of `linear` are worth a launch."""
    usual = is_floats(x) and x.dim() == 2 and is_linear(x.shape[1], weight, bias)
    if not usual or (work := x.numel() * max(len(weight), 8)) < LEAST_PRODUCT:
        return False
    tall = len(x) >= _LEAST_ROWS * min(weight.shape) and work >= 2 * LEAST_PRODUCT
    return tall or (x.shape[1] in SKIPPED_WIDTHS and is_mostly_zero(x))


def transformed() -> bool:
    """Whether torch is doing something with this call that a kernel would not take part in."""
    forward_mode = torch.autograd.forward_ad._current_level >= 0
    return forward_mode or torch._C._are_functorch_transforms_active() or torch._C._is_tracing()
