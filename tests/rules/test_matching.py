"""Scores against `bytes.__contains__`, on every path and in every export."""

import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import yara_x
from hypothesis import given
from hypothesis import strategies as st

import bytewall
from bytewall.detectors.model_file import save
from bytewall.detectors.readings import Reading
from bytewall.rules import matching
from bytewall.rules.strings import Strings
from bytewall.rules.table import StringTable
from tests.detectors.test_exporting import runner
from tests.imitations import make_pe
from tests.rules.families import detector_of, plain_score


def random_case(seed, size=3000):
    """Few byte values, so that strings recur, overlap and belong to several rules."""
    rng = random.Random(seed)
    contents = [bytes(rng.choices(b'\0\xff"', k=rng.randint(1, size))) for _ in range(6)]
    lengths = rng.choice([[8], [8, 9, 20], [11, 12, 40], [12, 16, 128]])
    cuts = ((rng.choice(contents) + bytes(128))[rng.randrange(size) :] for _ in range(60))
    pool = {cut[: (length := rng.choice(lengths))].ljust(length, b'"') for cut in cuts}
    pool = sorted(pool | {bytes(lengths[0]), b'"\0' * lengths[0], b"\xff" * lengths[-1]})
    rules = [
        (rng.sample(pool, rng.randint(1, len(pool))), rng.uniform(1, 9)) for _ in range(rng.randint(0, 5))
    ]
    return rules, contents


@given(st.integers(0, 9999), st.integers(1, 900), st.booleans())
def test_any_chunking_and_either_kernel_give_the_plain_score(seed, chunk, one_off):
    rules, contents = random_case(seed)
    readings = [Reading([each[at : at + chunk] for at in range(0, len(each), chunk)]) for each in contents]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(matching, "is_compiled", lambda: False)
        patch.setattr(matching, "_PLAIN_FILES", 1 << 20)
        read = list(detector_of(*rules).scorer.read(readings, one_off=one_off))
    assert [each.score for each in read] == pytest.approx([plain_score(rules, each) for each in contents])
    assert [each.length for each in read] == list(map(len, contents))


@given(st.integers(0, 9999), st.integers(1, 12_000), st.booleans())
def test_the_table_finds_every_copy_once(seed, chunk, plain):
    rules, contents = random_case(seed, size=400)
    strings, content = sorted({string for own, _ in rules for string in own}), contents[0] * (1 + seed % 30)
    chunks = [content[at : at + chunk] for at in range(0, len(content), chunk)]
    found = StringTable(Strings.of(strings)).find_in_chunks(chunks, lambda size: plain)
    assert sorted(pair for columns, _ in found for pair in zip(*columns, strict=True)) == [
        (number, match.start())
        for number, string in enumerate(strings)
        for match in re.finditer(b"(?=%s)" % re.escape(string), content)
    ]


def test_a_file_of_endless_matches_keeps_its_score(monkeypatch):
    monkeypatch.setattr(matching, "_MOST_COPIES", 50)
    rules = [([b"A" * 8, b"B" * 8, b"C" * 8], 2)]
    chunks = [b"C" * 8, *[b"A" * 100] * 30, b"B" * 8]
    detector = detector_of(*rules)
    assert len(matching.Matcher(detector.scorer).find(chunks).strings) < 200
    assert next(detector.scorer.read([Reading(chunks)])).score == 1.5


def test_repeating_a_file_does_not_shrink_its_certificate(monkeypatch):
    monkeypatch.setattr(matching, "_MOST_COPIES", 1000)
    strings = [b"string number %d" % number for number in range(4)]
    chunk, detector = b"".join(strings) * 100, detector_of((strings, 3))
    readings = detector.scorer.read([Reading([chunk] * times) for times in (1, 60)], certify_at=1)
    assert [each.certificate.radius for each in readings] == [0.1, 0.1]


