"""The state of a user's object as tensors and plain data, and back. Nothing is ever unpickled."""

import dataclasses
import hashlib
import inspect
import pickle
import random
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from types import FunctionType
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from sefl_lightning.core.source import code_objects, is_ours, is_users

PLAIN = (type(None), bool, int, float, str, bytes)
SEQUENCES: dict[str, Any] = {own.__name__: own for own in (list, tuple, set, frozenset)}
MAPPINGS: dict[str, Any] = {own.__name__: own for own in (dict, OrderedDict, Counter, defaultdict)}
FACTORIES: dict[str, Any] = {own.__name__: own for own in (int, float, list, set, dict, deque)}
LARGE_BYTES = 2**20
# Each snapshot is a list whose first entry says what it holds.
AS_BUILT = ["as built"]


class Unsaved(Exception):
    """Names the type of something that changed, and that a snapshot cannot hold."""


class Snapshots:
    """What is still as its constructor left it is not saved, if it is large or opaque."""

    def __init__(self, components: list[Any]) -> None:
        self._components = components
        self._built: dict[int, tuple[Any, str | None]] = {}
        self._building = True
        for component in components:
            self.take(component)
        self._building = False

    def take(self, component: Any) -> list[Any]:
        outer = frozenset(id(own) for own in self._components)
        if is_ours(type(component)):
            return AS_BUILT
        return self._object(component, outer) or AS_BUILT

    def restore(self, component: Any, snapshot: list[Any]) -> None:
        _restored(snapshot, component)

    def _take(self, value: Any, outer: frozenset[int]) -> list[Any]:
        if type(value) in PLAIN:
            return ["plain", value]
        if id(value) in outer:
            return AS_BUILT
        if isinstance(value, Tensor | np.ndarray | np.generic):
            large = value.nbytes > LARGE_BYTES and self._is_as_built(value)
            return AS_BUILT if large else self._array(value, outer)
        outer |= {id(value)}
        if isinstance(value, np.random.Generator):
            return ["generator", self._take(value.bit_generator.state, outer)]
        if isinstance(value, np.random.RandomState):
            return ["legacy generator", self._take(value.get_state(), outer)]
        if isinstance(value, random.Random):
            return ["python generator", self._take(value.getstate(), outer)]
        if isinstance(value, torch.Generator):
            return ["torch generator", value.get_state()]
        if type(value) in MAPPINGS.values():
            pairs = [[self._take(own, outer) for own in pair] for pair in value.items()]
            factory = getattr(getattr(value, "default_factory", None), "__name__", None)
            return ["mapping", type(value).__name__, factory, pairs]
        if type(value) in (*SEQUENCES.values(), deque):
            kind = value.maxlen if isinstance(value, deque) else type(value).__name__
            return ["sequence", kind, [self._take(own, outer) for own in value]]
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return ["record", *_name(value), [self._take(own, outer) for own in value]]
        if is_ours(type(value)) and self._is_wiring(value):
            return AS_BUILT
        if found := self._object(value, outer):
            return found
        return AS_BUILT if self._is_as_built(value) else ["unsaved", type(value).__name__]

    def _array(self, value: Any, outer: frozenset[int]) -> list[Any]:
        if isinstance(value, Tensor):
            return ["tensor", value.detach().clone(), value.is_cpu, value.requires_grad]
        if value.dtype.kind in "biufc":
            return ["array", torch.from_numpy(np.array(value)), isinstance(value, np.generic)]
        return ["objects", self._take(value.tolist(), outer), value.dtype.str]

    def _object(self, value: Any, outer: frozenset[int]) -> list[Any] | None:
        """A method's own state_dict is in the checkpoint already."""
        has_state = hasattr(value, "state_dict") and hasattr(value, "load_state_dict")
        state = None
        if has_state and not isinstance(value, LightningModule):
            state = self._take(value.state_dict(), outer)
        elif not (is_users(type(value)) or dataclasses.is_dataclass(value)):
            return None
        names = [] if state and not isinstance(value, nn.Module) else _own_attributes(value)
        attributes = {name: self._take(getattr(value, name), outer) for name in names}
        return ["object", *_name(value), state, attributes]

    def _is_wiring(self, value: Any) -> bool:
        """A part of the simulation, which saves itself. A record such as a message is data."""
        if self._building:
            self._built[id(value)] = (value, None)
        return id(value) in self._built or not dataclasses.is_dataclass(value)

    def _is_as_built(self, value: Any) -> bool:
        """What cannot be pickled, such as an open file, is taken to hold no state."""
        mark = None if inspect.isroutine(value) else _mark(value)
        if self._building:
            self._built[id(value)] = (value, mark)
        return id(value) in self._built and self._built[id(value)][1] == mark


