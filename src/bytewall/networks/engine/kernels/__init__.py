"""The engine's primitives. `plain` defines each in torch; `cpu` (Numba) and `gpu` (Triton) speed some up."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from importlib.util import find_spec
from typing import cast

import torch
from torch import Tensor

from bytewall.networks.engine.kernels.checking import Checked
from bytewall.networks.engine.kernels.plain import PLAIN, Kernels

_chosen: ContextVar[Kernels | None] = ContextVar("kernels", default=None)


def of(tensor: Tensor) -> Kernels:
    """The kernels that serve this tensor."""
    return _chosen.get() or _quickest(tensor.device)


@contextmanager
def using(kernels: Kernels) -> Iterator[None]:
    token = _chosen.set(kernels)
    try:
        yield
    finally:
        _chosen.reset(token)


def portable(enabled: bool = True) -> AbstractContextManager[None]:
    """Use torch alone. A tiny job gains: it is done before Numba or Triton would have loaded."""
    return using(PLAIN) if enabled else nullcontext()


@cache
def _quickest(device: torch.device) -> Kernels:
    if device.type == "cpu":
        from bytewall.networks.engine.kernels.cpu import NumbaKernels

        return cast(Kernels, Checked(NumbaKernels(), device))
    if device.type == "cuda" and find_spec("triton"):  # torch brings it on Linux only
        from bytewall.networks.engine.kernels.gpu import TritonKernels

        return cast(Kernels, Checked(TritonKernels(), device))
    return PLAIN
