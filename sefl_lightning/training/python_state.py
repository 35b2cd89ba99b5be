"""What a model's Python code could remember from one call to the next."""

import itertools
import random
from collections import deque
from collections.abc import Iterator
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor, nn

LIBRARIES = {"torch", "torchvision", "lightning", "numpy", "logging", "typing", "builtins", "abc"}
PLAIN = {type(None), bool, int, float, str, bytes}
# A larger one is data, which would take long to compare.
LARGEST_ARRAY = 2**20


def python_state(model: nn.Module) -> list[Any]:
    """Its attributes, the globals that its code names, and Python's and NumPy's generators."""
    state: list[Any] = [random.getstate()]
    waiting, seen = [model, np.random.get_state()], dict[int, Any]()
    while waiting:
        if type(own := waiting.pop()) in PLAIN:
            state.append(own)
        elif id(own) not in seen:
            seen[id(own)] = own  # Kept alive, so that no other gets its id.
            state.append(type(own))
            waiting += _parts(own)
    return state


def _parts(own: Any) -> list[Any]:
    if isinstance(own, dict):
        return [*own, *own.values()]
    if isinstance(own, list | tuple | set | deque):
        return [*own]
    if isinstance(own, Tensor | ModuleType):
        return [id(own)]
    if isinstance(own, FunctionType | type):
        return [] if (own.__module__ or "").partition(".")[0] in LIBRARIES else _named_by(own)
    if isinstance(own, nn.Module):
        return [type(own), *filter(_is_not_empty, vars(own).values())]
    if isinstance(own, np.ndarray | np.generic):
        return [own.tobytes() if own.nbytes <= LARGEST_ARRAY else id(own)]
    if isinstance(own, np.random.Generator):
        return [own.bit_generator.state]
    if isinstance(own, np.random.RandomState):
        return [own.get_state()]
    if isinstance(own, random.Random):
        return [own.getstate()]
    if isinstance(own, itertools.count):
        return [repr(own)]
    if isinstance(own, MethodType | staticmethod | classmethod):
        return [own.__func__, getattr(own, "__self__", None)]
    if isinstance(own, partial):
        return [own.func, own.args, own.keywords]
    is_library = type(own).__module__.partition(".")[0] in LIBRARIES
    return [] if is_library else [type(own), getattr(own, "__dict__", None)]


def _is_not_empty(own: Any) -> bool:
    """Each layer has a dozen empty tables of hooks."""
    return not isinstance(own, dict) or bool(own)


def _named_by(code: FunctionType | type) -> list[Any]:
    if isinstance(code, type):
        return [*code.__bases__, *vars(code).values()]
    named = [code.__globals__.get(name) for name in _names(code.__code__)]
    return [*named, code.__defaults__, *(cell.cell_contents for cell in code.__closure__ or ())]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)
