"""Running a model: its own Python, with its layers and some of torch's calls sent to kernels."""

import functools
import threading
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch_geometric import nn as pyg

from tvmkern.gnn import small
from tvmkern.gnn.executor import kept
from tvmkern.gnn.frontend import modules, redirect
from tvmkern.gnn.live.mode import Live
from tvmkern.gnn.live.programs import Programs, Runner
from tvmkern.gnn.report import Report
from tvmkern.gnn.runtime.library import Library
from tvmkern.gnn.unit import Unit
from tvmkern.gnn.unread import Unread

# In torch these take so few steps that they can be quicker than their own programs.
_LIGHT = (pyg.SAGEConv, pyg.GraphConv)


class _Thread(threading.local):
    session: "Session | None" = None


_thread = _Thread()


def is_running() -> bool:
    """Whether this thread is within a call of any compiled model."""
    return _thread.session is not None


class Session:
    """What the calls of one compiled model share."""

    def __init__(
        self, model: torch.nn.Module, library: Library, strict: bool, without: frozenset[str]
    ) -> None:
        self.model, self.library, self.strict, self.without = model, library, strict, without
        self.report = Report(model)  # of the latest call
        self.programs = Programs(library, without)
        self.units: dict[torch.nn.Module, Unit] = {}
        # Of each layer: why it runs as PyG, as in its latest report, and the steps of its message.
        self.verdicts: dict[torch.nn.Module, tuple[str | None, int]] = {}
        self.skips = not strict  # whether messages on small graphs are left to torch
        self.unread: dict[torch.nn.Module, set[str]] = {}  # of each layer's outputs, so far
        self.is_trial, self._idle = False, small.Idle()
        self.told: set[str] = set()  # what the user has been warned of

    def run(
        self, top: torch.nn.Module, function: Callable[..., Any], args: Any, kwargs: Any
    ) -> Any:
        """`function(*args, **kwargs)`, with the layers in `top` compiled."""
        if _thread.session is self:
            return function(*args, **kwargs)
        before, _thread.session = _thread.session, self
        try:
            if not self.skips or kept.saved_tensor_hooks():
                return self._watch(_Call(self), top, function, args, kwargs)
            size = self._idle.size(key := (function, top.training), (args, kwargs))
            if self._idle.covers(key, size):
                return function(*args, **kwargs)
            result = self._watch(call := _Call(self), top, function, args, kwargs)
            self._idle.note(key, size, call.was_idle())
            return result
        finally:
            _thread.session = before

    def _watch(self, call: "_Call", top: Any, function: Any, args: Any, kwargs: Any) -> Any:
        try:
            with redirect.Redirect(call.handlers(top)), kept.watching(), call.live:
                result = function(*args, **kwargs)
            call.unread.close(top)
            return call.unread.settled(result)
        finally:
            if call.report.layers or call.report.aggregated:
                self.report = call.report


class _Call:
    def __init__(self, session: Session) -> None:
        self._session, self.report = session, Report(session.model)
        self.live = Live(runner := Runner(session.programs, self.report))
        # `checkpoint` runs its function twice, and must find the same steps. So what a session
        # has learnt, which may change in between, is not used there.
        adapts = not kept.saved_tensor_hooks()
        self._skips, known = session.skips and adapts, session.unread if adapts else {}
        self.unread = Unread(runner, known, session.is_trial, session.without)

    def was_idle(self) -> bool:
        """Whether all of its work was too small for kernels."""
        report = self.report
        return not (report.programs or self.live.gained) and report.layers.keys() <= report.small

    def handlers(self, module: torch.nn.Module, whole: bool = True) -> redirect.Handlers:
        """For the layers in a module; unless it may run as a `whole`, for its Python."""
        found: redirect.Handlers = {}
        if whole and modules.is_whole(module):
            found[module, "forward"] = functools.partial(self._forward, module)
            # The layers of a join that was never called may well be called one by one.
            if module in self._session.units:
                return found
        elif isinstance(module, pyg.MessagePassing):
            for name in ("propagate", "edge_updater"):
                found[module, name] = functools.partial(self._propagate, module, name)
        for child in module._modules.values():
            if child is not None and (child._modules or isinstance(child, pyg.MessagePassing)):
                found |= {} if modules.is_compiled(child) else self.handlers(child)
        return found

    def _forward(self, module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        session, report = self._session, self.report
        args, kwargs = self.unread.settled((args, kwargs))
        if type(module) in _LIGHT and self._is_small(module, args[1:], (args, kwargs)):
            return self._in_torch(module, "forward", args, kwargs)
        if not (refusal := self.live.obstacle()):
            if (unit := session.units.get(module)) is None:
                unit = Unit(module, session.model, session.library, session.without)
                session.units[module] = unit
            version, ran, result = unit(args, kwargs, functools.partial(self.unread.run, module))
            if ran and version.traced:
                report.programs[ran] = module, version.traced.program
                report.layers = dict.fromkeys(version.traced.layers) | report.layers
                if type(module) in _LIGHT:
                    session.verdicts[module] = None, small.TRACED
                return result
            refusal = version.refusal
        if not isinstance(module, pyg.MessagePassing):
            report.refusals[module] = refusal
        with redirect.Redirect(self.handlers(module, whole=False)):
            return redirect.original(module)(*args, **kwargs)

    def _is_small(self, layer: torch.nn.Module, rest: tuple, given: Any) -> bool:
        """The edges are the first of the `rest` of its arguments, or else a keyword."""
        if not self._skips or layer not in self._session.verdicts:
            return False
        edges = rest[0] if rest else given[1].get("edge_index")
        return small.has_few_messages(edges, given, self._session.verdicts[layer][1])

    def _in_torch(self, layer: torch.nn.Module, name: str, args: Any, kwargs: Any) -> Any:
        self.report.small.add(layer)
        self.report.layers.setdefault(layer, self._session.verdicts[layer][0])
        with self.live.paused():
            return redirect.original(layer, name)(*args, **kwargs)

    def _propagate(self, layer: torch.nn.Module, name: str, /, *args: Any, **kwargs: Any) -> Any:
        session, report = self._session, self.report
        args, kwargs = self.unread.settled((args, kwargs))
        if self._is_small(layer, args, (args, kwargs)):
            return self._in_torch(layer, name, args, kwargs)
        result, reason, steps = self.live.propagate(layer, name, args, kwargs)
        if name == "propagate":
            report.layers[layer] = report.layers.get(layer) or reason
            session.verdicts[layer] = report.layers[layer], steps
            if reason:
                self._tell(layer, reason)
        return result

    def _tell(self, layer: torch.nn.Module, reason: str) -> None:
        """Raise if strict, or else warn, unless the same was said of any layer."""
        session = self._session
        if session.strict:
            raise ValueError(
                f"{self.report.label(layer)} cannot be compiled: {reason}; with strict=False it "
                "runs as PyG"
            )
        if reason not in session.told:
            session.told.add(reason)
            if not session.is_trial:
                warnings.warn(f"{self.report.label(layer)} runs as PyG: {reason}", stacklevel=2)
