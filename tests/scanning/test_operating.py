"""What an operator relies on. Every client here talks to a server that the test itself has started."""

import bz2
import json
import os
import re
import socket
import time
from datetime import UTC, datetime
from http.client import HTTPConnection

import pytest
from prometheus_client.parser import text_string_to_metric_families

import bytewall
from bytewall import BytewallError, ReadOptions
from bytewall.scanning import server as server_module
from tests.corpus.containers import mail
from tests.corpus.packing import write, zipped
from tests.rules.families import detector_of
from tests.scanning import exact
from tests.scanning.test_allowing import sha256
from tests.scanning.test_server import BAD, FOUND, GOOD, ask, connect, place, rest_of, rules, streamed  # noqa: F401

LOCKED = zipped({"a": BAD}, "secret")
BOMB = bz2.compress(bytes(1 << 20)) * 2000
NO_LIMIT = ReadOptions(max_scan_mb=10**6, max_scan_seconds=1000, max_file_mb=10**6)


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def metrics_of(server):
    connection = HTTPConnection(*server.metrics_address, timeout=30)
    connection.request("GET", "/metrics")
    families = text_string_to_metric_families(connection.getresponse().read().decode())
    connection.close()
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def test_the_log_has_a_line_for_each_alert_and_each_file_not_examined(tmp_path):
    rules().save(model := tmp_path / "model")
    with bytewall.serve(model, tcp=0, log=tmp_path / "log", unexamined="ok") as server:
        for content in GOOD, b"words", zipped({"a\n\x1b.exe": BAD}), mail(LOCKED):
            ask(server.tcp_address, streamed(content))
    alert, locked = lines_of(tmp_path / "log")
    assert abs(datetime.fromisoformat(alert["time"]) - datetime.now(UTC)).total_seconds() < 600
    (verdict,) = bytewall.Scanner(model).scan_bytes(BAD)
    expected = {"sha256": sha256(BAD), "inner": "a\n\x1b.exe", "rule": verdict.rule, "score": verdict.score}
    assert alert.items() >= (expected | {"model": sha256(model.read_bytes()), "reply": "FOUND"}).items()
    expected = {
        "sha256": sha256(LOCKED),
        "inner": "x!a",
        "heuristic": "Heuristics.Encrypted.Zip",
        "reply": "OK",
    }
    assert locked.items() >= expected.items()


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_the_log_survives_rotation_and_a_full_disk(tmp_path, caplog):
    log = tmp_path / "log"
    with bytewall.serve(rules(), tcp=0, log=log, metrics=0) as server:
        ask(server.tcp_address, streamed(BAD))
        log.rename(tmp_path / "log.1")
        log.symlink_to("/dev/full")
        assert {ask(server.tcp_address, streamed(BAD)) for _ in range(3)} == {f"stream: {FOUND}\0"}
        assert (metrics_of(server)["bytewall_lost_log_lines",], caplog.text.count("lines are lost")) == (3, 1)
        log.unlink()
        ask(server.tcp_address, streamed(BAD))
    assert len(lines_of(log)) == len(lines_of(tmp_path / "log.1")) == 1
    with pytest.raises(BytewallError, match="cannot write the log"):
        bytewall.serve(rules(), tcp=0, log=tmp_path / "absent" / "log")


def test_metrics_count_verdicts_and_names_and_show_the_model(tmp_path):
    rules().save(model := tmp_path / "model")
    with bytewall.serve(rules(), tcp=0, metrics=0) as server:
        for content in GOOD, BAD, BAD, LOCKED:
            ask(server.tcp_address, streamed(content))
        server.reload(model)
        found = metrics_of(server)
    assert server.metrics_address[0] == "127.0.0.1"
    assert [
        found["bytewall_scans_total", each] for each in ("clean", "malicious", "unexamined", "error")
    ] == [1, 2, 1, 0]
    assert (found["bytewall_alerts_total", FOUND.split()[0]], found["bytewall_scan_seconds_count",]) == (2, 4)
    assert [key for key in found if key[0] == "bytewall_model_info"] == [
        ("bytewall_model_info", "rules", sha256(model.read_bytes()))
    ]


