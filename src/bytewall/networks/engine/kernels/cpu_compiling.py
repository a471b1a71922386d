"""How the CPU's kernels are compiled, and helpers for the *intrinsics* that write vector code for LLVM."""

import types
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from llvmlite import ir

from bytewall.compiling import jit, parallel_section

Array = np.ndarray
Generated = tuple[Any, Callable[..., None]]  # by an intrinsic: its signature, and what writes its code
# Sums may be reordered, but infinities keep their meaning.
_REORDER = {"reassoc", "contract", "nsz"}


def arrays(*values: Any) -> list[Any]:
    return [value.numpy(force=True) if isinstance(value, torch.Tensor) else value for value in values]


def pointer_to(context: Any, builder: Any, signature: Any, arguments: Any, number: int, kind: ir.Type) -> Any:
    """In an intrinsic, the data of an array among its arguments, as items of `kind`."""
    array = context.make_array(signature.args[number])(context, builder, arguments[number])
    return builder.bitcast(array.data, kind.as_pointer())


def repeated(builder: Any, value: Any, count: int) -> Any:
    """In an intrinsic, a vector of one value."""
    first = builder.insert_element(ir.VectorType(value.type, count)(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), count)(None))


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile `function`, to run on as many threads as torch uses in the calling thread."""
    twin = types.FunctionType(function.__code__, function.__globals__)
    twin.__qualname__ += "_threaded"  # Numba's disk cache tells functions apart by name
    serial = jit(function, fastmath=_REORDER)
    threaded = jit(twin, fastmath=_REORDER, parallel=True)

    def run(*arguments: Any) -> None:
        threads = torch.get_num_threads()
        if threads == 1:
            return serial(*arrays(*arguments))
        with parallel_section(threads):
            threaded(*arrays(*arguments))
        # Starting Numba's pool resets the OpenMP thread count, which torch shares.
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)
        return None

    return run
