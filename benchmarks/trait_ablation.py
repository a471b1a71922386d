"""What each tuned constant of the trait score is worth. None of the files is malware.

It runs on the tuning draws, and learns the traits alone, from files that are grouped by their package.
"""

from collections import defaultdict
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
from build_goodware import all_packages, examples_in
from new_families import REACHING, folds, task
from pages import publish
from toolchains import TOOLCHAINS, deal, wheel_rows

from bytewall.detectors.rates import auc
from bytewall.evaluation.detection import tpr_at
from bytewall.rules.traits import examples, learner, learning, words
from bytewall.rules.traits.examples import Examples, joined, ranks_within

DRAWS = "tune1", "tune2", "tune3"
# Three more model-labelled ways to choose the packages that play malware, so that no one way is overfitted.
NUMERICAL = """biopython bottleneck cftime contourpy ephem gensim hdbscan iminuit kiwisolver mahotas
mapbox_earcut matplotlib numba numexpr numpy pandas pyerfa pyfftw pyproj pywavelets scikit_image scikit_learn
scs sgp4 shapely soxr statsmodels tables thinc"""
CODING = """blake3 blosc brotli bsdiff4 crc32c google_crc32c inflate64 isal lz4 mmh3 numcodecs pybase64 pybcj
pyppmd xxhash zfec zopfli zstandard"""
PARSING = """cmarkgfm fastavro httptools ijson lxml msgpack nh3 orjson protobuf pyreadstat python_rapidjson
pyyaml regex ruamel_yaml_clib safetensors simplejson srsly tree_sitter typed_ast ujson"""
LABELLINGS = [REACHING, NUMERICAL.split(), CODING.split(), PARSING.split()]
CHANGES = {
    "defaults": (learner, "COST", learner.COST),
    "words of 4 letters (5)": (words, "SHORTEST", 4),
    "words of 7 letters": (words, "SHORTEST", 7),
    "1 file of a group (4)": (learning, "FILES_PER_GROUP", 1),
    "a word of 1 family counts (2)": (learner, "SHARED_BY", 1),
    "only a word of 4 families counts": (learner, "SHARED_BY", 4),
    "errors cost 0.2 (2)": (learner, "COST", 0.2),
    "errors cost 20": (learner, "COST", 20),
    "goodware has a margin of 1 (0)": (learner, "GOODWARE_MARGIN", 1),
    "goodware has a margin of -1": (learner, "GOODWARE_MARGIN", -1),
    "no least AUC (0.8)": (learning, "LEAST_AUC", 0),
}


@cache
def keys_in(path, shortest):
    return examples.words_of([Path(path).read_bytes()])


@cache
def package_words(shortest):
    return {each.name: Examples.restore(examples_in(each)) for each in all_packages()}


@cache
def goodware(shortest, without=None):
    return joined(each for name, each in package_words(shortest).items() if name != without)


def examples_of(files):
    """From pairs of a path and a package."""
    paths, packages = zip(*files, strict=True)
    groups = np.array([int.from_bytes(name.encode()) % (2**61 - 1) for name in packages])
    kept = np.flatnonzero(ranks_within(groups) < learning.FILES_PER_GROUP)
    return Examples.of([keys_in(paths[at], words.SHORTEST) for at in kept], groups[kept])


def score(traits, path):
    (tally := traits.tally()).add(keys_in(path, words.SHORTEST))
    return tally.score


def ranking(samples, draw):
    """The AUC on new families, and the TPR at 5% FPR."""
    scores = {}
    for learnt, test in folds(samples, draw):
        classes = (examples_of((s.path, s.family) for s in learnt if s.malicious == y) for y in (True, False))
        fitter = learner.Learner(*classes, goodware(words.SHORTEST, "pyinstaller"))
        traits, _ = fitter.fit(np.ones(len(fitter.sources), bool))
        scores |= {sample: score(traits, sample.path) for sample in test}
    found, malicious = np.array(list(scores.values())), np.array([sample.malicious for sample in scores])
    return auc(found, malicious), tpr_at(found, malicious, 0.05)


def toolchain_alarms(draw):
    """Six families of every toolchain join the many-family task. Of other programs: suspicious, and high."""
    learnt, _, clean = deal(draw, 6, [name for name in TOOLCHAINS if name != "pascal"])
    files = defaultdict(list, malicious=[(each.path, each.package) for each in learnt])
    for row in wheel_rows(draw):
        if row["split"] != "test":
            files[row["label"]].append((row["path"], row["family"]))
    traits = learning.calibrated_traits(
        examples_of(files["malicious"]), examples_of(files["benign"]), goodware(words.SHORTEST)
    )
    return np.array([score(traits, each.path) for each in clean])[:, None] >= [traits.threshold, 0.5]


# The compiled code has the shortest length of a word built in, so the plain code stands in for it.
@patch.object(examples, "compiled", lambda: SimpleNamespace(find_keys=lambda *a: words.find_words(*a)[0]))
def main():
    tasks, rows = list(map(task, LABELLINGS)), {}
    for title, change in CHANGES.items():
        with patch.object(*change):
            first, *others = (np.mean([ranking(each, draw) for draw in DRAWS], 0) for each in tasks)
            alarms = np.concatenate([toolchain_alarms(draw) for draw in DRAWS])
        rows[title] = {
            "New families: AUC; TPR at 5%": "{:.3f}; {:.2f}".format(*first),
            "Three other labellings": "{:.3f}; {:.2f}".format(*np.mean(others, 0)),
            "Toolchains: suspicious": f"{alarms[:, 0].sum()}/{len(alarms)}",
            "Scoring over 0.5": f"{alarms[:, 1].mean():.0%}",
        }
    publish("trait-ablation", rows)


if __name__ == "__main__":
    main()
