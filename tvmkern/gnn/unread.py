"""Pruning the outputs of a heterogeneous layer that the model drops, as in `conv(...)["paper"]`.

The example's run shows which those are, but the next call may differ. So each is a deferred tensor
over *copies* of the layer's arguments and parameters: whenever it is read, and whatever has changed
meanwhile, it has the value that it would have had.
"""

import functools
from typing import Any

import torch

from tvmkern.gnn import ir, passes
from tvmkern.gnn.executor.execute import Executor
from tvmkern.gnn.frontend import subsets
from tvmkern.gnn.live.deferred import Deferred, Scope, made_real
from tvmkern.gnn.live.programs import Runner
from tvmkern.gnn.live.values import Value
from tvmkern.gnn.unit import Version

# In values copied: what a value of an output costs at least, and what each tensor adds in Python.
OUTPUT_COST, _TENSOR_COST = 4, 20_000


class Unread:
    """For one call. `known` has each layer's unread node types; if it `learns`, it adds layers."""

    def __init__(
        self, runner: Runner, known: dict[Any, set[str]], learns: bool, without: frozenset[str]
    ) -> None:
        self._runner, self._known, self._learns, self._without = runner, known, learns, without
        self._scopes: list[Scope] = []

    def run(
        self, module: Any, version: Version, x: Any, tensors: list[torch.Tensor]
    ) -> tuple[Executor, Any]:
        """The program that was run for a layer's features `x` and its `tensors`, and the result."""
        whole, traced = version.executor, version.traced
        assert whole and traced
        if not (shapes := self._worthwhile(module, version, x, tensors)):
            return whole, whole(tensors)
        self._scopes.append(scope := Scope(self._runner, [], None))
        unread = self._known.setdefault(module, set(shapes))

        def deferred(kind: str, work: Any, given: tuple[torch.Tensor, ...]) -> Deferred:
            def read(*given: torch.Tensor) -> torch.Tensor:
                unread.discard(kind)
                return work(*given)

            return scope.defer(Value("result", shapes[kind][1:], (), given, read), shapes[kind][0])

        if self._learns:
            out = whole(tensors)
            return whole, out | {kind: deferred(kind, lambda h: h, (out[kind],)) for kind in shapes}
        if (pruned := version.pruned.get(key := frozenset(shapes))) is None:
            wanted = {kind: ref for kind, ref in traced.program.result.items() if kind not in key}
            program = passes.optimize(ir.Program(traced.program.ops, wanted), self._without)
            pruned = version.pruned[key] = Executor(program, self._runner.library)
        out, count = pruned(tensors), len(tensors)
        copies = tuple(tensor.clone() for tensor in (*tensors, *whole.constants.values()))

        def later(kind: str, *given: torch.Tensor) -> torch.Tensor:
            return whole(given[:count], zip(whole.constants, given[count:], strict=True))[kind]

        out |= {kind: deferred(kind, functools.partial(later, kind), copies) for kind in shapes}
        return pruned, {kind: out[kind] for kind in traced.tails}

    def _worthwhile(
        self, module: Any, version: Version, x: Any, tensors: list[torch.Tensor]
    ) -> dict[str, tuple[int, ...]]:
        """The shapes of the outputs to defer: none, unless that repays the copies."""
        if type(module) not in subsets.KINDS or type(x) is not dict or "prune" in self._without:
            return {}
        if not (kinds := self._known.get(module, x if self._learns else ())):
            return {}
        assert version.executor and version.traced
        tails, constants = version.traced.tails, version.executor.constants
        by_type = all(type(k) is str and torch.is_tensor(x[k]) for k in x)
        if type(tails) is not dict or not by_type:
            return {}
        shapes = {k: (len(x[k]), *tails[k]) for k in tails if k in kinds and k in x and tails[k]}
        copying = sum([t.nbytes // 4 + _TENSOR_COST for t in tensors if t.layout == torch.strided])
        saved = OUTPUT_COST * sum(torch.Size(shape).numel() for shape in shapes.values())
        if saved <= copying + _TENSOR_COST * len(constants):
            return {}
        return {} if any(map(ir.has_effect, version.traced.program.ops.values())) else shapes

    def settled(self, template: Any) -> Any:
        """`template`, with a plain tensor for each of these outputs."""
        if not self._scopes or not ir.collect(template, Deferred):
            return template
        own = self._scopes
        return ir.substitute(template, lambda t: made_real(t) if t.scope in own else t, Deferred)

    def close(self, model: torch.nn.Module) -> None:
        """Work out those that outlive the call."""
        for scope in self._scopes:
            scope.close(model)
