"""False positives on benign packages that no training file comes from, on the many-family task.

Each fifth of the benign packages is left out in turn. A DLL that a malicious package bundles counts as
benign in this task, yet is part of the same project, so such files are counted apart. None is malware.
"""

import argparse
import hashlib
import logging

import numpy as np
from build_goodware import for_wheel_tasks
from pages import publish
from tables import DRAWS

from bytewall.corpus.loading import load_corpus
from bytewall.corpus.splits import Splits, split
from bytewall.standin.families import family_labels
from bytewall.training.train import new_detector, settings_for, train_on_splits

FOLDS = 5


def package_of(sample):
    return sample.family.partition("/")[0]


def fold_of(draw, sample):
    return hashlib.sha256(f"{draw} {package_of(sample)}".encode()).digest()[0] % FOLDS


def run(splits, is_left_out):
    """The verdicts on the malicious test files and on the benign files that are left out, and the promise."""
    detector = new_detector("rules", 0)
    train, validation = (
        [each for each in part if not is_left_out(each)] for part in (splits.train, splits.validation)
    )
    chosen = settings_for(detector, goodware=for_wheel_tasks())
    result = train_on_splits(detector, Splits(train, validation, []), chosen)
    tested = [each for each in splits.test if each.malicious] + list(filter(is_left_out, splits.everything()))
    families = {package_of(each) for each in splits.train if each.malicious}
    flagged = detector.score_samples(tested).scores >= detector.threshold
    sorts = [
        "malicious" if e.malicious else "bundled" if package_of(e) in families else "other" for e in tested
    ]
    return flagged, np.array(sorts), result.calibrated_fpr


def cells(runs):
    flagged, sorts = (np.concatenate([each[column] for each in runs]) for column in (0, 1))

    def counted(chosen):
        return f"{flagged[chosen].sum()}/{chosen.sum()} ({flagged[chosen].mean():.1%})"

    promises = [each[2] for each in runs if each[2] is not None]
    return {
        "TPR": f"{flagged[sorts == 'malicious'].mean():.2f}",
        "Other packages": counted(sorts == "other"),
        "Malicious packages' DLLs": counted(sorts == "bundled"),
        "Both": counted(sorts != "malicious"),
        "FPR promised": f"{np.mean(promises):.1%}" if promises else "not measured",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", nargs="+", default=DRAWS)
    logging.disable(logging.WARNING)
    draws = {draw: split(load_corpus(family_labels(draw)).samples, 0) for draw in parser.parse_args().draws}

    def by_folds():
        return [
            run(splits, lambda each, at=(draw, fold): not each.malicious and fold_of(at[0], each) == at[1])
            for draw, splits in draws.items()
            for fold in range(FOLDS)
        ]

    rows = {
        "rules": by_folds(),
        "rules, with no benign training file": [
            run(each, lambda sample: not sample.malicious) for each in draws.values()
        ],
    }
    publish("new-software", {title: cells(runs) for title, runs in rows.items()})


if __name__ == "__main__":
    main()
