"""A copy of a model and its arguments, for `compile` to run in their place.

Large tensors are not copied: they share their memory, which is put back if the run writes to it.
"""

import contextlib
import copy
import functools
import random
import types
from collections.abc import Callable, ItemsView, Iterator, ValuesView
from typing import Any

import numpy as np
import torch
from torch_geometric.inspector import Inspector

from tvmkern.gnn.executor.kept import memory_of
from tvmkern.gnn.frontend import functions, lazy, modules, redirect
from tvmkern.gnn.frontend.arguments import IMMUTABLE

_LARGE = 1 << 20  # bytes; running statistics, which are written unseen, are far smaller
_CONSTANT = (*IMMUTABLE, Inspector, torch.fx.Graph)


class _Sharing(torch.overrides.TorchFunctionMode):
    """Makes `deepcopy` share large tensors, and take those that are not leaves."""

    def __init__(self, shared: dict[int, Any]) -> None:
        super().__init__()
        self._shared = shared

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in (torch.Tensor.__deepcopy__, torch.Tensor.clone):  # the second by Parameter
            return func(*args, **(kwargs or {}))
        tensor = args[0]
        if not (memory := memory_of(tensor)):
            return tensor.clone()
        found = tensor.data
        if tensor.nbytes < _LARGE or not tensor.is_leaf:
            found = found.clone()
        else:
            self._shared[memory] = tensor.untyped_storage()
        found.requires_grad_(tensor.requires_grad)
        return found if tensor.is_leaf else found.clone()  # or it could not be changed in place


class _Backup(torch.overrides.TorchFunctionMode):
    """Copies shared memory before it is first written."""

    def __init__(self, shared: dict[int, Any]) -> None:
        super().__init__()
        self._shared, self.copies = shared, list[tuple[Any, Any]]()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for tensor in functions.written(func, args, kwargs or {}):
            if (storage := self._shared.pop(memory_of(tensor), None)) is not None:
                self.copies.append((storage, storage.clone()))
        return func(*args, **(kwargs or {}))


def _members(module: torch.nn.Module) -> Iterator[torch.nn.Module]:
    """The modules of a tree, but for those that only their own `deepcopy` can copy."""
    if not modules.is_compiled(module) and not isinstance(module, torch.jit.ScriptModule):
        yield module
        for child in module._modules.values():
            yield from () if child is None else _members(child)


class Twin:
    """`model` is the copy. When one of its lazy modules is initialised, so is the original."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._twins: dict[int, Any] = {id(m): object.__new__(type(m)) for m in _members(model)}
        self._shared: dict[int, Any] = {}
        self._fill(model)
        self.model: torch.nn.Module = copy.deepcopy(model, self._twins.copy())

    def _fill(self, top: torch.nn.Module) -> None:
        memo = self._twins.copy()
        for module in dict.fromkeys(_members(top)):
            twin = self._twins[id(module)]
            fields = redirect.settled(vars(module))
            fields.pop("_compiled_call_impl", None)
            for kind in type(module).__mro__[: type(module).__mro__.index(torch.nn.Module)]:
                for name, value in vars(kind).items():  # a cache may belong to the class
                    if type(value) in (dict, list, set, torch.Tensor) and name[:2] != "__":
                        fields.setdefault(name, getattr(module, name))
            with _Sharing(self._shared), torch.inference_mode(False):
                fields = {name: self._copy(value, memo) for name, value in fields.items()}
            for name in redirect.settled(vars(twin)):
                del vars(twin)[name]
            vars(twin).update(fields)
            object.__setattr__(twin, "__class__", type(module))
            if (key := lazy.hook_id(module)) is not None:
                twin._forward_pre_hooks[key] = functools.partial(self._initialise, module, key)

    def _initialise(self, module: torch.nn.Module, key: int, _: Any, /, *given: Any) -> Any:
        with torch._C.DisableTorchFunction(), torch.inference_mode(False):
            result = module._forward_pre_hooks[key](module, *given)
            self._fill(module)
        return result

    def _copy(self, value: Any, memo: dict[int, Any]) -> Any:
        if isinstance(value, _CONSTANT):
            return value
        if isinstance(value, dict | set) and not value:
            return memo.setdefault(id(value), copy.copy(value))
        if isinstance(value, ValuesView):
            return dict(enumerate(self._copy(list(value), memo))).values()
        if isinstance(value, ItemsView):
            return dict(self._copy(list(value), memo)).items()
        if isinstance(value, types.FunctionType) and value.__closure__:
            return self._rebound(value)
        try:
            return copy.deepcopy(value, memo)
        except Exception:  # such as a lock or an open file
            return value

    def _rebound(self, function: Any) -> Callable[..., Any]:
        """The function, with twins for the modules that it closes over."""
        cells = list(function.__closure__)
        for place, cell in enumerate(cells):
            with contextlib.suppress(KeyError, ValueError):  # it holds something else, or nothing
                cells[place] = types.CellType(self._twins[id(cell.cell_contents)])
        given = function.__globals__, function.__name__, function.__defaults__, tuple(cells)
        rebound = types.FunctionType(function.__code__, *given)
        rebound.__kwdefaults__ = function.__kwdefaults__
        vars(rebound).update(vars(function))
        return rebound

    @contextlib.contextmanager
    def trial(self, function: Callable[..., Any], args: tuple, kwargs: Any) -> Iterator[Any]:
        """A call of it on copies of the arguments. Afterwards the random state is put back."""
        memo, backup = self._twins.copy(), _Backup(self._shared)
        with _Sharing(self._shared):
            args = tuple(self._copy(arg, memo) for arg in args)
            kwargs = {name: self._copy(arg, memo) for name, arg in kwargs.items()}

        def call() -> Any:
            with backup:
                return function(*args, **kwargs)

        own, python, numpy = torch.get_rng_state(), random.getstate(), np.random.get_state()
        try:
            yield call
        finally:
            torch.set_rng_state(own)
            random.setstate(python)
            np.random.set_state(numpy)
            for storage, before in backup.copies:
                storage.copy_(before)
