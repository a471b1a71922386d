import json
import os
import random
import signal
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

import bytewall
from bytewall.corpus.files.pe import disarmed_offsets
from bytewall.corpus.loading import load_corpus
from bytewall.corpus.splits import split
from bytewall.rules.learning.settings import RuleSettings
from bytewall.training.train import new_detector, train_on_splits
from tests.clusters import dask_cluster  # noqa: F401
from tests.imitations import make_pe
from tests.rules.families import RUNTIME, variant, write_families


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    return write_families(tmp_path_factory.mktemp("families"))


@pytest.fixture(scope="module")
def trained(labels):
    return bytewall.train(labels, labels.with_name("model"))


def same_rules(first, second):
    arrays = first.scorer.arrays()
    return all(np.array_equal(arrays[name], each) for name, each in second.scorer.arrays().items())


def test_the_default_finds_names_and_proves_new_variants(labels, trained):
    assert (trained.settings.arch, trained.tpr, trained.fpr, trained.auc) == ("rules", 1, 0, 1)
    assert (trained.set_aside, trained.unusable, trained.calibration_files) == ([], None, 30)
    for family in range(1, 12, 2):
        (verdict,) = bytewall.scan(trained.model, labels.with_name(f"{family}-1"), certify=True)
        assert (verdict.family, f"_fam{family}_" in verdict.rule) == (f"fam{family}", True)
        assert verdict.certified_radius >= 0.05
    assert max(rule.support for rule in trained.detector.scorer if rule.kind == "core") == 4
    assert not labels.with_name("model.checkpoint").exists()


@pytest.mark.parametrize(("named", "text"), [(False, True), (False, False), (True, False)])
def test_it_needs_neither_family_names_nor_text(tmp_path, named, text):
    result = bytewall.train(write_families(tmp_path, named=named, content=partial(variant, text=text)))
    assert (result.tpr, result.fpr) == (1, 0)


def test_a_short_stub_in_a_long_file_is_enough(tmp_path):
    def packed(family, number):
        stub, payload = random.Random(family).randbytes(400), random.Random(f"{family} {number}")
        return make_pe(
            payload.getrandbits(30), size=61_624, code=payload.randbytes(59_600) + stub + b"\0" + RUNTIME
        )

    result = bytewall.train(write_families(tmp_path, range(8), content=packed))
    assert (result.tpr, result.fpr) == (1, 0)


def test_no_rule_holds_a_benign_string_or_a_disarmed_field(tmp_path):
    path = write_families(tmp_path, content=lambda f, n: variant(f, n, disarmed=bool(f % 2)))
    strings = list(bytewall.train(path).detector.scorer.strings)
    for sample in split(load_corpus(path).samples, 0).train:
        content = sample.read()
        fields, found = (
            disarmed_offsets(content),
            [(content.find(each), each) for each in strings if each in content],
        )
        assert sample.malicious or not found
        assert not any(start <= at < start + len(string) for start, string in found for at in fields)


@pytest.mark.parametrize("named", [True, False])
def test_wrong_labels_are_set_aside_and_cost_nothing(tmp_path, trained, named, caplog):
    flipped = {(1, 0), (4, 2), (7, 3), (9, 4)}  # of both classes, in training and in validation
    result = bytewall.train(write_families(tmp_path, named=named, flipped=flipped))
    assert sorted(result.set_aside) == sorted(str(tmp_path / f"{f}-{n}") for f, n in flipped)
    assert (result.tpr, result.fpr, result.threshold) == (1, 0, trained.threshold)
    assert f"set aside {tmp_path / '7-3'}: labelled benign" in caplog.text


def test_a_payload_in_benign_programs_is_still_learnt(tmp_path):
    payload = random.Random("payload").randbytes(300)

    def infected(family, number):
        return variant(2 * number, 9, extra=payload) if family == 1 else variant(family, number)

    result = bytewall.train(write_families(tmp_path, content=infected))
    assert (result.tpr, result.fpr) == (1, 0)


def test_the_asked_rate_sets_the_threshold(cli, labels, tmp_path):
    result = cli("train", labels, "--out", tmp_path / "model", "--fpr", 0.2, "--epochs", 3, "--json")
    printed = json.loads(result.stdout)
    assert (printed["settings"]["arch"], printed["settings"]["fpr"]) == ("rules", 0.2)
    assert printed["calibrated_fpr"] <= 0.2 and printed["threshold"] < 1 and printed["threshold_set_by"]
    assert "no use for --epochs" in result.stderr
    assert "between 0 and 1" in cli("train", labels, "--out", tmp_path / "other", "--fpr", 5).stderr


