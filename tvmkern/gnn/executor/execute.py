"""The executor: it walks a program, running each step in torch or on the kernels."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from tvmkern.gnn import ir
from tvmkern.gnn.executor import dropout, normalize
from tvmkern.gnn.executor.resolve import DIFFER, Resolver
from tvmkern.gnn.executor.stage import Stage, check_float
from tvmkern.gnn.plan.plans import FIT
from tvmkern.gnn.runtime.graph import CSR, NARROW, Graph
from tvmkern.gnn.runtime.library import Library
from tvmkern.spec.gnn.calls import KernelSpec


class _Step(NamedTuple):
    run: Callable[..., Sequence[Any]]
    reads: Sequence[ir.Ref]
    writes: Sequence[ir.Ref]


def _call(op: ir.Call) -> Callable[..., Sequence[Any]]:
    if not op.kwargs and all(type(arg) is ir.Ref for arg in op.args):
        return lambda *values: (op.target(*values),)
    count = len(op.operands)
    if all(type(arg) is ir.Ref for arg in op.args[:count]) and count <= len(op.args):
        constants = op.args[count:]
        return lambda *values: (op.target(*values, *constants, **op.kwargs),)

    def run(*values: Any) -> Sequence[Any]:
        given = iter(values)
        args, kwargs = ir.substitute((op.args, op.kwargs), lambda _: next(given))
        return (op.target(*args, **kwargs),)

    return run


def _sums(stage: Stage) -> Callable[..., Sequence[Any]]:
    graphs, likes = len(stage.graphs), len(stage.graphs) + len(stage.likes)

    def run(*values: Any) -> Sequence[Any]:
        counts = [like.shape[0] for like in values[graphs:likes]]
        return stage(list(values[:graphs]), counts, list(values[likes:]))

    return run


def _mask(op: ir.EdgeMask, library: Library) -> Callable[..., Sequence[Any]]:
    return lambda graph: (dropout.factors((graph.listed, op.heads), op.p, library),)


def _edge_data(op: ir.EdgeData) -> Callable[..., Sequence[Any]]:
    def run(graph: Graph, values: Any) -> Sequence[Any]:
        check_float(values, op.label)
        edges = graph.given.shape[1]
        if op.repeats and values.numel() == 1:
            return (values.reshape(1).expand(edges),)
        if values.numel() != edges * op.width or (op.width > 1 and len(values) != edges):
            raise ValueError(
                f"{op.label} has shape {tuple(values.shape)}; expected "
                f"{'one value' if op.width == 1 else f'{op.width} values'} for each of its "
                f"{edges} edges"
            )
        return (values,)

    return run


class _Tie(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: torch.Tensor, *others: torch.Tensor) -> torch.Tensor:
        ctx.others = [(other.shape, other.dtype) for other in others]
        return value.detach()

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return grad, *(torch.zeros(shape, dtype=dtype) for shape, dtype in ctx.others)


def _tie(value: torch.Tensor, *others: Any) -> Sequence[Any]:
    trained = [other for other in others if getattr(other, "requires_grad", False)]
    return (_Tie.apply(value, *trained) if trained and torch.is_grad_enabled() else value,)


class Executor:
    """Runs one program. Making it builds no kernel."""

    def __init__(self, program: ir.Program, library: Library) -> None:
        self.program, self._library, self._stages = program, library, list[Stage]()
        ops = program.ops
        self._inputs = [(ref, op.index) for ref, op in ops.items() if isinstance(op, ir.Input)]
        self.constants = {ref: op.tensor for ref, op in ops.items() if isinstance(op, ir.Constant)}
        self._start = [self.constants.get(ir.Ref(at)) for at in range(max(ops, default=0) + 1)]
        steps = list(self._steps())
        last = {ref: i for i, step in enumerate(steps) for ref in (*step.writes, *step.reads)}
        for ref in ir.collect(program.result):
            last.pop(ref, None)
        done: list[list[ir.Ref]] = [[] for _ in steps]
        for ref, i in last.items():
            if not isinstance(ops[ref], ir.Input | ir.Constant | ir.Graph):
                done[i].append(ref)
        self._schedule = [(*step, refs) for step, refs in zip(steps, done, strict=True)]

    def _given(self, ref: ir.Ref) -> bool:
        return isinstance(self.program.ops[ref], ir.Input | ir.Constant)

    def _resolve(self, graphs: dict[ir.Ref, ir.Graph]) -> Iterator[_Step]:
        if graphs:
            resolver = Resolver(list(graphs.values()), self._library)
            yield _Step(resolver, resolver.operands, list(graphs))

    def _steps(self) -> Iterator[_Step]:
        ops, launches = self.program.ops, self.program.launches()
        # What the arguments alone decide is checked first, before any work is done.
        waiting = {ref: op for ref, op in ops.items() if isinstance(op, ir.Graph)}
        early = {ref: op for ref, op in waiting.items() if all(map(self._given, op.operands))}
        yield from self._resolve(early)
        checked, waiting = set(), {}
        for ref, op in ops.items():
            if isinstance(op, ir.EdgeData) and op.graph in early and self._given(op.values):
                checked.add(ref)
                yield _Step(_edge_data(op), op.operands, [ref])
        for ref, op in ops.items():
            if isinstance(op, ir.Graph) and ref not in early:
                waiting[ref] = op
            step = None if ref in checked else self._step(ref, op, launches.get(ref))
            if step is None:
                continue
            if not waiting.keys().isdisjoint(step.reads):
                yield from self._resolve(waiting)
                waiting = {}
            yield step

    def _step(self, ref: ir.Ref, op: ir.Op, members: list[ir.Ref] | None) -> _Step | None:
        if members:
            stage = Stage(self.program, members, self._library)
            self._stages.append(stage)
            return _Step(_sums(stage), [*stage.graphs, *stage.likes, *stage.tensors], members)
        if isinstance(op, ir.Dropout):
            library = self._library
            return _Step(lambda x: (dropout.dropout(x, op.p, library),), op.operands, [ref])
        if isinstance(op, ir.Relu):
            leaky = functools.partial(torch.nn.functional.leaky_relu, negative_slope=op.slope)
            relu = leaky if op.slope else torch.relu
            return _Step(lambda x: (relu(x),), op.operands, [ref])
        if isinstance(op, ir.EdgeData):
            return _Step(_edge_data(op), op.operands, [ref])
        if isinstance(op, ir.Tie):
            return _Step(_tie, op.operands, [ref])
        if isinstance(op, ir.Call):
            return _Step(_call(op), op.operands, [ref])
        if isinstance(op, ir.EdgeMask):
            return _Step(_mask(op, self._library), op.operands, [ref])
        if isinstance(op, ir.Normalize):

            def run(graph: Graph, weights: Any = None) -> Sequence[Any]:
                return (normalize.normalize(graph, weights, op.fill, self._library),)

            return _Step(run, op.operands, [ref])
        return None

    def kernels(self) -> set[KernelSpec]:
        """Every kernel that some graph could need."""
        kernels = {DIFFER, FIT, NARROW}.union(*(stage.kernels for stage in self._stages))
        for op in self.program.ops.values():
            if isinstance(op, ir.Normalize):
                kernels.update(normalize.KERNELS)
            elif isinstance(op, ir.Dropout | ir.EdgeMask):
                kernels.update(dropout.KERNELS.values())
            elif isinstance(op, ir.Graph):
                kernels.add(CSR[op.types is not None])
        return kernels

    def counts(self) -> Counter[str]:
        """The launches and kernel calls of a training step."""
        return sum((stage.counts for stage in self._stages), Counter())

    def __call__(
        self, inputs: Sequence[torch.Tensor], replaced: Iterable[tuple[ir.Ref, torch.Tensor]] = ()
    ) -> Any:
        """The program's result for these tensor arguments, with some constants `replaced`."""
        values: list[Any] = self._start.copy()
        for ref, tensor in replaced:
            values[ref] = tensor
        for ref, index in self._inputs:
            values[ref] = inputs[index]
        for run, reads, writes, done in self._schedule:
            for ref, value in zip(writes, run(*map(values.__getitem__, reads)), strict=True):
                values[ref] = value
            for ref in done:
                values[ref] = value = None
        return ir.substitute(self.program.result, values.__getitem__)
