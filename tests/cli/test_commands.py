import errno
import json
import os
import shutil

import pytest
import torch

import bytewall
from tests.foreign_models import Secml, random_foreign

QUICK = "--targets", 2, "--iterations", 2


def succeeded(result):
    assert result.exit_code == 0, result.stderr
    return result.stdout


def refused(result):
    assert (result.exit_code, result.stdout) == (2, "")
    assert "Traceback" not in result.stderr and "--debug" not in result.stderr
    return result.stderr.splitlines()[-1]


def flowing(text):
    return " ".join(text.split())


@pytest.fixture
def checkpoint(tmp_path):
    torch.save(random_foreign(Secml).checkpoint(), tmp_path / "foreign.pt")
    return tmp_path / "foreign.pt"


def test_train_passes_its_options_on(cli, trained, tmp_path):
    options = {"arch": "certified", "method": "greedy", "epochs": 1, "budget": 0.02, "dense_dropout": 0.1}
    options |= {"input_dropout": 0.2, "batch_size": 12, "learning_rate": 0.004, "seed": 5}
    arguments = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    result = cli("train", trained.samples, "--out", tmp_path / "modèle", "--json", *arguments)
    printed = json.loads(succeeded(result))
    assert printed["settings"].items() >= options.items()
    assert printed.keys() >= {"tpr", "fpr", "train_bytes", "train_seconds"}
    assert printed["threshold"] == bytewall.load(tmp_path / "modèle").threshold
    assert "epoch 1/1" in result.stderr


def test_train_prints_a_summary_unless_it_is_not_the_first_process(cli, trained, tmp_path):
    arguments = "train", trained.samples, "--start-from", trained.certified, "--epochs", 1, "--overwrite"
    first = cli(*arguments, "--out", tmp_path / "model", "--quiet")
    assert "(certified," in succeeded(first) and "/4; 95% interval" in first.stdout and not first.stderr
    second = cli(*arguments, "--out", tmp_path / "model", env={"RANK": "1"})
    assert (succeeded(second), second.stderr) == ("", "")


def test_evaluate_as_json(cli, trained):
    result = cli("evaluate", trained.certified, trained.samples, "--attacks", "kreuk,ipr", *QUICK, "--json")
    printed = json.loads(succeeded(result))
    assert printed.keys() >= {"tpr", "fpr", "robustness", "worst_case_robustness", "flags"}
    assert printed["attacks"]["kreuk-0.05"]["success_rate"] == 0 and printed["attacks"]["ipr"]["relaxed"]
    assert "disp-0.05" not in printed["attacks"] and "0.05" in printed["certified"]
    assert (printed["targets"], printed["iterations"], printed["left_out_as_seen"]) == (2, 2, 32)


def test_evaluate_as_text_with_a_report(cli, trained, tmp_path):
    result = cli("evaluate", trained.certified, trained.samples, *QUICK, "--repeats", 2, "--out", tmp_path)
    text = flowing(succeeded(result))
    for phrase in (
        "robustness, the paper's",
        "robustness, worst case",
        "attempts that evaded",
        "not applicable",
        "Detection by file size",
        "Proved:",
        "Only 2 detected files were attacked",
    ):
        assert phrase in text
    assert text.count("Disp") == text.count("Disp (relaxed)") >= 3
    assert text.count("IPR") == text.count("IPR (relaxed)") >= 1
    assert {path.name for path in (tmp_path / "figures").iterdir()} == {
        "roc.pdf",
        "success-by-budget.pdf",
        "certified-curve.pdf",
    }


def test_explain(cli, trained, tmp_path):
    printed = json.loads(succeeded(cli("explain", trained.model, trained.malicious, "--json", "--top", 3)))
    assert (printed["verdict"], len(printed["blocks"])) == ("malicious", 3)
    text = succeeded(
        cli("explain", trained.model, "-", "--out", tmp_path, input=trained.malicious.read_bytes())
    )
    assert "towards malicious is .data" in flowing(text)
    strip = next(line for line in text.splitlines() if line.startswith("malicious |")).split("|")[1]
    assert 0.45 < strip.index("#") / len(strip) < 0.75  # where the imitations have their marker
    assert (tmp_path / "figures" / "map.pdf").exists()


