import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from sklearn import metrics
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import bytewall
from bytewall.errors import BytewallError
from bytewall.labels.data.dataset import Dataset
from bytewall.labels.data.samples import read_samples
from bytewall.labels.flipping.protocol import flip_labels, hold_out
from bytewall.labels.flipping.study import Study
from tests.imitations import make_pe
from tests.labels.families import blobs

TABLE, LABELS = blobs([200, 100, 60])
NEAREST = {"nearest": KNeighborsClassifier(1)}


def flip_blobs(out=None, **settings):
    usual = {"labels": LABELS, "models": NEAREST, "rates": [0, 0.4], "seeds": 1, "workers": 1}
    return bytewall.flip(TABLE, out, **usual | settings)


def test_scores_equal_a_plain_script():
    found = read_samples(TABLE, LABELS, None)
    members = (dataset := Dataset.select(found, keep_duplicates=False, min_family_size=50)).members
    train, test = members[~hold_out(dataset, 7)], members[hold_out(dataset, 7)]
    model = KNeighborsClassifier(1).fit(TABLE[train], flip_labels(LABELS[train], 3, 0.4, 7))
    outcome = LABELS[test], model.predict(TABLE[test])
    fit = flip_blobs(seed=7).fits[1]
    assert 0.4 < fit.accuracy == metrics.accuracy_score(*outcome) < 0.8
    assert fit.balanced_accuracy == fit.recall == pytest.approx(metrics.balanced_accuracy_score(*outcome))
    assert fit.precision == pytest.approx(metrics.precision_score(*outcome, average="macro"))
    assert list(fit.family_recall.values()) == metrics.recall_score(*outcome, average=None).tolist()
    assert (fit.wrong_labels, fit.test_samples) == (pytest.approx(0.4, abs=0.01), 72)


def test_curves_rank_by_area_and_carry_the_spread():
    result = flip_blobs(models=NEAREST | {"bayes": GaussianNB()}, rates=[1, 0, 0.4], seeds=3)
    assert (result.ranking, result.collapse_rate) == (["bayes", "nearest"], pytest.approx(2 / 3))
    curve = result.curves[1]
    middle = [fit.accuracy for fit in result.fits if (fit.model, fit.rate) == ("nearest", 0.4)]
    assert (curve.accuracy.low[1], curve.accuracy.high[1]) == (min(middle), max(middle))
    assert curve.accuracy.mean == pytest.approx([1, np.mean(middle), 0])
    assert curve.area == pytest.approx(0.4 * (1 + np.mean(middle)) / 2 + 0.6 * np.mean(middle) / 2)


def test_a_total_targeted_flip_erases_only_its_family():
    result = flip_blobs(models="xgboost", rates=[1], targeted=(1, 2))
    assert result.targeted == ("1", "2")
    assert result.fits[0].family_recall == {"0": 1, "1": 0, "2": 1}
    two = bytewall.flip(TABLE[:300], labels=LABELS[:300], models="svm", rates=[1], targeted=(0, 1), workers=1)
    assert two.fits[0].family_recall == {"0": 0, "1": 1}


def test_the_tpr_at_a_fixed_fpr_is_scikit_learns():
    table, names = (
        TABLE[:300] + np.random.default_rng(0).normal(0, 40, (300, 8)),
        np.array(["benign", "Zbot"]),
    )
    dataset = Dataset.select(
        read_samples(table, names[LABELS[:300]], None), keep_duplicates=False, min_family_size=50
    )
    train, test = dataset.members[~hold_out(dataset, 0)], dataset.members[hold_out(dataset, 0)]
    scores = GaussianNB().fit(table[train], LABELS[train]).predict_proba(table[test])[:, 1]
    fprs, tprs, _ = metrics.roc_curve(LABELS[test], scores, drop_intermediate=False)
    settings = {"labels": names[LABELS[:300]], "models": "gnb", "rates": [0], "seeds": 1, "workers": 1}
    (curve,) = bytewall.flip(table, fpr=0.1, **settings).curves
    assert 0.2 < curve.tpr_at_fpr.mean[0] == pytest.approx(tprs[fprs <= 0.1].max()) != 1
    assert bytewall.flip(table, **settings).curves[0].tpr_at_fpr is None  # 40 files cannot show 1%


def test_the_worst_case_does_more_harm_than_random_flips():
    settings = {"models": {"vote": KNeighborsClassifier(15)}, "rates": [0, 0.2]}
    random, worst = flip_blobs(**settings), flip_blobs(worst_case=True, **settings)
    assert random.curves[0].accuracy.mean == [1, 1]
    assert worst.curves[0].accuracy.mean == [1, min(fit.accuracy for fit in worst.fits)]
    assert worst.curves[0].accuracy.mean[1] < 0.85 and len(worst.fits) == 5


