"""Every client here talks to a server that the test itself has started."""

import gzip
import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from email.message import EmailMessage
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import bytewall
from bytewall import BytewallError
from bytewall.training.train import new_detector
from tests.corpus.packing import tarred, write, zipped
from tests.imitations import make_pe
from tests.rules.families import detector_of

GOOD, BAD = make_pe(0), make_pe(1, marker=b"NEEDLE!?")
FOUND = "Bytewall.core_Zbot_0 FOUND"


def mail(attachment):
    message = EmailMessage()
    message["Subject"] = "hello"
    message.set_content("words")
    message.add_attachment(attachment, maintype="application", subtype="octet-stream")
    return message.as_bytes()


PROGRAMS = {
    "good": (GOOD, "OK"),
    "bad": (BAD, FOUND),
    "bad: with a colon!": (BAD + b" ", FOUND),
    "large": (make_pe(2, size=5 << 20) + b"NEEDLE!?", FOUND),
    "large self-extractor": (make_pe(2, size=5 << 20) + zipped({"a": BAD}), FOUND),
    "archive": (zipped({"a": GOOD[:600], "b": b"words", "c": BAD}), FOUND),
    "clean archive": (tarred({"a": GOOD}, "gz"), "OK"),
    "cut short": (GOOD[:600], "OK"),
    "cut before its header": (GOOD[:100], "OK"),
    "locked archive": (zipped({"a": BAD}, "another password"), "Heuristics.Encrypted.Zip FOUND"),
    "damaged archive": (gzip.compress(GOOD)[:-300], "Heuristics.Broken.Archive FOUND"),
}
OTHERS = {
    "empty": (b"", "OK"),
    "text": (b"Subject: words\n\nMZ", "OK"),
    "text like zlib": (b"x^2 + y^2 = z^2, as everybody knows", "OK"),
    "document": (zipped({"word/document.xml": b"<words/>"}), "OK"),
    "padded document": (zipped({"a.xml": b"<words/>"}) + b"stray", "OK"),
    "empty archive": (zipped({}), "OK"),
    "clean mail": (mail(GOOD), "OK"),
    "mail": (mail(zipped({"a": BAD})), FOUND),
    "program that starts as mail": (b"MZ:\nContent-Type: a\n\n".ljust(60) + BAD[60:], FOUND),
}


def rules(threshold=1.0):
    return detector_of(([b"NEEDLE!?"], 1), threshold=threshold, family="Zbot")


@pytest.fixture
def place():
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        yield Path(folder, "socket")


@pytest.fixture(scope="module")
def served():
    with (
        tempfile.TemporaryDirectory() as folder,
        bytewall.serve(rules(), socket=Path(folder, "socket"), tcp=0, max_stream_mb=8) as server,
    ):
        yield Path(folder, "socket"), server.tcp_address


def connect(address):
    client = socket.socket(socket.AF_UNIX if isinstance(address, Path) else socket.AF_INET)
    client.settimeout(30)
    client.connect(str(address) if isinstance(address, Path) else address)
    return client


def rest_of(client):
    with client:
        return b"".join(iter(lambda: client.recv(1 << 16), b"")).decode()


def ask(address, request):
    (client := connect(address)).sendall(request)
    return rest_of(client)


def streamed(content, size=8188):
    chunks = [content[at : at + size] for at in range(0, len(content), size)]
    return b"zINSTREAM\0" + b"".join(len(chunk).to_bytes(4) + chunk for chunk in [*chunks, b""])


