"""`gnn.compile`, the module that it returns, and compiling in place."""

import functools
import inspect
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from tvmkern.gnn import passes
from tvmkern.gnn.executor.kept import saved_tensor_hooks
from tvmkern.gnn.frontend import lazy, modules
from tvmkern.gnn.frontend.twin import Twin
from tvmkern.gnn.runtime.library import library
from tvmkern.gnn.session import Session, is_running
from tvmkern.spec import isa as isas


def _run(session: Session, top: torch.nn.Module, function: Any, args: Any, kwargs: Any) -> Any:
    run = torch.compiler.disable(session.run) if torch.compiler.is_compiling() else session.run
    return run(top, function, args, kwargs)


class CompiledModule(torch.nn.Module):
    """A model on TVM kernels, as `compile` returns it.

    It has no state of its own: parameters, buffers, submodules and attributes are the model's.
    """

    _session: Session

    def __init__(
        self, model: torch.nn.Module, strict: bool, without: frozenset[str], isa: str
    ) -> None:
        super().__init__()
        fields = vars(self)
        del fields["training"]
        for name in ("_parameters", "_buffers", "_modules", "_non_persistent_buffers_set"):
            fields[name] = vars(model)[name]
        fields["_session"] = Session(model, library(isas.resolve(isa)), strict, without)
        fields["_isa"] = isa

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What the model returns for these arguments."""
        model = self._session.model
        return _run(self._session, model, model, args, kwargs)

    def _method(self, method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def run(*args: Any, **kwargs: Any) -> Any:
            return _run(self._session, self._session.model, method, args, kwargs)

        return run

    def explain(self) -> str:
        """For the latest call: which layers run as PyG and why, and the program before and after
        the passes, with its counts of kernels.
        """
        session = self._session
        return session.report.explain(session.library, session.without)

    def __getattr__(self, name: str) -> Any:
        if name == "_session" or name.startswith("__"):
            raise AttributeError(name)
        found = getattr(self._session.model, name)
        own = inspect.ismethod(found) and found.__self__ is self._session.model
        return self._method(found) if own else found

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) or name == "_compiled_call_impl":
            vars(self)[name] = value
        else:
            setattr(self._session.model, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._session.model, name)

    def __reduce__(self) -> tuple[Any, ...]:
        session = self._session  # a copy traces again when it is first called
        return CompiledModule, (session.model, session.strict, session.without, self._isa)

    def __repr__(self) -> str:
        return f"CompiledModule({self._session.model!r})"


def _handed_on(name: str) -> Callable[..., Any]:
    @functools.wraps(getattr(torch.nn.Module, name))
    def method(self: CompiledModule, /, *args: Any, **kwargs: Any) -> Any:
        model = self._session.model
        result = getattr(model, name)(*args, **kwargs)
        return self if result is model else result

    return method


# A model may override any method of `Module`. Only calls and their hooks are the wrapper's own.
for _name, _member in vars(torch.nn.Module).items():
    _own = _name.startswith("_") or "forward" in _name or "backward" in _name or _name == "compile"
    if inspect.isfunction(_member) and (not _own or _name in ("_apply", "_load_from_state_dict")):
        setattr(CompiledModule, _name, _handed_on(_name))


def session_of(fast: CompiledModule) -> Session:
    """What a compiled module has traced and built."""
    return fast._session


def _try_out(session: Session, method: str, args: tuple, kwargs: dict[str, Any]) -> None:
    """Run a copy of the model, which builds the kernels and tells what compiles."""
    twin = Twin(session.model)
    trial = Session(twin.model, session.library, session.strict, session.without)
    trial.is_trial, trial.programs, trial.skips = True, session.programs, False
    function = twin.model if method == "forward" else getattr(twin.model, method)
    with twin.trial(function, args, kwargs) as call:
        trial.run(twin.model, call, (), {})
    session.report, session.told = trial.report, trial.told
    twins = dict(twin.model.named_modules())
    own = {twins.get(name): module for name, module in session.model.named_modules()}
    session.verdicts = {own[m]: found for m, found in trial.verdicts.items() if m in own}
    session.unread = {own[m]: found for m, found in trial.unread.items() if m in own}


def compile(
    model: torch.nn.Module,
    *example_args: Any,
    example_kwargs: Mapping[str, Any] | None = None,
    strict: bool = False,
    without: Iterable[str] = (),
    isa: str = "auto",
    method: str = "forward",
) -> CompiledModule:
    """Compile a PyG model's message passing, forward and backward, to TVM kernels.

    A copy of the model is run on copies of the example arguments. That initialises the model's
    lazy parameters, and leaves the rest of it as it was, and the random state too. Later calls may
    bring other graphs.

    Args:
        model: any module. Its Python runs at every call, and its layers run on kernels.
        example_args, example_kwargs: arguments for one call of the model.
        strict: raise `ValueError` for a layer that would run as PyG.
        without: passes to leave out, of "prune", "stitch", "vertical", "horizontal" and "bundle".
        isa: "auto", "avx512", "avx2" or "generic".
        method: the method that the example is for, such as "encode".
    """
    if isinstance(model, CompiledModule):
        model = model._session.model
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; expected a torch.nn.Module")
    if not isinstance(example_kwargs, Mapping | None):
        raise TypeError(f"example_kwargs is a {type(example_kwargs).__name__}; expected a dict")
    if not isinstance(method, str) or not callable(getattr(model, method, None)):
        raise ValueError(f"{type(model).__name__} has no method {method!r}")
    left_out = frozenset([without] if isinstance(without, str) else without)
    for name in left_out - passes.PIPELINE.keys():
        raise ValueError(f"there is no pass {name!r}; choose from {', '.join(passes.PIPELINE)}")

    fast = CompiledModule(model, strict, left_out, isa)
    session, waiting = fast._session, len(lazy.pending(model))
    _try_out(session, method, example_args, dict(example_kwargs or {}))
    if session.report.refusals and len(lazy.pending(model)) < waiting:
        _try_out(session, method, example_args, dict(example_kwargs or {}))
    reasons, summary = session.report.layers.values(), session.report.summary()[:4]
    if all(reasons) and not session.report.aggregated:
        message = " ".join(["Nothing was compiled:", *summary])
        if strict:
            raise ValueError(message)
        warnings.warn(message, stacklevel=2)
    elif any(reasons):
        warnings.warn(" ".join(summary), stacklevel=2)
    return fast


class _InPlace:
    """What torch calls in place of a module's `_call_impl`."""

    def __init__(self, session: Session, module: torch.nn.Module) -> None:
        self._session, self._module = session, module

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        session, module = self._session, self._module
        # A checkpoint within the model runs as PyG, and must do the same when it is run again.
        if is_running() or (module is not session.model and saved_tensor_hooks()):
            return module._call_impl(*args, **kwargs)
        return _run(session, module, module._call_impl, args, kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # as after `Module.compile`, a copy is not compiled


def compile_in_place(
    model: torch.nn.Module,
    *example_args: Any,
    example_kwargs: Mapping[str, Any] | None = None,
    strict: bool = False,
    without: Iterable[str] = (),
    isa: str = "auto",
    method: str = "forward",
) -> CompiledModule:
    """As `compile`, and make the calls of `model`, and of its submodules with layers, compiled.

    A trainer that is given the model itself then needs no change. The result serves for `explain()`
    and `tune`.
    """
    options: Any = {"strict": strict, "without": without, "isa": isa, "method": method}
    fast = compile(model, *example_args, example_kwargs=example_kwargs, **options)
    session = fast._session
    for module in session.model.modules():
        if module is session.model or modules.has_layers(module):
            vars(module)["_compiled_call_impl"] = _InPlace(session, module)
    return fast


def uncompile(model: torch.nn.Module) -> None:
    """Undo `compile_in_place`. A model that was not compiled in place stays as it is."""
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; expected a torch.nn.Module")
    for module in model.modules():
        if isinstance(vars(module).get("_compiled_call_impl"), _InPlace):
            del vars(module)["_compiled_call_impl"]
