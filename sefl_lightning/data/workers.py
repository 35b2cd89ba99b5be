"""Work on a data set, done ahead in PyTorch's worker processes."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from sefl_lightning.core.errors import InputError


class Workers:
    """With none, the work is done here. The processes last as long as this object."""

    def __init__(self, do: Callable[[Any], Any], count: int) -> None:
        self._do, self._count = do, count
        self._requests: list[Any] = []
        with warnings.catch_warnings(action="ignore"):
            self._loader = DataLoader(
                _Work(do),
                batch_size=None,
                sampler=self._requests,
                collate_fn=_unchanged,
                num_workers=count,
                persistent_workers=count > 0,
                generator=torch.Generator(),  # Or each pass would draw from the global one.
            )

    def map(self, requests: Sequence[Any]) -> Iterator[Any]:
        self._requests[:] = requests
        for result in self._loader if self._count else map(self._do, requests):
            if isinstance(result, InputError):
                raise result
            yield result


class _Work(Dataset):
    def __init__(self, do: Callable[[Any], Any]) -> None:
        self._do = do

    def __getitem__(self, request: Any) -> Any:
        try:
            return self._do(request)
        except InputError as error:  # Raised here, it would arrive wrapped in a traceback.
            return error


def _unchanged(result: Any) -> Any:
    return result
