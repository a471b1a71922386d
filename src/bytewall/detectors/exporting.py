"""A detector for other tools: an ONNX graph from a file's bytes to its verdict, or YARA rules."""

from dataclasses import dataclass, field
from pathlib import Path

from bytewall.detectors.detector import Detector
from bytewall.detectors.model_file import load
from bytewall.errors import BytewallError
from bytewall.outputs.claims import claim_file
from bytewall.storage import StrPath, write_atomically

_FORMS = {".yar": "yara", ".yara": "yara", ".onnx": "onnx"}


@dataclass(frozen=True)
class Exported:
    """`opset`, `inputs` and `outputs` are those of an ONNX graph."""

    path: Path
    format: str
    architecture: str
    threshold: float
    opset: int | None = None
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)


def export(model: StrPath | Detector, out: StrPath, *, overwrite: bool = False) -> Exported:
    """Write YARA rules if `out` ends in `.yar` or `.yara`, and an ONNX graph if it ends in `.onnx`.

    The graph maps `content`, uint8 of any length, to `score`, `malicious` and `is_pe`.
    """
    detector = model if isinstance(model, Detector) else load(model, device="cpu")
    path = Path(out)
    with claim_file(path, overwrite=overwrite, inputs=[model]):
        form = _form_of(path, detector)
        write_atomically(path, detector.scorer.export(form, detector.threshold))
    if form == "yara":
        return Exported(path, form, detector.architecture, detector.threshold)
    from bytewall.detectors.onnx_frame import INPUTS, OPSET, OUTPUTS

    return Exported(path, form, detector.architecture, detector.threshold, OPSET, [*INPUTS], [*OUTPUTS])


def _form_of(out: Path, detector: Detector) -> str:
    suffixes = [suffix for suffix, form in _FORMS.items() if form in detector.scorer.exports]
    if (suffix := out.suffix.lower()) not in suffixes:
        lack = f"a {detector.architecture} model has no YARA form" if suffix in _FORMS else "unknown format"
        raise BytewallError(f"{out}: {lack}; end the name in {' or '.join(suffixes)}")
    return _FORMS[suffix]
