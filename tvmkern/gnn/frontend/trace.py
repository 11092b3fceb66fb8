"""The tracer: record code that is known to be pure as a program.

That is a layer of PyG's, a `HeteroConv` of such, or the graph that `to_hetero` writes. Nothing is
computed: each operation is recorded, and returns a stand-in with the shape of its result. At the
first one that is not known here, the trace is given up.
"""

import functools
import operator
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from tvmkern.gnn import ir
from tvmkern.gnn.frontend import functions, layers, lazy, modules, redirect
from tvmkern.gnn.frontend.arguments import Arguments, apart
from tvmkern.gnn.frontend.layers.call import Unsupported, Value

UNINITIALISED = "a module in it has yet to be initialised"
# fmt: off
# The result has the shape of the first argument.
_SAME_SHAPE = set(functions.named(
    "relu", "relu_", "relu6", "elu", "selu", "celu", "gelu", "silu", "mish", "leaky_relu", "prelu",
    "tanh", "sigmoid", "softplus", "layer_norm", "normalize", "softmax", "log_softmax", "clone",
    "abs", "neg", "exp",
))
_BINARY = set(functions.named(
    "add", "radd", "sub", "rsub", "mul", "rmul", "div", "truediv", "max", "min",
))
# fmt: on


class Trace(NamedTuple):
    """A program, the layers that are in it, and its result with the shapes of rows for tensors."""

    program: ir.Program
    layers: list[torch.nn.Module]
    tails: Any


