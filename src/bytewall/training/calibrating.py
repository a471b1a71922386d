"""A new threshold for a trained model, from the user's own clean files."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from bytewall.corpus.loading import Sources
from bytewall.corpus.near_copies import clusters, highest_of_each
from bytewall.corpus.options import ReadOptions
from bytewall.corpus.sample import Problem
from bytewall.detectors import calibration, model_file
from bytewall.detectors.calibration import Calibration
from bytewall.detectors.detector import Detector, Scored
from bytewall.detectors.rates import Detection, detection_rates
from bytewall.errors import BytewallError
from bytewall.outputs.claims import claim_file
from bytewall.progress import log
from bytewall.storage import StrPath
from bytewall.training.settings import Settings
from bytewall.training.sources import load_clean
from bytewall.training.trainer import trainer_of


@dataclass(frozen=True)
class Calibrated:
    """`calibrated_fpr` is the rate to expect on new files like the `calibration_files`.

    `pooled_files` counts them together with the files that set the earlier threshold.
    `threshold_set_by` are the highest of the given ones, down to the first that stays below the threshold.
    `before` and `after` are the rates on the given files that the model has not trained on.
    """

    model: Path | None
    threshold: float
    earlier_threshold: float
    calibrated_fpr: float | None
    calibration_files: int
    pooled_files: int
    threshold_set_by: list[str]
    before: Detection
    after: Detection
    left_out_as_trained: int
    skipped: list[Problem]
    detector: Detector = field(repr=False)


def calibrate(
    model: StrPath | Detector,
    data: Sources,
    out: StrPath | None = None,
    *,
    fpr: float | None = None,
    device: str | None = None,
    overwrite: bool = False,
    read_options: ReadOptions | None = None,
) -> Calibrated:
    """A copy of the model, with the threshold that gives `fpr` on the benign files of `data`.

    The benign files that set its earlier threshold count too. Too few files never lower the threshold.
    A folder or archive that does not name its classes is benign throughout.
    """
    Settings(fpr=fpr)  # refuses a bad rate before anything is loaded
    path = None if out is None else Path(out)
    with claim_file(path, overwrite=overwrite, inputs=[model, data, read_options]) as claim:
        earlier = model_file.load(model, device=device)
        corpus = load_clean(data, read_options)
        claim.protect_corpus(corpus)
        untrained = earlier.untrained(corpus.samples)
        if all(each.malicious for each in untrained):
            raise BytewallError(
                "the model has trained on every benign file here, or on a near-copy, and scores them lower "
                "than new ones; give clean files that it has not learnt from"
            )
        scored = earlier.score_samples(untrained)
        benign = scored.only(each for each in scored.samples if not each.malicious)
        trainer, wanted = trainer_of(earlier.architecture), fpr or calibration.TARGET_FPR
        distinct = highest_of_each(clusters(benign.samples), benign.scores)
        own = benign.only(benign.samples[index] for index in distinct)
        found = _pooled_calibration(earlier, own, fpr, trainer.natural_thresholds)
        history = earlier.training | {"fpr": fpr, "calibrated_fpr": found.fpr}
        detector = replace(earlier, threshold=found.threshold, training=history, benign_scores=found.scores)
        detector.remember([], benign.samples)
        if path:
            model_file.save(detector, path)
    if not _resolves(found.files, wanted) and (fpr or found.threshold == earlier.threshold):
        log.warning(
            "an FPR of %g needs %d benign files, and there are %d, so the threshold cannot fall",
            *(wanted, round(1 / wanted), found.files),
        )
    trainer.check_threshold(earlier, found.threshold)
    return Calibrated(
        model=path,
        threshold=found.threshold,
        earlier_threshold=earlier.threshold,
        calibrated_fpr=found.fpr,
        calibration_files=found.files,
        pooled_files=len(found.scores),
        threshold_set_by=found.set_by,
        before=detection_rates(scored.scores, scored.malicious, earlier.threshold),
        after=detection_rates(scored.scores, scored.malicious, found.threshold),
        left_out_as_trained=len(corpus.samples) - len(untrained),
        skipped=[*corpus.skipped, *scored.skipped],
        detector=detector,
    )


def _pooled_calibration(
    earlier: Detector, own: Scored, fpr: float | None, natural: tuple[float, float] | None
) -> Calibration:
    """From the user's `own` distinct files, together with those that set the earlier threshold.

    The own files must meet the rate by themselves too, if they are enough to measure it or clearly differ
    from the rest. Only if they are enough can the threshold fall.
    """
    alone = calibration.calibrate(own.scores, [each.path for each in own.samples], fpr, natural=natural)
    evidence = earlier.benign_evidence()
    new = own.only(earlier.unseen(own.samples)) if len(evidence) else own  # the rest are in the evidence
    scores = np.append(evidence, new.scores)
    pooled = calibration.calibrate(scores, [""] * len(scores), fpr, natural=natural)
    are_enough = _resolves(alone.files, fpr or calibration.TARGET_FPR)
    threshold = pooled.threshold if are_enough else max(pooled.threshold, earlier.threshold)
    differ = calibration.clearly_exceed(own.scores, threshold, calibration.expected_fpr(scores, threshold))
    if count_alone := are_enough or differ:
        threshold = max(threshold, alone.threshold)
    if threshold < earlier.threshold:
        scores = scores[np.isfinite(scores)]  # the others are only known to be below the earlier threshold
    rates = [calibration.expected_fpr(each, threshold) for each in ([own.scores] * count_alone + [scores])]
    highest = np.argsort(-own.scores, kind="stable")[: np.count_nonzero(own.scores >= threshold) + 1]
    set_by = [own.samples[index].path for index in highest]
    return Calibration(threshold, max(rates), alone.files, set_by, scores)


def _resolves(files: int, fpr: float) -> bool:
    return fpr * (files + 1) >= 1