@pytest.mark.parametrize("name", PROGRAMS | OTHERS)
def test_a_stream_an_open_file_and_a_path_get_one_answer(served, tmp_path, name):
    content, ending = (PROGRAMS | OTHERS)[name]
    path, client = write(tmp_path / name, content), connect(served[0])
    with path.open("rb", buffering=0) as file:
        position = file.seek(3)
        client.sendall(b"zFILDES\0")
        socket.send_fds(client, [b"\0"], [file.fileno()])
        passed = rest_of(client)
        assert file.tell() == position
    reply = ask(served[0], streamed(content))
    assert reply.startswith("stream: ") and reply.endswith(f" {ending}\0") and reply.count(":") == 1
    assert reply == ask(served[1], streamed(content)) == "stream" + passed[passed.index(":") :]
    assert ask(served[0], b"zSCAN %s\0" % bytes(path)) == str(path) + reply.removeprefix("stream")


@pytest.mark.parametrize(
    ("request_", "reply"),
    [
        (b"zPING\0", "PONG\0"),
        (b"nPING\n", "PONG\n"),
        (b"PING", "PONG\n"),
        (b"PING\r\n", "PONG\n"),
        (b"nPING now\n", "UNKNOWN COMMAND\n"),
        (b"INSTREAM\n", "UNKNOWN COMMAND\n"),
        (b"zEND\0", "UNKNOWN COMMAND\0"),
        (b"zSCAN\0", "UNKNOWN COMMAND\0"),
        (b"zSCAN -\0", "-: a full path is required ERROR\0"),
        (b"zFILDES\0\0", "No file descriptor received. ERROR\0"),
        (b"z" * 5000, "Command too long. ERROR\0"),
        (b"zINSTREAM\0\xff\xff\xff\xff", "INSTREAM size limit exceeded. ERROR\0"),
        (b"zIDSESSION\0nPING\n" + streamed(BAD) + b"zEND\0", f"1: PONG\n2: stream: {FOUND}\0"),
        (b"zIDSESSION\0zSHUTDOWN\0", "1: Command invalid inside IDSESSION. ERROR\0"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_replies_are_those_of_clamd(served, request_, reply):
    assert ask(served[0], request_) == reply


@given(st.integers(1, 5000), st.integers(1, 700))
def test_chunks_and_packets_may_end_anywhere(served, chunk, packet):
    request, client = (
        b"zIDSESSION\0" + streamed(BAD, chunk) + streamed(GOOD, chunk) + b"zEND\0",
        connect(served[0]),
    )
    for at in range(0, len(request), packet):
        client.sendall(request[at : at + packet])
    assert rest_of(client) == f"1: stream: {FOUND}\0" + "2: stream: OK\0"


@given(
    st.lists(
        st.sampled_from([b"zINSTREAM\0", b"zIDSESSION\0", b"nFILDES\n", b"\0\0\0\2"]) | st.binary(max_size=5)
    )
)
def test_no_broken_request_is_called_clean_or_stops_the_server(served, pieces):
    with suppress(ConnectionError):
        (client := connect(served[0])).sendall(b"".join(pieces).replace(bytes(4), b"????"))
        client.shutdown(socket.SHUT_WR)
        assert "OK" not in rest_of(client)
    assert ask(served[0], streamed(BAD)) == f"stream: {FOUND}\0"


def test_a_folder_names_files_on_disk_and_follows_no_link(served, tmp_path):
    for name, content in ("a", zipped({"x": BAD})), ("b\nc: OK", BAD), ("d/e", GOOD), ("d/f", b"words"):
        write(tmp_path / name, content)
    (tmp_path / "link").symlink_to("a")
    os.mkfifo(tmp_path / "pipe")
    lines = [
        f"{tmp_path}/{end}\n"
        for end in (f"a: {FOUND}", f"b?c: OK: {FOUND}", "pipe: Not a regular file ERROR")
    ]
    for command, count in (b"SCAN", 1), (b"CONTSCAN", 3), (b"MULTISCAN", 3):
        assert ask(served[0], b"n%s %s\n" % (command, bytes(tmp_path))) == "".join(lines[:count])
    assert ask(served[0], b"nCONTSCAN %s/d\n" % bytes(tmp_path)) == f"{tmp_path}/d: OK\n"
    assert (
        ask(served[0], b"nSCAN %s/z\n" % bytes(tmp_path)) == f"{tmp_path}/z: no such file or folder ERROR\n"
    )


def test_tcp_is_on_the_loopback_and_opens_no_path(served, tmp_path):
    path = bytes(write(tmp_path / "bad", BAD))
    on_paths = [b"%s %s" % (name, path) for name in (b"SCAN", b"CONTSCAN", b"MULTISCAN", b"ALLMATCHSCAN")]
    for command in *on_paths, b"FILDES", b"RELOAD", b"SHUTDOWN", b"QUIT":
        assert "is not allowed over TCP" in ask(served[1], b"z%s\0" % command)
    assert "is not allowed over TCP" in ask(served[1], b"zIDSESSION\0zSCAN %s\0" % path)
    assert served[1][0] == "127.0.0.1" and " SCAN" not in ask(served[1], b"nVERSIONCOMMANDS\n")


def test_the_socket_is_its_owners_and_replaces_only_an_abandoned_one(place):
    with socket.socket(socket.AF_UNIX) as abandoned:
        abandoned.bind(str(place))
    with bytewall.serve(rules(), socket=place) as server:
        assert (stat.S_IMODE(place.stat().st_mode), server.tcp_address) == (0o600, None)
        with pytest.raises(BytewallError, match="another server listens"):
            bytewall.serve(rules(), socket=place)
        assert ask(place, b"zSTATS\0").endswith("END\0") and ask(place, b"zSHUTDOWN\0") == ""
        server.wait()
    assert not place.exists()
    with pytest.raises(BytewallError, match="is no socket"):
        bytewall.serve(rules(), socket=write(place, b"mine"))
    assert place.read_bytes() == b"mine"


@pytest.mark.parametrize(
    ("options", "message"),
    [([], "where to listen"), (["--tcp", "x"], "HOST:PORT"), (["--tcp", 0, "--idle-seconds", 0], "above 0")],
)
def test_bad_options(cli, tmp_path, options, message):
    rules().save(tmp_path / "model")
    done = cli("serve", tmp_path / "model", *options)
    assert done.exit_code == 2 and message in done.stderr


def test_limits_on_size_time_and_connections(place):
    with bytewall.serve(rules(), socket=place, max_stream_mb=1, idle_seconds=0.3, max_connections=1):
        assert ask(place, streamed(bytes(1 << 20), 1 << 18)) == "stream: OK\0"
        assert ask(place, streamed(bytes((1 << 20) + 1))) == "INSTREAM size limit exceeded. ERROR\0"
        started, silent, waiting = time.monotonic(), connect(place), connect(place)
        waiting.sendall(b"nPING\n")
        assert rest_of(waiting) == "PONG\n" and time.monotonic() - started >= 0.3
        assert rest_of(silent) == "COMMAND READ TIMED OUT\n"


def test_silent_clients_hold_up_no_other(served):
    silent = [connect(served[0]) for _ in range(20)]
    assert ask(served[0], b"zPING\0") == "PONG\0"
    for client in silent:
        client.sendall(b"zPING\0")
        assert rest_of(client) == "PONG\0"


def test_a_trickle_is_cut_off(place):
    with bytewall.serve(rules(), socket=place, idle_seconds=0.05), connect(place) as client:
        client.settimeout(0.005)
        for byte in streamed(BAD):
            client.send(bytes([byte]))
            with suppress(TimeoutError):
                assert b"TIMED OUT" in client.recv(100)
                return
        pytest.fail("it was never cut off")


def test_descriptors_that_nobody_asked_for_are_closed(place):
    reading, writing = os.pipe()
    with bytewall.serve(rules(), socket=place):
        client = connect(place)
        for piece in b"zPI", b"N", b"G\0":
            socket.send_fds(client, [piece], [writing, writing])
        assert rest_of(client) == "PONG\0"
    os.close(writing)
    os.set_blocking(reading, False)
    assert os.read(reading, 1) == b""  # it would raise if a copy were still open
    os.close(reading)


def test_a_reload_drops_no_request_and_a_bad_model_changes_nothing(place, tmp_path):
    rules().save(model := tmp_path / "model")
    with bytewall.serve(model, socket=place), ThreadPoolExecutor(4) as threads:
        (begun := connect(place)).sendall(streamed(GOOD)[:100])
        replies, versions = threads.map(ask, [place] * 300, [streamed(BAD)] * 300), set()
        for threshold in 0.9, 0.8, 0.7:
            rules(threshold).save(model, overwrite=True)
            assert ask(place, b"zRELOAD\0") == "RELOADING\0"
            versions.add(ask(place, b"zVERSION\0").split()[-1])
        assert set(replies) == {f"stream: {FOUND}\0"} and len(versions) == 3
        model.write_bytes(b"damaged")
        assert ask(place, b"zRELOAD\0").endswith(" ERROR\0") and FOUND in ask(place, streamed(BAD))
        network = new_detector("malconv", 0, "cpu")
        network.threshold = -100
        network.save(model, overwrite=True)
        ask(place, b"zRELOAD\0")
        begun.sendall(streamed(GOOD)[100:])
        assert rest_of(begun) == "stream: Bytewall.malconv FOUND\0"


def test_signals_reload_and_stop_the_command_after_its_last_answer(place, tmp_path):
    rules().save(model := tmp_path / "model")
    command = [sys.executable, "-m", "bytewall", "serve", model, "--socket", place]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "listening on" in process.stderr.readline()
            rules(2).save(model, overwrite=True)
            process.send_signal(signal.SIGHUP)
            assert "reloaded" in process.stderr.readline()
            (begun := connect(place)).sendall(streamed(BAD)[:100])
            (session := connect(place)).sendall(b"zIDSESSION\0zPING\0")
            assert session.recv(100) == b"1: PONG\0"
            process.terminate()
            assert rest_of(session) == ""
            begun.sendall(streamed(BAD)[100:])
            assert (rest_of(begun), process.wait(30), place.exists()) == ("stream: OK\0", 0, False)
        finally:
            process.kill()


@pytest.mark.skipif(not shutil.which("clamdscan"), reason="needs ClamAV's client")
@pytest.mark.parametrize(
    "mode",
    [
        "",
        "--stream",
        "--fdpass",
        "--multiscan",
        "--multiscan --stream",
        "--multiscan --fdpass",
        "TCP --stream",
    ],
)
def test_clamdscan_gets_the_verdicts_of_scan(served, tmp_path, mode):
    host, port = served[1]
    own = f"TCPAddr {host}\nTCPSocket {port}\n" if "TCP" in mode else f"LocalSocket {served[0]}\n"
    command = ["clamdscan", "--config-file", write(tmp_path / "clamd.conf", own), "--no-summary"]
    command += mode.removeprefix("TCP").split()
    expected = {}
    for name, (content, _) in PROGRAMS.items():
        verdicts = bytewall.scan(rules(), write(tmp_path / "files" / name, content))
        expected[name] = "FOUND" if any(each.rule or each.heuristic for each in verdicts) else "OK"
        done = subprocess.run(
            [*command, tmp_path / "files" / name], capture_output=True, text=True, timeout=60
        )
        assert (done.returncode, done.stdout.split()[-1]) == (
            ["OK", "FOUND", "ERROR"].index(expected[name]),
            expected[name],
        )
    done = subprocess.run([*command, tmp_path / "files"], capture_output=True, text=True, timeout=60)
    lines = [line.removeprefix(f"{tmp_path}/files/") for line in done.stdout.splitlines()]
    found = {line.rpartition(":")[0]: line.split()[-1] for line in lines}
    assert (done.returncode, found) == (1, {name: each for name, each in expected.items() if each != "OK"})
