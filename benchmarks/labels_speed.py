"""The speed of the label tools against plain scripts. OPCODES is a folder of family folders of opcode lists.

python benchmarks/labels_speed.py tfidf OPCODES
python benchmarks/labels_speed.py sweep OPCODES [--keep-duplicates] [--rates 0 0.4]
python benchmarks/labels_speed.py first-answer OPCODES
python benchmarks/labels_speed.py audit OPCODES
python benchmarks/labels_speed.py families    # on made-up data
"""

import argparse
import os
import shutil
import tempfile
import time
import tracemalloc
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from labels_synthetic import many_families
from lightgbm import LGBMClassifier
from pages import publish
from rules_speed import generate
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC
from xgboost import XGBClassifier

import bytewall
from bytewall.labels.data.dataset import MIN_FAMILY_SIZE, Dataset
from bytewall.labels.data.samples import read_samples
from bytewall.labels.flip import PAPER_RATES
from bytewall.labels.flipping.protocol import flip_labels, hold_out
from bytewall.labels.results import Fit

PLAIN_MODELS = {
    "svm": SVC(),
    "rf": RandomForestClassifier(random_state=0),
    "gnb": GaussianNB(),
    "gbm": GradientBoostingClassifier(random_state=0),
    "lightgbm": LGBMClassifier(random_state=0, verbose=-1),
    "xgboost": XGBClassifier(random_state=0),
    "mlp": MLPClassifier(random_state=0),
}


class Timing(NamedTuple):
    wall: float
    cpu: float  # workers included; unlike the wall clock, it means something on a busy machine

    def __str__(self) -> str:
        return f"{self.wall:.1f} s ({self.cpu:.1f} s of CPU)"

    def against(self, plain: "Timing") -> str:
        return f"{self} against {plain}: {plain.wall / self.wall:.2f}x ({plain.cpu / self.cpu:.2f}x in CPU)"


def timed(work: Callable[[], Any]) -> tuple[Any, Timing]:
    wall, cpu = time.perf_counter(), sum(os.times()[:4])
    return work(), Timing(time.perf_counter() - wall, sum(os.times()[:4]) - cpu)


def load(folder: Path, keep_duplicates: bool) -> tuple[Dataset, np.ndarray]:
    found = read_samples(folder, None, None)
    dataset = Dataset.select(found, keep_duplicates=keep_duplicates, min_family_size=MIN_FAMILY_SIZE)
    return dataset, np.array([found.samples[member].path for member in dataset.members])


def tfidf(given: argparse.Namespace) -> None:
    def ours() -> np.ndarray:
        dataset, _ = load(given.data, True)
        return dataset.features.table(dataset.rows)[dataset.rows]

    _, paths = load(given.data, True)  # both sides start with the files in the page cache
    table, fast = timed(ours)
    plain, slow = timed(lambda: TfidfVectorizer(input="filename").fit_transform(paths))
    print(f"{len(paths)} files: {fast.against(slow)}")
    print(f"largest difference: {abs(plain - table).max():.1e}")


def sweep(given: argparse.Namespace) -> None:
    dataset, paths = load(given.data, given.keep_duplicates)
    test = hold_out(dataset, 0)

    def plain() -> dict[tuple[str, float], float]:
        vectorizer = TfidfVectorizer(input="filename")
        train_table = vectorizer.fit_transform(paths[~test]).toarray()  # dense fits faster than sparse
        test_table = vectorizer.transform(paths[test]).toarray()
        accuracies = {}
        for rate in given.rates:
            labels = flip_labels(dataset.labels[~test], len(dataset.families), rate, 0)
            for name, model in PLAIN_MODELS.items():
                accuracies[name, rate] = model.fit(train_table, labels).score(
                    test_table, dataset.labels[test]
                )
        return accuracies

    settings = {"models": list(PLAIN_MODELS), "rates": given.rates, "seeds": 1, "workers": given.workers}
    with tempfile.TemporaryDirectory() as out:
        result, fast = timed(
            lambda: bytewall.flip(given.data, out, keep_duplicates=given.keep_duplicates, **settings)
        )
    warnings.simplefilter("ignore", ConvergenceWarning)
    accuracies, slow = timed(plain)
    print(f"{len(paths)} rows, {len(result.fits)} fits: {fast.against(slow)}")
    for name in PLAIN_MODELS:
        gap = max(abs(fit.accuracy - accuracies[name, fit.rate]) for fit in result.fits if fit.model == name)
        print(f"{name}: accuracies differ by at most {100 * gap:.2f} points")


