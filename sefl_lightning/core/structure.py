"""Batches of any structure: a tensor, or tensors in dicts, lists, tuples and dataclasses."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor, nn
from torch.jit import ScriptModule

PARTS_SHOWN = 4


def leaves(structure: Any) -> Iterator[Any]:
    if isinstance(structure, Mapping):
        structure = list(structure.values())
    elif dataclasses.is_dataclass(structure):
        structure = list(vars(structure).values())
    if isinstance(structure, list | tuple):
        for part in structure:
            yield from leaves(part)
    else:
        yield structure


def map_tensors(function: Callable[[Tensor], Any], structure: Any) -> Any:
    if isinstance(structure, Tensor):
        return function(structure)
    return apply_to_collection(structure, Tensor, function, allow_frozen=True)


def as_float32(structure: Any) -> Any:
    return map_tensors(lambda own: own.float() if own.is_floating_point() else own, structure)


def describe(structure: Any) -> str:
    """Its form for a message, such as {speed: float32 (8, 20)}."""
    if isinstance(structure, Tensor | np.ndarray):
        return f"{str(structure.dtype).removeprefix('torch.')} {tuple(structure.shape)}"
    if isinstance(structure, Mapping):
        return "{" + ", ".join(f"{key}: {describe(own)}" for key, own in structure.items()) + "}"
    if isinstance(structure, list | tuple):
        more = f", … {len(structure)} in all" * (len(structure) > PARTS_SHOWN)
        return "[" + ", ".join(map(describe, structure[:PARTS_SHOWN])) + more + "]"
    return type(structure).__name__


def call(model: nn.Module, inputs: Any) -> Any:
    """A dict or a tuple is spread over the arguments of a `forward` that asks for its parts."""
    if isinstance(inputs, Tensor) or isinstance(model, ScriptModule):
        return model(inputs)
    names, required, takes_keywords = _arguments(type(model).forward)
    if isinstance(inputs, Mapping):
        fits = inputs.keys() <= set(names) or (takes_keywords and set(required) <= inputs.keys())
        return model(**inputs) if fits else model(inputs)
    spread = isinstance(inputs, list | tuple) and 1 < len(required) <= len(inputs) <= len(names)
    return model(*inputs) if spread else model(inputs)


@cache
def _arguments(forward: Callable[..., Any]) -> tuple[list[str], list[str], bool]:
    _, *parameters = inspect.signature(forward).parameters.values()
    named = [own for own in parameters if own.kind not in (own.VAR_KEYWORD, own.VAR_POSITIONAL)]
    return (
        [own.name for own in named],
        [own.name for own in named if own.default is own.empty],
        any(own.kind is own.VAR_KEYWORD for own in parameters),
    )
