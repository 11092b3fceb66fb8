"""Values on edges that have not been worked out: what a layer's `message` did, step by step."""

import math
from collections.abc import Callable, Hashable
from typing import Any

import torch
import torch.nn.functional as F

from tvmkern.gnn.executor import kept, reference
from tvmkern.gnn.live import softmax

TABLE = 1  # the `number` of rows that are an embedding's, and not the nodes' features


class Value:
    """A tensor of shape `(edges, *tail)`. Its `kind` is one of `formula.FUNCTIONS`, or:

    - "rows": `x[index]`, or `linear(x[index], weight, bias)`, for `tensors` in that order;
    - "edge": a tensor with a row for each edge;
    - "shared": a tensor that is the same for every edge;
    - "view", "cat" along the last axis, or "leaky_relu" whose slope is the `number`;
    - "total" over the last axis, or "softmax", on edges that an index sends to a `number` of nodes;
    - "result": what the function `number` gives for the `tensors`. It is no part of a message.

    An operand whose last axes are of length 1 is *narrow*: it has one value for each head.
    """

    real: torch.Tensor | None = None  # once it has been worked out
    version = 0  # of that, at the time

    def __init__(
        self,
        kind: str,
        tail: tuple[int, ...],
        operands: tuple["Value", ...] = (),
        tensors: tuple[torch.Tensor, ...] = (),
        number: Any = 0,
    ) -> None:
        self.kind, self.tail, self.operands, self.tensors = kind, tail, operands, tensors
        self.number, self.columns, self.size = number, math.prod(tail), 1  # in operations
        self._versions = list(map(kept.version_of, tensors))
        self.trained = {id(tensor): tensor for tensor in tensors if tensor.requires_grad}
        for operand in operands:
            self.size += operand.size
            self.trained |= operand.trained

    @property
    def heads(self) -> int:
        """Into how many slices its narrow operands, and theirs, cut its columns."""
        heads = 1
        if self.real is None and self.kind not in ("cat", "total", "softmax"):
            for each in self.operands:
                heads = math.lcm(heads, each.columns if each.columns < self.columns else each.heads)
        return heads

    @property
    def rounds_one_way(self) -> bool:
        """Whether no product in it can be fused with a sum, as one kernel may and another not."""
        exact = {"view", "add", "sub", "neg", "relu", "abs"}
        if self.real is not None or not self.operands:
            return True
        if self.kind in ("add", "sub"):
            return all(s.kind in exact for s in self.steps() if s.real is None and s.operands)
        simple = self.kind in (*exact, "mul", "div", "square", "leaky_relu")
        return simple and all(x.columns < self.columns or x.rounds_one_way for x in self.operands)

    def read(self) -> tuple[torch.Tensor, ...]:
        """Its `tensors`, which must not have changed."""
        if list(map(kept.version_of, self.tensors)) != self._versions:
            raise RuntimeError(
                "a tensor that a compiled layer's message reads has been modified by an inplace "
                "operation that the compiler could not see; clone it first"
            )
        return self.tensors

    def steps(self) -> list["Value"]:
        """Itself and what it is made of, as far as the values that have been worked out."""
        found = [self]
        for each in found:
            found += each.operands if each.real is None else ()
        return found


def key_of(index: torch.Tensor) -> Hashable:
    """What two vectors of one length share if they are the same memory."""
    return index.data_ptr(), index.stride(0), index.dtype


def step(value: Value, operands: list[torch.Tensor]) -> torch.Tensor:
    """In torch, a value that is not a leaf."""
    if value.kind == "view":
        return operands[0].reshape(len(operands[0]), *value.tail)
    if value.kind == "cat":
        return torch.cat(operands, -1)
    if value.kind == "leaky_relu":
        return F.leaky_relu(operands[0], value.number)
    if value.kind == "total":
        return operands[0].sum(-1)
    if value.kind == "softmax":
        return softmax.in_steps(operands[0], value.read()[0], None, value.number)
    return reference.function(value.kind)(*operands)


def afresh(value: Value, swap: Callable[[Any], Any], on_nodes: bool = False) -> torch.Tensor:
    """In torch, with each tensor swapped for another; `on_nodes`, without picking any rows."""
    if value.real is not None and kept.version_of(value.real) != value.version:
        raise RuntimeError(
            "a compiled layer's message changed a value in place, and gave it to an autograd "
            "function; clone it first"
        )
    if value.operands:
        return step(value, [afresh(each, swap, on_nodes) for each in value.operands])
    x, *rest = map(swap, value.read())
    if value.kind == "result":
        return value.number(x, *rest)
    if value.kind != "rows":
        return x
    x = x if on_nodes else x.index_select(0, rest[0])
    return F.linear(x, *rest[1:]) if rest[1:] else x