def _mark(value: Any) -> str | None:
    try:
        return hashlib.sha256(pickle.dumps(value)).hexdigest()
    except Exception:  # A class may raise anything as it is pickled.
        return None


def _name(value: Any) -> tuple[str, str]:
    return type(value).__module__, type(value).__qualname__


def _own_attributes(value: Any) -> list[str]:
    """In a subclass of one of our or PyTorch's classes, those that the user's code speaks of."""
    kinds = type(value).__mro__
    theirs = [kind for kind in kinds if is_users(kind)]
    names = [*getattr(value, "__dict__", ())]
    for kind in theirs:
        names += [name for name in getattr(kind, "__slots__", ()) if hasattr(value, name)]
        shared = list | dict | set | deque | np.ndarray
        names += [name for name, own in vars(kind).items() if isinstance(own, shared)]
    if theirs and (isinstance(value, nn.Module) or any(map(is_ours, kinds))):
        members = (getattr(own, "fget", own) for kind in theirs for own in vars(kind).values())
        functions = [inspect.unwrap(own) for own in members if isinstance(own, FunctionType)]
        codes = [code for function in functions for code in code_objects(function.__code__)]
        spoken = {name for code in codes for name in (*code.co_names, *code.co_consts)}
        names = [name for name in names if name in spoken and name != "training"]
    elif isinstance(value, nn.Module):
        return []
    return [name for name in dict.fromkeys(names) if not name.startswith("__")]


def _restored(snapshot: list[Any], built: Any = None) -> Any:
    """`built` is what stands in its place in the new object. Objects are filled in, not made."""
    match snapshot:
        case ["as built"]:
            return built
        case ["plain", value]:
            return value
        case ["tensor", tensor, is_cpu, requires_grad]:
            if isinstance(built, Tensor) and (built.shape, built.dtype) == (
                tensor.shape,
                tensor.dtype,
            ):
                built.data = tensor.to(built.device)  # An optimiser may hold it too.
                return built
            return (tensor.cpu() if is_cpu else tensor).requires_grad_(requires_grad)
        case ["array", tensor, is_scalar]:
            return tensor.cpu().numpy()[()] if is_scalar else tensor.cpu().numpy()
        case ["objects", values, dtype]:
            return np.array(_restored(values), dtype)
        case ["generator", state]:
            state = _restored(state)
            bits = {"PCG64": np.random.PCG64, "MT19937": np.random.MT19937}
            built = built or np.random.Generator(bits[state["bit_generator"]]())
            built.bit_generator.state = state
        case ["legacy generator", state]:
            (built := built or np.random.RandomState()).set_state(_restored(state))
        case ["python generator", state]:
            (built := built or random.Random()).setstate(_restored(state))
        case ["torch generator", state]:
            (built := built or torch.Generator()).set_state(state.cpu())
        case ["mapping", kind, factory, pairs]:
            return _mapping(kind, factory, pairs, built)
        case ["sequence", kind, entries]:
            alike = isinstance(built, list | tuple | deque)
            before = [*(built if alike else ()), *[None] * len(entries)]
            values = [_restored(*pair) for pair in zip(entries, before, strict=False)]
            return SEQUENCES[kind](values) if kind in SEQUENCES else deque(values, kind)
        case ["record", module, name, entries]:
            return tuple.__new__(_known_class(module, name), map(_restored, entries))
        case ["object", module, name, state, attributes]:
            if _name(built) != (module, name):
                if state:  # Only its constructor could make it.
                    raise Unsaved(f"{name} that its constructor did not make")
                built = object.__new__(_known_class(module, name))
            if state:
                built.load_state_dict(_restored(state))
            for key, own in attributes.items():
                if own is not AS_BUILT and own != AS_BUILT:
                    object.__setattr__(built, key, _restored(own, getattr(built, key, None)))
        case _:
            raise Unsaved(snapshot[-1])
    return built


def _mapping(kind: str, factory: str | None, pairs: list[Any], built: Any) -> Any:
    before = built if isinstance(built, dict) else {}
    keys = [_restored(key) for key, _ in pairs]
    values = {
        key: _restored(own, before.get(key)) for key, (_, own) in zip(keys, pairs, strict=True)
    }
    if kind != "defaultdict":
        return MAPPINGS[kind](values)
    make = getattr(built, "default_factory", None) or FACTORIES.get(factory or "")
    if factory and not make:
        raise Unsaved("defaultdict that its constructor did not make")
    return defaultdict(make, values)


def _known_class(module: str, name: str) -> Any:
    """Only from a module that the run has imported already."""
    found = getattr(sys.modules.get(module), name, None)
    if not (isinstance(found, type) and (is_users(found) or is_ours(found))):
        raise Unsaved(name)
    return found