class _Tracer(torch.overrides.TorchFunctionMode):
    def __init__(self, root: torch.nn.Module, labels: dict[torch.nn.Module, str]) -> None:
        super().__init__()
        self.ops: dict[ir.Ref, ir.Op] = {}
        self.layers: list[torch.nn.Module] = []
        self.stacks: dict[ir.Ref, list[ir.Ref]] = {}
        self._root, self._labels = root, labels
        self._refs: dict[int, tuple[ir.Ref, torch.Tensor]] = {}
        self._rows: dict[ir.Ref, ir.Ref] = {}
        self._recorded: dict[Hashable, Any] = {}
        self._drawn = False

    def add(self, op: ir.Op, like: ir.Ref | None = None) -> ir.Ref:
        ref = ir.Ref(len(self.ops))
        self.ops[ref] = op
        self._drawn |= isinstance(op, ir.Dropout | ir.EdgeMask)
        if like is not None:
            self._rows[ref] = self.rows(like)
        return ref

    def once(self, key: Hashable, record: Callable[[], Any]) -> Any:
        if key not in self._recorded:
            self._recorded[key] = record()
        return self._recorded[key]

    def rows(self, ref: ir.Ref) -> ir.Ref:
        return self._rows.get(ref, ref)

    def ref(self, tensor: torch.Tensor) -> ir.Ref:
        if id(tensor) not in self._refs:  # pure code can only have it from one of the modules
            self.bind(tensor, self.add(ir.Constant(tensor, "")))
        return self._refs[id(tensor)][0]

    def before_initialising(self) -> None:
        if self._drawn:
            raise Unsupported(UNINITIALISED)

    def bind(self, tensor: torch.Tensor, ref: ir.Ref) -> torch.Tensor:
        self._refs[id(tensor)] = ref, tensor
        return tensor

    def _stand_in(self, ref: ir.Ref, shape: Any) -> torch.Tensor:
        return self.bind(torch.zeros((), dtype=torch.float32).expand(tuple(shape)), ref)

    def _call(self, func: Any, args: Any, kwargs: Any, like: ir.Ref | None = None) -> ir.Ref:
        args, kwargs = ir.substitute((args, kwargs), self.ref, torch.Tensor)
        return self.add(ir.Call(func, args, kwargs, "pure", functions.name_of(func)), like)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = dict(kwargs or {}), functions.name_of(func)
        tensors = ir.collect((args, kwargs), torch.Tensor)
        usual = args and "out" not in kwargs and all(map(functions.is_floats, tensors))
        if usual and (func is F.dropout or func in _SAME_SHAPE):
            return self._activation(func, name, args, kwargs)
        if usual and func is F.linear and not kwargs and args[0].dim() == 2:
            return self._linear(*args)
        if usual and (joined := self._join(func, name, args, kwargs)) is not None:
            return joined
        pairwise = (
            len(args) == 2 and not kwargs and (len(tensors) == 2 or name not in ("max", "min"))
        )
        if usual and func in _BINARY and pairwise:
            shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
            return self._stand_in(self._call(func, args, {}), shape)
        if func is F.embedding and kwargs["max_norm"] is None and functions.is_floats(args[1]):
            return self._stand_in(
                self._call(func, args, kwargs), (*args[0].shape, args[1].shape[1])
            )
        raise Unsupported(f"it calls {name}")

    def _activation(self, func: Any, name: str, args: Any, kwargs: Any) -> torch.Tensor:
        """No view is ever recorded, so a change in place only gives its tensor another value."""
        x, ref = args[0], self.ref(args[0])
        if func is F.dropout and not (kwargs["training"] and kwargs["p"]):
            return x
        in_place = kwargs.pop("inplace", False) or name == "relu_"
        if in_place and isinstance(self.ops[ref], ir.Input | ir.Constant):
            raise Unsupported("it changes an argument in place")
        slope = kwargs.get("negative_slope")
        if func is F.dropout:
            ref = self.add(ir.Dropout(ref, kwargs["p"]), ref)
        elif name in ("relu", "relu_") or (type(slope) is float and slope > 0):
            ref = self.add(ir.Relu(ref, slope or 0.0), ref)
        elif kwargs.get("dtype") is None and torch.dtype not in map(type, args):
            ref = self._call(func, args, kwargs, ref)
        else:
            raise Unsupported(f"it calls {name} with a dtype")
        return self.bind(x, ref) if in_place else self._stand_in(ref, x.shape)

    def _linear(self, x: Any, weight: Any, bias: Any = None) -> torch.Tensor:
        ref, (width, k) = self.ref(x), weight.shape
        # A stand-in holds zeros, which say nothing of the features to come.
        given = x if isinstance(self.ops[ref], ir.Input) else x.new_ones(()).expand(x.shape)
        if functions.is_large_linear(given, weight, bias):
            terms = ((self.add(ir.Dense(ref, ((self.ref(weight), 0, 1.0),), k, width)), 1.0),)
            biases = () if bias is None else ((self.ref(bias), 1.0),)
            out = self.add(ir.Sum(terms, biases, self.rows(ref), width, "linear"), ref)
        else:
            out = self._call(F.linear, (x, weight, bias), {}, ref)
        return self._stand_in(out, (len(x), width))

    def _join(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        """Record a call that joins the outputs of relations, if that is what this is."""
        rest = (*args[1:], *kwargs.values())
        number = rest[0] if len(rest) == 1 and type(rest[0]) is int else None
        if func in (torch.stack, torch.cat) and number is not None:
            shapes = [tensor.shape for tensor in args[0]]
            if set(map(len, shapes)) != {2} or number not in (
                (0, 1) if name == "stack" else (1, -1)
            ):
                return None
            ref, shape = self._call(func, args, kwargs), list(shapes[0])
            if func is torch.cat:
                return self._stand_in(ref, (shape[0], sum(each[1] for each in shapes)))
            if number == 0:
                self.stacks[ref] = [self.ref(tensor) for tensor in args[0]]
            return self._stand_in(ref, (*shape[:number], len(shapes), *shape[number:]))
        operands = [self.ref(arg) for arg in args if isinstance(arg, torch.Tensor)]
        stacked = self.stacks.get(operands[0]) if operands and number == 0 else None
        if stacked and func in (torch.max, torch.min):
            pair = self._call(func, args, kwargs)
            parts = (self._call(operator.getitem, (pair, i), {}) for i in range(2))
            return tuple(self._stand_in(part, args[0].shape[1:]) for part in parts)
        if stacked and func in (torch.sum, torch.mean):
            scale = 1 / len(stacked) if func is torch.mean else 1.0
            return self._sum(stacked, scale, args[0].shape[1:], any)
        if func in _BINARY and name == "add" and len(operands) == 2 and not kwargs:
            return self._sum(operands, 1.0, args[0].shape, all)
        if func in _BINARY and name in ("div", "truediv") and number is not None and number > 0:
            return self._sum(operands, 1 / number, args[0].shape, all)
        return None

    def _sum(self, terms: list[ir.Ref], scale: float, shape: Any, enough: Any) -> Any:
        """A `Sum` of terms of which `any` or `all` are sums. With `all`, none may broadcast."""
        ops = [self.ops[ref] for ref in terms]
        sums = [op for op in ops if isinstance(op, ir.Sum)]
        if enough is all and (sums != ops or len({(op.like, op.width) for op in sums}) > 1):
            return None
        like, scaled = self.rows(sums[0].like if sums else terms[0]), [(t, scale) for t in terms]
        ref = self.add(ir.Sum(tuple(scaled), (), like, shape[1], "across relations"), like)
        return self._stand_in(ref, shape)

    def layer(self, conv: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        """Stands for a layer's forward."""
        label = self._labels[conv]
        with torch._C.DisableTorchFunction():
            try:
                result = layers.record(self, conv, label, args, kwargs)
            except Unsupported as reason:
                if conv is self._root or str(reason) == UNINITIALISED:
                    raise
                raise Unsupported(f"{label}: {reason}") from None
            self.layers.append(conv)
            return ir.substitute(result, lambda v: self._stand_in(v.ref, v.shape), Value)

    def norm(self, module: torch.nn.Module, x: torch.Tensor) -> torch.Tensor:
        """Stands for the forward of a batch normalization, which may keep statistics."""
        with torch._C.DisableTorchFunction():
            effect: ir.Effect = "kept" if module.training else "pure"
            call = ir.Call(redirect.original(module), (self.ref(x),), {}, effect, "batch_norm")
            return self._stand_in(self.add(call, self.ref(x)), x.shape)

    def initialise(self, hook: Callable[..., Any], /, *given: Any) -> Any:
        """Stands for a lazy module's hook, which reads only the widths of its arguments."""
        self.before_initialising()
        with torch._C.DisableTorchFunction():
            return hook(*given)


def trace(
    root: torch.nn.Module, labels: dict[torch.nn.Module, str], args: tuple, kwargs: dict[str, Any]
) -> Trace:
    """Record `root.forward(*args, **kwargs)`, or raise `Unsupported`.

    It changes nothing, except that it initialises lazy parameters.
    """
    if reason := modules.impurity(root):
        raise Unsupported(reason)
    tracer, (args, kwargs) = _Tracer(root, labels), apart((args, kwargs))
    for index, tensor in enumerate(Arguments(args, kwargs).tensors):
        label = f"{str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)}"
        tracer.bind(tensor, tracer.add(ir.Input(index, label)))
    handlers: redirect.Handlers = {}
    for module in root.modules():
        if type(module) in layers.LAYERS or type(module) is torch.nn.BatchNorm1d:
            handler = tracer.layer if type(module) in layers.LAYERS else tracer.norm
            handlers[module, "forward"] = functools.partial(handler, module)
        elif modules.is_whole(module):
            handlers[module, "forward"] = redirect.original(module)
    with redirect.Redirect(handlers), lazy.intercept(root, tracer.initialise), tracer:
        result = handlers[root, "forward"](*args, **kwargs)
    program = ir.Program(tracer.ops, ir.substitute(result, tracer.ref, torch.Tensor))
    uses = program.uses()  # a stack that only a sum read was never more than a way to write it
    program = program.rewrite({ref: None for ref in tracer.stacks if not uses[ref]})
    names = {id(t): name for name, t in (*root.named_parameters(), *root.named_buffers())}
    held = ((ref, op.tensor) for ref, op in program.ops.items() if isinstance(op, ir.Constant))
    named = program.rewrite({ref: ir.Constant(t, names.get(id(t), "")) for ref, t in held})
    return Trace(named, tracer.layers, ir.substitute(result, lambda t: t.shape[1:], torch.Tensor))