def first_answer(given: argparse.Namespace) -> None:
    started = time.perf_counter()

    def report(fit: Fit) -> None:
        if fit.rate == PAPER_RATES[-1]:
            print(f"{fit.model}: a whole curve after {time.perf_counter() - started:.1f} s")
            if fit.model == "lightgbm":
                raise SystemExit

    bytewall.flip(given.data, workers=given.workers, keep_duplicates=given.keep_duplicates, on_fit=report)


def audit(given: argparse.Namespace) -> None:
    """The distinct samples once, and ten times over with a random 1% cut from each: no two are copies."""
    dataset, paths = load(given.data, False)
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        for times in (1, 10):
            folder = Path(scratch, "families")
            for repeat in range(times):
                labels = flip_labels(dataset.labels, len(dataset.families), 0.2, repeat)
                for number, (path, label) in enumerate(zip(paths, labels, strict=True)):
                    lines = np.array(Path(path).read_bytes().split(), object)
                    copy = folder / dataset.families[label] / f"{repeat}-{number}.txt"
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    copy.write_bytes(b"\n".join(lines[random.random(len(lines)) > 0.01]))
            _, seconds = timed(lambda: bytewall.audit(folder))  # noqa: B023
            tracemalloc.start()
            result = bytewall.audit(folder)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            print(f"{len(result.paths)} files: {seconds}, {peak / 2**20:.0f} MiB allocated at the peak")
            shutil.rmtree(folder)


def families(given: argparse.Namespace) -> None:
    """60 samples a family, a tenth of them flipped: as mnemonic counts, and as PE files of 16 KB."""
    rows = {}
    for count in 3, 30, 300:  # the first only loads the libraries and kernels
        table, truth = many_families(60 * count, count, 0)
        labels = flip_labels(truth, count, 0.1, 0)
        result, seconds = timed(partial(bytewall.audit, table, labels=labels, min_family_size=2))
        rows[f"{count} families, a matrix"] = (
            seconds,
            np.sum(result.labels != truth) / np.sum(labels != truth),
        )
        with tempfile.TemporaryDirectory() as scratch:
            lines = generate(Path(scratch), 60 * count, count, 16_000).read_text().splitlines()[1:]
            paths, truth = [line.split(",")[0] for line in lines], np.repeat(np.arange(count), 60)
            labels, listing = flip_labels(truth, count, 0.1, 0), Path(scratch, "labels.csv")
            listing.write_text(
                "path,family\n"
                + "".join(f"{path},f{label}\n" for path, label in zip(paths, labels, strict=True))
            )
            result, seconds = timed(partial(bytewall.audit, listing))
        left = sum(
            label != f"f{Path(path).parent.name}"
            for path, label in zip(result.paths, result.labels, strict=True)
        )
        rows[f"{count} families, PE files"] = seconds, left / np.sum(labels != truth)
    publish(
        "audit-speed",
        {
            name: {
                "Seconds": f"{seconds.wall:.1f}",
                "CPU seconds": f"{seconds.cpu:.1f}",
                "Wrong labels left": f"{left:.0%}",
            }
            for name, (seconds, left) in list(rows.items())[2:]
        },
    )


def main() -> None:
    parts = {
        "tfidf": tfidf,
        "sweep": sweep,
        "first-answer": first_answer,
        "audit": audit,
        "families": families,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--keep-duplicates", action="store_true")
    parser.add_argument("--rates", type=float, nargs="+", default=[0, 0.2, 0.4, 0.6, 0.8])
    parser.add_argument("--workers", type=int)
    given = parser.parse_args()
    parts[given.part](given)


if __name__ == "__main__":
    main()
