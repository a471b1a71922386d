"""An update learns the new files and the false positives, without the old files."""

import copy
import csv
import json
import random
from dataclasses import replace
from pathlib import Path

import pytest

import bytewall
from bytewall import BytewallError
from bytewall.detectors import model_file
from bytewall.rules.background import Background
from bytewall.training import updating
from tests.corpus.packing import write
from tests.imitations import MARKERS, make_pe, write_corpus
from tests.rules.families import variant, words, write_families

LIBRARY = b"".join(words(random.Random("library"), 60))
LOOKALIKE = variant(1, 50)  # a benign file that no label check would believe


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    """The benign families 0 and 2 share a library."""
    folder = tmp_path_factory.mktemp("parent")
    labels = write_families(folder, content=lambda f, n: variant(f, n, extra=LIBRARY * (f in (0, 2))))
    return bytewall.train(labels, folder / "model")


def write_month(folder, malicious=(), benign=()):
    """Each class is pairs of a family and content. Later rows are newer."""
    rows = [("malicious", *each) for each in malicious] + [("benign", *each) for each in benign]
    for number, (_, _, content) in enumerate(rows):
        write(folder / f"n{number}", content)
    with (folder / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerow(["path", "label", "family", "date"])
        for number, (label, family, _) in enumerate(rows):
            csv.writer(file).writerow([f"n{number}", label, f"fam{family}", 1_790_000_000 + number])
    return folder / "labels.csv"


def variants(families, count=10, **options):
    return [(family, variant(family, number, **options)) for family in families for number in range(count)]


def flags(result, *contents):
    return (result.detector.score(contents) >= result.threshold).tolist()


def test_it_learns_the_newest_files_and_says_what_it_held_out(cli, parent, tmp_path):
    labels = write_month(tmp_path, [*variants([21, 23, 25]), *variants([27], 1)], variants([20, 22, 24]))
    arguments = "train", labels, "--start-from", parent.model, "--out", tmp_path / "new"
    result = json.loads(cli(*arguments, "--json").stdout)
    held_out, detector = result["update"]["held_out"], bytewall.load(tmp_path / "new")
    assert (result["update"]["new_files"], len(held_out["test"]), result["files"]["train"]) == (61, 4, 57)
    assert (result["update"]["before"]["tpr"], result["tpr"], result["threshold"]) == (0, 1, parent.threshold)
    files = bytewall.evaluate(detector, labels, attacks="").file_scores
    assert sorted(each.path for each in files if each.split == "test") == held_out["test"]
    assert all(each.flagged == each.malicious for each in files)
    text = cli(*arguments, "--overwrite").stdout
    assert "57 of the 61 new files" in text and all(path in text for path in held_out["test"])


def test_old_files_beside_dated_new_ones_do_not_push_those_out(tmp_path):
    old = write_month(tmp_path / "old", variants([1, 3, 5, 7]), variants([0, 2, 4, 6]))
    new = write_month(tmp_path / "new", variants([21]))
    new.write_text(new.read_text().replace(",179", ",180"))
    result = bytewall.train([old, new], start_from=bytewall.train(old).detector)
    assert sum("new" in Path(each.path).parts for each in result.splits.train) >= 8
    assert flags(result, variant(21, 99)) == [True]


def test_new_malware_alone_makes_no_rule_of_what_old_benign_files_hold(parent, tmp_path):
    labels, old_program = write_month(tmp_path, variants([21], extra=LIBRARY)), variant(0, 99, extra=LIBRARY)
    result = bytewall.train(labels, start_from=parent.model)
    assert flags(result, variant(21, 99), variant(3, 99), old_program) == [True, True, False]
    forgetful = with_background(parent.detector, Background())
    assert flags(bytewall.train(labels, start_from=forgetful), old_program) == [True]


def test_what_many_new_families_share_is_not_learnt_without_benign_files(parent, tmp_path):
    compiler = b"".join(words(random.Random("compiler"), 60))
    labels = write_month(tmp_path, variants(range(21, 41, 2), 3, extra=compiler))
    result = bytewall.train(labels, start_from=parent.model)
    assert flags(result, variant(21, 99), variant(20, 0, extra=compiler)) == [True, False]
    later = write_month(tmp_path / "later", variants([41], extra=compiler))
    again = bytewall.train(later, start_from=result.detector)
    assert flags(again, variant(41, 99), variant(20, 0, extra=compiler)) == [True, False]


@pytest.mark.parametrize("with_variants", [False, True])
def test_a_false_positive_is_believed_and_stays_cleared(parent, tmp_path, with_variants):
    kin = [(1, variant(1, number)) for number in range(10, 20)]
    first = write_month(tmp_path / "first", kin * with_variants, [(20, LOOKALIKE)])
    result = bytewall.train(first, tmp_path / "model", start_from=parent.model)
    assert flags(parent, LOOKALIKE) == [True] and flags(result, LOOKALIKE, variant(3, 99)) == [False, True]
    assert (len(result.update.false_positives), result.update.still_flagged, result.set_aside) == (1, [], [])
    assert {each.family for each in result.update.retired_rules} == {"fam1"}
    later = write_month(tmp_path / "later", [(1, variant(1, number)) for number in range(20, 30)])
    assert flags(bytewall.train(later, start_from=result.model), LOOKALIKE) == [False]


def test_an_empty_folder_of_false_positives_means_that_there_are_none(parent, tmp_path):
    labels = write_month(tmp_path, variants([21]), [(20, LOOKALIKE), *variants([22])])
    (reported := tmp_path / "reported").mkdir()
    result = bytewall.train(labels, start_from=parent.model, false_positives=reported, hold_out=0)
    assert (result.update.false_positives, flags(result, variant(21, 99))) == ([], [True])


def test_naming_the_false_positives_leaves_other_labels_open_to_doubt(parent, tmp_path):
    kin = [(3, variant(3, number)) for number in range(10, 20)]
    benign = [(3, variant(3, 50)), *variants([20, 22], 5)]
    labels = write_month(tmp_path / "new", [*kin, (1, LOOKALIKE)], benign)
    reported = write(tmp_path / "reported" / "tool.exe", LOOKALIKE)
    result = bytewall.train(labels, start_from=parent.model, false_positives=reported.parent, hold_out=0)
    assert (result.update.false_positives, result.set_aside) == (
        [str(reported)],
        [str(labels.parent / "n11")],
    )
    assert flags(result, LOOKALIKE, variant(3, 99)) == [False, True]


def test_it_keeps_a_calibrated_threshold_unless_a_rate_is_asked_for(parent, tmp_path):
    clean = write_month(tmp_path / "clean", benign=variants([30, 32]))
    calibrated = bytewall.calibrate(parent.model, clean, fpr=0.01).detector
    calibrated.threshold = 1.25
    labels = write_month(tmp_path / "new", variants([21]), variants([20, 22]))
    kept, changed = (bytewall.train(labels, start_from=calibrated, fpr=fpr) for fpr in (None, 0.2))
    files = len(calibrated.benign_scores) + sum(not each.malicious for each in kept.splits.train)
    assert (kept.threshold, kept.settings.fpr, kept.calibrated_fpr) == (1.25, 0.01, 1 / (files + 1))
    assert changed.threshold < 1 and changed.calibrated_fpr <= 0.2


def test_a_network_trains_on_its_false_positives_and_needs_both_classes(tmp_path):
    first = bytewall.train(write_corpus(tmp_path / "old", 20), arch="malconv", method="plain", epochs=6)
    new = write_corpus(tmp_path / "new", 10, seed=1)
    reported = write(new / "benign" / "tool", make_pe(7, marker=MARKERS["malicious"] + b"but mine"))
    assert flags(first, reported.read_bytes()) == [True]
    result = bytewall.train(new, start_from=first.detector, epochs=12)
    assert str(reported) in set(result.update.false_positives) & {each.path for each in result.splits.train}
    assert (result.update.still_flagged, result.tpr, result.settings.method) == ([], 1, "plain")
    with pytest.raises(BytewallError, match="forgets a class"):
        bytewall.train(f"benign={reported}", start_from=first.detector)


def test_a_false_positive_too_large_to_train_on_is_cleared(parent, tmp_path, monkeypatch):
    monkeypatch.setattr("bytewall.training.train.LARGEST_TRAINING_FILE", 1000)
    result = bytewall.train(f"benign={write(tmp_path / 'setup', LOOKALIKE)}", start_from=parent.model)
    assert flags(result, LOOKALIKE) == [False] and len(result.update.false_positives) == 1


@pytest.mark.parametrize("began_as_update", [True, False])
def test_a_networks_update_resumes_with_the_split_that_it_began_with(tmp_path, monkeypatch, began_as_update):
    first = bytewall.train(write_corpus(tmp_path / "old", 10), arch="malconv", method="plain", epochs=1)
    arguments = write_corpus(tmp_path / "new", 20, seed=1), tmp_path / "model"
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(updating, "has_other_data", lambda *_: began_as_update)
        patch.setattr("bytewall.training.train.month_of", None)  # it stops before the model is written
        bytewall.train(*arguments, start_from=first.detector, epochs=1)
    result = bytewall.train(*arguments, start_from=first.detector, epochs=1)
    assert result.files["test"] in (range(1, 5) if began_as_update else [8])


def test_bad_options(parent, tmp_path):
    with pytest.raises(BytewallError, match="--start-from"):
        bytewall.train(tmp_path, hold_out=0.2)
    with pytest.raises(BytewallError, match="is 10%"):
        bytewall.train(tmp_path, start_from=parent.model, hold_out=10)


def test_infected_copies_of_old_benign_files_teach_only_the_payload(parent, tmp_path):
    payload, hosts = random.Random("payload").randbytes(4096), [(f, n) for f in (0, 2, 4) for n in (0, 2, 4)]
    labels = write_month(tmp_path, [("virus", variant(*host) + payload) for host in hosts])
    result = bytewall.train(labels, start_from=parent.model, hold_out=0)
    assert flags(result, *(variant(*host) for host in hosts)) == [False] * 9
    assert flags(result, variant(6, 0) + payload) == [True]


def test_benign_files_that_are_not_flagged_take_nothing_from_a_rule(parent, tmp_path):
    member = variant(1, 0)
    parts = [(20, make_pe(at) + member[at : at + 150]) for at in range(512, len(member), 150)]
    result = bytewall.train(write_month(tmp_path, variants([21]), parts), start_from=parent.model)
    assert set(parent.detector.scorer) <= set(result.detector.scorer)


def test_an_update_keeps_the_names_and_repeating_it_changes_nothing(parent, tmp_path):
    labels = write_month(tmp_path, [*variants([21]), (1, variant(1, 70))], variants([20]))
    once = bytewall.train(labels, start_from=parent.model, hold_out=0).detector
    twice = bytewall.train(labels, start_from=once, hold_out=0).detector
    earlier = {rule.name: rule.strings for rule in parent.detector.scorer}
    assert earlier.items() < {rule.name: rule.strings for rule in once.scorer}.items()
    assert list(twice.scorer) == list(once.scorer)


def with_background(detector, record):
    (rules := copy.copy(detector.scorer)).background = record
    return replace(detector, scorer=rules)


def test_a_damaged_background_is_refused(parent, tmp_path):
    whole = parent.detector.scorer.background
    model_file.save(
        with_background(parent.detector, replace(whole, filters=[whole.filters[0][:0]])), tmp_path / "model"
    )
    with pytest.raises(BytewallError, match="damaged"):
        bytewall.load(tmp_path / "model")
