"""A program's sums in torch's own operations, which unlike the kernels have second derivatives."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch_geometric import utils

from tvmkern.gnn import ir
from tvmkern.gnn.runtime.graph import Graph


def function(name: str) -> Callable[..., torch.Tensor]:
    """Torch's form of one of `formula.FUNCTIONS`."""
    return getattr(torch, name, None) or getattr(F, name)


def gradients(
    work: Callable[..., Sequence[torch.Tensor]],
    inputs: Sequence[torch.Tensor],
    grads: Sequence[torch.Tensor | None],
) -> list[torch.Tensor | None]:
    """In a backward function: the gradient of each input, by doing `work(*inputs)` again."""
    recording = torch.is_grad_enabled()
    with torch.enable_grad():
        # Through views, so that an input that was computed from another does not count twice.
        views = [tensor.view_as(tensor) for tensor in inputs]
        pairs = zip(work(*views), grads, strict=True)
        reached = [(out, grad) for out, grad in pairs if grad is not None and out.requires_grad]
    if not reached:
        return [None] * len(inputs)
    (outs, given), trained = zip(*reached, strict=True), [v for v in views if v.requires_grad]
    found = iter(
        torch.autograd.grad(outs, trained, given, create_graph=recording, allow_unused=True)
    )
    return [next(found) if view.requires_grad else None for view in views]


def normalized(graph: Graph, weights: torch.Tensor) -> list[torch.Tensor]:
    """GCN's edge weights."""
    src, dst = torch.from_numpy(graph.edges).long()
    degree = utils.scatter(weights, dst, 0, graph.destinations)
    scale = degree.masked_fill(degree == 0, torch.inf).rsqrt()
    return [scale[src] * weights * scale[dst]]


