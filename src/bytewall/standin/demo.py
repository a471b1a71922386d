"""Three detectors and a label-flipping study on the stand-in data, from download to results."""

import itertools
import time
from dataclasses import dataclass
from pathlib import Path

from bytewall.corpus.loading import load_corpus
from bytewall.corpus.options import ReadOptions
from bytewall.corpus.splits import Splits, split
from bytewall.errors import BytewallError
from bytewall.evaluation.evaluate import evaluate_samples
from bytewall.evaluation.results import Evaluation
from bytewall.labels.flip import flip
from bytewall.labels.results import FlipResult
from bytewall.outputs.claims import claim_file
from bytewall.progress import log
from bytewall.standin.families import family_labels
from bytewall.storage import StrPath
from bytewall.training.train import new_detector, settings_for, train_on_splits

# For each detector: its architecture and its training method.
DETECTORS = {
    "rules": ("rules", "plain"),
    "plain": ("malconv", "plain"),
    "GreedyBlock": ("malconv", "greedyblock"),
}
DRAW = "demo"  # of the labels; no default was chosen on it
TARGETS = 30
FLIP_MODELS = ("rf", "gnb")
FLIP_RATES = (0, 0.2, 0.4, 0.6, 0.8, 1)
FLIP_SEEDS = 2
_SMALLEST_PACKAGE = 12


@dataclass(frozen=True)
class DemoResult:
    """`data` is the stand-in's label file, which any command takes as DATA. It names the `families` too."""

    folder: Path
    data: Path
    families: Path
    files: dict[str, int]
    malicious_families: int
    models: dict[str, Path]
    evaluations: dict[str, Evaluation]
    flips: FlipResult
    seconds: float
    stand_in: bool = True


def demo(
    out: StrPath = "bytewall-demo", *, seed: int = 0, device: str | None = None, overwrite: bool = False
) -> DemoResult:
    """The models go into `out`; if anything is there already, into a new `out/run-N`, unless `overwrite`."""
    started = time.perf_counter()
    detectors = {name: new_detector(arch, seed, device) for name, (arch, _) in DETECTORS.items()}
    folder = Path(out) if overwrite else _unused_folder(Path(out))
    models = {name: folder / f"{name.lower()}.safetensors" for name in DETECTORS}
    labels = family_labels(DRAW, demo=True)
    splits = split(load_corpus(labels).samples, seed)

    evaluations = {}
    for number, (name, detector) in enumerate(detectors.items(), start=1):
        log.info("[%d/%d] the %s detector", number, len(detectors) + 1, name)
        detector.training["stand_in"] = True
        settings = settings_for(detector, method=DETECTORS[name][1], seed=seed)
        with claim_file(models[name], overwrite=overwrite):
            train_on_splits(detector, splits, settings, models[name])
        evaluations[name] = evaluate_samples(detector, splits.test, targets=TARGETS, seed=seed)

    log.info("[%d/%d] flipped labels, with packages as families", *[len(detectors) + 1] * 2)
    flips = flip(
        labels,
        models=FLIP_MODELS,
        rates=FLIP_RATES,
        seeds=FLIP_SEEDS,
        seed=seed,
        defend=True,
        min_family_size=_SMALLEST_PACKAGE,
        read_options=ReadOptions(label_column="family"),
        workers=1,  # starting more would take longer than these fits do
    )
    return DemoResult(
        folder=folder,
        data=labels,
        families=labels,
        files=_counts(splits),
        malicious_families=len({sample.family for sample in splits.train if sample.malicious}),
        models=models,
        evaluations=evaluations,
        flips=flips,
        seconds=time.perf_counter() - started,
    )


def _unused_folder(out: Path) -> Path:
    if out.exists() and not out.is_dir():
        raise BytewallError(f"{out}: is a file; name a folder")
    if not (out.exists() and any(out.iterdir())):
        return out
    return next(run for number in itertools.count(2) if not (run := out / f"run-{number}").exists())


def _counts(splits: Splits) -> dict[str, int]:
    return {"train": len(splits.train), "validation": len(splits.validation), "test": len(splits.test)}
