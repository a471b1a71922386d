"""Training from a handful of files, from one class, and from labels that cannot be learnt."""

import json
from collections import Counter

import pytest

import bytewall
from bytewall.detectors.calibration import Calibration
from bytewall.rules.learning.trainer import RuleTrainer
from bytewall.training.fit import FamilyRecord, Fit
from tests.imitations import make_pe, write_corpus
from tests.rules.families import detector_of, variant, write_families

MARK = b"a mark!?"


def write(folder, contents):
    folder.mkdir(parents=True)
    for number, content in enumerate(contents):
        (folder / f"{number}.exe").write_bytes(content)
    return folder


def marked(folder, count):
    return write(folder, (make_pe(number) + MARK for number in range(count)))


@pytest.fixture
def runs(monkeypatch):
    """The runs and settings that reach a learner which always learns `MARK`, and measures nothing."""
    seen = []

    def fit(self, run, settings):
        seen.append((run, settings))
        run.detector.scorer, run.detector.threshold = detector_of(([MARK], 1)).scorer, 1.0
        run.detector.remember(run.splits.train, run.splits.validation)
        run.detector.training |= vars(settings) | {"train_bytes": 1, "train_seconds": 1}
        families = [FamilyRecord(f"fam{n}", 1, 2, 0.9 - n / 10, n == 6) for n in range(7)]
        return Fit(settings, Calibration(1.0, None, 0, []), {}, [], [], families=families)

    monkeypatch.setattr(RuleTrainer, "fit", fit)
    monkeypatch.setattr(RuleTrainer, "require_enough", lambda self, run: None)
    return seen


def test_nine_files_of_one_family_are_all_learnt_and_a_success(cli, tmp_path):
    family = write(tmp_path / "new", (variant(1, number) for number in range(9)))
    clean = write(tmp_path / "benign", (variant(2 * number, 0) for number in range(40)))
    done = cli("train", family, clean, "--family", "Zbot", "--out", tmp_path / "model")
    assert done.exit_code == 0 and "Not measured: how many new variants" in done.stdout
    assert "on 33 files" in done.stdout and "test TPR" not in done.stdout and "test FPR" in done.stdout
    verdicts = bytewall.scan(tmp_path / "model", [family, clean])
    assert Counter(each.family for each in verdicts if each.verdict == "malicious") == {"Zbot": 9}


@pytest.mark.parametrize(("count", "tested"), [(1, 0), (2, 0), (19, 0), (20, 4)])
@pytest.mark.parametrize("arguments", [["{}", "--family", "zbot"], ["malicious={}"]])
def test_malicious_files_alone_need_no_rate(cli, runs, tmp_path, arguments, count, tested):
    folder = marked(tmp_path / "found", count)
    source = folder / "0.exe" if count == 1 else folder
    command = "train", *(each.format(source) for each in arguments), "--out", tmp_path / "model"
    printed = json.loads(cli(*command, "--json", "--scores", tmp_path / "scores.csv").stdout)
    assert (printed["calibrated_fpr"], printed["fpr"], printed["auc"], printed["unusable"]) == (None,) * 4
    assert (printed["files"]["train"], printed["files"]["test"]) == (count - 2 * tested, tested)
    assert len(printed["not_measured"]) == (1 if tested else 2)
    done = cli(*command, "--overwrite")
    assert done.exit_code == 0 and "Not measured: its false-positive rate" in done.stdout
    assert "nan" not in done.stdout.partition("\n")[2] and "n/a" not in done.stdout


def test_the_least_explained_families_are_printed_and_all_are_in_the_json(cli, runs, tmp_path):
    command = "train", f"malicious={marked(tmp_path / 'found', 2)}", "--out", tmp_path / "model"
    lines = [line.strip() for line in cli(*command).stdout.splitlines() if "% of its text" in line]
    assert [line[:4] for line in lines] == ["fam6", "fam5", "fam4", "fam3", "fam2"]
    assert lines[0].startswith(
        "fam6: 1 file, 2 rules, 30% of its text is known software; its toolchain is unknown"
    )
    families = json.loads(cli(*command, "--overwrite", "--json").stdout)["families"]
    assert len(families) == 7 and families[-1] == vars(FamilyRecord("fam0", 1, 2, 0.9, False))


