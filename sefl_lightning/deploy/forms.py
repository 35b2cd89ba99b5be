"""Between a batch's form, as a model file gives it, and batches that have it."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sefl_lightning.run.batch_form import SAMPLES, Form, Sizes

ROOT = "input"


class Slot(NamedTuple):
    """One tensor of a form."""

    name: str
    dtype: torch.dtype
    shape: list[int | str]
    is_listed: bool
    """Whether the batch lists one for each sample. Its shape is then one sample's."""

    def sized(self, sizes: Sizes) -> list[int]:
        return [sizes[own] if isinstance(own, str) else own for own in self.shape]


def filled(form: Form, fill: Callable[[Slot, int], Any], count: int, root: str = ROOT) -> Any:
    """A batch of `count` samples. `fill` gets each slot, and the sample's place if it is listed."""

    def make(form: Form, name: str, sample: int | None) -> Any:
        match form:
            case {"dtype": dtype, "shape": shape}:
                slot = Slot(name or root, getattr(torch, dtype), shape, sample is not None)
                return fill(slot, sample or 0)
            case {"dict": parts}:
                prefix = f"{name}." * bool(name)
                return {key: make(own, prefix + key, sample) for key, own in parts.items()}
            case {"tuple": parts} | {"list": parts}:
                made = [make(own, f"{name or root}_{at}", sample) for at, own in enumerate(parts)]
                return made if "list" in form else tuple(made)
            case {"each": own}:
                return [make(own, name, at) for at in range(count)]
        return None

    return make(form, "", None)


def slots_of(form: Form, root: str = ROOT) -> list[Slot]:
    found: list[Slot] = []
    filled(form, lambda slot, _: found.append(slot), 1, root)
    return found


def blank(form: Form, sizes: Sizes) -> Any:
    """A batch of ones, which may stand for a length or a class as well as for a value."""
    return filled(
        form, lambda own, _: torch.ones(own.sized(sizes), dtype=own.dtype), sizes[SAMPLES]
    )


def of_one_sample(seen: list[Sizes]) -> Sizes:
    return next(sizes for sizes in seen if sizes[SAMPLES] == 1)


def other_parts(form: Any) -> Iterator[str]:
    """The types of those parts that are no tensors."""
    match form:
        case {"other": kind}:
            yield kind
        case {"dict": parts}:
            yield from other_parts(list(parts.values()))
        case {"tuple": parts} | {"list": parts} | {"each": parts}:
            yield from other_parts(parts)
        case list():
            for own in form:
                yield from other_parts(own)


def shape_fits(wanted: list[int | str], shape: tuple[int, ...]) -> bool:
    pairs = zip(wanted, shape, strict=False)
    return len(wanted) == len(shape) and all(isinstance(a, str) or a == b for a, b in pairs)


def fits(form: Form, batch: Any) -> bool:
    match form, batch:
        case {"dtype": dtype, "shape": shape}, Tensor():
            return batch.dtype == getattr(torch, dtype) and shape_fits(shape, batch.shape)
        case {"dict": parts}, Mapping():
            return parts.keys() == batch.keys() and all(fits(parts[k], batch[k]) for k in parts)
        case (({"tuple": parts} | {"list": parts}), (list() | tuple())):
            return len(parts) == len(batch) and all(map(fits, parts, batch))
        case {"each": own}, (list() | tuple()):
            return all(fits(own, sample) for sample in batch)
    return form.get("other") == type(batch).__name__


def samples_in(form: Form, batch: Any) -> int | None:
    """None if no part of it shows."""
    match form:
        case {"shape": shape} if SAMPLES in shape:
            return int(batch.shape[shape.index(SAMPLES)])
        case {"each": _}:
            return len(batch)
        case {"dict": parts}:
            return next(filter(None, (samples_in(parts[key], batch[key]) for key in parts)), None)
        case {"tuple": parts} | {"list": parts}:
            return next(filter(None, map(samples_in, parts, batch)), None)
    return None


def form_text(form: Form) -> str:
    """For a message, such as {speed: float32 (samples, 20)}."""
    match form:
        case {"dtype": dtype, "shape": shape}:
            return f"{dtype} {tuple(shape)}".replace("'", "")
        case {"dict": parts}:
            return "{" + ", ".join(f"{key}: {form_text(own)}" for key, own in parts.items()) + "}"
        case {"tuple": parts} | {"list": parts}:
            return "[" + ", ".join(map(form_text, parts)) + "]"
        case {"each": own}:
            return f"[{form_text(own)} for each sample]"
    return str(form["other"])
