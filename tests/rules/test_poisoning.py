import itertools
import json
import random
from dataclasses import replace

import pytest

import bytewall
from bytewall.corpus.loading import load_corpus
from bytewall.corpus.splits import Splits
from bytewall.detectors.readings import Reading
from bytewall.rules.learning import fitting
from bytewall.rules.learning.settings import RuleSettings
from bytewall.rules.rule import VOTED
from bytewall.training.train import new_detector
from bytewall.training.trainer import Run
from tests.rules.families import variant, words, write_families


def relative(family, number):
    """A variant with enough words that its family never lacks."""
    return variant(family, number, extra=b"".join(words(random.Random(f"steady {family}"), 12)))


def survived(detector, content):
    return next(detector.scorer.read([Reading([content])], certify_at=detector.threshold)).certified_flips


def test_no_set_of_flips_undoes_a_detection_that_is_proved_and_one_more_does(tmp_path):
    sizes = {0: 3, 1: 3, 3: 5}
    for family, size in sizes.items():
        (folder := tmp_path / ("benign", "malicious")[family % 2]).mkdir(exist_ok=True)
        for number in range(size):
            (folder / f"{family}-{number}").write_bytes(relative(family, number))
    samples, targets = load_corpus(tmp_path).samples, [relative(1, 9), relative(3, 9)]

    def trained(flipped):
        labels = [("benign", "malicious")[each.malicious != (each in flipped)] for each in samples]
        train = [replace(each, label=label) for each, label in zip(samples, labels, strict=True)]
        detector = new_detector("rules", 0)
        fitting.fit(Run(detector, Splits(train, [], [])), RuleSettings(tolerate_flips=2, goodware=("none",)))
        return detector

    original = trained(())
    proved = [survived(original, each) for each in targets]
    assert proved == [1, 2]
    for flipped in itertools.chain(*(itertools.combinations(samples, count) for count in (1, 2))):
        detector = trained(flipped)
        for target, flips in zip(targets, proved, strict=True):
            assert flips < len(flipped) or detector.score([target]) >= original.threshold
    for family, target, flips in zip("13", targets, proved, strict=True):
        own = [each for each in samples if each.path[-3] == family]
        assert trained(own[: flips + 1]).score([target]) < original.threshold


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    return write_families(tmp_path_factory.mktemp("families"), content=relative, flipped={(1, 0)})


def test_scan_says_how_many_flips_a_detection_survives(cli, labels, tmp_path):
    assert cli("train", labels, "--out", tmp_path / "model", "--tolerate-flips", 3).exit_code == 0
    files = [labels.with_name(f"{family}-1") for family in (1, 2, 3)]
    printed = cli("scan", tmp_path / "model", *files, "--certify", "--json").stdout.splitlines()
    # Of four votes, one flip leaves a majority, unless one was against already.
    assert [json.loads(line)["certified_flips"] for line in printed] == [0, None, 1]
    assert survived(bytewall.train(labels).detector, relative(3, 1)) is None


def test_benign_votes_use_up_the_tolerance(labels):
    def voted(result):
        return {rule.family for rule in result.detector.scorer if rule.kind == VOTED}

    two_against = write_families(labels.parent / "more", content=relative, flipped={(1, 0), (1, 2)})
    with two_against.open("a") as file:
        for number in range(10, 16):
            (two_against.parent / f"1-{number}").write_bytes(relative(1, number))
            file.write(f"1-{number},malicious,train,fam1\n")
    strict, tolerant = (bytewall.train(two_against, tolerate_flips=flips) for flips in (1, 3))
    assert ("fam1" in voted(strict), "fam1" in voted(tolerant)) == (False, True)
    assert survived(tolerant.detector, relative(1, 1)) == 1


def test_an_update_proves_nothing(labels, tmp_path):
    parent = bytewall.train(labels, tolerate_flips=1).detector
    (tmp_path / "benign").mkdir()
    (tmp_path / "benign" / "new").write_bytes(relative(5, 9))
    for data in tmp_path / "benign", write_families(tmp_path / "more", range(20, 26), content=relative):
        updated = bytewall.train(data, start_from=parent).detector
        assert survived(parent, relative(3, 1)) == 1 and survived(updated, relative(3, 1)) is None
