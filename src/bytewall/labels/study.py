"""The jobs of a sweep, and the study that every worker holds a copy of."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np
from sklearn.metrics import precision_recall_fscore_support
from threadpoolctl import threadpool_limits

from bytewall.labels.dataset import Dataset
from bytewall.labels.defences import DEFENCES
from bytewall.labels.features import OpcodeFeatures
from bytewall.labels.models import Model, fit_and_predict
from bytewall.labels.protocol import flip_labels, hold_out

Value = TypeVar("Value")


class Labelling(NamedTuple):
    """One version of the training labels."""

    seed: int
    rate: float
    defence: str

    @property
    def key(self) -> str:
        return f"seed {self.seed}, rate {self.rate}, defence {self.defence}"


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
    targeted: tuple[int, int] | None
    backbones: dict[str, Any]  # sent along, so that workers download nothing
    epochs: int
    fine_tune: bool
    device: str
    _prepared: dict[str, tuple[int, Any]] = field(default_factory=dict)

    def repair(self, labelling: Labelling) -> list[int]:
        """A defence sees the training samples and their flipped labels, and nothing else."""
        dataset, (seed, _, name) = self.dataset, labelling
        in_training = ~hold_out(dataset, seed)
        with threadpool_limits(1):
            train = dataset.rows[in_training]
            defence = self._once(name, seed, lambda: DEFENCES[name](dataset.features, train, seed))
            return defence.repair(self._flipped(in_training, labelling), len(dataset.families)).tolist()

    def fit(self, job: FitJob) -> dict[str, Any]:
        """The measured fields of a `Fit`."""
        started, dataset, seed = time.perf_counter(), self.dataset, job.labelling.seed
        in_test = hold_out(dataset, seed)
        labels = self._flipped(~in_test, job.labelling) if job.repaired is None else np.array(job.repaired)
        present, numbered = np.unique(labels, return_inverse=True)
        train, test = dataset.rows[~in_test], dataset.rows[in_test]
        if len(present) == 1:  # a total flip can leave one family, which most libraries refuse to fit
            predicted = np.full(len(test), present[0])
        else:
            predicted = present[self._classify(self.models[job.model], train, numbered, test, seed)]
        return _scores(dataset.labels[in_test], predicted, dataset.families) | {
            "wrong_labels": float(np.mean(labels != dataset.labels[~in_test])),
            "seconds": time.perf_counter() - started,
        }

    def _flipped(self, in_training: np.ndarray, labelling: Labelling) -> np.ndarray:
        labels, families = self.dataset.labels[in_training], len(self.dataset.families)
        return flip_labels(labels, families, labelling.rate, labelling.seed, self.targeted)

    def _classify(
        self, model: Model, train: np.ndarray, labels: np.ndarray, test: np.ndarray, seed: int
    ) -> np.ndarray:
        # One thread for each job, so that results do not depend on the number of workers.
        features = self.dataset.features
        if not model.takes_images:
            table = self._once("table", seed, lambda: features.table(train))
            with threadpool_limits(1):
                return fit_and_predict(model, table, train, labels, test, seed)

        from bytewall.labels.networks import ImageClassifier

        def prepare() -> ImageClassifier:
            assert isinstance(features, OpcodeFeatures)
            backbone = self.backbones.get(model.name)
            return ImageClassifier.prepare(
                features.images(train), train, backbone, self.fine_tune, self.device
            )

        with threadpool_limits(1):
            return self._once(model.name, seed, prepare).fit_and_predict(
                train, labels, test, seed, self.epochs
            )

    def _once(self, name: str, seed: int, prepare: Callable[[], Value]) -> Value:
        """Work that all rates of a seed share. Jobs come seed by seed, so only the latest is kept."""
        entry = self._prepared.get(name)
        if entry is None or entry[0] != seed:
            entry = self._prepared[name] = seed, prepare()
        return entry[1]


def _scores(truth: np.ndarray, predicted: np.ndarray, families: list[str]) -> dict[str, Any]:
    tested = np.unique(truth)
    precision, recall, _, _ = precision_recall_fscore_support(
        truth, predicted, labels=tested, average=None, zero_division=0
    )
    return {
        "accuracy": float(np.mean(truth == predicted)),
        "balanced_accuracy": float(recall.mean()),
        "precision": float(precision.mean()),
        "recall": float(recall.mean()),
        "family_recall": {families[family]: float(each) for family, each in zip(tested, recall, strict=True)},
        "test_samples": len(truth),
    }
