"""The tensors that a layer's `message` gets, which are worked out only if they must be."""

import contextlib
import inspect
import weakref
from pathlib import Path
from typing import Any

import torch

from tvmkern.gnn import ir
from tvmkern.gnn.executor import kept, reference
from tvmkern.gnn.live.programs import Runner
from tvmkern.gnn.live.values import TABLE, Value, afresh

_INSIDE = (f"{Path(torch.__file__).parent}/", f"{Path(__file__).parents[1]}/")


class Deferred(torch.Tensor):
    """Stands for a `Value`. Whatever is done to it outside the compiler is done to that."""

    pending: Value
    scope: "Scope"

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = made_real((args, kwargs or {}))
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        """TorchScript and C++ come this way, below autograd."""
        with torch._C._SetExcludeDispatchKeyGuard(_AUTOGRAD, False):
            args, kwargs = ir.substitute((args, kwargs or {}), _data, Deferred)
        return func(*args, **kwargs)


_CPU = torch.device("cpu")
_AUTOGRAD = torch._C.DispatchKey.AutogradFunctionality


def _data(tensor: Deferred) -> torch.Tensor:
    return tensor.scope.real(tensor.pending, "TorchScript or C++").detach()


def made_real(template: Any, why: str | None = None) -> Any:
    """`template`, with a plain tensor for each deferred one."""
    return ir.substitute(template, lambda each: each.scope.real(each.pending, why), Deferred)


def _empty(shape: tuple[int, ...]) -> Deferred:
    return torch.Tensor._make_wrapper_subclass(Deferred, shape, dtype=torch.float32, device=_CPU)


class _Link(torch.autograd.Function):
    """Ties a deferred tensor to what it is made of. An autograd function takes its arguments as
    they are, so its gradient comes this way.
    """

    @staticmethod
    def forward(ctx: Any, value: Value, edges: int, *trained: torch.Tensor) -> Deferred:
        ctx.value, ctx.trained = value, trained
        return _empty((edges, *value.tail))

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        def work(*views: torch.Tensor) -> list[torch.Tensor]:
            swapped = dict(zip(map(id, ctx.trained), views, strict=True))
            return [afresh(ctx.value, lambda tensor: swapped.get(id(tensor), tensor))]

        return None, None, *reference.gradients(work, ctx.trained, [grad])


_link: Any = super(torch.autograd.Function, _Link).apply  # type: ignore[misc]


def _place() -> str:
    """The line of the layer that is running."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith(_INSIDE):
        frame = frame.f_back
    return f" at {Path(frame.f_code.co_filename).name}:{frame.f_lineno}" if frame else ""


class Scope:
    """One call of `propagate`, `edge_updater` or a model. Nothing stays deferred beyond it."""

    def __init__(self, runner: Runner, given: list[torch.Tensor], dst: Any) -> None:
        self.runner, self.recording = runner, torch.is_grad_enabled()
        self.given = set(map(id, given))  # the tensors whose rows are deferred
        self.dst = dst  # the key of the destinations' index, if it is known
        self.fused = False  # whether a kernel made the messages as it summed them
        self.steps = 0  # of torch, that were deferred
        self.widest = 0  # the columns of the widest features
        self.stops: list[tuple[int, str]] = []  # columns that had to be worked out, and why
        self._hooks = kept.saved_tensor_hooks()
        self._made: list[weakref.ref[Deferred]] = []

    def defer(self, value: Value, edges: int) -> Deferred:
        """A tensor that stands for `value`."""
        if self.recording and value.trained:
            tensor = _link(value, edges, *value.trained.values())
        else:
            tensor = _empty((edges, *value.tail))
        tensor.pending, tensor.scope = value, self
        self.steps += 1
        self._made.append(weakref.ref(tensor))
        return tensor

    def stop(self, value: Value, why: str) -> None:
        """Note the operation for which a value that reads the features is worked out."""
        if any(each.kind == "rows" and each.number != TABLE for each in value.steps()):
            self.stops.append((value.columns, why + _place()))

    def real(self, value: Value, why: str | None = None) -> torch.Tensor:
        """Work a value out, under the settings that it was made under."""
        if value.real is not None:
            return value.real
        if why:
            self.stop(value, why)
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch._C.DisableTorchFunction())
            stack.enter_context(torch.set_grad_enabled(self.recording))
            if torch.is_autocast_enabled("cpu"):
                stack.enter_context(torch.autocast("cpu", enabled=False))
            if kept.saved_tensor_hooks() != self._hooks:  # a checkpoint would not do this again
                hooks = self._hooks or (torch.Tensor.detach, lambda tensor: tensor)
                stack.enter_context(torch.autograd.graph.saved_tensors_hooks(*hooks))
            return self.runner.real(value)

    def waiting(self) -> list[Value]:
        """The values that someone still holds, and that have not been worked out."""
        alive = (tensor for ref in self._made if (tensor := ref()) is not None)
        return [tensor.pending for tensor in alive if tensor.pending.real is None]

    def before_change(self, memory: int) -> None:
        """Work out each value that reads this memory."""
        for value in self.waiting():
            read = (each.tensors if each.real is None else [each.real] for each in value.steps())
            if any(kept.memory_of(tensor) == memory for tensors in read for tensor in tensors):
                self.real(value)

    def close(self, layer: torch.nn.Module) -> None:
        """Work out what the layer has kept."""
        if [ref for ref in self._made if ref() is not None]:
            for value in self.waiting():
                self.real(value)
            fields = vars(layer)
            fields.update({k: made_real(v) for k, v in fields.items() if type(v) is Deferred})
