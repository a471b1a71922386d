"""Each container gives up the very bytes that went in, or says why it cannot."""

import base64
import email
import os
import random
import subprocess
import sys
import time
import tracemalloc
from email.message import EmailMessage

import pikepdf
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bytewall import ReadOptions, Scanner, scan
from bytewall.corpus.files.allowance import Allowance
from bytewall.corpus.files.containers import encodings, isolated, seven_zip
from bytewall.corpus.files.containers.children import Child
from bytewall.corpus.files.failures import BROKEN, OVER_LIMIT, UNSUPPORTED, ExhaustedError
from tests.corpus import containers
from tests.corpus.containers import CONTAINERS, ONLY_SCANNED
from tests.corpus.mails import HEAD, multipart, odd_mails, part
from tests.corpus.packing import walked, write, zipped
from tests.imitations import make_pe
from tests.scanning.exact import detector_of
from tests.scanning.programs import patched
from tests.scanning.test_containers import indexed

GOOD, BAD = make_pe(0), make_pe(1, size=7001)
MAILS = odd_mails(BAD)


def needs(*names):
    return pytest.mark.skipif(not set(names) <= set(CONTAINERS), reason=f"needs the programs for {names}")


def verdicts_on(content, **options):
    return Scanner(detector_of(BAD), warm_up=False, read_options=ReadOptions(**options)).scan_bytes(content)


def alarms(content, **options):
    """All that would make the server answer other than OK."""
    found = verdicts_on(content, **options)
    return {each.heuristic or each.error or each.verdict for each in found if not each.not_pe} - {"benign"}


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_program_is_found_in_each_container(name, tmp_path):
    packed = CONTAINERS[name](BAD)
    assert alarms(packed) == alarms(containers.mail(zipped({"a": packed}))) == {"malicious"}
    assert "malicious" in [each.verdict for each in scan(detector_of(BAD), write(tmp_path / "f", packed))]


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_corpus_reads_archives_and_keeps_an_installer_whole(name, tmp_path):
    packed = CONTAINERS[name](BAD)
    whole = [packed] if packed.startswith(b"MZ") else []
    assert indexed(write(tmp_path / "f", packed))[0] == (whole if name in ONLY_SCANNED else [BAD])


@pytest.mark.parametrize(
    "name",
    sorted(
        set(CONTAINERS)
        - {"mail", "PyInstaller", "RTF", "RTF with rubbish"}
        - {n for n in CONTAINERS if "zip after" in n}
    ),
)
def test_a_container_that_is_cut_short_is_never_clean(name):
    packed = CONTAINERS[name](BAD).rstrip(b"\0")
    assert alarms(packed[:-3000]) & {BROKEN, "malicious"}


@pytest.mark.parametrize("name", MAILS)
def test_odd_mails(name):
    assert alarms(MAILS[name]) == {"malicious"}


@given(
    st.lists(st.binary(min_size=1, max_size=300).map(b"\0".__add__), min_size=1, max_size=4), st.booleans()
)
def test_a_proper_mail_reads_as_in_the_standard_library(tmp_path_factory, files, forwarded):
    message = EmailMessage()
    message.set_content("words")
    for number, content in enumerate(files):
        encoding = "base64" if number % 2 else "quoted-printable"
        message.add_attachment(content, "application", "octet-stream", encoding, filename=f"é {number}")
    if forwarded:
        inner, message = message, EmailMessage()
        message.add_attachment(inner)
    parts = email.message_from_bytes(raw := message.as_bytes()).walk()
    expected = {
        f"f!{each.get_filename()}": each.get_payload(decode=True) for each in parts if each.get_filename()
    }
    assert walked(write(tmp_path_factory.mktemp("mail") / "f", raw)) == expected


@given(st.lists(st.binary(max_size=9)), st.integers(1, 9))
def test_base64_may_be_cut_anywhere(pieces, step):
    text = b"\n".join(map(base64.b64encode, pieces))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(encodings, "MEBIBYTE", step)
        assert encodings.from_base64(text, 0, len(text), lambda size: None) == b"".join(pieces)


@pytest.mark.parametrize(
    "content",
    [
        zipped({"a": b"x^2 + y^2 = z^2, as everybody knows", "b": b"x^2"}),
        multipart(b"\n" + b"-- a line\n" * 10_001),
        HEAD + b'Content-Type: text/plain; a="' + b";" * 200_000 + b'"\n\nwords',
        b'{"from": 1, ' + b'"name=": "content-type", ' * 3000 + b"}",
        b'magic = "%PDF-1.4", "Rar!\x1a\x07", "7z\xbc\xaf\x27\x1c", "MSCF\0\0\0\0", "PK\5\6"',
        containers.pdf(zipped({"a": random.Random(0).randbytes(200_000)})),
    ],
    ids=range(6),
)
def test_harmless_oddities_raise_no_alarm(content):
    assert alarms(content) == set()


def test_a_document_gets_one_line_and_a_link_is_no_alarm(tmp_path):
    (line,) = verdicts_on(zipped({f"{number}.xml": b"<a/>" for number in range(17)}))
    assert (line.path, line.not_pe, "17 of the files" in line.error) == ("stream", True, True)
    (tmp_path / "link").symlink_to("a")
    assert alarms(subprocess.check_output(["tar", "-cf", "-", "-C", tmp_path, "link"])) == set()


