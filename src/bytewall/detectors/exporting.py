"""A detector as one ONNX graph, from a file's bytes to its verdict."""

from dataclasses import dataclass
from pathlib import Path

import onnx

from bytewall.detectors.detector import Detector
from bytewall.detectors.model_file import load
from bytewall.detectors.onnx_frame import OPSET
from bytewall.storage import StrPath, claim_output, write_atomically


@dataclass(frozen=True)
class Exported:
    path: Path
    architecture: str
    threshold: float
    opset: int
    inputs: list[str]
    outputs: list[str]


def export(model: StrPath | Detector, out: StrPath, *, overwrite: bool = False) -> Exported:
    """Write a graph that maps `content`, uint8 of any length, to `score`, `malicious` and `is_pe`."""
    detector = model if isinstance(model, Detector) else load(model, device="cpu")
    path = claim_output(out, overwrite=overwrite)
    write_atomically(path, content := detector.scorer.export(path.suffix.lower(), detector.threshold))
    graph = onnx.load_from_string(content).graph
    inputs, outputs = ([each.name for each in ends] for ends in (graph.input, graph.output))
    return Exported(path, detector.architecture, detector.threshold, OPSET, inputs, outputs)
