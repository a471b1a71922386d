"""Low-precision estimates of a wide filter bank, with a margin for their error. They only shortlist."""

from dataclasses import dataclass

import torch
from torch import Tensor

from bytewall.detectors.networks.engine import kernels

_INT8_RANGE = 127
_SIGMAS = 6.0
_UNIFORM_SIGMA = 12**-0.5  # of a rounding error, in steps
_BF16_STEP = 2.0**-7  # the widest, relative to the value


@dataclass
class Screen:
    table: Tensor
    weights: Tensor
    scale: Tensor
    margin: Tensor

    def estimate(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's responses, [rows, filters], and how far they may be from the exact ones."""
        embedded = kernels.embed(rows, self.table).flatten(1)
        if self.weights.dtype == torch.int8:
            return torch._int_mm(embedded, self.weights.T) * self.scale, self.margin
        estimate = (embedded @ self.weights.T).float()
        return estimate, self.margin + estimate.abs() * _BF16_STEP


def screening_dtype(tensor: Tensor) -> torch.dtype | None:
    """The low precision that this tensor's hardware multiplies faster than fp32, if any."""
    if tensor.is_cuda:
        return torch.bfloat16 if has_fast_bf16(tensor.device) else None
    return torch.int8 if kernels.compiled_for(tensor) and torch.cpu._is_vnni_supported() else None


def has_fast_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def build_screen(table: Tensor, filters: Tensor, dtype: torch.dtype) -> Screen:
    """`filters` is [filters, width, embedding]."""
    weights = filters.flatten(1)
    weight_norms = torch.linalg.vector_norm(weights, dim=1)
    tiny = torch.finfo(torch.float32).tiny
    if dtype == torch.int8:
        table_step = table.abs().max().clamp_min(tiny) / _INT8_RANGE
        weight_steps = torch.maximum(weights.amax(1), -weights.amin(1)).clamp_min(tiny) / _INT8_RANGE
        low_table = (table / table_step).round_().to(dtype)
        low_weights = (weights * weight_steps.reciprocal()[:, None]).round_().to(dtype)
    else:
        table_step = table.abs().max() * _BF16_STEP / 2
        weight_steps = weight_norms * weights.shape[1] ** -0.5 * _BF16_STEP
        low_table, low_weights = table.to(dtype), weights.to(dtype)
    # Weight errors are independent. A byte's embedding error repeats wherever the byte does, and in a
    # run of one byte it meets the sum of the filter along its width.
    from_weights = weight_steps * torch.linalg.vector_norm(table, dim=1).max() * filters.shape[1] ** 0.5
    along = filters.new_ones(filters.shape[1]) @ filters
    from_table = table_step * weight_norms.hypot(torch.linalg.vector_norm(along, dim=1))
    margin = _SIGMAS * _UNIFORM_SIGMA * from_weights.hypot(from_table)
    return Screen(low_table, low_weights, table_step * weight_steps, margin)
