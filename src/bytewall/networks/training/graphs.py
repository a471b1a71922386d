"""Work that is captured once as a CUDA graph, so that a step costs the host one launch."""

from collections.abc import Callable, Hashable, Sequence

import torch
from torch import Tensor

from bytewall.progress import log

Results = tuple[Tensor, ...]
Work = Callable[..., Results]
Replay = Callable[[], Results]
# Runs the work on its inputs, whatever they then hold, each time that what it returns is called.
Capture = Callable[[Work, Sequence[Tensor]], Replay]

_TOLERANCE = 1e-3  # of a result's norm


class Graphs:
    """A graph's first replay must match a direct run. If not, or if capture fails or memory runs out, all
    runs are direct.
    """

    def __init__(self, capture: Capture) -> None:
        self._capture: Capture | None = capture
        self._replays: dict[Hashable, Replay] = {}
        self._inputs: dict[Hashable, Tensor] = {}

    @classmethod
    def on(cls, device: torch.device) -> "Graphs | None":
        return cls(_CudaCapture(device)) if device.type == "cuda" else None

    def run(self, key: Hashable, work: Work, inputs: Sequence[Tensor]) -> Results:
        """`work(*inputs)`, which `key` and their shapes must settle. The next run overwrites the results."""
        if not self._capture:
            return work(*inputs)
        key = key, *(each.shape for each in inputs)
        if key in self._replays:
            self._load(inputs)
            return self._replays[key]()
        if (expected := self._run_beside_graphs(work, inputs)) is None:
            self._give_up("the GPU's memory is too full")
            return work(*inputs)
        if failure := self._add(key, self._capture, work, inputs, expected):
            self._give_up(failure)
        return expected

    def _add(
        self, key: Hashable, capture: Capture, work: Work, inputs: Sequence[Tensor], expected: Results
    ) -> str | None:
        """Capture a graph and check it. Returns why that failed, if it did."""
        try:
            replay = capture(work, self._load(inputs))
            self._load(inputs)
            for found, own in zip(replay(), expected, strict=True):
                if own.isfinite().all() and not (found - own).norm() <= _TOLERANCE * own.norm():
                    return "its replay gave another result"
        except RuntimeError as error:
            return str(error) or type(error).__name__
        self._replays[key] = replay
        return None

    def _run_beside_graphs(self, work: Work, inputs: Sequence[Tensor]) -> Results | None:
        """A direct run, which also compiles and checks the kernels. None if the graphs leave it no room."""
        try:
            return work(*(each.clone() for each in inputs))
        except torch.OutOfMemoryError:
            return None

    def _give_up(self, reason: str) -> None:
        """Free the graphs and their pool of memory, which direct runs cannot use."""
        log.warning("the training step could not be captured, so it runs more slowly: %s", reason)
        self._capture = None
        self._replays.clear()
        self._inputs.clear()
        torch.cuda.empty_cache()

    def _load(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Into the places that the graphs read."""
        places = []
        for number, given in enumerate(inputs):
            if (key := (number, given.shape)) not in self._inputs:
                self._inputs[key] = torch.empty_like(given)
            places.append(self._inputs[key].copy_(given))
        return places


class _CudaCapture:
    """The graphs share their memory, since only one runs at a time."""

    def __init__(self, device: torch.device) -> None:
        self.stream, self.pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
        self.is_warm = False

    def __call__(self, work: Work, inputs: Sequence[Tensor]) -> Replay:
        self.stream.wait_stream(torch.cuda.current_stream(self.stream.device))
        with torch.cuda.stream(self.stream):
            if not self.is_warm:
                work(*inputs)  # cuBLAS and cuDNN set themselves up for each stream
                self.is_warm = True
            graph = torch.cuda.CUDAGraph()
            # Meanwhile, the threads that read files may pin memory.
            with torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"):
                results = work(*inputs)

        def replay() -> Results:
            graph.replay()
            return results

        return replay
