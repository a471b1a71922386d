"""`evaluate`, `compare` and `calibrate`, on rules whose every score is known."""

import csv
import hashlib
import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import roc_auc_score, roc_curve

import bytewall
from bytewall.detectors import rates
from bytewall.evaluation.detection import tpr_at
from bytewall.evaluation.paired import auc_change, rate_change
from bytewall.report.writing import page_of
from tests.imitations import make_pe, near_copy, write_corpus
from tests.rules.families import detector_of, write_families

GRAMS = [b"GRAM-%03d" % number for number in range(10)]


def write_scored(folder, rows):
    """Each row is a label, the number of grams that the file holds, a family and a date."""
    folder.mkdir(exist_ok=True)
    with (folder / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerow(["path", "label", "family", "date"])
        for number, (label, held, *rest) in enumerate(rows):
            (folder / f"f{number}").write_bytes(make_pe(number, size=1024) + b" ".join(GRAMS[:held]))
            csv.writer(file).writerow([f"f{number}", label, *(rest or ["", ""])])
    return folder / "labels.csv"


def counting(path, threshold):
    detector_of((GRAMS, 1), threshold=threshold).save(path)
    return path


def names(paths):
    return [Path(path).name for path in paths]


def table(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@given(st.lists(st.tuples(st.integers(0, 9), st.booleans()), min_size=20), st.sampled_from([0.05, 0.1, 0.29]))
def test_tpr_at_an_fpr_is_the_best_point_of_the_roc_curve(rows, fpr):
    scores, malicious = map(np.array, zip(*rows, (5, True), (5, False), strict=True))
    found = tpr_at(scores, malicious, fpr)
    fprs, tprs, _ = roc_curve(malicious, scores, drop_intermediate=False)
    assert found == (None if fpr * np.sum(~malicious) < 1 else tprs[fprs <= fpr].max())
    assert np.allclose(rates.roc_curve(scores[~malicious], scores[malicious]), [fprs[1:], tprs[1:]])


def test_evaluate_names_the_model_the_misses_and_the_false_positives(cli, tmp_path):
    rows = [("malicious", held, "Zbot", "2026-01-31") for held in (9, 9, 5)]
    rows += [("malicious", held, "Emotet", "2026-02-01") for held in (4, 1, 8)]
    rows += [("benign", held, "tool", "2026-02-10") for held in (6, 7, *[0] * 18)]
    labels, model = write_scored(tmp_path / "data", rows), counting(tmp_path / "model", 5)
    done = cli("evaluate", model, labels, "--attacks", "none", "--json", "--out", tmp_path / "out")
    result = json.loads(done.stdout)
    assert (names(result["missed"]), names(result["false_positives"])) == (["f4", "f3"], ["f7", "f6"])
    assert result["by_family"] == {"Emotet": 1 / 3, "Zbot": 1}
    months = {month: (each["tpr"], each["fpr"]) for month, each in result["by_month"].items()}
    assert months == {"2026-01": (1, None), "2026-02": (1 / 3, 0.1)}
    assert result["tpr_at"] == {"0.0001": None, "0.001": None, "0.01": None, "0.05": 0.5}
    assert result["auc"] == pytest.approx(
        roc_auc_score([row[0] == "malicious" for row in rows], [row[1] for row in rows])
    )
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    digest = hashlib.sha256(model.read_bytes()).hexdigest()
    for phrase in (
        digest,
        "Data: labels.csv",
        "too few benign files",
        "misses 33% of",
        "Emotet (1 of 3 detected)",
    ):
        assert phrase in page
    assert str(tmp_path) not in page and (tmp_path / "out" / "figures" / "by-month.pdf").exists()
    scores = {row["path"]: float(row["score"]) for row in table(tmp_path / "out" / "tables" / "scores.csv")}
    assert scores == {f"f{number}": row[1] for number, row in enumerate(rows)}


@pytest.mark.parametrize(
    ("label", "unknown"), [("benign", "detection rate"), ("malicious", "false-positive")]
)
def test_one_class_is_enough(cli, tmp_path, label, unknown):
    labels = write_scored(tmp_path, [(label, held, "a", f"2026-0{held}-01") for held in (1, 6, 7)])
    done = cli(
        "evaluate", counting(tmp_path / "model", 5), labels, "--attacks", "none", "--out", tmp_path / "r"
    )
    text = " ".join(done.stdout.split())
    assert done.exit_code == 0 and f"67% of the {label} test files" in text and f"so its {unknown}" in text


@pytest.mark.parametrize("decays", [False, True])
def test_evaluate_warns_of_decay_and_of_more_false_positives_than_promised(tmp_path, decays):
    rows = [("malicious", 9, "a", "2026-01-15"), ("malicious", 0 if decays else 9, "a", "2026-02-15")] * 8
    rows += [("benign", 9 if decays else 0, "b", "2026-02-15")] * 3
    detector = detector_of((GRAMS, 1), threshold=5)
    detector.training |= {"calibrated_fpr": 0.01, "trained_until": "2026-01"}
    cautions = page_of(bytewall.evaluate(detector, write_scored(tmp_path, rows), attacks="none")).cautions
    for phrase in "clearly fewer of the files after 2026-01", "its threshold was set for 1%":
        assert (phrase in " ".join(cautions)) == decays


def test_train_and_evaluate_write_the_same_splits(cli, tmp_path):
    labels, model = write_families(tmp_path / "data"), tmp_path / "model"
    (tmp_path / "data" / "copy").write_bytes(near_copy((tmp_path / "data" / "1-0").read_bytes(), 1))
    with labels.open("a") as file:
        file.write("copy,malicious,test,fam1\n")
    assert cli("train", labels, "--out", model, "--scores", tmp_path / "train.csv").exit_code == 0
    bytewall.write_scores(bytewall.evaluate(model, labels, attacks=""), tmp_path / "evaluate.csv")
    rows = table(tmp_path / "train.csv")
    stated = {row["path"]: row["split"] for row in table(labels)} | {"copy": "near-copy"}
    assert {Path(row["path"]).name: row["split"] for row in rows} == stated
    assert rows == table(tmp_path / "evaluate.csv") and all(row["verdict"] == row["label"] for row in rows)
    quick = bytewall.evaluate(model, labels, attacks="", score_seen=False)
    assert {each.split for each in quick.file_scores} == {"test", "near-copy"}
    assert (quick.left_out_as_seen, quick.near_copies.tpr.count) == (61, 1)
    refused = cli("train", labels, "--out", model, "--scores", labels, "--overwrite")
    assert refused.exit_code == 2 and "is an input" in refused.stderr


@given(st.integers(0, 12), st.integers(0, 12), st.integers(0, 30))
def test_the_paired_interval_agrees_with_mcnemars_test(gained, lost, same):
    earlier = np.array([False] * gained + [True] * (lost + same + 1))
    later = np.array([True] * gained + [False] * lost + [True] * (same + 1))
    change = rate_change(earlier, later)
    assert -1 <= change.low < change.value < change.high <= 1
    statistic = (gained - lost) / math.sqrt(gained + lost or 1)
    assert (change.low > 0, change.high < 0) == (statistic > 1.959964, statistic < -1.959964)


def test_paired_intervals_cover_the_truth_95_times_in_100():
    rng, rates, aucs = np.random.default_rng(0), [], []
    malicious = np.arange(200) < 80
    true_auc = stats.norm.cdf(1.5 / 2**0.5) - stats.norm.cdf(1 / 2**0.5)
    for _ in range(600):
        cell = rng.choice(3, 100, p=[0.12, 0.04, 0.84])
        change = rate_change(cell != 0, cell != 1)
        rates.append(change.low <= 0.08 <= change.high)
        noise = 0.8 * rng.normal(size=200) + 0.6 * rng.normal(size=(2, 200))
        change = auc_change(noise[0] + malicious, noise[1] + 1.5 * malicious, malicious)
        aucs.append(change.low <= true_auc <= change.high)
    assert 0.93 < np.mean(rates) < 0.975 and 0.93 < np.mean(aucs) < 0.975


@pytest.mark.parametrize(
    ("thresholds", "options", "code", "missed", "flagged"),
    [
        ((5, 5), [], 0, 0, 0),
        ((5, 6), [], 0, 1, 0),
        ((5, 6), ["--strict"], 1, 1, 0),
        ((5, 8), [], 1, 7, 0),
        ((8, 5), ["--strict"], 0, 0, 0),
        ((5, 8, 2), [], 1, 0, 5),
        ((5, 2), ["--allow-fpr", 0.8], 1, 0, 5),
        ((5, 2), ["--allow-fpr", 0.9], 0, 0, 5),
    ],
)
def test_compare_exits_with_1_if_the_last_is_worse(cli, tmp_path, thresholds, options, code, missed, flagged):
    rows = [("malicious", held) for held in (5, *[7] * 6, 9)] + [("benign", held) for held in (0, *[2] * 5)]
    models = [counting(tmp_path / f"m{place}", each) for place, each in enumerate(thresholds)]
    arguments = "compare", *models, "--data", write_scored(tmp_path / "data", rows), *options
    done, text = cli(*arguments, "--json"), cli(*arguments)
    result = json.loads(done.stdout)
    assert (done.exit_code, text.exit_code, "is worse than m0" in text.stdout) == (code, code, bool(code))
    assert (len(result["newly_missed"]), len(result["newly_flagged"])) == (missed, flagged)
    assert (result["files"], [each["threshold"] for each in result["models"]]) == (14, list(thresholds))


def test_the_rates_of_compare_leave_out_what_any_model_has_seen(cli, tmp_path):
    data = write_corpus(tmp_path / "data", 30)
    first, second = (bytewall.train(data, tmp_path / f"{seed}" / "m", seed=seed) for seed in (0, 1))
    result = bytewall.compare([first.model, second.model], data)
    tested = {each.path for each in first.splits.test} & {each.path for each in second.splits.test}
    assert {each.path for each in result.models[0].file_scores} == tested != set()
    assert [each.model for each in result.models] == ["m (1)", "m (2)"]
    first.detector.remember(first.splits.test, [])
    result = bytewall.compare({"a": first.detector, "b": second.detector}, data)
    assert (result.files, result.left_out_as_seen, result.worse) == (0, 60, False)
    assert cli("compare", first.model, "--data", data).exit_code == 2


@pytest.mark.parametrize("architecture", ["rules", "malconv"])
def test_calibrate_takes_an_unlabelled_folder_and_leaves_out_training_files(cli, tmp_path, architecture):
    data = write_corpus(tmp_path / "data", 20)
    trained = bytewall.train(data, tmp_path / "model", arch=architecture, method="plain", epochs=1)
    clean = (write_corpus(tmp_path / "more", 39, seed=1) / "benign").rename(tmp_path / "Program Files")
    for each in trained.splits.train:
        if not each.malicious:
            (clean / each.digest).write_bytes(each.read())
    done = cli("calibrate", trained.model, clean, "--fpr", 0.1, "--out", tmp_path / "new", "--json")
    result, detector = json.loads(done.stdout), bytewall.load(tmp_path / "new")
    assert (result["calibration_files"], result["left_out_as_trained"]) == (39, 12)
    assert detector.threshold == result["threshold"] and result["calibrated_fpr"] <= 0.1
    with pytest.raises(bytewall.BytewallError, match="no file here that the model was not"):
        bytewall.evaluate(detector, f"benign={clean}", attacks="")


def test_calibrate_names_the_files_that_set_the_threshold(cli, tmp_path):
    rows = [("benign", held) for held in (3, 8, 6, *[0] * 36)] + [("malicious", held) for held in (4, 7, 9)]
    labels, detector = write_scored(tmp_path / "data", rows), detector_of((GRAMS, 1), threshold=2)
    result = bytewall.calibrate(detector, labels, fpr=0.05)
    assert 6 < result.threshold < 6.01 and names(result.threshold_set_by) == ["f1", "f2"]
    assert (result.before.tpr, result.after.tpr.count, result.after.fpr.count) == (1, 2, 1)
    assert (detector.threshold, len(detector.seen)) == (2, 0)
    done = cli("calibrate", counting(tmp_path / "m", 2), labels, "--fpr", 0.001, "--out", tmp_path / "n")
    assert "needs 1000 benign files" in done.stderr and "2.50%" in done.stdout and "f1" in done.stdout


@pytest.mark.parametrize(("held", "lost"), [(3, None), (4, "1 of 2 rules"), (10, "2 of 2 rules")])
def test_calibrate_warns_of_rules_that_the_threshold_puts_out_of_reach(tmp_path, caplog, held, lost):
    detector = detector_of((GRAMS, 1), (GRAMS[:4], 1), (GRAMS[:1], 1), threshold=2)
    bytewall.calibrate(detector, write_scored(tmp_path, [("benign", held)]), fpr=0.5)
    assert f"{lost} cannot reach" in caplog.text if lost else "cannot reach" not in caplog.text


def test_calibrate_counts_near_copies_once(tmp_path):
    for number in range(10):
        (tmp_path / str(number)).write_bytes(near_copy(make_pe(number % 2), number))
    assert bytewall.calibrate(detector_of((GRAMS, 1)), tmp_path).calibration_files == 2


def test_a_folder_of_both_classes_is_not_taken_for_clean(tmp_path):
    data, detector = write_corpus(tmp_path, 5), detector_of((GRAMS, 1))
    assert bytewall.calibrate(detector, data).calibration_files == 5
    with pytest.raises(bytewall.BytewallError, match="no file here is benign"):
        bytewall.calibrate(detector, data / "malicious")


def test_save_keeps_a_changed_threshold_and_an_earlier_file(tmp_path):
    path = counting(tmp_path / "model", np.float32(2.5))
    detector = replace(bytewall.load(path), threshold=3)
    with pytest.raises(bytewall.BytewallError, match="already exists"):
        detector.save(path)
    with pytest.raises(bytewall.BytewallError, match="finite"):
        replace(detector, threshold=math.nan).save(path, overwrite=True)
    assert bytewall.load(path).threshold == 2.5
    detector.save(path, overwrite=True)
    assert bytewall.load(path).threshold == 3
