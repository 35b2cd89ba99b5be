"""Counts the FLOPs of any computation by watching the operators that it runs (docs/flops.md)."""

import logging
from collections.abc import Callable
from functools import cache, partial
from traceback import walk_stack
from typing import Any
from weakref import WeakSet

import torch
from torch import UntypedStorage
from torch._ops import HigherOrderOperator
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import BaseTorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from sefl_lightning.models.flop_formulas import (
    COPIES,
    FORMULAS,
    POOLING,
    PRODUCTS,
    per_element,
    reads_and_writes,
    tensors,
)

log = logging.getLogger(__name__)

COMPOSITE = torch.DispatchKey.CompositeImplicitAutograd


def count_flops(compute: Callable[[], object]) -> int:
    """Runs `compute` on the CPU. Random generator and batch-norm statistics stay as they were."""
    with (
        torch.no_grad(),
        torch.autocast("cpu", enabled=False),
        torch.random.fork_rng(devices=[]),
        torch.compiler.set_stance("force_eager"),
        # Under any function mode, attention layers leave their opaque fast paths.
        BaseTorchFunctionMode(),
        _Counter() as counter,
    ):
        compute()
    return int(counter.flops)


class _Marks:
    """A set of tensors that also holds their views, and keeps none of them alive."""

    def __init__(self) -> None:
        self._storages: WeakSet[UntypedStorage] = WeakSet()

    def __contains__(self, value: object) -> bool:
        return any(storage in self._storages for storage in self._of(value))

    def set(self, value: object, marked: bool) -> None:
        for storage in self._of(value):
            (self._storages.add if marked else self._storages.discard)(storage)

    @staticmethod
    def _of(value: object) -> list[UntypedStorage]:
        return [own.untyped_storage() for own in tensors(value) if own.layout == torch.strided]


class _Counter(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.flops = 0
        self._products = _Marks()
        self._dropout_masks = _Marks()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(func, HigherOrderOperator):
            return self._higher_order(func, args, kwargs)
        # In-place forms cost the same.
        name = func.name().partition(".")[0].removeprefix("aten::").removesuffix("_")
        registered = flop_registry.get(func.overloadpacket)
        if not registered and func.namespace != "prim" and _is_composite(func):
            # These arrive whole in inference mode. `func.decompose` might take other steps.
            with self:
                return func._op_dk(COMPOSITE, *args, **kwargs)
        if name == "_scaled_dot_product_flash_attention_for_cpu":
            return self._attention(func, *args, **kwargs)
        if _counts_a_batch(func, args):
            return args[0]
        if name == "native_batch_norm":
            statistics = (own if own is None else own.clone() for own in args[3:5])
            args = (*args[:3], *statistics, *args[5:])

        out = func(*args, **kwargs)
        if func.is_view or func.namespace == "prim":
            return out
        fused = self._is_fused(name, out, args, kwargs)
        if not fused:
            inputs = {key: value for key, value in kwargs.items() if key != "out"}
            self.flops += round(_cost(func, name, out, args, inputs))
        is_product = name in PRODUCTS or registered is not None
        self._products.set(out, fused or is_product or self._hands_on_a_product(name, args))
        if name == "bernoulli":
            self._dropout_masks.set(out, True)
        return out

    def _higher_order(self, func: Any, args: Any, kwargs: Any) -> Any:
        """An operator that takes functions. Of `torch.cond`, the branch that runs is charged."""
        if func.name() == "cond":
            condition, if_true, if_false, operands = args
            with self:
                return (if_true if condition else if_false)(*operands)
        out = func(*args, **kwargs)
        formula = FORMULAS.get(func.name(), partial(_unknown, func.name()))
        self.flops += round(formula(out, *args, **kwargs))
        return out

    def _attention(self, func: Any, *args: Any, **kwargs: Any) -> Any:
        """Charged as the plain steps that PyTorch takes when there is dropout."""
        query, key, value, *options = args
        with self:
            torch.ops.aten._scaled_dot_product_attention_math(
                *(query, key, value, kwargs.get("attn_mask"), *options),
                scale=kwargs.get("scale"),
                enable_gqa=query.shape[1] != key.shape[1],
            )
        out = func(*args, **kwargs)
        self._products.set(out, True)
        return out

    def _is_fused(self, name: str, out: Any, args: Any, kwargs: Any) -> bool:
        if name == "add":
            # A bias or a shortcut: not a constant, a scalar loss, or a table of all pairs.
            terms = tensors(args)
            plain = len(terms) == 2 and out.dim() > 0 and kwargs.get("alpha", 1) == 1
            return plain and any(own.shape == out.shape and own in self._products for own in terms)
        if name == "mean":
            fusable = len(args) > 1 and args[1] and {0, -args[0].dim()}.isdisjoint(args[1])
        elif name == "native_batch_norm":
            # Without running statistics, it is instance norm.
            fusable = args[3] is not None
        else:
            fusable = name == "relu" or name in POOLING
        return bool(fusable) and args[0] in self._products

    def _hands_on_a_product(self, name: str, args: Any) -> bool:
        if name in COPIES or (name == "mul" and args[1] in self._dropout_masks):
            return all(own in self._products for own in tensors(args[0]))
        return False


@cache
def _is_composite(func: Any) -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), COMPOSITE)


def _counts_a_batch(func: Any, args: Any) -> bool:
    """Batch norm's `num_batches_tracked += 1`, told from a user's counter by who calls it."""
    if func is not torch.ops.aten.add_.Tensor or args[0].dim() or args[0].is_floating_point():
        return False
    callers = (frame.f_locals.get("self") for frame, _ in walk_stack(None))
    return any(args[0] is own.num_batches_tracked for own in callers if isinstance(own, _BatchNorm))


def _cost(func: Any, name: str, out: Any, args: Any, kwargs: Any) -> float:
    if name in FORMULAS:
        return FORMULAS[name](out, *args, **kwargs)
    if func.overloadpacket in flop_registry:
        return float(flop_registry[func.overloadpacket](*args, **kwargs, out_val=out))
    if torch.Tag.pointwise in func.tags:
        return per_element(1)(out, *args)
    if name.startswith("_foreach_"):
        formula = FORMULAS.get(name.removeprefix("_foreach_"), per_element(1))
        return sum(formula(own, own) for own in args[0])
    return _unknown(func.name().partition(".")[0], out, *args, **kwargs)


def _unknown(operator: str, /, *args: Any, **kwargs: Any) -> int:
    _warn_once(operator)
    return reads_and_writes(*args, **kwargs)


@cache
def _warn_once(operator: str) -> None:
    log.warning(
        "No FLOP formula is known for %s, so it is charged one FLOP for each element that it "
        "reads or writes. Give it one with torch.utils.flop_counter.register_flop_formula.",
        operator,
    )
