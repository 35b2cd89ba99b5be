"""The state of a user's object as tensors and plain data, and back. Nothing is ever unpickled.

Each snapshot is a list whose first entry says what it holds. Whatever a constructor made is known
by its place, the path at which it stood then. A restore fills in the new constructor's object from
that place, so that two names for one thing stay one thing.
"""

import dataclasses
import hashlib
import inspect
import io
import pickle
import random
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterator
from enum import Enum
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from sefl_lightning.core.live_source import code_objects, function_in
from sefl_lightning.core.source import is_ours, is_users
from sefl_lightning.core.state import Stateful

PLAIN = (type(None), bool, int, float, str, bytes)
FIXED: dict[str, Any] = {own.__name__: own for own in (tuple, frozenset)}
SEQUENCES: dict[str, Any] = {own.__name__: own for own in (list, set, deque)}
MAPPINGS: dict[str, Any] = {own.__name__: own for own in (dict, OrderedDict, Counter, defaultdict)}
FACTORIES: dict[str, Any] = {"int": int, "float": float} | SEQUENCES | MAPPINGS
LARGE_BYTES = 2**20
AS_BUILT = ["as built"]
_ABSENT = object()


class Unsaved(Exception):
    """Names the type of something that changed, and that a snapshot cannot hold."""


class Snapshots:
    """What is still as its constructor left it is not saved, if it is large or opaque."""

    def __init__(self, components: list[Any]) -> None:
        """Make it before any of them is used."""
        self._built = {f"#{number}": own for number, own in enumerate(components)}
        self._places = {id(own): place for place, own in self._built.items()}
        self._components = set(self._places)
        self._marks: dict[int, str | None] = {}
        self._building = True
        for component in components:
            self.take(component)
        self._building = False

    def take(self, component: Any) -> list[Any]:
        place = self._places[id(component)]
        self._seen: dict[int, tuple[str, Any]] = {
            own: (self._places[own], None) for own in self._components
        }
        found = None if is_ours(type(component)) else self._object(component, place)
        return ["at", place, found] if found else AS_BUILT

    def restore(self, snapshot: list[Any]) -> None:
        self._restored = dict(self._built)
        self._restore(snapshot)

    def _take(self, value: Any, path: str) -> list[Any]:
        if type(value) in PLAIN:
            return ["plain", value]
        if isinstance(value, Enum):
            return ["member", *_name(value), value.name]
        if isinstance(value, np.generic) and value.dtype.kind in "biufc":
            return ["number", torch.from_numpy(np.array(value))]
        if type(value) in FIXED.values() or (
            isinstance(value, tuple) and hasattr(value, "_fields")
        ):
            return ["fixed", *_name(value), self._entries(value, path)]
        if id(value) in self._seen:
            return ["at", self._seen[id(value)][0], AS_BUILT]
        if self._building and id(value) not in self._places:
            self._places[id(value)], self._built[path] = path, value
        place = self._places.get(id(value), f"new {len(self._seen)}")
        self._seen[id(value)] = place, value  # Held, so that no other object gets its id.
        return ["at", place, self._contents(value, path)]

    def _entries(self, values: Any, path: str) -> list[Any]:
        return [self._take(own, f"{path}/{number}") for number, own in enumerate(values)]

    def _contents(self, value: Any, path: str) -> list[Any]:
        if isinstance(value, Tensor | np.ndarray):
            if value.nbytes > LARGE_BYTES and self._is_unchanged(value):
                return AS_BUILT
            if isinstance(value, Tensor):
                return ["tensor", value.detach().clone(), value.is_cpu, value.requires_grad]
            if value.dtype.kind in "biufc":
                return ["array", torch.from_numpy(np.array(value))]
            return ["objects", self._take(value.tolist(), f"{path}/"), value.dtype.str]
        if (state := _generator_state(value)) is not None:
            return ["generator", *_name(value), self._loose(state)]
        if type(value) in MAPPINGS.values():
            pairs = [self._entries(pair, f"{path}/{n}") for n, pair in enumerate(value.items())]
            factory = getattr(getattr(value, "default_factory", None), "__name__", None)
            return ["mapping", type(value).__name__, factory, pairs]
        if type(value) in SEQUENCES.values():
            longest = getattr(value, "maxlen", None)
            return ["sequence", type(value).__name__, longest, self._entries(value, path)]
        if is_ours(type(value)) and self._is_wiring(value):
            return AS_BUILT
        found = self._object(value, path)
        return found or (AS_BUILT if self._is_unchanged(value) else ["unsaved", _name(value)[1]])

    def _loose(self, state: Any) -> list[Any]:
        """A state that is made anew for each caller, so that what it holds gets no place."""
        building, self._building = self._building, False
        snapshot = self._take(state, "")
        self._building = building
        return snapshot

    def _object(self, value: Any, path: str) -> list[Any] | None:
        """A method's own state_dict is in the checkpoint already."""
        has_state = hasattr(value, "state_dict") and hasattr(value, "load_state_dict")
        state = None
        if isinstance(value, type):
            return None
        if has_state and not isinstance(value, LightningModule):
            state = self._loose(value.state_dict())
        elif not (is_users(type(value)) or dataclasses.is_dataclass(value)):
            return None
        names = [] if state and not isinstance(value, nn.Module) else _own_attributes(value)
        attributes = {name: self._take(getattr(value, name), f"{path}.{name}") for name in names}
        return ["object", *_name(value), state, attributes]

    def _is_wiring(self, value: Any) -> bool:
        """A part of the simulation, which saves itself. A record such as a message is data."""
        if dataclasses.is_dataclass(value) and not isinstance(value, Stateful):
            return id(value) in self._places and value.__dataclass_params__.frozen  # type: ignore[union-attr]
        return not isinstance(value, nn.Module)

    def _is_unchanged(self, value: Any) -> bool:
        """What cannot be pickled, such as an open file, is taken to hold no state."""
        mark = None if inspect.isroutine(value) else _mark(value)
        if mark is None and isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            return False
        if self._building:
            self._marks[id(value)] = mark
        return self._marks.get(id(value), "") == mark

    def _restore(self, snapshot: list[Any]) -> Any:
        match snapshot:
            case ["plain", value]:
                return value
            case ["number", tensor]:
                return tensor.cpu().numpy()[()]
            case ["member", module, name, member]:
                return _known_class(module, name)[member]
            case ["fixed", module, name, entries]:
                values = list(map(self._restore, entries))
                if module == "builtins":
                    return FIXED[name](values)
                return tuple.__new__(_known_class(module, name), values)
            case ["at", place, contents]:
                built = self._restored.get(place, _ABSENT)
                self._restored[place] = self._filled(contents, built, place)
                return self._restored[place]
        return _ABSENT

    def _filled(self, contents: list[Any], built: Any, place: str) -> Any:
        absent = built is _ABSENT
        match contents:
            case ["tensor", tensor, is_cpu, requires_grad]:
                if not isinstance(built, Tensor):
                    return (tensor.cpu() if is_cpu else tensor).requires_grad_(requires_grad)
                built.data = tensor.to(built.device)
            case ["array", tensor]:
                array = tensor.cpu().numpy()
                if absent or (built.shape, built.dtype) != (array.shape, array.dtype):
                    return array
                if built.flags.writeable:
                    built[...] = array
            case ["objects", values, dtype]:
                return np.array(self._restore(values), dtype)
            case ["generator", module, name, state]:
                return _generator(
                    f"{module}.{name}", self._restore(state), None if absent else built
                )
            case ["mapping", kind, factory, pairs]:
                if absent and kind == "defaultdict" and factory and factory not in FACTORIES:
                    raise Unsaved("defaultdict that its constructor did not make")
                if absent:
                    built = defaultdict(FACTORIES[factory]) if factory else MAPPINGS[kind]()
                self._restored[place] = built
                items = [list(map(self._restore, pair)) for pair in pairs]
                built.clear()
                for key, value in items:
                    built[key] = value
            case ["sequence", kind, longest, entries]:
                if absent:
                    built = deque(maxlen=longest) if longest else SEQUENCES[kind]()
                self._restored[place] = built
                values = list(map(self._restore, entries))
                built.clear()
                (built.update if kind == "set" else built.extend)(values)
            case ["object", module, name, state, attributes]:
                if absent and state:  # Only its constructor could make it.
                    raise Unsaved(f"{name} that its constructor did not make")
                built = object.__new__(_known_class(module, name)) if absent else built
                self._restored[place] = built
                if state:
                    built.load_state_dict(self._restore(state))
                for key, own in attributes.items():
                    if (value := self._restore(own)) is not _ABSENT:
                        object.__setattr__(built, key, value)
            case ["unsaved", name]:
                raise Unsaved(name)
        return built


