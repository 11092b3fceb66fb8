"""Work that is too small for kernels: torch has done it before a launch would be ready."""

import math
from collections.abc import Hashable
from typing import Any

import torch
from torch_geometric.data.data import BaseData

from tvmkern.gnn import ir
from tvmkern.gnn.frontend.arguments import IMMUTABLE

# In values on edges. Torch takes about 1.5 ns for each, forward and backward, and a tenth more for
# each step of the message. Fusing a message takes 0.7 ms of Python.
LEAST_MESSAGES = 500_000
TRACED = 100  # as steps: a traced layer needs far less Python, and takes in its weights too
_NARROW, _NARROW_COST = 16, 48  # torch scatters narrower rows a value at a time
_TRUSTED = 32  # calls; a graph that the model itself holds may grow unseen


def has_few_messages(edges: Any, features: Any, steps: int) -> bool:
    """Whether a layer is quicker in torch, by its edges, its arguments and its message."""
    with torch._C.DisableTorchFunction():
        if type(edges) is not torch.Tensor or edges.layout != torch.strided or edges.dim() != 2:
            return False
        given = ir.collect(features, torch.Tensor)
        widest = max([math.prod(x.shape[1:]) for x in given if x is not edges], default=1)
        work = edges.shape[1] * (widest if widest >= _NARROW else _NARROW_COST)
        return work * (0.9 + steps / 10) < LEAST_MESSAGES


def _size_of(arguments: Any) -> float:
    """How many values their tensors hold; infinity if there is an object of unknown size."""
    size = 0.0
    for each in ir.collect(arguments, object):
        if isinstance(each, torch.Tensor):
            size += each.numel()
        elif isinstance(each, BaseData):
            size += _size_of([list(store.values()) for store in each.stores])
        elif not isinstance(each, IMMUTABLE):
            return math.inf
    return size


class Idle:
    """The calls that had no work for kernels. Those that follow need not even be watched."""

    def __init__(self) -> None:
        self._known: dict[Hashable, tuple[float, int]] = {}  # the largest size, and the calls left

    def size(self, key: Hashable, arguments: Any) -> float:
        """That of the arguments. It is only looked for after an idle call."""
        return _size_of(arguments) if key in self._known else 0

    def covers(self, key: Hashable, size: float) -> bool:
        """Whether this call is like an idle one."""
        largest, left = self._known.get(key, (0, 0))
        if covered := left > 0 and size <= largest < math.inf:
            self._known[key] = largest, left - 1
        return covered

    def note(self, key: Hashable, size: float, idle: bool) -> None:
        """Tell of a call that was watched."""
        if idle:
            self._known[key] = 1.5 * size, _TRUSTED
        else:
            self._known.pop(key, None)
