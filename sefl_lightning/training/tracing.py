"""A model's forward pass on one batch as a list of PyTorch calls, or the reason why there is none.

The list must stand for every batch of that size. So whatever could make another batch go another
way is refused: reading a tensor's values in Python, keeping state, hooks, and writes that a second
name could see.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules import module as module_hooks
from torch.overrides import TorchFunctionMode

from sefl_lightning.training.python_state import python_state

INPUT = 0
PLAIN = (
    *(type(None), type(...), bool, int, float, str, np.number),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
)
# What Python may ask of a tensor, because the answer is the same for every batch of one size.
QUESTIONS = {
    *("shape", "size", "dim", "ndim", "ndimension", "numel", "nelement", "__len__", "layout"),
    *("dtype", "device", "is_cuda", "is_cpu", "is_nested", "is_sparse", "is_floating_point"),
    *("is_complex", "requires_grad", "is_contiguous"),
}
# These see or bypass what the list does not keep: memory, and autograd's records.
REFUSED = {"data", "as_strided", "grad", "_base", "backward", "retain_grad", "requires_grad_"}
IN_PLACE = {
    f"{name}_": getattr(Tensor, name)
    for name in (
        *("add", "sub", "mul", "div", "pow", "neg", "abs", "exp", "clamp", "masked_fill"),
        *("relu", "sigmoid", "tanh"),
    )
}


class Untraceable(Exception):
    """Its text finishes the sentence "Vehicles train one by one, because"."""


@dataclass(frozen=True)
class Value:
    """A tensor that differs between vehicles. A weight's key is its name."""

    key: int | str
    shape: tuple[int, ...] = field(default=(), compare=False)
    dtype: torch.dtype = field(default=torch.float32, compare=False)
    strides: tuple[int, ...] = field(default=(), compare=False, repr=False)

    @classmethod
    def like(cls, key: int | str, tensor: Tensor) -> "Value":
        return cls(key, tuple(tensor.shape), tensor.dtype, tensor.stride())


@dataclass(frozen=True)
class Call:
    """It changes none of its arguments, except for batch norm's statistics."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    """With a Value for each tensor that is not a constant."""
    keywords: dict[str, Any]
    outputs: tuple[Value, ...]
    is_random: bool


@dataclass(frozen=True)
class Trace:
    calls: list[Call]
    output: Value


def swapped(structure: Any, kind: Any, swap: Callable[[Any], Any]) -> Any:
    """With `swap` applied to each part of this kind."""
    if isinstance(structure, kind):
        return swap(structure)
    if isinstance(structure, dict):
        return {key: swapped(own, kind, swap) for key, own in structure.items()}
    if isinstance(structure, list | tuple):
        parts = [swapped(own, kind, swap) for own in structure]
        return parts if isinstance(structure, list) else tuple(parts)
    return structure


def parts_of(structure: Any, kind: Any) -> list[Any]:
    found: list[Any] = []
    swapped(structure, kind, found.append)
    return found


def name_of(function: Any) -> str:
    name = getattr(function, "__name__", repr(function))
    return function.__self__.__name__ if name in ("__get__", "__set__") else name


def _trace(model: nn.Module, weights: dict[str, Tensor], inputs: Tensor) -> Trace:
    """`weights` are the model's own tensors that travel. Its batch-norm statistics move on."""
    recorder = _Recorder(model, weights, inputs)
    buffers = [(own, own.clone()) for own in model.buffers() if own.is_floating_point()]
    with recorder:
        outputs = model(inputs)
    output = recorder.argument(outputs) if isinstance(outputs, Tensor) else None
    _require(recorder.refusal is None, str(recorder.refusal))  # In case `forward` caught it.
    if not isinstance(output, Value) or output.shape[:1] != inputs.shape[:1]:
        raise Untraceable("the model does not give one tensor with a row for each sample")
    _require(not recorder.statistics & recorder.read, "the model reads batch norm's statistics")
    for own, before in buffers:
        is_kept = id(own) in recorder.statistics or own.allclose(before, 0, 0, equal_nan=True)
        _require(is_kept, "the model changes a buffer")
    return Trace(recorder.calls, output)


def traces(model: nn.Module, weights: dict[str, Tensor], batches: list[Tensor]) -> dict[int, Trace]:
    """By batch size. Batch norm cannot take statistics from one sample, so there it takes none."""
    _require(not _has_hooks(model), "the model has hooks")
    is_compiled = any(
        isinstance(own, torch.jit.ScriptModule)
        or own._compiled_call_impl
        or hasattr(own, "_orig_mod")
        for own in model.modules()
    )
    _require(not is_compiled, "the model is compiled")
    norms, before, found = training_norms(model), python_state(model), {}
    for inputs in batches:
        for norm in norms:
            norm.training = len(inputs) > 1
        found[len(inputs)] = _trace(model, weights, inputs)
        for norm in norms:
            norm.training = True
        _require(python_state(model) == before, "the model keeps state or draws numbers in Python")
    return found


def training_norms(model: nn.Module) -> list[nn.Module]:
    kind = nn.modules.batchnorm._BatchNorm
    return [own for own in model.modules() if isinstance(own, kind) and own.training]


def _has_hooks(model: nn.Module) -> bool:
    kinds = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")
    return any(
        getattr(module_hooks, f"_global_{kind}")
        or any(getattr(own, f"_{kind}") for own in model.modules())
        for kind in kinds
    )


def _require(condition: object, reason: str) -> None:
    if not condition:
        raise Untraceable(reason)


@dataclass
class _Known:
    tensor: Tensor
    value: Value | None
    """None for a constant."""
    version: int
    is_the_models: bool = False


