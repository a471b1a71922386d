import csv
import json
import random
import subprocess
import sys

import pytest

import bytewall
from bytewall.report.evaluation import evaluation_page
from bytewall.report.explanation import explanation_page
from bytewall.results import to_plain
from tests.rules.families import variant, words, write_families

KIT = [word.rstrip(b"\0") for word in words(random.Random("kit"), 12)]
NEW_FAMILY, NEW_SOFTWARE = 101, 102


def with_kit(family, number):
    """The malicious families share words, but no longer strings: each spells and orders them its own way."""
    rng = random.Random(family)
    spelt = [rng.choice([bytes.upper, bytes.title])(word[:8]) for word in rng.sample(KIT, len(KIT))]
    text = b"".join(rng.randbytes(4) + b"  " + word + b"  " for word in spelt)
    if family == NEW_FAMILY:
        text = b" ".join([*KIT, b""]).decode().encode("utf-16-le")
    return variant(family, number, extra=b"\0\0" + text if family % 2 else b"")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traits")
    bytewall.train(write_families(folder / "old", range(24), content=with_kit), folder / "model")
    write_families(folder / "new", [NEW_FAMILY, NEW_SOFTWARE], content=with_kit)
    return folder


def test_scan_and_explain_agree_that_a_new_family_is_suspicious(folder):
    paths = [folder / name for name in ("old/1-1", f"new/{NEW_FAMILY}-0", f"new/{NEW_SOFTWARE}-0")]
    verdicts = list(bytewall.scan(folder / "model", paths))
    explained = [bytewall.explain(folder / "model", path, top=12) for path in paths]
    assert [each.verdict for each in verdicts] == ["malicious", "suspicious", "benign"]
    assert [(each.verdict, each.trait_score) for each in explained] == [
        (each.verdict, each.trait_score) for each in verdicts
    ]
    assert {word.text.encode() for word in explained[1].words[:12]} == set(KIT)
    page = explanation_page(explained[1])
    assert "is scored suspicious. No rule detects it" in page.answer[0]
    assert page.tables[-1].rows[0][0].encode() in KIT


def test_a_small_scan_needs_no_compiled_code(folder):
    command = ["-X", "importtime", "-m", "bytewall", "scan", folder / "model", folder / f"new/{NEW_FAMILY}-0"]
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True, check=True)
    assert ": suspicious (" in done.stdout and "numba" not in done.stderr


def test_evaluate_gives_known_and_new_families_apart(folder, tmp_path):
    data = [folder / "old/labels.csv", folder / "new/labels.csv"]
    result = bytewall.evaluate(folder / "model", data, attacks="none")
    plain = json.loads(json.dumps(to_plain(result)))
    assert {kind: (each["malicious"], each["suspicious"]) for kind, each in plain["verdicts"].items()} == {
        "known_family": (1, 0),
        "new_family": (0, 1),
        "benign": (0, pytest.approx(0, abs=0.1)),
    }
    assert plain["verdicts"]["new_family"]["suspicious_detail"]["total"] == 6 and plain["trait_auc"] == 1
    assert "suspicious 100% (6 of 6) of the files of new families" in " ".join(evaluation_page(result).answer)
    bytewall.write_report(result, tmp_path / "report")
    with (tmp_path / "report/tables/scores.csv").open(encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if row["family"] == f"fam{NEW_FAMILY}"]
    assert [row["verdict"] for row in rows] == ["suspicious"] * 6 and float(rows[0]["trait_score"]) > 0


def test_an_update_keeps_the_traits_and_the_families(folder, tmp_path):
    data, path = write_families(tmp_path / "next", range(30, 34)), folder / f"new/{NEW_FAMILY}-0"
    bytewall.train(data, tmp_path / "model", start_from=folder / "model")
    (before,), (after,) = (bytewall.scan(each / "model", path) for each in (folder, tmp_path))
    assert (after.verdict, after.trait_score) == ("suspicious", before.trait_score)
    assert {"fam1", "fam31"} < set(bytewall.load(tmp_path / "model").training["families"])