def test_import_and_export(cli, trained, checkpoint, tmp_path):
    text = succeeded(cli("import", checkpoint, "--out", tmp_path / "a", "--threshold", "-1.5"))
    assert "first 1,048,576 bytes" in text and "-1.500" in text
    result = cli("import", checkpoint, "--out", tmp_path / "b", "--calibrate-on", trained.samples, "--json")
    assert json.loads(succeeded(result))["calibration_files"] == 20
    assert "score, malicious, is_pe" in succeeded(cli("export", tmp_path / "a", "--out", tmp_path / "a.onnx"))
    result = cli("export", tmp_path / "a", "--out", tmp_path / "b.onnx", "--json")
    assert json.loads(succeeded(result))["threshold"] == -1.5


def test_bad_data(cli, trained, tmp_path):
    for command in ["train", "--out", tmp_path / "model"], ["evaluate", trained.model]:
        assert "absent: no such file or folder" in refused(cli(*command, tmp_path / "absent"))
        (tmp_path / "empty").mkdir(exist_ok=True)
        assert "empty: no usable samples" in refused(cli(*command, tmp_path / "empty"))
    assert "malicious" in refused(cli("train", "--out", tmp_path / "model", trained.samples / "benign"))
    assert not (tmp_path / "model").exists()


def test_bad_samples_are_named_and_skipped(cli, trained, tmp_path):
    samples = shutil.copytree(trained.samples, tmp_path / "samples")
    (samples / "benign" / "empty").touch()
    (samples / "malicious" / "notes").write_text("words")
    result = cli("evaluate", trained.model, samples, "--attacks", "")
    assert "Files skipped: 2" in succeeded(result) and "was not measured" in result.stdout
    assert "empty: empty file" in result.stderr and "notes: not a PE file" in result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--arch", "resnet"], "unknown architecture"),
        (["--method", "magic"], "unknown method"),
        (["--budget", "3"], "0.03 is 3%"),
        (["--epochs", "0"], "epochs must be above 0"),
        (["--device", "abacus"], "use cpu"),
    ],
)
def test_bad_options(cli, trained, tmp_path, options, message):
    assert message in refused(cli("train", trained.samples, "--out", tmp_path / "model", *options))


def test_a_damaged_model(cli, trained, tmp_path):
    damaged = tmp_path / "damaged"
    damaged.write_bytes(trained.model.read_bytes()[:-9])
    out = "--out", tmp_path / "out"
    for arguments in (
        ["scan", damaged, trained.benign],
        ["explain", damaged, trained.benign],
        ["evaluate", damaged, trained.samples],
        ["export", damaged, *out],
        ["import", damaged, *out],
        ["train", trained.samples, "--start-from", damaged, *out],
    ):
        line = refused(cli(*arguments))
        assert line.startswith(f"error: {damaged}: ") and "damaged" in line.removeprefix(f"error: {damaged}")
    assert "Traceback" in cli("scan", damaged, trained.benign, "--debug").stderr


@pytest.mark.parametrize("command", ["train", "import", "export", "evaluate", "explain"])
def test_an_earlier_result_outlives_a_rerun_and_a_full_disk(
    cli, trained, checkpoint, tmp_path, monkeypatch, command
):
    earlier = tmp_path / "out" / ("model.onnx" if command == "export" else "report.html")
    earlier.parent.mkdir()
    earlier.write_text("mine")
    arguments = {
        "train": [trained.samples, "--out", earlier],
        "import": [checkpoint, "--out", earlier],
        "export": [trained.model, "--out", earlier],
        "evaluate": [trained.model, trained.samples, "--attacks", "", "--out", earlier.parent],
        "explain": [trained.model, trained.benign, "--out", earlier.parent],
    }[command]
    assert "--overwrite" in refused(cli(command, *arguments))

    def fill_up(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fill_up)
        result = cli(command, *arguments, "--overwrite")
    assert (result.exit_code, "No space left" in result.stderr) == (2, True)
    left = [path for path in earlier.parent.rglob("*") if path.is_file() and path.suffix != ".checkpoint"]
    assert left == [earlier]
    assert earlier.read_text() == "mine"
    succeeded(cli(command, *arguments, "--overwrite"))
    assert earlier.read_bytes() != b"mine"


def test_flip_and_audit_write_reports(cli, trained, tmp_path):
    data = trained.samples, "--min-family-size", 10
    study = "--models", "gnb", "--rates", "0,0.5", "--seeds", 1, "--workers", 1
    succeeded(cli("flip", *data, *study, "--out", tmp_path / "flip"))
    succeeded(cli("audit", *data, "--report", tmp_path / "audit"))
    assert "gnb: its accuracy is" in (tmp_path / "flip" / "report.html").read_text("utf-8")
    assert "of 40 labels in 2 families" in (tmp_path / "audit" / "report.html").read_text("utf-8")
    assert "--overwrite" in refused(cli("audit", *data, "--report", tmp_path / "audit"))
