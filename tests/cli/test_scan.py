import hashlib
import json
import os
import subprocess
import sys

import pytest
import torch

import bytewall
from tests.corpus.packing import write, zipped
from tests.foreign_models import RsDel, random_foreign
from tests.imitations import MARKERS, make_pe


def json_lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.mark.parametrize("mode", [[], ["--json"], ["--quiet"]])
def test_exit_codes_are_clamscans_in_every_mode(cli, trained, tmp_path, mode):
    absent = tmp_path / "absent"
    cases = [
        ([trained.benign], 0),
        ([trained.benign, trained.malicious], 1),
        ([trained.benign, absent], 2),
        ([absent, trained.malicious], 1),
    ]
    for paths, code in cases:
        result = cli("scan", trained.model, *paths, *mode)
        assert (result.exit_code, len(result.stdout.splitlines())) == (code, len(paths))
        assert bool(result.stderr) == (mode != ["--quiet"])


def test_json_has_a_line_for_each_file(cli, trained):
    lines = json_lines(cli("scan", trained.model, trained.samples, "--json"))
    assert [line["path"] for line in lines] == sorted(map(str, trained.samples.glob("*/*")))
    content, detector = trained.benign.read_bytes(), bytewall.load(trained.model)
    (line,) = (line for line in lines if line["path"] == str(trained.benign))
    assert line["score"] == pytest.approx(detector.score([content])[0], abs=1e-4)
    expected = {"sha256": hashlib.sha256(content).hexdigest(), "threshold": detector.threshold}
    assert line.items() >= (expected | {"verdict": "benign", "bytes_read": len(content)}).items()


def test_bad_files_are_errors_and_the_scan_goes_on(cli, trained, tmp_path):
    (tmp_path / "a empty").touch()
    (tmp_path / "b text").write_text("words")
    (tmp_path / "c link").symlink_to("nowhere")
    (tmp_path / "d damaged.gz").write_bytes(b"\x1f\x8b\x08" + bytes(30))
    os.mkfifo(tmp_path / "e pipe")
    (tmp_path / "f good").write_bytes(trained.benign.read_bytes())
    result = cli("scan", trained.model, tmp_path)
    causes = "empty", "not a PE", "no such file", "damaged", "pipe"
    *bad, good = result.stdout.splitlines()
    for line, cause in zip(bad, causes, strict=True):
        assert cause in line.partition(": error (")[2]
    assert (result.exit_code, "f good: benign" in good) == (2, True)


def test_a_self_extractor_is_judged_by_its_members_and_explained_as_one_file(cli, trained, tmp_path):
    path = write(
        tmp_path / "setup", trained.benign.read_bytes() + zipped({"x": trained.malicious.read_bytes()})
    )
    result = cli("scan", trained.model, path, "--json")
    found = {line["path"]: line["verdict"] for line in json_lines(result)}
    assert (result.exit_code, list(found), found[f"{path}!x"]) == (1, [str(path), f"{path}!x"], "malicious")
    assert json_lines(cli("explain", trained.model, path, "--json"))[0]["path"] == str(path)


def test_standard_input_and_file_lists(cli, trained, tmp_path):
    result = cli("scan", trained.model, "-", input=trained.malicious.read_bytes())
    assert (result.exit_code, result.stdout.startswith("-: malicious")) == (1, True)
    listing = f"{trained.malicious}\n{trained.benign}\n"
    (tmp_path / "list").write_text(listing, "utf-8")
    for source, options in (tmp_path / "list", {}), ("-", {"input": listing}):
        lines = json_lines(
            cli("scan", trained.model, trained.benign, "--file-list", source, "--json", **options)
        )
        assert [line["verdict"] for line in lines] == ["benign", "malicious", "benign"]


def test_scanning_nothing_is_not_clean(cli, trained, tmp_path):
    for paths in [], [tmp_path]:
        assert cli("scan", trained.model, *paths).exit_code == 2


def test_certified_radius(cli, trained, tmp_path):
    (tmp_path / "large").write_bytes(make_pe(0, size=40_000, marker=MARKERS["malicious"]))
    (line,) = json_lines(cli("scan", trained.certified, tmp_path, "--certify", "--json"))
    text = cli("scan", trained.certified, tmp_path, trained.benign, "--certify").stdout
    assert text.count("certified radius") == 1
    assert f"certified radius {line['certified_radius']:.1%}" in text
    refused = cli("scan", trained.model, trained.malicious, "--certify")
    assert (refused.exit_code, "--arch rules or certified" in refused.stderr) == (2, True)


def test_it_says_when_a_cut_off_hid_bytes(cli, trained, tmp_path):
    torch.save(random_foreign(RsDel).checkpoint(), tmp_path / "foreign.pt")
    cli("import", tmp_path / "foreign.pt", "--out", tmp_path / "model", "--max-bytes", 1000)
    assert "only the first 1,000 of 4,096 bytes" in cli("scan", tmp_path / "model", trained.benign).stdout
    assert "only the first" not in cli("scan", trained.model, trained.benign).stdout


def test_file_names_cannot_steer_the_terminal(cli, trained, tmp_path):
    name = os.fsdecode(b"a\x1b[2J\nb: benign\xff[red]")
    (tmp_path / name).write_bytes(trained.malicious.read_bytes())
    (line,) = cli("scan", trained.model, tmp_path).stdout.splitlines()
    assert r"a\x1b[2J\nb: benign\udcff[red]: malicious" in line
    assert json_lines(cli("scan", trained.model, tmp_path, "--json"))[0]["path"] == str(tmp_path / name)


def imported_by(*arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "bytewall", *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-500:]
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_start_up_loads_only_what_it_needs(trained):
    heavy = {"numba", "pandas", "sklearn", "matplotlib", "dask", "onnx"}
    assert not imported_by("--help") & {"torch", "numpy", *heavy}
    assert imported_by("scan", trained.model, trained.benign) & {"torch", *heavy} == {"torch"}