class _Recorder(TorchFunctionMode):
    def __init__(self, model: nn.Module, weights: dict[str, Tensor], inputs: Tensor) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.refusal: Untraceable | None = None
        self.statistics: set[int] = set()
        self.read: set[int] = set()
        self._known: dict[int, _Known] = {}
        self._device, self._count = inputs.device.type, INPUT
        self._autocast = torch.is_autocast_enabled(self._device)
        layers = list(model.modules())
        self._counters = {id(own._buffers.get("num_batches_tracked")) for own in layers}
        held = (own for layer in layers for own in vars(layer).values() if isinstance(own, Tensor))
        for own in (*model.buffers(), *held):
            if not own.requires_grad and id(own) not in self._counters:
                self._bind(own, None, is_the_models=True)
        for name, own in weights.items():
            self._bind(own, Value.like(name, own), is_the_models=True)
        self._memory = {own.tensor.untyped_storage().data_ptr() for own in self._known.values()}
        self._bind(inputs, Value.like(INPUT, inputs))

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        try:
            return self._record(func, args, kwargs or {})
        except Untraceable as refusal:
            self.refusal = self.refusal or refusal
            raise

    def argument(self, tensor: Tensor) -> Value | Tensor:
        known = self._known.get(id(tensor))
        if known is None:
            raise Untraceable(
                "the model uses a tensor that is neither a weight nor made by PyTorch"
            )
        _require(known.version == tensor._version, "the model writes to a tensor with two names")
        return known.value or (tensor if known.is_the_models else tensor.clone())

    def _bind(self, tensor: Tensor, value: Value | None, is_the_models: bool = False) -> None:
        self._known[id(tensor)] = _Known(tensor, value, tensor._version, is_the_models)

    def _record(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        name = name_of(function)
        if name in QUESTIONS and function.__name__ != "__set__":
            return function(*arguments, **keywords)
        if name == "add_" and id(arguments[0]) in self._counters:
            return arguments[0]  # It does not travel, and a model that reads it is refused.
        home = getattr(function, "__module__", None) or "torch"
        is_torchs = home.partition(".")[0] == "torch" and not home.startswith("torch._ops")
        _require(is_torchs and name not in REFUSED, f"the model uses {name}")
        is_as_begun = torch.is_autocast_enabled(self._device) == self._autocast
        _require(torch.is_grad_enabled() and is_as_begun, "the model steers autograd or autocast")
        tensors = self._tensors(name, (arguments, keywords))
        given, named = swapped((arguments, keywords), Tensor, self.argument)
        versions, state = [own._version for own in tensors], torch.get_rng_state()
        result = function(*arguments, **keywords)
        is_random = not torch.equal(state, torch.get_rng_state())
        changed = [own for own, was in zip(tensors, versions, strict=True) if own._version != was]
        if function is functional.batch_norm:
            # Its second pass would move the statistics again.
            hooks = torch._C._autograd._top_saved_tensors_default_hooks(True)
            _require(hooks is None, "the model checkpoints batch norm")
            self._note_statistics(arguments[1:3], tensors)
            changed = []
        else:
            self.read.update(map(id, tensors))
        owned = [own for own in changed if own.untyped_storage().data_ptr() in self._memory]
        _require(not owned, "the model changes a buffer or a weight")
        outputs = parts_of(result, Tensor)
        if not is_random and not parts_of((given, named), Value):
            for own in (*changed, *outputs):
                if id(own) not in self._known or any(own is other for other in changed):
                    self._bind(own, None)
            return result
        if changed:
            _require(all(own is result for own in changed), f"the model writes with {name}")
            function, named = _out_of_place(function, named)
            is_widest = all(torch.result_type(result, own) == result.dtype for own in tensors)
            _require(is_widest, f"the model casts with {name}")
        self._tensors(name, result, plain=type(None))
        _require(outputs, f"the model reads a tensor in Python with {name}")
        _require(not is_random or self._device == "cpu", "the model draws random numbers on a GPU")
        self.calls.append(Call(function, given, named, tuple(map(self._made, outputs)), is_random))
        return result

    def _made(self, tensor: Tensor) -> Value:
        self._count += 1
        value = Value.like(self._count, tensor)
        # A call may hand back a weight itself, as `to` does. That keeps its name.
        if not (id(tensor) in self._known and self._known[id(tensor)].is_the_models):
            self._bind(tensor, value)
        return value

    def _note_statistics(self, moments: tuple[Any, ...], tensors: list[Tensor]) -> None:
        for own in parts_of(moments, Tensor):
            known = self._known[id(own)]
            _require(known.is_the_models and known.value, "batch norm's statistics do not travel")
            known.version = own._version
            self.statistics.add(id(own))
        self.read.update(id(own) for own in tensors if not any(own is kept for kept in moments))

    def _tensors(self, name: str, structure: Any, plain: Any = PLAIN) -> list[Tensor]:
        """Those in it. All else must be plain."""
        if isinstance(structure, Tensor):
            is_dense = structure.layout == torch.strided and not structure.is_nested
            _require(is_dense, "the model uses a sparse or nested tensor")
            return [structure]
        if isinstance(structure, slice):
            ends = self._tensors(name, (structure.start, structure.stop, structure.step))
            _require(not ends, "the model slices up to a tensor's value")
        elif isinstance(structure, dict | list | tuple):
            parts = structure.values() if isinstance(structure, dict) else structure
            return [own for part in parts for own in self._tensors(name, part, plain)]
        else:
            how = "uses" if plain is PLAIN else "reads a tensor in Python with"
            _require(isinstance(structure, plain), f"the model {how} {name}")
        return []


def _out_of_place(function: Any, keywords: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    if keywords.get("inplace"):
        return function, keywords | {"inplace": False}
    _require(name_of(function) in IN_PLACE, f"the model writes with {name_of(function)}")
    return IN_PLACE[name_of(function)], keywords
