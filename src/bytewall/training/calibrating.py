"""A new threshold for a trained model, from the user's own clean files."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from bytewall.corpus.loading import Sources
from bytewall.corpus.near_copies import clusters, highest_of_each
from bytewall.corpus.options import ReadOptions
from bytewall.corpus.sample import Problem
from bytewall.detectors import calibration, model_file
from bytewall.detectors.detector import Detector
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

    `threshold_set_by` are the highest of those, down to the first that stays below the threshold.
    `before` and `after` are the rates on the given files that the model has not trained on.
    """

    model: Path | None
    threshold: float
    earlier_threshold: float
    calibrated_fpr: float | None
    calibration_files: int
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
        distinct = highest_of_each(clusters(benign.samples), benign.scores)
        paths = [benign.samples[index].path for index in distinct]
        trainer = trainer_of(earlier.architecture)
        found = calibration.calibrate(benign.scores[distinct], paths, fpr, natural=trainer.natural_thresholds)
        history = earlier.training | {"fpr": fpr, "calibrated_fpr": found.fpr}
        detector = replace(earlier, threshold=found.threshold, training=history)
        detector.remember([], benign.samples)
        if path:
            model_file.save(detector, path)
    if fpr and (found.fpr or 0) > fpr:
        log.warning("an FPR of %g needs %d benign files, and there are %d", fpr, 1 / fpr, found.files)
    trainer.check_threshold(earlier, found.threshold)
    return Calibrated(
        model=path,
        threshold=found.threshold,
        earlier_threshold=earlier.threshold,
        calibrated_fpr=found.fpr,
        calibration_files=found.files,
        threshold_set_by=found.set_by,
        before=detection_rates(scored.scores, scored.malicious, earlier.threshold),
        after=detection_rates(scored.scores, scored.malicious, found.threshold),
        left_out_as_trained=len(corpus.samples) - len(untrained),
        skipped=[*corpus.skipped, *scored.skipped],
        detector=detector,
    )