def test_a_family_names_the_malicious_files_and_says_which_names_it_replaces(runs, tmp_path, caplog):
    bytewall.train(write_families(tmp_path, range(4)), family=" kit ")
    named = {(each.malicious, each.family == "kit") for each in runs[0][0].splits.everything()}
    assert named == {(True, True), (False, False)} and "names (2, such as fam1)" in caplog.text
    assert len(runs[0][0].splits.test) == 4  # the user's own split stands, however small


@pytest.mark.parametrize("name", ["", "benign", "unknown"])
def test_a_family_needs_a_real_name(tmp_path, name):
    with pytest.raises(bytewall.BytewallError, match="name of a family"):
        bytewall.train(marked(tmp_path / "found", 1), family=name)


def test_files_without_labels_are_not_taken_for_malicious_unasked(tmp_path):
    with pytest.raises(bytewall.BytewallError, match="malicious=PATH"):
        bytewall.train(marked(tmp_path / "found", 1))


def test_goodware_sets_reach_the_settings_and_are_never_replaced(cli, runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data, ours = f"malicious={marked(tmp_path / 'found', 1)}", tmp_path / "ours"
    ours.write_bytes(b"a set")
    for options in [], ["--goodware", "None"], ["--goodware", "ours", "--goodware", "none"]:
        assert cli("train", data, "--out", "model", "--overwrite", *options).exit_code == 0
    bytewall.train(data, goodware=ours)
    bytewall.train(data, start_from="model")
    both = (str(ours), "none")
    assert [settings.goodware for _, settings in runs] == [None, ("none",), both, (str(ours),), both]
    for options in {"goodware": "ours"}, {"start_from": "model"}:
        with pytest.raises(bytewall.BytewallError, match="is an input"):
            bytewall.train(data, ours, overwrite=True, **options)
    assert "no such goodware set" in cli("train", data, "--out", "other", "--goodware", "gone").stderr
    with pytest.raises(bytewall.BytewallError, match="--goodware is for rules"):
        bytewall.train(data, arch="malconv", goodware="none")
    assert ours.read_bytes() == b"a set"


def test_a_misspelt_setting_is_refused(tmp_path):
    with pytest.raises(TypeError, match="epoch"):
        bytewall.train(tmp_path, epoch=3)


def test_a_model_that_misses_its_own_few_files_is_unusable(runs, tmp_path):
    result = bytewall.train(write(tmp_path / "malicious", map(make_pe, range(3))))
    assert "detects 0 of 3 of its own" in result.unusable


@pytest.mark.parametrize("options", [[], ["--method", "plain", "--arch", "malconv", "--epochs", 1]])
def test_an_unusable_model_never_takes_the_place_that_was_asked_for(cli, tmp_path, options):
    samples, out = write_corpus(tmp_path / "samples", 40), tmp_path / "model"
    for number, path in enumerate(sorted(samples.glob("*/*"))):
        path.write_bytes(make_pe(number))
    done = cli("train", samples, "--out", out, *options)
    assert (done.exit_code, "Wrote" in done.stdout, out.exists()) == (2, False, False)
    assert "is unusable" in done.stderr and "no more than chance" in done.stderr
    detector_of(([MARK], 1)).save(out)
    good = out.read_bytes()
    printed = json.loads(cli("train", samples, "--out", out, "--overwrite", "--json", *options).stdout)
    assert out.read_bytes() == good and printed["model"] == f"{out}.unusable"
    assert bytewall.load(printed["model"]).threshold == printed["threshold"]
