"""A detector as one ONNX graph, from a file's bytes to its verdict."""

from dataclasses import dataclass
from pathlib import Path

import onnx

from bytewall.detectors.detector import Detector
from bytewall.detectors.model_file import load
from bytewall.detectors.networks.onnx_graph import OPSET, build_graph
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
    exported = build_graph(detector)
    architecture = detector.net.architecture
    onnx.helper.set_model_props(
        exported, {"architecture": architecture, "threshold": repr(detector.threshold)}
    )
    onnx.checker.check_model(exported)
    write_atomically(path, exported.SerializeToString())
    inputs, outputs = ([each.name for each in ends] for ends in (exported.graph.input, exported.graph.output))
    return Exported(path, architecture, detector.threshold, OPSET, inputs, outputs)
