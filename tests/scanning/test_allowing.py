import hashlib
import json

import pytest

import bytewall
from bytewall import BytewallError, Scanner
from tests.corpus.containers import mail
from tests.corpus.packing import write, zipped
from tests.imitations import make_pe
from tests.rules.families import detector_of as rules_of
from tests.scanning.exact import detector_of
from tests.scanning.test_server import ask, rules, streamed

GOOD, BAD, WORSE = make_pe(0), make_pe(1), make_pe(2)
DETECTOR = detector_of(BAD, WORSE)


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def outcomes(allow, content, **options):
    verdicts = Scanner(DETECTOR, allow=allow, **options).scan_bytes(content)
    return ["allowed" if each.allowed else each.verdict for each in verdicts]


@pytest.mark.parametrize("hashed", [True, False])
def test_an_allowed_program_hides_no_other(tmp_path, hashed):
    allow = write(tmp_path / "allow", sha256(BAD))
    assert outcomes(allow, BAD, hashed=hashed) == ["allowed"]
    assert outcomes(allow, zipped({"a": BAD, "b": WORSE}), hashed=hashed) == ["allowed", "malicious"]
    assert "malicious" in outcomes(allow, BAD + WORSE, hashed=hashed)


@pytest.mark.parametrize(
    "container", [zipped({"a": BAD}), zipped({"a": BAD}, "secret"), GOOD + zipped({"a": BAD})], ids=range(3)
)
def test_an_allowed_container_covers_what_is_in_it_and_nothing_beside_it(tmp_path, container):
    allow = write(tmp_path / "allow", sha256(container))
    assert outcomes(allow, container)[-1] == outcomes(allow, mail(container))[-1] == "allowed"
    assert outcomes(allow, zipped({"a": container, "b": BAD}))[-2:] == ["allowed", "malicious"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_as_people_write_it(tmp_path, encoding):
    text = f"# Reviewed é\r\n\r\n  {sha256(BAD).upper()} # ours\r\n{sha256(WORSE)} *my tool.exe"
    allow = write(tmp_path / "allow", text.encode(encoding))
    assert outcomes(allow, zipped({"a": BAD, "b": WORSE})) == ["allowed", "allowed"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n" + "a" * 32, "line 2: .* neither"),
        ("a" * 63, "neither"),
        ("C:/a.exe", "neither"),
        ("rule_1", "has no rules"),
    ],
)
def test_a_bad_list_is_refused(tmp_path, text, message):
    with pytest.raises(BytewallError, match=message):
        Scanner(DETECTOR, allow=write(tmp_path / "allow", text))


def test_an_allowed_rule_hides_no_match_of_another(tmp_path, caplog):
    detector = rules_of(([b"NEEDLE!?"], 1), ([b"HAYSTACK"], 1))
    both = make_pe(1, marker=b"NEEDLE!? HAYSTACK")
    (first,) = Scanner(detector).scan_bytes(both)
    (other,) = {rule.name for rule in detector.scorer} - {first.rule}
    allow = write(tmp_path / "allow", f"Bytewall.{first.rule}\nmistyped_1")
    (second,) = Scanner(detector, allow=allow).scan_bytes(both)
    assert (second.verdict, second.rule, "mistyped_1" in caplog.text) == ("malicious", other, True)
    allow.write_text(f"{first.rule}\n{other}")
    assert Scanner(detector, allow=allow).scan_bytes(both)[0].verdict == "benign"
    assert len(detector.scorer) == 2


def test_the_command(cli, tmp_path):
    rules().save(model := tmp_path / "model")
    path = write(tmp_path / "a", content := make_pe(1, marker=b"NEEDLE!?"))
    done = cli("scan", model, path, "--allow", write(tmp_path / "allow", sha256(content)), "--json")
    assert (done.exit_code, json.loads(done.stdout)["allowed"]) == (0, True)
    missing = cli("scan", model, path, "--allow", tmp_path / "absent")
    assert (missing.exit_code, "absent: no such file" in missing.stderr) == (2, True)


def test_a_reload_reads_the_list_again_and_a_bad_one_changes_nothing(tmp_path):
    with bytewall.serve(DETECTOR, tcp=0, allow=(allow := write(tmp_path / "allow", ""))) as server:
        assert "FOUND" in ask(server.tcp_address, streamed(BAD))
        allow.write_text(sha256(BAD))
        server.reload()
        allow.write_text("?")
        with pytest.raises(BytewallError, match="line 1"):
            server.reload()
        assert ask(server.tcp_address, streamed(BAD)) == "stream: OK\0"
