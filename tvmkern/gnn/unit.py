"""A module that is traced as a whole: its programs, and the checks that choose one."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils.hooks import RemovableHandle
from torch_geometric import nn as pyg

from tvmkern.gnn import ir, passes
from tvmkern.gnn.executor.execute import Executor
from tvmkern.gnn.frontend import modules, subsets, trace
from tvmkern.gnn.frontend.arguments import Arguments
from tvmkern.gnn.frontend.guard import Guard
from tvmkern.gnn.frontend.layers.call import Unsupported
from tvmkern.gnn.runtime.library import Library

_KEPT = 8  # traces: training and evaluation, and a few more
_PATIENCE = 8  # calls in a row that needed a new trace, before such calls run their Python
_RETRY = 64  # that call is traced in case things have settled, and then each doubling of it
_LOCK = threading.RLock()
_unseen = torch._C.DisableTorchFunction  # the compiler's own calls of torch are not the model's


@dataclass
class Version:
    """How calls with one key are run: by a program, or for a `refusal` by the module's Python."""

    refusal: str = ""
    traced: trace.Trace | None = None
    executor: Executor | None = None
    key: list[Any] = field(default_factory=list)
    guard: Guard | None = None
    zeros: dict[Any, list[tuple[ir.Ref, torch.Tensor]]] = field(default_factory=dict)
    pruned: dict[frozenset[str], Executor] = field(default_factory=dict)  # by what they leave out


# A call's version, and unless that is a refusal the program that ran and its result.
Outcome = tuple[Version, Executor | None, Any]


class Unit:
    """Stands for the forward of a module within `model`."""

    def __init__(
        self,
        module: torch.nn.Module,
        model: torch.nn.Module,
        library: Library,
        without: frozenset[str],
    ) -> None:
        self._module, self._model, self._library, self._without = module, model, library, without
        self._versions: list[Version] = []
        self._misses = 0
        self._hooks_checked = -1
        self._completer: subsets.Completer | None = None
        relational = type(module) in subsets.KINDS
        self._made_for = set(subsets.relations_of(module)) if relational else set()
        self._first: list[Any] | None = None  # the relations of the first call
        self._lacking = False  # whether a call has lacked some

    def __call__(
        self, args: tuple, kwargs: dict[str, Any], run: Callable[..., tuple[Executor, Any]]
    ) -> Outcome:
        """`run` is given the version, the first argument, and all the tensors."""
        module = self._module
        if self._lacking and (completed := self._complete(args, kwargs)):
            return completed
        with _unseen():
            rewrite: Any = subsets.without_size
            if isinstance(module, torch.fx.GraphModule):
                rewrite = subsets.without_unread
            args, kwargs = rewrite(module, args, kwargs)
            given = Arguments(args, kwargs)
        if self._made_for and given.relations != self._first:
            if not self._lacking and not self._made_for.issubset(given.relations):
                self._lacking = True
                return self(args, kwargs, run)
            if self._first is not None and self._lacking and type(module) is pyg.HeteroConv:
                return Version("its relations differ from call to call"), None, None
            self._first = given.relations
        version = self._version(given, args, kwargs)
        with _unseen():
            if not version.executor:
                return version, None, None
            return version, *run(version, args[0] if args else kwargs.get("x_dict"), given.tensors)

    def _complete(self, args: tuple, kwargs: dict[str, Any]) -> Outcome | None:
        """The result by way of a trace with every relation, or None if that cannot give it."""
        completer = self._completer = self._completer or subsets.Completer(self._module)
        with _unseen():
            if (completed := completer.complete(args, kwargs)) is None:
                return None
            given, known = Arguments(completed.args, completed.kwargs), self._versions.copy()
        try:
            version = self._version(given, completed.args, completed.kwargs)
        except (TypeError, ValueError):  # if it is the call's own fault, that is found again
            completer.possible = False
            return None
        if not version.executor:
            return None
        if not any(version is each for each in known) and not completer.holds():
            self._completer = None
            return self._complete(args, kwargs)
        with _unseen():
            for part in completed.absent:
                if part not in version.zeros:
                    version.zeros[part] = _zeros(version.executor, completer.parameters(part))
            replaced = [pair for part in completed.absent for pair in version.zeros[part]]
            out = completer.result(version.executor(given.tensors, replaced), completed)
            return version, version.executor, out

    def _version(self, given: Arguments, args: tuple, kwargs: dict[str, Any]) -> Version:
        if given.unknown:
            return Version(f"it is given a {given.unknown.__name__}")
        # Every hook takes a number, so while that stands still there is no need to look for one.
        if self._hooks_checked != (handles := RemovableHandle.next_id):
            if hooked := modules.find_hook(self._module):
                return Version(f"there is a hook on {hooked}")
            self._hooks_checked = handles
        with _unseen():
            for version in self._versions:
                if version.key == given.key and version.guard and version.guard.holds():
                    self._misses = 0
                    if version is not self._versions[0]:
                        self._versions = [version, *(v for v in self._versions if v is not version)]
                    return version
        self._misses += 1
        if self._misses > _PATIENCE and not (
            self._misses >= _RETRY and self._misses.bit_count() == 1
        ):
            return Version("its arguments or attributes change at every call")
        with _LOCK:
            if hooked := modules.find_hook(self._module):  # on a module that was swapped in
                self._hooks_checked = -1
                return Version(f"there is a hook on {hooked}")
            version = self._compile(args, kwargs)
            version.key, version.guard = given.key, Guard(self._module)
            self._versions = [version, *self._versions][:_KEPT]
        return version

    def _compile(self, args: tuple, kwargs: dict[str, Any]) -> Version:
        labels = {**modules.labels(self._module), **modules.labels(self._model)}
        try:
            traced = trace.trace(self._module, labels, args, kwargs)
        except Unsupported as reason:
            return Version(str(reason))
        traced.program.verify()
        executor = Executor(passes.optimize(traced.program, self._without), self._library)
        for kernel in executor.kernels():
            self._library.address(kernel)
        return Version("", traced, executor)


def _zeros(executor: Executor, parameters: Iterable[torch.Tensor]) -> list[tuple[ir.Ref, Any]]:
    """Stand-ins for parameters. They need a gradient as those do, so that the plan is the same."""
    wanted = set(map(id, parameters))
    with torch.inference_mode(False):
        return [
            (ref, torch.zeros_like(tensor, requires_grad=tensor.requires_grad))
            for ref, tensor in executor.constants.items()
            if id(tensor) in wanted
        ]