def test_a_stored_study_names_no_folder_above_the_data(family_folder, tmp_path):
    data = shutil.copytree(family_folder, tmp_path / "data")
    (data / "ash" / "listing.txt").write_text("mov\npush\npop\npush ebp\n")
    result = bytewall.flip(data, tmp_path / "out", models="gnb", rates=[0], seeds=1, workers=1)
    stored = json.loads((tmp_path / "out" / "flip.json").read_text())["data"]["skipped"]
    assert list(stored) == [os.path.join("ash", "listing.txt")] and list(result.data.skipped) == [
        str(data / "ash" / "listing.txt")
    ]


def test_defences_repair_training_labels():
    fits = {fit.defence: fit for fit in flip_blobs(rates=[0.4], defend=True).fits}
    assert fits["audit"].wrong_labels < 0.01 < fits["knn"].wrong_labels < 0.3 < fits["none"].wrong_labels
    assert fits["none"].accuracy < fits["knn"].accuracy < fits["audit"].accuracy


def test_test_labels_are_never_cleaned():
    result = flip_blobs(labels=flip_labels(LABELS, 3, 0.3, 5), rates=[0], defend=True)
    assert max(fit.accuracy for fit in result.fits) < 0.85


def test_a_rerun_resumes_and_another_run_is_refused(tmp_path, monkeypatch):
    def interrupt(fit):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        flip_blobs(tmp_path, on_fit=interrupt)
    expected, fit, redone = flip_blobs(), Study.fit, []
    monkeypatch.setattr(Study, "fit", lambda study, job: redone.append(job.labelling.rate) or fit(study, job))
    assert flip_blobs(tmp_path) == expected
    assert redone == [0.4]
    assert json.loads((tmp_path / "flip.json").read_text())["ranking"] == ["nearest"]
    for name, other in [
        ("labels", np.roll(LABELS, 1)),
        ("models", {"nearest": KNeighborsClassifier(3)}),
        ("seed", 1),
    ]:
        with pytest.raises(BytewallError, match="differs in"):
            flip_blobs(tmp_path, **{name: other})


def test_two_workers_give_the_result_of_one(family_folder):
    models = ["gnb", make_pipeline(ExtraTreesClassifier(3))]
    settings = {"models": models, "rates": [0.2, 0.5], "seeds": 2, "defend": True}
    assert bytewall.flip(family_folder, workers=2, **settings) == bytewall.flip(
        family_folder, workers=1, **settings
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rates": [20]}, "fractions"),
        ({"rates": [np.nan]}, "fractions"),
        ({"seeds": 0}, "--seeds"),
        ({"fpr": 1}, "between 0 and 1"),
        ({"models": "rules"}, "need files"),
        ({"worst_case": True, "targeted": (0, 1)}, "leave out --targeted"),
        ({"targeted": (0, 0)}, "two different families"),
        ({"targeted": (0, "oak")}, "oak"),
        ({"labels": None}, "labels="),
        ({"labels": LABELS[1:]}, "360 labels"),
        ({"labels": [None, *LABELS[1:]]}, "row 0 has no label"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(BytewallError, match=message):
        flip_blobs(**settings)


def test_the_command_prints_lines_or_a_table(cli, family_folder, tmp_path):
    command = ["flip", family_folder, "--out", tmp_path, "--models", "SVM,gnb", "--seeds", 1, "--workers", 1]
    done = cli(*command, "--rates", "0,1", "--json")
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(line["model"], line["rate"], line["seed"], line["balanced_accuracy"]) for line in lines] == [
        (model, rate, 0, 1 - rate) for model in ("gnb", "svm") for rate in (0, 1)
    ]
    assert "elm (4)" in done.stderr
    assert "svm, seed 0: accuracy 1.000 at 0%, 0.000 at 100%" in done.stderr
    table = cli(*command, "--rates", "0,1").stdout
    assert ["svm", "50.0", "50.0", "100.0", "0.0"] in [line.split() for line in table.splitlines()]
    for rates, message in [("20%", "fractions"), ("0", "differs in rates")]:
        refused = cli(*command, "--rates", rates)
        assert (refused.exit_code, message in refused.stderr) == (2, True)


def test_pe_files_need_no_torch(tmp_path):
    for family, instruction in {"pushers": b"\x50", "counters": b"\x40"}.items():
        (tmp_path / family).mkdir()
        for number in range(10):
            code = b"\x55" + instruction * (20 + number) + b"\xc3"
            (tmp_path / family / f"{number}.exe").write_bytes(make_pe(number, code=code))
    script = f"""
import sys, bytewall
data = {str(tmp_path)!r}
print(bytewall.flip(data, models="svm", rates=[0], min_family_size=5, workers=1).curves[0].area)
print(bytewall.audit(data, min_family_size=5).suspects, "torch" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["1.0", "[] False"], done.stderr
