"""Other projects' MalConv checkpoints, converted to Bytewall models that give the same scores."""

import math
from dataclasses import dataclass, field
from pathlib import Path

from bytewall.corpus.loading import Corpus, Sources, load_corpus
from bytewall.corpus.options import ReadOptions
from bytewall.detectors import model_file
from bytewall.detectors.calibration import calibrate
from bytewall.detectors.detector import Detector
from bytewall.errors import BytewallError
from bytewall.networks.attribution import benign_summary
from bytewall.networks.devices import choose_device
from bytewall.networks.foreign import read_foreign
from bytewall.outputs.claims import claim_file
from bytewall.storage import StrPath


@dataclass(frozen=True)
class Imported:
    """`calibrated_fpr` is the rate that the benign files could resolve, if any were given."""

    model: Path | None
    layout: str
    channels: int
    width: int
    cut_off: int | None
    threshold: float
    calibration_files: int
    calibrated_fpr: float | None
    detector: Detector = field(repr=False)


def import_checkpoint(
    checkpoint: StrPath,
    out: StrPath | None = None,
    *,
    threshold: float | None = None,
    calibrate_on: Sources | None = None,
    max_bytes: int | None = None,
    device: str | None = None,
    overwrite: bool = False,
    read_options: ReadOptions | None = None,
) -> Imported:
    """Convert a checkpoint of secml-malware, maltorch, MalConv2 or RS-Del. No code in it is run.

    The threshold is a logit: 0 unless it is given, or set from the benign files of `calibrate_on`.
    `max_bytes` replaces the cut-off that the checkpoint's project uses.
    """
    if threshold is not None and calibrate_on:
        raise BytewallError("give a threshold or files to calibrate on, not both")
    if not math.isfinite(threshold or 0):
        raise BytewallError(f"the threshold must be a finite logit, not {threshold}")
    path, fpr = None if out is None else Path(out), None
    with claim_file(path, overwrite=overwrite, inputs=[checkpoint, calibrate_on, read_options]) as claim:
        layout, net = read_foreign(checkpoint, max_bytes)
        detector = Detector(
            net.to(choose_device(device)), float(threshold or 0), {"method": "imported", "layout": layout}
        )
        if calibrate_on:
            corpus = load_corpus(calibrate_on, options=read_options)
            claim.protect_corpus(corpus)
            fpr = _calibrate(detector, corpus)
        if path:
            model_file.save(detector, path)
    files = len(detector.seen)
    return Imported(
        model=path,
        layout=layout,
        channels=net.channels,
        width=net.width,
        cut_off=net.max_bytes,
        threshold=detector.threshold,
        calibration_files=files,
        calibrated_fpr=fpr,
        detector=detector,
    )


def _calibrate(detector: Detector, corpus: Corpus) -> float | None:
    benign = [sample for sample in corpus.samples if not sample.malicious]
    scored = detector.score_samples(benign)
    if not scored.samples:
        raise BytewallError("there is no benign file to calibrate on")
    calibration = calibrate(scored.scores, [sample.path for sample in scored.samples])
    detector.threshold, detector.benign_scores = calibration.threshold, calibration.scores
    detector.remember([], scored.samples)
    net = detector.scorer.editable()
    net.benign_summary = benign_summary(net, scored.samples)
    return calibration.fpr