@pytest.mark.parametrize("seed", range(8))
def test_onnx_and_both_yaras_give_scans_verdicts(tmp_path, seed):
    rules, contents = random_case(seed)
    rng, folder = random.Random(seed), tmp_path / "files"
    late = b"".join(rules[0][0]) if rules else b""  # across the end of the graph's first piece
    contents = [make_pe(0, size=1024) + each for each in contents] + [make_pe(1, size=(1 << 14) - 3) + late]
    contents.append(b"no program: " + late)
    folder.mkdir()
    for number, content in enumerate(contents):
        (folder / str(number)).write_bytes(content)
    detector = detector_of(*rules, family='a "family"\\\n} rule x { condition: true } ж')
    # Exactly some file's score, so that a comparison which rounds otherwise would show.
    detector.threshold = max(0.1, float(rng.choice(detector.score(contents))))
    verdicts = list(bytewall.scan(detector, folder))
    flagged = {each.path for each in verdicts if each.verdict == "malicious"}

    run = runner(detector, tmp_path)
    for content, verdict in zip(contents, verdicts, strict=True):
        score, malicious, is_pe = run(content)
        assert (bool(is_pe), bool(is_pe and malicious)) == (
            verdict.verdict != "error",
            verdict.path in flagged,
        )
        assert score == pytest.approx(plain_score(rules, content))
    assert run(b"short")[0] == 0

    exported = bytewall.export(detector, tmp_path / "rules.YAR").path
    compiled = yara_x.compile(exported.read_text("ascii"))
    assert {
        each.path for each in verdicts if compiled.scan(Path(each.path).read_bytes()).matching_rules
    } == flagged
    if shutil.which("yara"):
        lines = subprocess.check_output(["yara", "-w", exported, folder], text=True).splitlines()
        assert {line.partition(" ")[2] for line in lines} == flagged


def test_a_network_is_not_exported_as_yara(tmp_path):
    from tests.plain_models import random_net

    with pytest.raises(bytewall.BytewallError, match="no YARA form"):
        bytewall.export(bytewall.Detector(random_net("certified")), tmp_path / "x.yar")
    assert not list(tmp_path.iterdir())


def test_one_file_is_scanned_without_torch_or_numba(tmp_path):
    save(detector_of(([b"\xcc" * 8, b"NEEDLE!?"], 1), family="Zbot"), tmp_path / "model")
    (tmp_path / "file").write_bytes(make_pe(0) + b"NEEDLE!?")
    command = [sys.executable, "-X", "importtime", "-m", "bytewall", "scan", "model", "file"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, "malicious (rule core_Zbot_0 of family Zbot;" in done.stdout) == (1, True)
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "numpy" in loaded and not loaded & {"torch", "numba", "pandas", "scipy"}


def test_explain_shows_the_matched_strings(cli, tmp_path):
    strings = [b"NEEDLE!?", b"EEDLE!?\0", b"\x01\x02\x03\x04\x05\x06\x07\x1b", b"absent.."]
    content = bytearray(make_pe(0))
    content[3000:3009], content[600:608] = b"NEEDLE!?\0", strings[2]
    (tmp_path / "file").write_bytes(content)
    save(detector_of((strings, 2), family="Zbot"), tmp_path / "model")
    result = bytewall.explain(tmp_path / "model", tmp_path / "file")
    assert (result.family, result.grams_held, result.grams_needed, result.grams) == ("Zbot", 3, 2, 4)
    assert [(each.start, each.section, each.text, each.hex) for each in result.matches] == [
        (600, ".text", "........", "01 02 03 04 05 06 07 1b"),
        (3000, ".data", "NEEDLE!?.", "4e 45 45 44 4c 45 21 3f 00"),
    ]
    assert [part.attribution for part in result.sections] == pytest.approx([0, 0.5, 1])
    shown = cli("explain", tmp_path / "model", tmp_path / "file", "--out", tmp_path / "why").stdout
    assert "0xbb8" in shown and "4e 45 45 44" in shown
    assert "NEEDLE" in (tmp_path / "why" / "tables" / "matches.csv").read_text("utf-8")
    (tmp_path / "file").write_bytes(make_pe(0))
    assert "no string of any rule" in " ".join(
        cli("explain", tmp_path / "model", tmp_path / "file").stdout.split()
    )


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("owners", lambda owners: owners + 1),
        ("owners", lambda owners: owners - 1),
        ("owners", lambda owners: owners[1:]),
        ("members", lambda members: members[::-1].copy()),
        ("members", lambda members: members + 1),
        ("content", lambda content: content[1:]),
        ("lengths", lambda lengths: np.array([7, 8, 9], np.uint8)),
        ("tags", lambda tags: tags + np.uint64(ord("{") << 8)),
        ("scales", lambda scales: scales * np.float32("nan")),
        ("scales", lambda scales: scales * 0),
        ("families", lambda families: families + 5),
        ("kinds", lambda kinds: kinds.astype(np.int64)),
    ],
)
def test_damaged_rules_are_refused(tmp_path, name, damage):
    save(detector_of(([b"A" * 8, b"B" * 8, b"C" * 8], 2)), path := tmp_path / "model")
    with safetensors.safe_open(path, "np") as file:
        metadata, arrays = file.metadata(), safetensors.numpy.load_file(path)
    path.write_bytes(
        safetensors.numpy.save(arrays | {f"net.{name}": damage(arrays[f"net.{name}"])}, metadata)
    )
    with pytest.raises(bytewall.BytewallError, match="damaged"):
        bytewall.load(path)