def test_a_method_alone_means_malconv(labels):
    assert bytewall.train(labels, method="GreedyBlock", epochs=1).settings.arch == "malconv"
    with pytest.raises(bytewall.BytewallError, match="for networks"):
        bytewall.train(labels, arch="rules", method="greedyblock")


KILLED_RUN = """
import os, signal, sys, bytewall
from bytewall.rules.learning import journal
write, written = journal.Journal.write, []
def mortal(self, packed):
    assert "torch" not in sys.modules
    written.append(write(self, packed))
    if len(written) == int(sys.argv[3]):
        self._append(packed[:40])
        os.kill(os.getpid(), signal.SIGKILL)
journal.Journal.write = mortal
bytewall.train(sys.argv[1], sys.argv[2])
"""


def test_a_killed_run_goes_on_without_reading_again(labels, trained, tmp_path, monkeypatch):
    out = tmp_path / "model"
    for records in 4, 6:  # the second goes on from the first, into the counting
        done = subprocess.run([sys.executable, "-c", KILLED_RUN, labels, out, str(records)])
        assert (done.returncode, out.exists()) == (-signal.SIGKILL, False)
    with pytest.raises(bytewall.BytewallError, match="from a run of rules"):
        bytewall.train(labels, out, arch="malconv")
    for module in "sketches", "candidates":
        monkeypatch.setattr(f"bytewall.rules.learning.{module}.extract", None)
    resumed = bytewall.train(labels, out)
    assert same_rules(resumed.detector, trained.detector) and resumed.threshold == trained.threshold


def test_the_checkpoint_of_other_labels_is_not_replayed(labels, trained, tmp_path):
    other, out = write_families(tmp_path, flipped={(1, 0), (4, 2)}), tmp_path / "model"
    with pytest.MonkeyPatch.context() as patch, pytest.raises(TypeError):
        patch.setattr("bytewall.training.train.month_of", None)  # it stops before the model is written
        bytewall.train(other, out)
    assert out.with_name("model.checkpoint").exists()
    assert same_rules(bytewall.train(labels, out).detector, trained.detector)


def test_a_scheduler_learns_the_same_rules(labels, trained, dask_cluster):  # noqa: F811
    assert same_rules(bytewall.train(labels, scheduler=dask_cluster.address).detector, trained.detector)


def test_files_that_vanish_are_listed_and_not_counted(tmp_path):
    splits = split(load_corpus(write_families(tmp_path)).samples, 0)
    gone = [
        next(each for each in part if not each.malicious).path for part in (splits.train, splits.validation)
    ]
    for path in gone:
        os.remove(path)
    result = train_on_splits(new_detector("rules", 0), splits, RuleSettings())
    assert sorted(each.path for each in result.skipped) == sorted(gone)
    assert (result.files["train"], result.files["validation"], result.calibrated_fpr) == (47, 11, 1 / 29)
    for sample in splits.train:
        if sample.malicious:
            os.remove(sample.path)
    with pytest.raises(bytewall.BytewallError, match="no malicious training file could be read"):
        train_on_splits(new_detector("rules", 0), splits, RuleSettings())


def test_going_on_from_a_model_adds_families_and_drops_false_positives(trained, tmp_path):
    def content(family, number):
        return variant(family, number, extra=variant(1, 9)[512:2500] * (family == 20))

    reported = content(20, 1)
    assert trained.detector.score([reported]) >= trained.threshold
    updated = bytewall.train(
        write_families(tmp_path, range(20, 26), content=content), start_from=trained.model
    )
    scores = updated.detector.score([variant(1, 1), variant(3, 1), variant(21, 1), reported])
    assert (scores >= updated.threshold).tolist() == [True, True, True, False]


def test_training_again_on_the_same_files_changes_nothing(labels, trained):
    again = bytewall.train(labels, start_from=trained.detector)
    assert (again.threshold, again.calibrated_fpr, again.tpr) == (
        trained.threshold,
        trained.calibrated_fpr,
        1,
    )


def test_attacks_and_proxies_run_on_rules(labels, trained):
    result = bytewall.evaluate(trained.model, labels, iterations=3)
    assert (result.certified["0.05"], result.attacks["kreuk-0.05"].success_rate > 0) == (1, False)
    assert bytewall.proxies(trained.model, labels, iterations=2).TPR == 1


def test_few_byte_finds_the_bytes_that_a_rule_rests_on(tmp_path):
    from tests.rules.families import detector_of

    (tmp_path / "malicious").mkdir()
    (tmp_path / "malicious" / "a").write_bytes(make_pe(0) + b"NEEDLE!?")
    result = bytewall.evaluate(detector_of(([b"NEEDLE!?"], 1)), tmp_path, attacks="few-byte")
    assert result.attacks["few-byte"].success_rate == 1
