"""The jobs of a sweep, and the study that every worker holds a copy of."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from bytewall.corpus.labels.vocabulary import BENIGN, class_named
from bytewall.evaluation.detection import tpr_at
from bytewall.labels.data.dataset import Dataset
from bytewall.labels.data.features import OpcodeFeatures
from bytewall.labels.flipping.defences import DEFENCES, neighbours_among
from bytewall.labels.flipping.models import Model, Predictions, fit_and_predict
from bytewall.labels.flipping.protocol import Target, flip_harmfully, flip_labels, hold_out
from bytewall.labels.results import RANDOM

Value = TypeVar("Value")


class Labelling(NamedTuple):
    """One version of the training labels."""

    seed: int
    rate: float
    defence: str
    strategy: str = RANDOM

    @property
    def key(self) -> str:
        chosen = "" if self.strategy == RANDOM else f", strategy {self.strategy}"
        return f"seed {self.seed}, rate {self.rate}, defence {self.defence}{chosen}"


class FitJob(NamedTuple):
    model: str
    labelling: Labelling
    repaired: list[int] | None = None  # what the defence made of the flipped labels

    @property
    def key(self) -> str:
        return f"{self.model}, {self.labelling.key}"


@dataclass(frozen=True, eq=False)
class Study:
    dataset: Dataset
    models: dict[str, Model]
    targeted: tuple[str, str] | None  # (from, to)
    fpr: float
    backbones: dict[str, Any]  # sent along, so that workers download nothing
    epochs: int
    fine_tune: bool
    device: str
    _prepared: dict[str, tuple[int, Any]] = field(default_factory=dict)

    def device_of(self, model: Model) -> str:
        return self.device if model.needs_torch else "cpu"

    def repair(self, labelling: Labelling) -> list[int]:
        """A defence sees the training samples and their flipped labels, and nothing else."""
        seed, name = labelling.seed, labelling.defence
        train = np.flatnonzero(~hold_out(self.dataset, seed))
        with self._one_thread():
            repair = self._once(name, seed, lambda: DEFENCES[name](self.dataset, train, seed))
            return repair(self._flipped(train, labelling)).tolist()

    def fit(self, job: FitJob) -> dict[str, Any]:
        """The measured fields of a `Fit`."""
        model, seed = self.models[job.model], job.labelling.seed
        in_test = hold_out(self.dataset, seed)
        train, test = np.flatnonzero(~in_test), np.flatnonzero(in_test)
        with self._one_thread(model.needs_torch):
            started = time.perf_counter()
            labels = self._flipped(train, job.labelling) if job.repaired is None else np.array(job.repaired)
            present, numbered = np.unique(labels, return_inverse=True)
            if len(present) == 1:  # a total flip can leave one family, which most libraries refuse to fit
                found = Predictions(np.zeros(len(test), np.int64), np.zeros(len(test)))
            else:
                found = self._classify(model, train, numbered, test, seed)
        return self._measure(test, present[found.labels], found.scores) | {
            "wrong_labels": float(np.mean(labels != self.dataset.labels[train])),
            "seconds": time.perf_counter() - started,
        }

    def _flipped(self, train: np.ndarray, labelling: Labelling) -> np.ndarray:
        dataset, (seed, rate, _, strategy) = self.dataset, labelling
        labels, families = dataset.labels[train], dataset.families
        if strategy != RANDOM:
            neighbours = self._once("neighbours", seed, lambda: neighbours_among(dataset, train))
            return flip_harmfully(labels, len(families), rate, seed, strategy, neighbours)
        target = self.targeted and Target(
            dataset.named(self.targeted[0])[train], families.index(self.targeted[1])
        )
        return flip_labels(labels, len(families), rate, seed, target)

    def _classify(
        self, model: Model, train: np.ndarray, labels: np.ndarray, test: np.ndarray, seed: int
    ) -> Predictions:
        dataset, features = self.dataset, self.dataset.features
        if model.takes == "files":
            from bytewall.labels.flipping.detectors import detect

            training, testing = ([dataset.samples[each] for each in part] for part in (train, test))
            return detect(model.name, training, labels, testing, seed, self.device_of(model))

        assert features is not None
        train, test = dataset.rows[train], dataset.rows[test]
        if model.takes == "table":
            table = self._once("table", seed, lambda: features.table(train))
            return fit_and_predict(model, table, train, labels, test, seed)

        from bytewall.labels.flipping.networks import ImageClassifier

        def prepare() -> ImageClassifier:
            assert isinstance(features, OpcodeFeatures)
            backbone = self.backbones.get(model.name)
            return ImageClassifier.prepare(
                features.images(train), train, backbone, self.fine_tune, self.device
            )

        return self._once(model.name, seed, prepare).fit_and_predict(train, labels, test, seed, self.epochs)

    def _measure(self, test: np.ndarray, predicted: np.ndarray, scores: np.ndarray | None) -> dict[str, Any]:
        truth, families = self.dataset.labels[test], self.dataset.families
        tested, sizes = np.unique(truth, return_counts=True)
        right, named = (
            np.bincount(each, minlength=len(families))[tested]
            for each in (truth[truth == predicted], predicted)
        )
        precision, recall = right / np.maximum(named, 1), right / sizes
        by_family = {families[family]: float(each) for family, each in zip(tested, recall, strict=True)}
        if self.targeted and (victims := self.dataset.named(self.targeted[0])[test]).any():
            by_family[self.targeted[0]] = float(np.mean((truth == predicted)[victims]))
        tpr = None
        if scores is not None and len(families) == len(tested) == 2:
            negative = int(class_named(families[1]) == BENIGN)  # else the first, such as 0
            tpr = tpr_at(-scores if negative else scores, truth != negative, self.fpr)
        return {
            "accuracy": float(np.mean(truth == predicted)),
            "balanced_accuracy": float(recall.mean()),
            "precision": float(precision.mean()),
            "recall": float(recall.mean()),
            "family_recall": by_family,
            "test_samples": len(truth),
            "tpr_at_fpr": tpr,
        }

    def _one_thread(self, needs_torch: bool = False) -> threadpool_limits:
        """So that results do not depend on the number of cores. Only a loaded library can be limited."""
        if self.dataset.features is not None:
            import_module("sklearn")
        if needs_torch:
            import_module("torch")
        return threadpool_limits(1)

    def _once(self, name: str, seed: int, prepare: Callable[[], Value]) -> Value:
        """Work that all rates of a seed share. Jobs come seed by seed, so only the latest is kept."""
        entry = self._prepared.get(name)
        if entry is None or entry[0] != seed:
            entry = self._prepared[name] = seed, prepare()
        return entry[1]
