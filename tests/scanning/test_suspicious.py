import json

import pytest

import bytewall
from tests.corpus.packing import write, zipped
from tests.imitations import make_pe
from tests.scanning.exact import detector_of
from tests.scanning.test_server import ask, streamed

GOOD, ODD, BAD = make_pe(0), make_pe(1), make_pe(2)
ODD_AROUND_BAD, ODD_TWICE = ODD + zipped({"a": BAD}), ODD + GOOD
DETECTOR = detector_of(BAD, suspects=[ODD, BAD, ODD_AROUND_BAD, ODD_TWICE, b"words"])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (GOOD, [("benign", 0.25)]),
        (ODD, [("suspicious", 0.75)]),
        (BAD, [("malicious", 0.75)]),
        (b"words", [("error", None)]),
        (ODD_AROUND_BAD, [("suspicious", 0.75), ("malicious", 0.75)]),
        # The program before an appended file gets a line only if that is news.
        (ODD_TWICE, [("suspicious", 0.75), ("benign", 0.25)]),
        (ODD + zipped({"a": GOOD}), [("benign", 0.25), ("suspicious", 0.75), ("benign", 0.25)]),
    ],
    ids=range(7),
)
def test_suspicion_lowers_no_verdict_and_hides_nothing(content, expected):
    verdicts = bytewall.Scanner(DETECTOR).scan_bytes(content)
    assert [(each.verdict, each.trait_score) for each in verdicts] == expected


def test_it_changes_the_exit_code_only_on_request(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("bytewall.scanning.scanner.load", lambda *_, **__: DETECTOR)
    odd, absent = write(tmp_path / "odd", ODD), tmp_path / "absent"
    done = cli("scan", "model", odd)
    assert done.exit_code == 0 and "suspicious (trait score 0.750" in done.stdout
    assert json.loads(cli("scan", "model", odd, "--json").stdout)["trait_score"] == 0.75
    assert cli("scan", "model", odd, absent).exit_code == 2
    assert cli("scan", "model", odd, absent, "--block-suspicious").exit_code == 1


@pytest.mark.parametrize(("block", "reply"), [(False, "OK"), (True, "Bytewall.Suspicious FOUND")])
def test_the_server_blocks_it_only_on_request(block, reply):
    with bytewall.serve(DETECTOR, tcp=0, block_suspicious=block) as server:
        assert ask(server.tcp_address, streamed(ODD)) == f"stream: {reply}\0"
        assert ask(server.tcp_address, streamed(ODD_AROUND_BAD)) == "stream: Bytewall.exact FOUND\0"
        locked = zipped({"a": ODD}) + zipped({"b": BAD}, "another password")
        assert "OK" not in ask(server.tcp_address, streamed(locked))
