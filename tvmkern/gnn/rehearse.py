"""Run a model without leaving a mark on it, or on the random state."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from tvmkern.gnn import modules
from tvmkern.gnn.watch import Watch


def other_generators() -> tuple[Any, ...]:
    """The state of Python's and NumPy's generators, in a form that can be compared."""
    name, key, *rest = np.random.get_state()
    return random.getstate(), (name, tuple(np.asarray(key).tolist()), *rest)


@contextlib.contextmanager
def same_random_state() -> Iterator[None]:
    """Afterwards, torch's, Python's and NumPy's generators are where they were."""
    own, (python, numpy) = torch.get_rng_state(), other_generators()
    try:
        yield
    finally:
        torch.set_rng_state(own)
        random.setstate(python)
        np.random.set_state(numpy)


@contextlib.contextmanager
def same_model(root: torch.nn.Module, watch: Watch) -> Iterator[None]:
    """Afterwards, attributes, parameters and buffers are as they were. Lazy ones stay made."""
    lazy = [module for module in root.modules() if modules.is_lazy(module)]
    settled = (module for module in root.modules() if not modules.is_lazy(module))
    fields = [(d, d.copy()) for module in settled for d in (vars(module), module._buffers)]
    held = {*root.parameters(), *root.buffers(), *(tensor for tensor, _ in watch.tensors.values())}
    dense = (t for t in held if t.is_cpu and t.layout == torch.strided and t.is_leaf)
    values = [(t, t.detach().clone()) for t in dense if not torch.nn.parameter.is_lazy(t)]
    try:
        yield
    finally:
        watch.restore()
        for now, before in fields:
            for key in (now.keys() | before.keys()) - {"forward"}:
                if key in before:
                    now[key] = before[key]
                else:
                    del now[key]
        for tensor, before_values in values:
            if tensor.shape == before_values.shape and not torch.equal(tensor, before_values):
                tensor.data.copy_(before_values)
        for module in lazy:
            if hasattr(module, "reset_running_stats") and not modules.is_lazy(module):
                module.reset_running_stats()  # type: ignore[operator]