def _generator_state(value: Any) -> Any:
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, np.random.RandomState | torch.Generator):
        return value.get_state()
    return value.getstate() if type(value) is random.Random else None


def _generator(kind: str, state: Any, built: Any) -> Any:
    if kind == "random.Random":
        (built := built or random.Random()).setstate(state)
    elif kind.startswith("torch"):
        (built := built or torch.Generator()).set_state(state.cpu())
    elif kind.endswith("RandomState"):
        (built := built or np.random.RandomState()).set_state(state)
    else:
        bits = {own.__name__: own for own in np.random.BitGenerator.__subclasses__()}
        built = built or np.random.Generator(bits[state["bit_generator"]]())
        built.bit_generator.state = state
    return built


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
        members = (own for kind in theirs for own in vars(kind).values())
        functions = filter(None, map(function_in, members))
        codes = [code for function in functions for code in code_objects(function.__code__)]
        spoken = {name for code in codes for name in (*code.co_names, *code.co_consts)}
        names = [name for name in names if name in spoken and name != "training"]
    elif isinstance(value, nn.Module):
        return []
    return [name for name in dict.fromkeys(names) if not name.startswith("__")]


def _known_class(module: str, name: str) -> Any:
    """Only from a module that the run has imported already."""
    found = getattr(sys.modules.get(module), name, None)
    if not (
        isinstance(found, type) and (is_users(found) or is_ours(found) or issubclass(found, Enum))
    ):
        raise Unsaved(name)
    return found