class _Sum:
    def __init__(
        self, ops: Mapping[ir.Ref, Any], given: Mapping[ir.Ref, Any], op: ir.Sum, rows: int
    ) -> None:
        self._ops, self._given, self._op, self._rows = ops, given, op, rows
        terms = (ops[ref] for ref, _ in op.terms)
        copies = (ops[term.messages] if isinstance(term, ir.Reduce) else term for term in terms)
        self._copies = [copy for copy in copies if isinstance(copy, ir.Copy | ir.Spmm)]

    def total(self) -> torch.Tensor:
        op = self._op
        out = torch.zeros(self._rows, op.width, dtype=torch.float32)
        for ref, scale in op.terms:
            out = out + scale * self._nodes(ref)
        for ref, scale in op.biases:
            out = out + scale * self._part(ref, 0, op.width)
        return out if op.slope is None else F.leaky_relu(out, op.slope)

    def _part(self, ref: ir.Ref, offset: int, *shape: int) -> torch.Tensor:
        return self._given[ref].flatten()[offset : offset + torch.Size(shape).numel()].view(shape)

    def _nodes(self, ref: ir.Ref) -> torch.Tensor:
        match op := self._ops[ref]:
            case ir.Dense():
                blocks, n = (op.heads, op.width) if op.blocks else (1, op.heads * op.width)
                shape = (blocks, n, op.k) if op.transposed else (blocks, op.k, n)
                weight: Any = sum(s * self._part(w, at, *shape) for w, at, s in op.weights)
                x = self._given[op.x].unflatten(1, (blocks, op.k))
                out = torch.einsum("rbk,bkn->rbn", x, weight.mT if op.transposed else weight)
                bias = op.bias[1] * self._part(op.bias[0], 0, blocks * n) if op.bias else 0
                return out.flatten(1) + bias
            case ir.Score():
                weight = self._part(op.weight, 0, op.heads, op.width, op.k)
                folded = (weight * self._part(op.att, 0, op.heads, op.width, 1)).sum(1)
                return self._given[op.x] @ folded.T
            case ir.Listed():
                return self._edges(op, op.x, 1).squeeze(2)
            case ir.Spmm() | ir.Reduce():
                copy = self._ops[op.messages] if isinstance(op, ir.Reduce) else op
                (src, dst), wide = self._ends(copy), isinstance(self._ops[copy.x], ir.OnEdges)
                width = self._op.width // copy.heads
                x = self._edges(copy, copy.x, width) if wide else self._at(copy, copy.x, src)
                x = x if copy.weights is None else x * self._edges(copy, copy.weights, 1)
                out = utils.scatter(x, dst, 0, self._rows, op.how)
                return out.sum(1) if op.merge else out.flatten(1)
        return self._given[ref]

    def _ends(self, copy: Any) -> torch.Tensor:
        graph = self._given[copy.graph]
        return torch.from_numpy(graph.edges[:, graph.places]).long()

    def _at(self, copy: Any, x: ir.Ref, index: torch.Tensor) -> torch.Tensor:
        return self._nodes(x)[index].unflatten(1, (copy.heads, -1))

    def _listed(self, copy: Any, x: ir.Ref, *shape: int) -> torch.Tensor:
        graph = self._given[copy.graph]
        return self._given[x].reshape(graph.listed, *shape)[torch.from_numpy(graph.places)]

    def _edges(self, copy: Any, ref: ir.Ref, width: int) -> torch.Tensor:
        """Edges by heads by `width`."""
        match op := self._ops[ref]:
            case ir.AtSource() | ir.AtDestination():
                return self._at(copy, op.x, self._ends(copy)[int(type(op) is ir.AtDestination)])
            case ir.AtEdge():
                return self._listed(copy, op.x, copy.heads, 1 if op.narrow else width)
            case ir.Everywhere():
                shared = self._part(op.x, op.offset, 1, copy.heads, width)
                return shared.expand(self._given[copy.graph].count, -1, -1)
            case ir.EdgeDense():
                matrix = self._part(op.matrix, 0, op.k, copy.heads * width)
                return (self._listed(copy, op.x, op.k) @ matrix).unflatten(1, (copy.heads, width))
            case ir.LeakyRelu():
                return F.leaky_relu(self._edges(copy, op.values, width), op.slope)
            case ir.HeadSum():
                return self._edges(copy, op.values, op.width).sum(2, keepdim=True)
            case ir.EdgeSoftmax():
                members = [(copy, op), *self._others(op)]
                scores = [self._edges(each, softmax.values, 1) for each, softmax in members]
                dst = torch.cat([self._ends(each)[1] for each, _ in members])
                nodes = self._given[copy.graph].destinations
                return utils.softmax(torch.cat(scores), dst, None, nodes)[: len(scores[0])]
        name = (
            op.name if type(op) is ir.EdgeFunction else "add" if type(op) is ir.EdgeAdd else "mul"
        )
        return function(name)(*(self._edges(copy, each, width) for each in op.operands))

    def _others(self, softmax: ir.EdgeSoftmax) -> list[tuple[Any, ir.EdgeSoftmax]]:
        """The rest of a softmax's group, each with the messages that it weighs."""
        found = []
        for copy in self._copies if softmax.group is not None else ():
            waiting = [copy.weights] if copy.weights is not None else []
            while waiting:
                op = self._ops[waiting.pop()]
                if getattr(op, "group", None) == softmax.group and op is not softmax:
                    found.append((copy, op))
                waiting += op.operands if isinstance(op, ir.Elementwise) else ()
        return found


def sums(
    ops: Mapping[ir.Ref, ir.Op],
    wanted: Sequence[ir.Sum],
    graph_refs: Sequence[ir.Ref],
    tensor_refs: Sequence[ir.Ref],
    graphs: Sequence[Graph],
    rows: Sequence[int],
    *tensors: torch.Tensor,
) -> list[torch.Tensor]:
    """The values of some sums with these counts of `rows`, given the graphs and the tensors."""
    given = dict(zip([*graph_refs, *tensor_refs], [*graphs, *tensors], strict=True))
    return [_Sum(ops, given, op, count).total() for op, count in zip(wanted, rows, strict=True)]