LOCKED = {
    "Zip": lambda: zipped({"x": BAD}, "secret"),
    "PDF": lambda: containers.pdf(BAD, encryption=pikepdf.Encryption(owner="a", user="secret")),
    "7Zip": lambda: containers.by_seven_zip("-t7z -psecret")(BAD),
    "7Zip, with its names": lambda: containers.by_seven_zip("-t7z -mhe -psecret")(BAD),
    "Zip, with Deflate64": lambda: containers.by_seven_zip("-tzip -mm=Deflate64 -psecret")(BAD * 2),
    "RAR": lambda: containers.rar4(BAD, flags=4),
    "OLE2": lambda: containers.compound({"EncryptedPackage": bytes(5000)}),
}


@needs("7z", "RAR 4")
@pytest.mark.parametrize("name", LOCKED)
def test_a_locked_container_gets_clamavs_name(name):
    assert alarms(LOCKED[name]()) == {f"Heuristics.Encrypted.{name.partition(',')[0]}"}


def test_a_container_with_no_reader_is_not_clean(monkeypatch):
    monkeypatch.setattr(seven_zip, "program", lambda: None)
    for content in b"vhdxfile" + bytes(999), bytes(7) + b"**ACE**" + bytes(99), containers.cpio(BAD):
        assert alarms(containers.mail(content)) == {UNSUPPORTED}
    assert "install 7-Zip" in verdicts_on(containers.cpio(BAD))[0].error


def test_a_file_that_is_two_containers_is_read_as_both():
    assert alarms(b"Subject: a\n" + containers.pdf(BAD)) == {"malicious"}
    assert alarms(containers.pdf(GOOD) + zipped({"x": BAD})) == {"malicious"}
    assert alarms(HEAD + b"\nwords" + zipped({"x": BAD})) == {"malicious"}


@needs("7z", "RAR 5", "ISO")
@pytest.mark.parametrize("name", ["7z", "RAR 4", "RAR 5", "ISO", "TNEF", "msg"])
def test_a_program_after_a_container_is_found(name):
    assert alarms(CONTAINERS[name](GOOD) + BAD) == {"malicious"}


@needs("NSIS")
@pytest.mark.parametrize(
    "files", ["File /oname=x in/a\nFile in/x", "File /oname=$TEMP\\..\\é in/x\nFile in/a"]
)
def test_no_name_hides_a_file_in_an_installer(files):
    assert alarms(containers.installer("zlib", files)(BAD)) == {"malicious"}


@pytest.mark.parametrize(
    "name", [each for each in ("7z", "PDF", "zstd", "CAB", "solid NSIS") if each in CONTAINERS]
)
def test_a_bomb_is_over_the_limit(name):
    assert alarms(CONTAINERS[name](bytes(3 << 20)), max_scan_mb=2) == {OVER_LIMIT}


def test_sectors_that_lead_in_a_circle_are_refused_at_once():
    looped = patched(containers.compound({"a": GOOD}), 512 + 8, "<I", 2)
    assert alarms(patched(looped, 1024 + 128 + 120, "<I", 2**31), max_scan_seconds=5) == {BROKEN}
    root_as_sibling = patched(containers.compound({"a": BAD}), 1024 + 128 + 72, "<I", 0)
    assert alarms(root_as_sibling, max_scan_seconds=5) == {"malicious"}


def test_a_pdf_stream_is_not_unpacked_past_the_limit():
    assert alarms(containers.pdf(bytes(3 << 20)), max_file_mb=1) == {OVER_LIMIT}


def test_a_bomb_hides_no_program_before_it():
    assert alarms(zipped({"a": BAD, "b": bytes(3 << 20)}), max_scan_mb=2) == {"malicious", OVER_LIMIT}


def test_only_unpacking_counts_towards_the_time_limit():
    archive = zipped({str(number): GOOD for number in range(9)})
    assert alarms(archive, max_scan_seconds=1e-9) == {OVER_LIMIT}
    allowance = Allowance(0, ReadOptions(max_scan_seconds=0.1), scanning=True)
    for _ in allowance.timed(allowance.check() for _ in range(3)):
        time.sleep(0.06)


def test_a_mail_of_short_lines_needs_little_memory():
    content = multipart(part(bytes(3 << 20), encode=lambda each: b"AAAA\n" * (len(each) // 3)))
    tracemalloc.start()
    assert alarms(content) == set()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * len(content)


def test_a_reader_that_hangs_is_given_up_and_ended():
    allowance = Allowance(0, ReadOptions(max_scan_seconds=0.1), scanning=True)
    with Child([sys.executable, "-c", "input()"], subprocess.PIPE) as child, pytest.raises(ExhaustedError):
        list(allowance.timed(child.chunks(1, allowance)))
    assert child.process.returncode is not None


def test_a_reader_that_crashes_costs_one_file(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(isolated, "_idle", [])
        patch.setattr(isolated, "_PROGRAM", "import os; input(); os.abort()")
        assert alarms(containers.pdf(BAD)) == {BROKEN}
    assert alarms(containers.pdf(BAD)) == {"malicious"}


@pytest.mark.skipif(sys.platform != "linux", reason="the caps need Linux")
def test_a_reader_can_write_no_file(tmp_path):
    program = f"input(); open({str(tmp_path / 'a')!r}, 'wb', 0).write(b'a')"
    allowance = Allowance(0, ReadOptions(), scanning=True)
    with Child([sys.executable, "-c", program], subprocess.PIPE) as child:
        os.write(child.process.stdin.fileno(), b"\n")
        assert "too large" in child.failure(allowance)
