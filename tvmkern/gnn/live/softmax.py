"""Lets a `TorchFunctionMode` meet PyG's `softmax` as one call, and not as its twenty steps.

Layers import it by name, so the function object itself has to pass its calls on. It does that only
within `overridable`, and a thread without such a mode gets PyG's own code even then.
"""

import threading
import types
from typing import Any

from torch.overrides import handle_torch_function, has_torch_function_unary
from torch_geometric.utils import softmax as _public

_CODE, _KEYWORDS = _public.__code__, _public.__kwdefaults__
in_steps = types.FunctionType(_CODE, _public.__globals__, None, _public.__defaults__)
in_steps.__kwdefaults__ = _KEYWORDS


def softmax(src: Any, *args: Any, **kwargs: Any) -> Any:
    """The function that a mode meets."""
    if has_torch_function_unary(src):
        return handle_torch_function(softmax, (src,), src, *args, **kwargs)
    return in_steps(src, *args, **kwargs)


def _pass_on(*args: Any, _to: Any, **kwargs: Any) -> Any:
    return _to(*args, **kwargs)  # it runs among PyG's globals


class _Overridable:
    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            _public.__kwdefaults__ = {**(_KEYWORDS or {}), "_to": softmax}
            _public.__code__ = _pass_on.__code__

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                _public.__code__, _public.__kwdefaults__ = _CODE, _KEYWORDS


overridable = _Overridable()