def test_a_reload_takes_a_new_detector_and_raises_the_database_number():
    with bytewall.serve(exact.detector_of(), tcp=0) as server:
        before = ask(server.tcp_address, b"zVERSION\0")
        server.reload(exact.detector_of(BAD))
        server.reload()
        assert "FOUND" in ask(server.tcp_address, streamed(BAD))
        after = ask(server.tcp_address, b"zVERSION\0")
    first, second = (
        int(re.fullmatch(r"ClamAV \d\.\d\.\d/(\d+)/.*/Bytewall .*", each)[1]) for each in (before, after)
    )
    assert first < second


@pytest.mark.parametrize(
    ("choice", "ending"), [("found", "Encrypted.Zip FOUND"), ("error", "ERROR"), ("ok", "OK")]
)
def test_the_reply_for_what_was_not_examined_can_be_chosen(choice, ending):
    with bytewall.serve(rules(), tcp=0, unexamined=choice) as server:
        assert ask(server.tcp_address, streamed(LOCKED)).endswith(f"{ending}\0")
        assert ask(server.tcp_address, streamed(LOCKED + zipped({"a": BAD}))) == f"stream: {FOUND}\0"


def test_a_family_keeps_its_name():
    with bytewall.serve(detector_of(([b"NEEDLE!?"], 1), family="SMOKELOADER"), tcp=0) as server:
        assert "SMOKELOADER" in ask(server.tcp_address, streamed(BAD))


def test_tcp_clients_may_name_files_only_inside_the_given_folders(tmp_path):
    spool, outside = tmp_path / "spool", write(tmp_path / "spool2" / "bad", BAD)
    write(spool / "a" / "bad", BAD)
    (spool / "link").symlink_to(outside)
    (spool / "folder").symlink_to(outside.parent)
    with bytewall.serve(rules(), tcp=0, tcp_folders=spool) as server:

        def reply(path):
            return ask(server.tcp_address, b"nCONTSCAN %s\n" % bytes(path))

        assert reply(spool / "a" / "bad") == reply(spool) == f"{spool}/a/bad: {FOUND}\n"
        for path in (
            outside,
            spool / ".." / "spool2" / "bad",
            spool / "link",
            spool / "folder",
            spool / "folder" / "bad",
        ):
            assert reply(path).startswith(f"{path}: ") and reply(path).endswith(" ERROR\n")
        assert "not allowed" in ask(server.tcp_address, b"nRELOAD\n")


@pytest.mark.parametrize("over_tcp", [False, True])
def test_a_scan_stops_when_its_client_leaves(place, tmp_path, over_tcp):  # noqa: F811
    with bytewall.serve(rules(), socket=place, tcp=0, log=tmp_path / "log", read_options=NO_LIMIT) as server:
        with connect(server.tcp_address if over_tcp else place) as client:
            client.sendall(streamed(BOMB * 50))
        deadline = time.monotonic() + 60
        while not lines_of(tmp_path / "log") and time.monotonic() < deadline:
            time.sleep(0.05)
    assert "the client has left" in lines_of(tmp_path / "log")[0]["error"]


def test_a_client_that_only_stops_sending_gets_its_whole_reply(monkeypatch):
    monkeypatch.setattr("bytewall.scanning.wire._WATCH_SECONDS", 0)
    with bytewall.serve(rules(), tcp=0, read_options=ReadOptions(max_scan_mb=30)) as server:
        (client := connect(server.tcp_address)).sendall(streamed(BOMB))
        client.shutdown(socket.SHUT_WR)
        assert rest_of(client) == "stream: Heuristics.Limits.Exceeded FOUND\0"


def test_stopping_ends_a_long_scan_with_an_error(monkeypatch):
    monkeypatch.setattr(server_module, "_GRACE_SECONDS", 0)
    with bytewall.serve(rules(), tcp=0, read_options=NO_LIMIT) as server:
        (client := connect(server.tcp_address)).sendall(streamed(BOMB * 50))
        ask(server.tcp_address, b"zPING\0")
    assert re.fullmatch("stream: the server is stopping.* ERROR\0", rest_of(client))


def test_a_system_without_unix_sockets_gets_a_message(monkeypatch):
    monkeypatch.delattr(socket, "AF_UNIX")
    with pytest.raises(BytewallError, match="use --tcp"):
        bytewall.serve(rules(), socket="socket")
