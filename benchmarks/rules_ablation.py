"""What each tuned constant of the rule learner is worth. None of the files is malware.

It runs on tuning draws. Each model learns the many-family task together with one family, or six, of every
toolchain. The constants that define a string are not here, since the goodware set is made with them.
"""

import logging
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
from build_goodware import goodware_without
from detection import without_families
from pages import publish
from toolchains import TOOLCHAINS, deal, task_rows, write_labels

from bytewall.corpus.loading import load_corpus
from bytewall.corpus.splits import Splits, split
from bytewall.rules.extraction_kernels import CODE
from bytewall.rules.learning import grouping, recipes, seeds, selection, toolchains
from bytewall.training.train import new_detector, settings_for, train_on_splits

TASKS = ("tune1", 1), ("tune2", 6)


def recipe(name, **changes):
    return [(recipes, name, replace(getattr(recipes, name), **changes))]


NAMED = {
    "defaults": [],
    "no core rules": recipe("CORE", size=0),
    "no text rules": recipe("TEXT_RULE", size=0),
    "no code rules": recipe("CODE_RULE", size=0),
    "a core needs 0.25 of its strings (0.4)": recipe("CORE", share=0.25),
    "a text rule needs 0.3 (0.15)": recipe("TEXT_RULE", share=0.3),
    "a code rule needs 0.06 (0.15)": recipe("CODE_RULE", share=0.06),
    "a code rule takes boilerplate too": recipe("CODE_RULE", takes=lambda sorts, _: sorts == CODE),
    "a core's strings are in 0.9 of the files (0.6)": [(recipes, "_CORE_HOLDERS", 0.9)],
    "every known toolchain is familiar": [(toolchains, "_FAMILIAR_TEXT", -1)],
    "no toolchain is familiar": [(toolchains, "_FAMILIAR_TEXT", 2)],
    "no toolchain is unknown": [(toolchains, "_UNKNOWN_STARTUP", 2)],
    "no stricter shares if it is only known": [
        (recipes, "_STRICTER_CORE", 0.4),
        (recipes, "_STRICTER_TEXT", 0.15),
    ],
    "a rule covers a seed that holds 0.4 of it (0.75)": [
        (seeds, "COVERED", 0.4),
        (selection, "COVERED", 0.4),
    ],
    "a rule may rest on one string of one file": [(selection, "_LEAST_EVIDENCE", 1)],
    "one benign group is left out of a rule (4)": [(selection, "_GROUPS_TRIED", 1)],
}
UNNAMED = {
    "without family names": [],
    "and variants need not share rare strings": [(grouping, "_ALIKE", 0)],
    "and variants share 0.4 of their strings (0.1)": [(grouping, "_VARIANTS", 0.4)],
}


@cache
def task(draw, count):
    """Its splits, and the test files that are not wheels."""
    learnt, newest, clean = deal(draw, count, TOOLCHAINS)
    with tempfile.TemporaryDirectory() as folder:
        labels = write_labels(Path(folder, "labels.csv"), task_rows(draw, learnt, newest, clean))
        splits = split(load_corpus(labels).samples, 0)
    programs = [each for each in splits.test if each.family.partition("-")[0] in TOOLCHAINS]
    return Splits(
        splits.train, splits.validation, sorted(set(splits.test) - set(programs), key=str)
    ), programs


def figures(splits, programs):
    detector = new_detector("rules", 0)
    result = train_on_splits(detector, splits, settings_for(detector, goodware=goodware_without()))
    proofs = detector.score_samples(
        [each for each in splits.test if each.malicious], certify=True
    ).certificates
    others = detector.score_samples(programs)
    flagged = others.scores >= detector.threshold
    return {
        "Rules": [len(detector.scorer)],
        "TPR": [result.tpr],
        "Proved at 5%": [bool(each and each.radius >= 0.05) for each in proofs],
        "FPR promised": [result.calibrated_fpr],
        "Toolchains: alarms": flagged[~others.malicious],
        "Newest found": flagged[others.malicious],
    }


def row(changes, prepare):
    with ExitStack() as patches:
        for change in changes:
            patches.enter_context(patch.object(*change))
        runs = [figures(prepare(splits), programs) for splits, programs in (task(*each) for each in TASKS)]
    forms = {"Rules": ".0f", "FPR promised": ".1%", "Toolchains: alarms": ".1%"}
    means = {name: np.concatenate([run[name] for run in runs]).mean() for name in runs[0]}
    return {name: format(mean, forms.get(name, ".2f")) for name, mean in means.items()}


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    rows = {title: row(changes, lambda splits: splits) for title, changes in NAMED.items()}
    publish(
        "rules-ablation", rows | {title: row(changes, without_families) for title, changes in UNNAMED.items()}
    )
