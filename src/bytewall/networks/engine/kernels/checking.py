"""A quick kernel is used only once it has matched its plain definition, on the device that will run it."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bytewall.networks.engine.kernels.plain import PLAIN, Kernels, gram_lookup
from bytewall.networks.engine.packing import BYTE_VALUES, DROPPED, EMBEDDING_SIZE
from bytewall.progress import log

_TOLERANCE = 5e-5  # of a result's largest value
_GRAM_WIDTH, _GRAM_STRIDE = 8, 64


class Checked:
    """Stands in for `quick`. A kernel is checked when it is first asked for, so no other is compiled."""

    def __init__(self, quick: Kernels, device: torch.device) -> None:
        self._quick, self._device = quick, device

    def __getattr__(self, name: str) -> Callable[..., Any]:
        kernel, plain = getattr(self._quick, name), getattr(PLAIN, name)
        try:
            with torch.no_grad(), torch.autocast(self._device.type, enabled=False):
                Examples(self._device).check(name, self._quick)
        except Exception as error:  # Triton also fails where there is no C compiler, or on an old GPU
            log.warning(
                "the quick %s failed its check on %s, so a slower one is used: %s", name, self._device, error
            )
            kernel = plain
        setattr(self, name, kernel)
        return kernel


class Examples:
    """For each kernel, a method of its name that runs it on a small input. The sizes are MalConv's."""

    def __init__(self, device: torch.device, channels: int = 128, width: int = 500, seed: int = 0) -> None:
        self.device, self.channels, self.width, self.seed = device, channels, width, seed

    def check(self, name: str, quick: Kernels) -> None:
        example = getattr(self, name)
        for found, expected in zip(example(quick), example(PLAIN), strict=True):
            slack = (
                _TOLERANCE * expected.nan_to_num(0, 0, 0).abs().max() if expected.is_floating_point() else 0
            )
            if (
                found.shape != expected.shape
                or not ((found == expected) | ((found - expected).abs() <= slack)).all()
            ):
                raise ArithmeticError("it gave another result")

    def _of(self, values: Any) -> Tensor:
        return torch.as_tensor(values, device=self.device)

    def _floats(self, *shape: int) -> Tensor:
        return self._of(np.random.default_rng([self.seed, *shape]).random(shape, np.float32)).sub_(0.5)

    def _integers(self, end: int, *shape: int, dtype: Any = np.int64) -> Tensor:
        return self._of(np.random.default_rng([self.seed, end]).integers(end, size=shape, dtype=dtype))

    def _rows(self, stride: int) -> Tensor:
        return self._integers(DROPPED + 1, 19, stride, dtype=np.int16)

    @cached_property
    def _table(self) -> Tensor:
        return self._floats(DROPPED + 1, EMBEDDING_SIZE)

    @cached_property
    def _filters(self) -> Tensor:
        return self._floats(2, self.channels, self.width, EMBEDDING_SIZE)

    @cached_property
    def _gram_filters(self) -> Tensor:
        return self._floats(1, self.channels, _GRAM_WIDTH, EMBEDDING_SIZE)

    @cached_property
    def _segments(self) -> tuple[Tensor, Tensor]:
        return self._of([0, 1, 3, 9]), self._of([1, 1, 8, 290])

    def _pairs(self, filters: Tensor) -> tuple[Tensor, ...]:
        tokens, channels = self._rows(self.width + _GRAM_WIDTH).view(-1), self._integers(self.channels, 16)
        positions = self._integers(len(tokens) - filters.shape[2], len(channels))
        return tokens, self._table, filters, positions, channels.sort().values

    def join(self, kernels: Kernels) -> list[Tensor]:
        data = np.arange(BYTE_VALUES, dtype=np.uint8)
        outs = (torch.ones(143, dtype=kind, device="cpu") for kind in (torch.uint8, torch.int16))
        return [kernels.join([data[9:23], data[:0], data[::2]], out) for out in outs]

    def lay_out(self, kernels: Kernels) -> list[Tensor]:
        width, data = self.width, self._integers(BYTE_VALUES, 3 * self.width + 9, dtype=np.uint8)
        files = self._of([[9, 0, 3], [0, width + 1, 5 * width], [1, 2 * width + 1, width]])
        return [kernels.lay_out(data, files[0], files[1], files[2], self._of([0, 1, 1, 1, 1, 2, 2]), width)]

    def embed(self, kernels: Kernels) -> list[Tensor]:
        return [kernels.embed(self._rows(self.width), self._table)]

    def window_product(self, kernels: Kernels) -> list[Tensor]:
        return [kernels.window_product(self._table, self._filters)(self._rows(self.width))]

    def window_screen(self, kernels: Kernels) -> list[Tensor]:
        """How many estimates lie outside their margin."""
        if not (screen := kernels.window_screen(self._table, self._filters)):
            return [self._of(0)]
        errors = screen.estimate(self._rows(self.width), 0 * screen.margin) - self.window_product(PLAIN)[0]
        return [(~(errors.abs() <= screen.margin)).sum()]

    def gram_product(self, kernels: Kernels) -> list[Tensor]:
        return [kernels.gram_product(self._table, self._gram_filters)(self._rows(_GRAM_STRIDE))]

    def gram_offsets(self, kernels: Kernels) -> list[Tensor]:
        lookup = gram_lookup(self._table, self._gram_filters).permute(2, 1, 0).contiguous()
        tokens, pairs = (
            self._rows(_GRAM_STRIDE).view(-1),
            (self._integers(18, 9), self._integers(self.channels, 9)),
        )
        return [kernels.gram_offsets(tokens, lookup, _GRAM_STRIDE, *pairs)]

    def segment_max(self, kernels: Kernels) -> list[Tensor]:
        return [*kernels.segment_max((99 * self._floats(300, self.channels)).round(), *self._segments)]

    def exceeding(self, kernels: Kernels) -> list[Tensor]:
        limits = self._floats(4, self.channels) + 0.5
        return [kernels.exceeding(self._floats(300, self.channels), limits, *self._segments)]

    def responses(self, kernels: Kernels) -> list[Tensor]:
        return [kernels.responses(*self._pairs(filters)) for filters in (self._filters, self._gram_filters)]

    def responses_backward(self, kernels: Kernels) -> list[Tensor]:
        inputs = (
            (*self._pairs(each), self._floats(16, len(each))) for each in (self._filters, self._gram_filters)
        )
        return [gradient for arguments in inputs for gradient in kernels.responses_backward(*arguments)]

    def spread(self, kernels: Kernels) -> list[Tensor]:
        def spread(filters: Tensor, stride: int, halo: int) -> Tensor:
            gradient = (self._floats(19 - halo, *filters.shape[:2]) - 0.4).relu()
            rows = self._rows(stride)
            return kernels.spread(
                filters, gradient, rows, lambda tile, channel: tile * stride + halo * channel % stride
            )

        return [spread(self._filters, self.width, 0), spread(self._gram_filters, _GRAM_STRIDE, 1)]

    def step_bytes(self, kernels: Kernels) -> list[Tensor]:
        gradient = self._floats(30, EMBEDDING_SIZE) * self._integers(4, 30, 1)
        values, distances = self._integers(BYTE_VALUES, 30, dtype=np.int16), self._integers(5, 30) - 2.0
        return [kernels.step_bytes(values, gradient, distances, self._table)]

    def top_blocks(self, kernels: Kernels) -> list[Tensor]:
        starts, lengths, sizes, counts = self._of([[0, 203], [150, 390], [25, 9], [2, 5]])
        return [
            kernels.top_blocks(
                self._floats(7, 100), self._of([0, 0, 1, 1, 1, 1, 1]), starts, lengths, sizes, counts, 5
            )
        ]
