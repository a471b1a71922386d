import csv
import errno
import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import bytewall
from bytewall import BytewallError, Detector, write_report
from bytewall.corpus.sample import Problem
from bytewall.detectors import model_file
from bytewall.labels import audit as auditing
from tests.foreign_models import Secml, random_foreign
from tests.imitations import write_corpus
from tests.labels.families import write_families
from tests.plain_models import random_net
from tests.report import results

STUDY = {"models": ["gnb"], "rates": [0], "seeds": 1, "workers": 1, "min_family_size": 5}


def snapshot(folder):
    return {
        each.relative_to(folder).as_posix(): each.read_bytes() for each in folder.rglob("*") if each.is_file()
    }


def column(path, name):
    with path.open(newline="", encoding="utf-8") as file:
        return [row[name] for row in csv.DictReader(file)]


@pytest.fixture
def model(tmp_path):
    model_file.save(Detector(random_net("certified")), tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture
def families(tmp_path):
    return write_families(tmp_path / "private data" / "set", {"a": 6, "b": 6})


def test_export_never_replaces_its_model(model, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    before = model.read_bytes()
    with pytest.raises(BytewallError, match="is an input"):
        bytewall.export(model, tmp_path / "link" / "model", overwrite=True)
    assert model.read_bytes() == before


def test_import_replaces_its_earlier_model_among_the_data_and_no_input(tmp_path):
    torch.save(random_foreign(Secml).checkpoint(), checkpoint := tmp_path / "foreign.pt")
    data, labels = write_corpus(tmp_path / "data", 2), tmp_path / "labels.csv"
    labels.write_text("path,label\ndata/benign/b000.exe,benign\n")
    sample, before = data / "benign" / "b000.exe", snapshot(tmp_path)
    for source, out in (data, checkpoint), (data, sample), (labels, labels), (labels, sample):
        with pytest.raises(BytewallError, match="is an input"):
            bytewall.import_checkpoint(checkpoint, out, calibrate_on=source, overwrite=True)
    assert snapshot(tmp_path) == before
    for threshold in {"threshold": 77}, {"calibrate_on": data}:
        bytewall.import_checkpoint(checkpoint, data / "model", overwrite=True, **threshold)
    assert bytewall.load(data / "model").threshold != 77


def test_audit_replaces_its_earlier_file_among_the_data_and_not_the_users(families):
    (families / "mine.csv").write_text("path,label\na/0,a\n")
    with pytest.raises(BytewallError, match="is an input"):
        bytewall.audit(families, families / "mine.csv", min_family_size=5, overwrite=True)
    for _ in range(2):
        bytewall.audit(families, families / "fixed.csv", min_family_size=5, overwrite=True)
    assert len(column(families / "fixed.csv", "path")) == 12


@pytest.mark.parametrize("option", ["--out", "--report"])
def test_an_output_is_locked_while_the_work_runs(cli, families, tmp_path, monkeypatch, option):
    out, read, refusals = tmp_path / "out.csv", auditing.read_samples, []

    def read_with_a_rival(*arguments, **options):
        monkeypatch.undo()
        with pytest.raises(BytewallError, match="another run") as refusal:
            write_report(results.audit(), out) if option == "--report" else bytewall.audit(families, out)
        refusals.append(refusal)
        return read(*arguments, **options)

    monkeypatch.setattr(auditing, "read_samples", read_with_a_rival)
    assert cli("audit", families, option, out, "--min-family-size", 5).exit_code == 0
    assert len(refusals) == 1 and not list(tmp_path.rglob(".*"))


@pytest.mark.parametrize("listed", [True, False])
def test_a_second_report_leaves_the_users_files_and_none_of_the_first(tmp_path, listed):
    page = write_report(results.evaluation(), tmp_path / "used")
    if not listed:  # as version 0.1 wrote it
        page.write_text(re.sub('<meta name="bytewall-files".*', "", page.read_text("utf-8")), "utf-8")
        for path in page.parent.glob("tables/*.tex"):
            path.unlink()
    mine = {"notes.txt", "tables/models.csv", "figures/mine.pdf"}
    for name in mine:
        (page.parent / name).write_text("mine")
    write_report(results.explanation(), page.parent, overwrite=True)
    write_report(results.explanation(), tmp_path / "fresh")
    assert snapshot(page.parent).keys() == snapshot(tmp_path / "fresh").keys() | mine


def test_a_report_that_met_a_full_disk_can_be_retried(tmp_path, monkeypatch):
    room = iter(range(2))

    def fill_up(descriptor):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(BytewallError, match=r"out/tables/.*No space left"):
        patch.setattr(os, "fsync", fill_up)
        write_report(results.explanation(), tmp_path / "out")
    assert not os.listdir(tmp_path)
    assert write_report(results.explanation(), tmp_path / "out").exists()


def test_a_report_never_replaces_a_table_that_is_being_read(cli, families, tmp_path):
    labels = tmp_path / "report" / "tables" / "families.csv"
    bytewall.audit(families, labels, min_family_size=5)
    before = snapshot(tmp_path)
    result = cli("audit", labels, "--report", tmp_path / "report", "--min-family-size", 5, "--overwrite")
    assert (result.exit_code, "is an input" in result.stderr) == (2, True)
    assert snapshot(tmp_path) == before


def test_a_flip_report_lasts_exactly_as_long_as_its_result(families, tmp_path):
    out = tmp_path / "study"
    page = write_report(bytewall.flip(families, out, **STUDY), out)
    bytewall.flip(families, out, **STUDY)
    assert page.exists()
    bytewall.flip(families, out, **STUDY, seed=1, overwrite=True)
    assert sorted(os.listdir(out)) == ["flip.json", "jobs"]


def test_a_reports_paths_start_at_the_data(cli, families, tmp_path):
    (families / "a" / "empty").touch()
    first = min((families / "a").iterdir(), key=lambda path: -path.stat().st_size)
    labels = families / "labels.csv"
    labels.write_text(
        "path,family\n"
        + "".join(f"{path},{path.parent.name}\n" for path in families.glob("*/*"))
        + "gone,a\n"
    )
    shutil.copy(first, families / "b" / "unlisted")
    for source in families, labels:
        result = cli("audit", source, "--report", tmp_path / "out", "--min-family-size", 5, "--overwrite")
        assert result.exit_code == 0
        assert "a/empty" in column(tmp_path / "out" / "tables" / "skipped.csv", "path")
        assert not any(b"private data" in content for content in snapshot(tmp_path / "out").values())


@pytest.mark.parametrize(
    ("paths", "shown"),
    [
        (["/home/me/my set/a/1", "/home/me/my set/b.zip!c/2"], ["a/1", "b.zip!c/2"]),
        (["/home/me/deep/benign/1", "/mnt/disk/malicious/2"], ["benign/1", "malicious/2"]),
        (["/home/me/set/a.zip!b/1", "relative/2"], ["a.zip!b/1", "relative/2"]),
    ],
)
def test_paths_without_sources_start_where_they_part(tmp_path, paths, shown):
    skipped = [Problem(path, f"the same as {path}") for path in paths]
    search = replace(results.search(), skipped=skipped, model=tmp_path / "best.safetensors")
    page = write_report(search, tmp_path).read_text("utf-8")
    assert column(tmp_path / "tables" / "skipped.csv", "path") == shown
    assert column(tmp_path / "tables" / "skipped.csv", "reason") == [f"the same as {each}" for each in shown]
    assert "saved it as best.safetensors." in page and "/home" not in page


def test_a_path_among_a_samples_strings_is_shown_as_it_is(tmp_path):
    result, string = results.explanation(), str(Path(os.__file__))
    result = replace(result, path="/home/me/x.exe", blocks=[replace(result.blocks[0], text=string)])
    assert ">x.exe is scored" in write_report(result, tmp_path).read_text("utf-8")
    assert column(tmp_path / "tables" / "blocks.csv", "text") == [string]
